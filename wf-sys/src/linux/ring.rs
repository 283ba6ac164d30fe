//! File operations on io_uring.
//!
//! The ring owns an operation from `push` until its completion is reaped, even if `submit` fails or
//! the caller is dropped. The kernel therefore never uses a freed buffer or a closed descriptor.
//! Each operation has at most one queue entry, so the queues never overflow.

use alloc::vec::Vec;
use core::{fmt, mem};

use io_uring::squeue::{Entry, Flags};
use io_uring::types::{Fd, FsyncFlags};
use io_uring::{IoUring, Probe, opcode};
use rustix::fd::FromRawFd;
use slab::Slab;

use crate::file::{DEFAULT_FILE_MODE, get_raw_fd, to_file_offset};
use crate::{AsFd, BorrowedFd, Errno, FileOp, OwnedFd, Result};

/// Whether this target supports [`Ring`]. [`Ring::new`] can still fail at run time.
pub const HAS_RING: bool = true;

/// Runs [`FileOp`]s without blocking the calling thread. Each has a caller-supplied tag of type
/// `T`.
///
/// The ring's descriptor becomes readable when an operation completes. Dropping the ring blocks
/// until in-flight operations complete.
///
/// [`io_uring(7)`](https://man7.org/linux/man-pages/man7/io_uring.7.html)
pub struct Ring<T> {
    ring: IoUring,
    slots: Slab<Slot<T>>,
    capacity: usize,
}

struct Slot<T> {
    op: FileOp,
    tag: T,
    vectors: IoVectors,
}

struct IoVectors(Vec<libc::iovec>);

// SAFETY: the `iovec`s point into buffers of the same `Slot`, which are `Send`.
unsafe impl Send for IoVectors {}

impl<T> Ring<T> {
    /// Creates a ring for `capacity` concurrent operations. Fails if io_uring is disabled, locked
    /// memory is exhausted or the kernel is older than Linux 5.6, and with `PERM` under a seccomp
    /// filter.
    pub fn new(capacity: u32) -> Result<Self> {
        if super::seccomp::is_filter_active() {
            return Err(Errno::PERM);
        }
        let create_ring = || {
            let ring: IoUring = IoUring::new(capacity)?;
            // `IORING_REGISTER_PROBE` was added in Linux 5.6, as was the newest opcode used here.
            ring.submitter().register_probe(&mut Probe::new())?;
            // A security policy may allow `io_uring_setup` but deny `io_uring_enter`.
            ring.submit().map(|_| ring)
        };
        let ring = create_ring().map_err(|error| to_errno(&error))?;
        Ok(Self {
            ring,
            slots: Slab::new(),
            capacity: capacity as usize,
        })
    }

    /// Returns whether no operation is queued or in flight.
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// Queues `op` for the next [`submit`](Self::submit). On failure, returns `tag` with `AGAIN` if
    /// the ring is full, or with `INVAL` if the offset exceeds `off_t`.
    pub fn push(&mut self, mut op: FileOp, tag: T) -> core::result::Result<(), (T, Errno)> {
        if self.slots.len() == self.capacity {
            return Err((tag, Errno::AGAIN));
        }
        let vectors = IoVectors(op.build_iovecs());
        let entry = match build_entry(&op, &vectors) {
            Ok(entry) => entry.user_data(self.slots.vacant_key() as u64),
            Err(errno) => return Err((tag, errno)),
        };
        // SAFETY: the entry points only to heap memory of `op` and `vectors`, which stay unmodified
        // in `slots` until the completion is reaped.
        if unsafe { self.ring.submission().push(&entry) }.is_err() {
            return Err((tag, Errno::AGAIN));
        }
        self.slots.insert(Slot { op, tag, vectors });
        Ok(())
    }

    /// Returns whether any operation still needs a [`submit`](Self::submit).
    pub fn has_unsubmitted(&mut self) -> bool {
        !self.ring.submission().is_empty()
    }

