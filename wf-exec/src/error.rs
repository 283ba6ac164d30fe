//! The errors of jobs.

use wf_poller::{Error, ErrorKind};

/// The details of a failed job. Retrieve them with [`Error::find`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum JobError {
    /// The deadline expired.
    #[error("the deadline expired on queue {queue:?} {}", if *started {
        "while the job was running"
    } else {
        "before the job started"
    })]
    TimedOut {
        /// The queue's name.
        queue: String,
        /// Whether the job had started. If so it runs to completion; otherwise it never runs.
        started: bool,
    },
    /// The queue was full, and the caller used [`unless_full`](crate::Go::unless_full).
    #[error("queue {queue:?} is full: it has reached its queue_limit of {limit} jobs")]
    Full {
        /// The queue's name.
        queue: String,
        /// The queue's `queue_limit`.
        limit: usize,
    },
    /// The pool's runtime shut down before the job started.
    #[error("the runtime shut down before the job on queue {queue:?} started")]
    ShutDown {
        /// The queue's name.
        queue: String,
    },
}

impl From<JobError> for Error {
    fn from(error: JobError) -> Self {
        let kind = match error {
            JobError::TimedOut { .. } => ErrorKind::TimedOut,
            JobError::Full { .. } => ErrorKind::Overloaded,
            JobError::ShutDown { .. } => ErrorKind::Cancelled,
        };
        Self::new(kind, error)
    }
}
