//! Conversions between [`Error`] and other error types.
//!
//! `Error` implements `std::error::Error`, so that `?` converts it into other crates' errors. That
//! precludes a blanket `From` impl; [`Context`] replaces it.

use std::fmt::Display;
use std::{io, num};

use crate::error::Cause;
use crate::{Error, ErrorKind, Result};

/// Converts any error, or a `None`, into an [`Error`] that names the failed operation.
///
/// The cause's [kind](Error::kind) is preserved, and [`Error::find`] still returns the cause.
///
/// ```
/// use wf_poller::Context;
///
/// let error = "maybe".parse::<char>().context("reading the initial").unwrap_err();
/// assert_eq!(error.to_string(), "reading the initial: too many characters in string");
/// assert!(error.find::<std::char::ParseCharError>().is_some());
/// ```
pub trait Context<T>: Sized {
    /// Prefixes the error message with `context`.
    fn context(self, context: impl Display) -> Result<T> {
        self.with_context(|| context)
    }

    /// Like [`context`](Self::context), but evaluates `context` only on failure.
    fn with_context<D: Display>(self, context: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: Into<Cause>> Context<T> for Result<T, E> {
    fn with_context<D: Display>(self, context: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|cause| add_context(context().to_string(), cause.into()))
    }
}

#[cold]
fn add_context(context: String, cause: Cause) -> Error {
    let cause = cause.downcast::<io::Error>();
    let cause = cause.map_or_else(Error::from, |io| Error::from(*io));
    cause.context(context)
}

impl<T> Context<T> for Option<T> {
    fn with_context<D: Display>(self, context: impl FnOnce() -> D) -> Result<T> {
        self.ok_or_else(|| Error::other(context().to_string()))
    }
}

macro_rules! from {
    ($kind:ident: $($error:ty),+) => {$(
        impl From<$error> for Error {
            fn from(error: $error) -> Self {
                Self::new(ErrorKind::$kind, error)
            }
        }
    )+};
}

from!(Other: &str, String, std::fmt::Error, std::env::VarError, std::net::AddrParseError);
from!(Other: num::ParseIntError, num::ParseFloatError, num::TryFromIntError);
from!(Other: std::str::ParseBoolError, std::str::Utf8Error, std::string::FromUtf8Error);
#[cfg(feature = "json")]
from!(Other: serde_json::Error);
#[cfg(feature = "uri")]
from!(InvalidInput: wf_uri::UriError);

/// An `io::Error` that wraps an `Error` is unwrapped.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        let wrapped = error.downcast();
        wrapped.unwrap_or_else(|error| Self::new(ErrorKind::Io, error))
    }
}

impl From<wf_sys::Errno> for Error {
    fn from(errno: wf_sys::Errno) -> Self {
        io::Error::from(errno).into()
    }
}

impl From<Cause> for Error {
    fn from(cause: Cause) -> Self {
        match cause.downcast::<Self>() {
            Ok(error) => *error,
            Err(cause) => Self::new(ErrorKind::Other, cause),
        }
    }
}

impl From<std::convert::Infallible> for Error {
    fn from(never: std::convert::Infallible) -> Self {
        match never {}
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match (error.find::<Self>(), error.kind()) {
            (_, ErrorKind::TimedOut) => io::ErrorKind::TimedOut,
            (Some(cause), _) => cause.kind(),
            (_, ErrorKind::InvalidInput) => io::ErrorKind::InvalidInput,
            (_, ErrorKind::Protocol) => io::ErrorKind::InvalidData,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}