    /// Submits the queued operations. Those that the kernel does not consume stay queued.
    pub fn submit(&mut self) -> Result<()> {
        self.ring
            .submit()
            .map(drop)
            .map_err(|error| to_errno(&error))
    }

    /// Returns the next completed operation, if any. A short read or write is requeued instead.
    pub fn pop(&mut self) -> Option<(T, Result<FileOp>)> {
        loop {
            let completion = self.ring.completion().next()?;
            let Slot {
                mut op,
                tag,
                vectors,
            } = self.slots.remove(completion.user_data() as usize);
            drop(vectors.0);
            let is_complete = match (completion.result(), &mut op) {
                (result, _) if result == -libc::EINTR => Ok(false),
                (result @ ..0, _) => Err(Errno::from_raw_os_error(-result)),
                (result, FileOp::Open { opened, .. }) => {
                    // SAFETY: `result` is a new descriptor with no other owner.
                    *opened = Some(unsafe { OwnedFd::from_raw_fd(result) });
                    Ok(true)
                }
                // SAFETY: the kernel transferred `result` bytes through `vectors`.
                (result, op) => unsafe { op.advance(result as usize) },
            };
            if is_complete != Ok(false) {
                return Some((tag, is_complete.map(|_| op)));
            }
            if let Err((tag, errno)) = self.push(op, tag) {
                return Some((tag, Err(errno)));
            }
        }
    }
}

/// A read of at most this size is attempted inline from the page cache during `submit`. Every other
/// transfer runs on the kernel's worker threads, so that a long copy never blocks the caller.
const MAX_INLINE_READ_BYTES: usize = 256 * 1024;

fn build_entry(op: &FileOp, vectors: &IoVectors) -> Result<Entry> {
    let (start, count) = (vectors.0.as_ptr(), vectors.0.len() as u32);
    Ok(match op {
        FileOp::Open { path, mode, .. } => {
            let open = opcode::OpenAt::new(Fd(libc::AT_FDCWD), path.as_ptr());
            open.flags(mode.flags().bits() as i32)
                .mode(DEFAULT_FILE_MODE)
                .build()
        }
        FileOp::Read { file, offset, .. } => {
            let read = opcode::Readv::new(Fd(get_raw_fd(file)), start, count)
                .offset(to_file_offset(*offset)? as u64);
            match op.remaining() {
                ..=MAX_INLINE_READ_BYTES => read.build(),
                _ => read.build().flags(Flags::ASYNC),
            }
        }
        FileOp::Write { file, offset, .. } => {
            let write = opcode::Writev::new(Fd(get_raw_fd(file)), start, count)
                .offset(to_file_offset(*offset)? as u64);
            write.build().flags(Flags::ASYNC)
        }
        FileOp::Sync { file, data_only } => {
            let flags = if *data_only {
                FsyncFlags::DATASYNC
            } else {
                FsyncFlags::empty()
            };
            opcode::Fsync::new(Fd(get_raw_fd(file)))
                .flags(flags)
                .build()
        }
    })
}

fn to_errno(error: &std::io::Error) -> Errno {
    Errno::from_io_error(error).unwrap_or(Errno::IO)
}

impl<T> AsFd for Ring<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}

impl<T> Drop for Ring<T> {
    fn drop(&mut self) {
        // Closing the ring does not wait for in-flight operations. After an error or a panic, their
        // buffers must be leaked.
        let mut this = scopeguard::guard(self, |this| {
            if !this.is_empty() {
                mem::forget(mem::take(&mut this.slots));
            }
        });
        while !this.is_empty() {
            match this
                .ring
                .submit_and_wait(1)
                .map_err(|error| to_errno(&error))
            {
                Ok(_) | Err(Errno::INTR) => while this.pop().is_some() {},
                Err(_) => break,
            }
        }
    }
}

impl<T> fmt::Debug for Ring<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Ring({} of {})", self.slots.len(), self.capacity)
    }
}
