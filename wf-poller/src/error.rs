//! The error that every task returns, so that `?` works across crates.

use std::any::Any;
use std::cell::Cell;
use std::error::Error as StdError;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::poller::SLOTS;

/// The result of a task.
pub type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) type Cause = Box<dyn StdError + Send + Sync>;

/// The error of a task: a coarse [`kind`](Self::kind), and error details from the originating
/// crate, which [`find`](Self::find) returns.
///
/// It is one pointer wide and cheap to clone.
#[derive(Clone)]
pub struct Error(Arc<(ErrorKind, Cause)>);

/// The category of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A deadline or a timeout expired.
    TimedOut,
    /// The work was cancelled, or its runtime or server stopped.
    Cancelled,
    /// The work panicked.
    Panicked,
    /// A bounded queue or table is full.
    Overloaded,
    /// A message, or a part of one, exceeds its size limit.
    TooLarge,
    /// An argument is invalid, or the call is not allowed on this thread.
    InvalidInput,
    /// The peer violated the protocol.
    Protocol,
    /// No server is available: the name is unknown, or its upstream has no usable member.
    Unavailable,
    /// TLS failed.
    Tls,
    /// A system call failed, or a connection closed unexpectedly.
    Io,
    /// Any other failure, such as an application error.
    Other,
}

impl Error {
    /// Creates an error of `kind` that wraps `cause`.
    pub fn new(kind: ErrorKind, cause: impl Into<Cause>) -> Self {
        Self(Arc::new((kind, cause.into())))
    }

    /// Wraps an application error or a message.
    pub fn other(cause: impl Into<Cause>) -> Self {
        cause.into().into()
    }

    /// Prefixes the message with `context`. The kind is preserved, and [`find`](Self::find) still
    /// returns the cause.
    #[cold]
    #[must_use]
    pub fn context(self, context: impl fmt::Display) -> Self {
        let context = context.to_string();
        Self::new(
            self.kind(),
            ContextError {
                context,
                cause: self,
            },
        )
    }

    /// Returns the error's category.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    /// Returns the first error of type `T` in the source chain.
    pub fn find<T: StdError + 'static>(&self) -> Option<&T> {
        let mut cause: &(dyn StdError + 'static) = &*self.0.1;
        loop {
            if let Some(inner) = cause.downcast_ref::<Self>() {
                return inner.find();
            }
            if let Some(matching_error) = cause.downcast_ref() {
                return Some(matching_error);
            }
            cause = cause.source()?;
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{context}: {cause}")]
struct ContextError {
    context: String,
    #[source]
    cause: Error,
}

thread_local! {
    /// Whether the next `Error` that this thread drops is moved to `CAPTURED`.
    static IS_CAPTURING: Cell<bool> = const { Cell::new(false) };
    static CAPTURED: Cell<Option<Error>> = const { Cell::new(None) };
}

/// Drops `value`, and returns the first [`Error`] that was dropped with it.
///
/// Without specialization, generic code cannot test whether a type is `Result<_, Error>`. The
/// destructor finds the error for every value type and at any depth.
pub(crate) fn drop_and_capture_error<T>(value: T) -> Option<Error> {
    let _restore = scopeguard::guard(IS_CAPTURING.replace(true), |outer| IS_CAPTURING.set(outer));
    drop(value);
    if IS_CAPTURING.get() {
        None
    } else {
        CAPTURED.try_with(Cell::take).ok()?
    }
}

impl Drop for Error {
    #[inline(never)]
    fn drop(&mut self) {
        if IS_CAPTURING.replace(false) {
            let _ = CAPTURED.try_with(|captured| captured.set(Some(self.clone())));
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.1.fmt(f)
    }
}

/// Prints only the message, because `main` and `unwrap` use this format.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.1.source()
    }
}

/// A failure of the runtime itself.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RuntimeError {
    /// The work panicked.
    #[error("the task panicked: {message}")]
    Panicked {
        /// The panic's message.
        message: String,
    },
    /// The task was dropped before completion: it was aborted, or its runtime shut down.
    #[error("the task was dropped before it finished")]
    Dropped,
    /// A blocking wait was attempted on a thread that must not block.
    #[error("a blocking wait on a {thread} thread could deadlock; use .await instead")]
    WouldDeadlock {
        /// The thread kind, such as "poller".
        thread: &'static str,
    },
    /// The default runtime cannot be configured after it has started.
    #[error("the default runtime has already started; configure it before its first use")]
    AlreadyStarted,
    /// An environment variable contains an invalid thread count.
    #[error("{variable} is {value:?}; it must be a whole number from 1 to {SLOTS}")]
    BadVariable {
        /// The variable's name.
        variable: &'static str,
        /// The variable's value.
        value: String,
    },
    /// The process has reached the maximum number of pollers.
    #[error("a process can run at most {limit} pollers")]
    TooManyPollers {
        /// The maximum number of pollers.
        limit: usize,
    },
}

impl RuntimeError {
    #[cold]
    fn from_panic(payload: Box<dyn Any + Send>) -> Self {
        let text = payload.downcast_ref::<&str>().copied();
        let text = text.or(payload.downcast_ref::<String>().map(String::as_str));
        let message = text.unwrap_or("(no message)").to_owned();
        // The payload is a user value, so its destructor can panic too.
        std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(payload))));
        Self::Panicked { message }
    }
}

impl From<RuntimeError> for Error {
    fn from(error: RuntimeError) -> Self {
        let kind = match error {
            RuntimeError::Panicked { .. } => ErrorKind::Panicked,
            RuntimeError::Dropped => ErrorKind::Cancelled,
            RuntimeError::WouldDeadlock { .. }
            | RuntimeError::AlreadyStarted
            | RuntimeError::BadVariable { .. } => ErrorKind::InvalidInput,
            RuntimeError::TooManyPollers { .. } => ErrorKind::Overloaded,
        };
        Self::new(kind, error)
    }
}

/// Runs `work`, and converts a panic into an error of kind [`ErrorKind::Panicked`].
#[inline(always)]
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|payload| RuntimeError::from_panic(payload).into())
}

/// Runs user code, such as a waker or a destructor, whose panic must not terminate the thread.
/// Logs a panic and returns `None` for it.
#[inline]
pub fn catch_and_log_panic<T>(work: impl FnOnce() -> T) -> Option<T> {
    let log = |error| tracing::error!(%error, "caught a panic in user code; the thread continues");
    catch_panic(work).map_err(log).ok()
}
