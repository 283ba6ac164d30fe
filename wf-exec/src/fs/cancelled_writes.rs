//! Ordering of file operations after a cancelled write.
//!
//! A write that has started cannot be interrupted. If its future is dropped or times out, the write
//! is registered here until it completes, and later operations on the same descriptor or path wait
//! for it. Otherwise it could overwrite newer data.
//!
//! Each entry belongs to an operation that holds a ring slot or a thread, which bounds the registry.
//! While it is empty, the check is one atomic load.

use std::future::poll_fn;
use std::os::fd::RawFd;
use std::path::{self, Path, PathBuf};
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::Poll;

use scopeguard::ScopeGuard;
use slab::Slab;
use wf_poller::Result;
use wf_poller::raw::{WaitCondition, WaitList};

use crate::JobError;
use crate::expiry::Expiry;
use crate::telemetry::FILE_POOL;

static REGISTRY: Mutex<Slab<CancelledWrite>> = Mutex::new(Slab::new());
/// The length of `REGISTRY`, readable without its lock.
static REGISTRY_LEN: AtomicUsize = AtomicUsize::new(0);

/// The file that an operation accesses. Two ids match if their descriptors or absolute paths do.
#[derive(Clone, Copy)]
pub(super) struct FileId<'a> {
    pub(super) descriptor: Option<RawFd>,
    pub(super) path: Option<&'a Path>,
}

impl<'a> FileId<'a> {
    pub(super) fn from_path(path: &'a Path) -> Self {
        Self {
            descriptor: None,
            path: Some(path),
        }
    }

    fn get_absolute_path(self) -> Option<PathBuf> {
        path::absolute(self.path?).ok()
    }
}

struct CancelledWrite {
    descriptor: Option<RawFd>,
    absolute_path: Option<PathBuf>,
    completion: Arc<WaitList<Latch>>,
}

/// Releases all waiters once it is set.
struct Latch(bool);

impl WaitCondition for Latch {
    type Permit = ();

    fn try_acquire(&mut self) -> Option<()> {
        self.0.then_some(())
    }
}

/// Owned by a write until the kernel has completed it, or until it is dropped without running.
pub(super) type WriteToken = Arc<Registration>;

/// The key in `REGISTRY`, once the write is cancelled. Dropping it removes the entry.
#[derive(Default)]
pub(super) struct Registration(OnceLock<usize>);

impl Registration {
    #[cold]
    fn register(&self, file: FileId<'_>) {
        let write = CancelledWrite {
            descriptor: file.descriptor,
            absolute_path: file.get_absolute_path(),
            completion: Arc::new(WaitList::new(Latch(false))),
        };
        self.0.get_or_init(|| lock_registry().insert(write));
        REGISTRY_LEN.fetch_add(1, SeqCst);
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some(&key) = self.0.get() {
            let write = lock_registry().remove(key);
            REGISTRY_LEN.fetch_sub(1, SeqCst);
            write.completion.update(|latch, _| latch.0 = true);
        }
    }
}

/// Waits for the cancelled writes to `file`, and then runs the write that `start` returns.
/// That write must own the token.
pub(super) async fn run_write<T, F: Future<Output = Result<T>>>(
    file: FileId<'_>,
    start: impl FnOnce(WriteToken) -> F,
) -> Result<T> {
    wait_for_completion(file).await?;
    // If the write has already dropped its token, the guard drops the last one and so deregisters.
    let token = scopeguard::guard(WriteToken::default(), |token| token.register(file));
    let output = start(WriteToken::clone(&token)).await?;
    ScopeGuard::into_inner(token);
    Ok(output)
}

/// Returns whether a cancelled write to `file` is still in flight.
pub(super) fn is_pending(file: FileId<'_>) -> bool {
    find_completion(file).is_some()
}

/// Waits until no cancelled write to `file` is in flight, or until the deadline expires.
pub(super) async fn wait_for_completion(file: FileId<'_>) -> Result<()> {
    while let Some(completion) = find_completion(file) {
        let mut completed = pin!(completion.wait());
        let mut expiry = Expiry::default();
        poll_fn(|cx| {
            if expiry.poll_expired(cx) {
                let queue = FILE_POOL.into();
                return Poll::Ready(Err(JobError::TimedOut {
                    queue,
                    started: false,
                }));
            }
            completed.as_mut().poll(cx).map(Ok)
        })
        .await?;
    }
    Ok(())
}

fn find_completion(file: FileId<'_>) -> Option<Arc<WaitList<Latch>>> {
    if REGISTRY_LEN.load(SeqCst) == 0 {
        return None;
    }
    let absolute_path = file.get_absolute_path();
    let registry = lock_registry();
    let (_, write) = registry.iter().find(|(_, write)| {
        (file.descriptor.is_some() && write.descriptor == file.descriptor)
            || (absolute_path.is_some() && write.absolute_path == absolute_path)
    })?;
    Some(write.completion.clone())
}

fn lock_registry() -> MutexGuard<'static, Slab<CancelledWrite>> {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}
