#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

mod branches;
mod cancel;
pub mod control;
mod error;
mod graph;
mod join;
mod parallel;
mod repeat;
mod retry;
mod run;
mod series;
mod spread;
mod task;
mod timeout;
pub mod trace;

pub use cancel::CancelHandle;
pub use error::FlowError;
pub use graph::{Graph, Node, Plan};
pub use join::parallel;
pub use parallel::Parallel;
pub use repeat::{lazy, repeat};
pub use retry::{hedge, retry};
pub use series::Series;
pub(crate) use task::Outcome;
pub use task::{BoxTask, Task};

/// Types and traits that appear in the signatures of flows and rarely need to be named.
pub mod flow {
    pub use crate::cancel::Cancellable;
    pub use crate::graph::{GraphRun, Inputs, PlanBuilder};
    pub use crate::join::{Join, Tuple};
    pub use crate::parallel::ParallelRun;
    pub use crate::repeat::Lazy;
    pub use crate::retry::{Attempts, AttemptsRun};
    pub use crate::series::{SeriesHandle, SeriesRun};
    pub use crate::task::Outcome;
    pub use crate::timeout::{IntoDeadline, Timeout};
}

/// Returns a duration of `milliseconds`.
pub const fn ms(milliseconds: u64) -> std::time::Duration {
    std::time::Duration::from_millis(milliseconds)
}
