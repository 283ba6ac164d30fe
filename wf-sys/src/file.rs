//! File operations as values that own all memory and descriptors that the kernel accesses.
//!
//! An operation records its own progress, so it can start on one thread and complete on another, or
//! on a [`Ring`](crate::Ring).

use alloc::ffi::CString;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;

use bytes::{Buf, Bytes};
use rustix::fd::AsRawFd;
use rustix::fs::{Mode, OFlags, RawMode};

use crate::io_limits::MAX_TRANSFER_BYTES;
use crate::{AsFd, Errno, OwnedFd, Result, check_libc_result, os};

/// The maximum number of `iovec`s per system call.
const IOV_MAX: usize = 1024;

/// The mode of a new file before the umask is applied, as in std.
pub(crate) const DEFAULT_FILE_MODE: RawMode = 0o666;

/// A descriptor that stays open while any operation holds it.
pub type SharedFd = Arc<dyn AsFd + Send + Sync>;

/// The access mode and creation flags for opening a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OpenMode {
    /// Read-only. The file must exist.
    Read,
    /// Read and write. The file must exist.
    Update,
    /// Write-only. The file is created if it is missing, and is not truncated.
    Write,
    /// Read and write. The file is created or truncated.
    Create,
    /// Read and write. The file must not exist.
    CreateNew,
}

impl OpenMode {
    pub(crate) fn flags(self) -> OFlags {
        let flags = match self {
            Self::Read => OFlags::RDONLY,
            Self::Update => OFlags::RDWR,
            Self::Write => OFlags::WRONLY | OFlags::CREATE,
            Self::Create => OFlags::RDWR | OFlags::CREATE | OFlags::TRUNC,
            Self::CreateNew => OFlags::RDWR | OFlags::CREATE | OFlags::EXCL,
        };
        flags | OFlags::CLOEXEC | OFlags::NOCTTY
    }
}

/// One file operation, which also stores its result.
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum FileOp {
    /// Opens `path`, and stores the descriptor in `opened`.
    ///
    /// [`open(2)`](https://man7.org/linux/man-pages/man2/open.2.html)
    Open {
        path: CString,
        mode: OpenMode,
        opened: Option<OwnedFd>,
    },
    /// Appends to each buffer in order, until its capacity or EOF is reached.
    ///
    /// [`preadv(2)`](https://man7.org/linux/man-pages/man2/readv.2.html)
    Read {
        file: SharedFd,
        offset: u64,
        buffers: Vec<Vec<u8>>,
    },
    /// Writes all bytes of every buffer.
    ///
    /// [`pwritev(2)`](https://man7.org/linux/man-pages/man2/readv.2.html)
    Write {
        file: SharedFd,
        offset: u64,
        buffers: Vec<Bytes>,
    },
    /// Flushes the file to its device.
    ///
    /// [`fsync(2)`](https://man7.org/linux/man-pages/man2/fsync.2.html)
    Sync { file: SharedFd, data_only: bool },
}

impl FileOp {
    /// Returns the number of bytes that remain to be read or written.
    pub fn remaining(&self) -> usize {
        match self {
            Self::Read { buffers, .. } => buffers
                .iter()
                .map(|buffer| buffer.capacity() - buffer.len())
                .sum(),
            Self::Write { buffers, .. } => buffers.iter().map(Bytes::len).sum(),
            Self::Open { .. } | Self::Sync { .. } => 0,
        }
    }

    /// Completes the operation on the calling thread. It may block on disk I/O.
    pub fn run(&mut self) -> Result<()> {
        while !rustix::io::retry_on_intr(|| self.run_system_call())? {}
        Ok(())
    }

    /// Makes one system call, and returns whether the operation is complete.
    fn run_system_call(&mut self) -> Result<bool> {
        let vectors = self.build_iovecs();
        let (start, count) = (vectors.as_ptr(), vectors.len() as libc::c_int);
        let byte_count = match self {
            Self::Open { path, mode, opened } => {
                *opened = Some(rustix::fs::open(
                    &**path,
                    mode.flags(),
                    Mode::from_raw_mode(DEFAULT_FILE_MODE),
                )?);
                return Ok(true);
            }
            Self::Sync {
                file,
                data_only: true,
            } => return os::sync_data(file).map(|()| true),
            Self::Sync { file, .. } => return os::sync_all(file).map(|()| true),
            // SAFETY: `vectors` covers spare capacity of buffers that `self` owns.
            Self::Read { file, offset, .. } => unsafe {
                libc::preadv(get_raw_fd(file), start, count, to_file_offset(*offset)?)
            },
            // SAFETY: `vectors` covers bytes that `self` owns, which are only read.
            Self::Write { file, offset, .. } => unsafe {
                libc::pwritev(get_raw_fd(file), start, count, to_file_offset(*offset)?)
            },
        };
        // SAFETY: the kernel has just transferred `byte_count` bytes through `vectors`.
        unsafe { self.advance(check_libc_result(byte_count)?) }
    }

