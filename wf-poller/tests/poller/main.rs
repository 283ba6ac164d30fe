//! Tests of the runtime's public API.

mod errors;
mod join;
mod synchronization;
mod tasks;
mod time;

use wf_poller::Runtime;

fn build_runtime(poller_count: usize) -> Runtime {
    Runtime::builder().pollers(poller_count).build().unwrap()
}
