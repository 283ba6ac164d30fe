//! Runs futures that require tokio under wf's deadline and cancellation.
//!
//! The reverse direction needs no adapter: wf's futures run on any executor.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Mutex, OnceLock};
use std::task::Poll;
use std::time::Duration;

use ::tokio::runtime::{Builder, Handle as TokioHandle, Runtime};

use wf_poller::raw::catch_panic;
use wf_poller::{RuntimeError, deadline, observe};

use crate::{Error, ErrorKind, Handle, Result, Task};

/// Runs `future` as a task on a shared tokio runtime. The runtime starts on first use, with one
/// worker for each poller of the first caller's wf runtime.
///
/// The task is spawned when this future is first polled, and is aborted when it is dropped or the
/// inherited deadline expires. wf calls inside the task inherit the caller's deadline, runtime and
/// trace. A panic is returned as an error.
///
/// ```
/// use wf::Task;
///
/// let task = wf::tokio::run(async { tokio::task::yield_now().await });
/// task.timeout(wf::ms(5000)).wait()?;
/// # Ok::<(), wf::Error>(())
/// ```
pub async fn run<F>(future: F) -> Result<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    run_on(get_shared_runtime()?.handle(), future).await
}

/// If startup fails, for example because descriptors are exhausted, the next caller retries it.
fn get_shared_runtime() -> Result<&'static Runtime> {
    static SHARED: OnceLock<Runtime> = OnceLock::new();
    static INIT_LOCK: Mutex<()> = Mutex::new(());
    if let Some(runtime) = SHARED.get() {
        return Ok(runtime);
    }
    // Serialize startup: tokio panics if a redundant runtime is dropped inside another runtime.
    let _guard = INIT_LOCK.lock();
    if let Some(runtime) = SHARED.get() {
        return Ok(runtime);
    }
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(Handle::try_current()?.pollers().len());
    let runtime = builder.thread_name("wf-tokio").enable_all().build()?;
    Ok(SHARED.get_or_init(|| runtime))
}

/// Like [`run`], but on the given tokio runtime.
pub fn run_on<F>(
    tokio: &TokioHandle,
    future: F,
) -> impl Future<Output = Result<F::Output>> + Send + use<F>
where
    F: Future<Output: Send> + Send + 'static,
{
    let tokio = tokio.clone();
    let bridge = async move {
        let (runtime, deadline) = (Handle::try_current()?, deadline::current());
        let task = async move {
            let mut future = pin!(deadline::with_deadline(deadline, future));
            poll_fn(|cx| {
                // The task is about to be aborted. Until then it must make no progress, and a
                // library timeout derived from the deadline must not replace the timeout error.
                if deadline.is_some_and(|deadline| deadline <= runtime.now()) {
                    return Poll::Pending;
                }
                let _entered = runtime.enter();
                catch_panic(|| future.as_mut().poll(cx).map(Ok))?
            })
            .await
        };
        let task = tokio.spawn(observe::propagate_context(Box::pin(task)));
        let _abort = scopeguard::guard(task.abort_handle(), |task| task.abort());
        task.await.map_err(|error| {
            if error.is_panic() {
                Error::new(ErrorKind::Panicked, error)
            } else {
                RuntimeError::Dropped.into()
            }
        })?
    };
    bridge.leaving(Duration::ZERO)
}
