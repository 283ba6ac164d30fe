//! Waits for SIGINT or SIGTERM.

use std::future::poll_fn;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::Poll;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{SigId, flag, low_level};
use wf_poller::Handle;
use wf_poller::raw::{AsyncFd, Ready, oneshot, spawn_local};

use crate::Result;

/// The number of pending [`termination`] futures, and a flag that is set while that number is zero.
static LISTENERS: Mutex<Option<(usize, Arc<AtomicBool>)>> = Mutex::new(None);

/// Installs handlers for SIGINT and SIGTERM, and returns a future that completes on the first of
/// those signals. When no such future exists, the signals have their default action again, so a
/// second Ctrl-C terminates the process during a graceful shutdown.
pub fn termination() -> Result<impl Future<Output = ()> + Send> {
    let runtime = Handle::try_current()?;
    let (reader, writer) = UnixStream::pair()?;
    let mut handlers = SignalHandlers::new()?;
    for signal in [SIGINT, SIGTERM] {
        handlers
            .0
            .push(low_level::pipe::register(signal, writer.try_clone()?)?);
    }
    let (sender, receiver) = oneshot::channel();
    let wait_for_signal = async move || {
        let reader = AsyncFd::new(reader)?;
        poll_fn(|cx| {
            if reader.track_readiness(cx).intersects(Ready::READ) {
                Poll::Ready(())
            } else {
                sender.poll_closed(cx)
            }
        })
        .await;
        sender.send(());
        io::Result::Ok(())
    };
    runtime.pollers()[0].post(|| {
        spawn_local(async {
            if let Err(error) = wait_for_signal().await {
                tracing::error!(%error, "failed to register the signal pipe with the poller");
            }
        });
    });
    Ok(async move {
        if receiver.await.is_err() {
            // The listener task has exited, so restore the default action of the signals.
            drop(handlers);
            std::future::pending::<()>().await;
        }
    })
}

/// Registered signal handlers, which are unregistered on drop.
struct SignalHandlers(Vec<SigId>);

impl SignalHandlers {
    fn new() -> io::Result<Self> {
        let mut listeners = LISTENERS.lock().unwrap_or_else(PoisonError::into_inner);
        let (count, use_default_action) = match &mut *listeners {
            Some(listeners) => listeners,
            unset => {
                // signal-hook cannot restore the default disposition, so this handler emulates it.
                let use_default_action = Arc::new(AtomicBool::new(false));
                flag::register_conditional_default(SIGINT, use_default_action.clone())?;
                flag::register_conditional_default(SIGTERM, use_default_action.clone())?;
                unset.insert((0, use_default_action))
            }
        };
        *count += 1;
        use_default_action.store(false, Ordering::SeqCst);
        Ok(Self(Vec::new()))
    }
}

impl Drop for SignalHandlers {
    fn drop(&mut self) {
        if let Some((count, use_default_action)) =
            &mut *LISTENERS.lock().unwrap_or_else(PoisonError::into_inner)
        {
            *count -= 1;
            use_default_action.store(*count == 0, Ordering::SeqCst);
        }
        for id in self.0.drain(..) {
            low_level::unregister(id);
        }
    }
}
