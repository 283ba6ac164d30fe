//! The errors of file operations.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use wf_poller::Error;
use wf_sys::Errno;

/// The details of a failed file operation. Retrieve them with [`Error::find`].
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub struct FileError {
    /// The operation that failed, such as `open` or `read`.
    pub operation: &'static str,
    /// The file's path, or `None` if the file was created from a descriptor.
    pub path: Option<PathBuf>,
    /// The underlying error. The enclosing [`Error`] has the same kind.
    #[source]
    pub cause: Error,
}

impl FileError {
    /// Returns the I/O error kind, such as `NotFound`, if a system call failed.
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        self.cause.find().map(io::Error::kind)
    }

    /// Returns whether the path caused the error: it resolves to no file, or escapes its
    /// [`Root`](super::Root).
    #[doc(hidden)]
    pub fn is_path_error(&self) -> bool {
        const PATH_ERRORS: [Errno; 6] = [
            Errno::NOENT,
            Errno::NOTDIR,
            Errno::NAMETOOLONG,
            Errno::LOOP,
            Errno::XDEV,
            Errno::NXIO,
        ];
        let errno = self.cause.find().and_then(Errno::from_io_error);
        errno.is_some_and(|errno| PATH_ERRORS.contains(&errno))
    }

    pub(super) fn wrap(operation: &'static str, path: Option<&Path>, cause: Error) -> Error {
        let path = path.map(Path::to_owned);
        Error::new(
            cause.kind(),
            Self {
                operation,
                path,
                cause,
            },
        )
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            operation, cause, ..
        } = self;
        match &self.path {
            Some(path) => write!(f, "could not {operation} {path:?}: {cause}"),
            None => write!(
                f,
                "could not {operation} a file created from a descriptor: {cause}"
            ),
        }
    }
}
