//! Synchronization primitives for tasks.
//!
//! Each is a cheap handle whose clones share one state, and works on any thread or executor. A wait
//! is an ordinary [`Task`](crate::Task) that borrows nothing: await it, add a `.timeout(..)`, or
//! block a thread on it with `.wait()`. It fails at the inherited deadline. Waiters are served in
//! FIFO order, and a dropped waiter's permit or message is forwarded to the next.

mod condition;
mod latch;
#[cfg(all(test, wf_loom))]
mod loom_pool;
mod mailbox;
pub mod named;
mod pool;
mod queue;
mod registry;
mod timer;

pub use condition::Condition;
pub use latch::{CountDownLatch, Counter, Member, WaitGroup};
pub use mailbox::{Candidate, Sender, mailbox, selector};
pub use pool::{Guard, Permit, ResourcePool};
pub use queue::Queue;
pub use timer::{Interval, timer};

use std::sync::Arc;

use wf_poller::raw::{WaitCondition, WaitList, queue_time};
use wf_poller::{Instant, Result};

use crate::timeout;

/// Waits on `list` until the inherited deadline, and maps the permit with `on_permit`.
fn wait_for_permit<G: WaitCondition, V, F: FnOnce(G::Permit) -> Result<V>>(
    list: &Arc<WaitList<G>>,
    on_permit: F,
) -> impl Future<Output = Result<V>> + use<G, V, F> {
    let wait = list.clone().wait_owned();
    timeout::enforce_deadline(async { on_permit(wait.await) })
}

/// Awaits `wait`, and reports its entire duration to the trace as queue time.
async fn record_queue_time<T>(wait: impl Future<Output = T>) -> T {
    let since = queue_time::is_measured().then(Instant::now);
    let output = wait.await;
    since.inspect(|since| queue_time::add(since.elapsed()));
    output
}