    /// Returns the `iovec`s for the next system call. They are valid until the buffers are modified
    /// or dropped.
    pub(crate) fn build_iovecs(&mut self) -> Vec<libc::iovec> {
        fn collect_iovecs(slices: impl Iterator<Item = (*mut u8, usize)>) -> Vec<libc::iovec> {
            let slices = slices.filter(|(_, len)| *len > 0).take(IOV_MAX);
            let slices = slices.scan(MAX_TRANSFER_BYTES, |available_len, (start, len)| {
                let len = len.min(*available_len);
                *available_len -= len;
                (len > 0).then_some((start, len))
            });
            slices
                .map(|(start, iov_len)| libc::iovec {
                    iov_base: start.cast(),
                    iov_len,
                })
                .collect()
        }
        match self {
            Self::Read { buffers, .. } => {
                let spare = buffers.iter_mut().map(Vec::spare_capacity_mut);
                collect_iovecs(spare.map(|spare| (spare.as_mut_ptr().cast(), spare.len())))
            }
            Self::Write { buffers, .. } => collect_iovecs(
                buffers
                    .iter()
                    .map(|buffer| (buffer.as_ptr().cast_mut(), buffer.len())),
            ),
            Self::Open { .. } | Self::Sync { .. } => Vec::new(),
        }
    }

    /// Records that `byte_count` bytes were read or written, and returns whether the operation is
    /// complete.
    ///
    /// # Safety
    /// For a read, `byte_count` bytes of the latest [`build_iovecs`](Self::build_iovecs) must have
    /// been filled.
    pub(crate) unsafe fn advance(&mut self, byte_count: usize) -> Result<bool> {
        let mut unassigned_len = byte_count;
        let mut take_bytes = |available_len: usize| {
            let taken_len = unassigned_len.min(available_len);
            unassigned_len -= taken_len;
            taken_len
        };
        match self {
            Self::Read {
                offset, buffers, ..
            } => {
                *offset += byte_count as u64;
                for buffer in buffers {
                    let len = buffer.len() + take_bytes(buffer.capacity() - buffer.len());
                    // SAFETY: `len` is within the capacity, and the caller guarantees that the
                    // bytes are initialised.
                    unsafe { buffer.set_len(len) };
                }
                Ok(byte_count == 0 || self.remaining() == 0)
            }
            Self::Write {
                offset, buffers, ..
            } => {
                *offset += byte_count as u64;
                buffers
                    .iter_mut()
                    .for_each(|buffer| buffer.advance(take_bytes(buffer.len())));
                match (self.remaining(), byte_count) {
                    // The write made no progress, so retrying would loop forever.
                    (1.., 0) => Err(Errno::NOSPC),
                    (remaining, _) => Ok(remaining == 0),
                }
            }
            Self::Open { .. } | Self::Sync { .. } => Ok(true),
        }
    }
}

pub(crate) fn get_raw_fd(file: &SharedFd) -> libc::c_int {
    file.as_fd().as_raw_fd()
}

/// Converts `offset` to `off_t`. It rejects a value that would be negative, because -1 means the
/// current file position.
pub(crate) fn to_file_offset(offset: u64) -> Result<libc::off_t> {
    offset.try_into().map_err(|_| Errno::INVAL)
}

impl fmt::Debug for FileOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Open { path, mode, .. } => write!(f, "Open({path:?}, {mode:?})"),
            Self::Read { offset, .. } => write!(f, "Read({} at {offset})", self.remaining()),
            Self::Write { offset, .. } => write!(f, "Write({} at {offset})", self.remaining()),
            Self::Sync { data_only, .. } => write!(f, "Sync(data_only: {data_only})"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_system_call_transfers_at_most_int_max_bytes() {
        let buffer = Bytes::from(alloc::vec![0; 3 << 20]);
        let mut op = FileOp::Write {
            file: Arc::new(std::io::stderr()),
            offset: 0,
            buffers: alloc::vec![buffer; 1000],
        };
        let total_len: usize = op.build_iovecs().iter().map(|vector| vector.iov_len).sum();
        assert_eq!(total_len, MAX_TRANSFER_BYTES);
    }
}
