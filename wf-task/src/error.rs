//! The errors of flows.

use std::borrow::Cow;
use std::time::Duration;

use wf_poller::{Error, ErrorKind};

/// The name of a node, a span or a control task.
pub(crate) type Name = Cow<'static, str>;

/// The error details of a flow's [`Error`], which [`Error::find`] returns.
///
/// A variant with a `cause` has the kind of that cause, and `find` also searches the cause.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FlowError {
    /// A step of a series failed.
    #[error("step {index} failed: {cause}")]
    Step {
        /// The number of steps that ran before it.
        index: usize,
        /// The step's error.
        #[source]
        cause: Error,
    },
    /// A branch of a parallel failed.
    #[error("branch {index} failed: {cause}")]
    Branch {
        /// The branch's index.
        index: usize,
        /// The branch's error.
        #[source]
        cause: Error,
    },
    /// A node of a graph failed.
    #[error("node {name:?} failed: {cause}{}", format_skipped(skipped))]
    Node {
        /// The node's name.
        name: Name,
        /// The dependent nodes, which were skipped.
        skipped: Vec<Name>,
        /// The node's error.
        #[source]
        cause: Error,
    },
    /// A graph's edges form a cycle, so no node ran.
    #[error("the graph has a cycle: {}", format_names(path, " -> ", 32))]
    Cycle {
        /// The nodes of the cycle, with the first repeated at the end.
        path: Vec<Name>,
    },
    /// A graph references a node of another graph, so no node ran.
    #[error("a node was used in a graph that it does not belong to")]
    ForeignNode,
    /// The number of requested results exceeds the number of branches.
    #[error("requested {requested_count} results, but the `Parallel` has {branch_count} branches")]
    TooFewBranches {
        /// The number of results requested.
        requested_count: usize,
        /// The number of branches.
        branch_count: usize,
    },
    /// All attempts failed, and the attempt limit or the deadline allows no more.
    #[error("failed after {attempts} attempts: {cause}")]
    AttemptsExhausted {
        /// The number of attempts made.
        attempts: u32,
        /// The error of the last attempt.
        #[source]
        cause: Error,
    },
    /// A deadline or a timeout expired.
    #[error("timed out after {allowed:.1?}")]
    TimedOut {
        /// The time from the task's start to its deadline.
        allowed: Duration,
    },
    /// The task was cancelled.
    #[error("the task was cancelled")]
    Cancelled,
    /// A queue was closed, or all senders were dropped.
    #[error("the {primitive} is closed")]
    Closed {
        /// The kind of primitive, such as "queue".
        primitive: &'static str,
    },
    /// The runtime has reached its limit of named tasks.
    #[error("cannot register {name:?}: the runtime is at its limit of {limit} named tasks")]
    TooManyNames {
        /// The rejected name.
        name: String,
        /// The maximum number of named tasks.
        limit: usize,
    },
    /// One name was used with two message types.
    #[error("mailbox {name:?} is registered with a different message type")]
    WrongType {
        /// The mailbox name.
        name: String,
    },
}

/// Joins up to `max_count` of `names`, so that the message stays short for a large graph.
fn format_names(names: &[Name], separator: &str, max_count: usize) -> String {
    match names.split_at_checked(max_count) {
        Some((shown, rest @ [_, ..])) => {
            format!("{} and {} more", shown.join(separator), rest.len())
        }
        _ => names.join(separator),
    }
}

fn format_skipped(names: &[Name]) -> String {
    match names {
        [] => String::new(),
        _ => format!(" (skipped: {})", format_names(names, ", ", 5)),
    }
}

impl From<FlowError> for Error {
    fn from(error: FlowError) -> Self {
        use FlowError::*;
        let kind = match &error {
            Step { cause, .. } | Branch { cause, .. } => cause.kind(),
            Node { cause, .. } | AttemptsExhausted { cause, .. } => cause.kind(),
            Cycle { .. } | ForeignNode => ErrorKind::InvalidInput,
            TooFewBranches { .. } | WrongType { .. } => ErrorKind::InvalidInput,
            TimedOut { .. } => ErrorKind::TimedOut,
            Cancelled | Closed { .. } => ErrorKind::Cancelled,
            TooManyNames { .. } => ErrorKind::Overloaded,
        };
        Self::new(kind, error)
    }
}
