//! The errors of put and get operations.

use core::fmt;

/// A failed put, with the rejected message. A batch put leaves its messages in the batch, and holds
/// `()`.
#[derive(Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum PutError<T = ()> {
    /// The queue was full, and stayed full until the timeout, if there was one.
    #[error("the message queue is full")]
    Full(T),
    /// The queue is closed.
    #[error("the message queue is closed")]
    Closed(T),
}

impl<T> PutError<T> {
    /// Returns the rejected message.
    pub fn into_inner(self) -> T {
        let (Self::Full(message) | Self::Closed(message)) = self;
        message
    }
}

// Not derived, because messages such as closures do not implement `Debug`.
impl<T> fmt::Debug for PutError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Full(_) => "Full(..)",
            Self::Closed(_) => "Closed(..)",
        })
    }
}

/// A failed get.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GetError {
    /// The queue was empty, and stayed empty until the timeout, if there was one.
    #[error("the message queue is empty")]
    Empty,
    /// The queue is closed and empty.
    #[error("the message queue is closed and empty")]
    Closed,
}
