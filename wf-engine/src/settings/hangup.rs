//! Reload on SIGHUP.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::thread;

use signal_hook::consts::SIGHUP;
use signal_hook::{SigId, low_level};
use wf_poller::raw::catch_panic;

use crate::{Handle, Result};

/// The guard that [`on_hangup`] returns. After it is dropped, SIGHUP is ignored.
#[derive(Debug)]
#[must_use = "dropping the guard stops reloading on SIGHUP"]
pub struct ReloadGuard(SigId);

/// Calls `reload` after each SIGHUP, on a dedicated thread that may block and has entered the
/// current runtime. Signals received during a call are coalesced into one more call. An error or a
/// panic is logged through `tracing`.
#[doc(alias = "SIGHUP")]
pub fn on_hangup(reload: impl FnMut() -> Result<()> + Send + 'static) -> Result<ReloadGuard> {
    SighupListener::install()?.spawn_reload_thread(reload)
}

/// A SIGHUP handler that buffers signals until [`SighupListener::spawn_reload_thread`] is called.
pub(crate) struct SighupListener(ReloadGuard, UnixStream);

impl SighupListener {
    /// Installs the handler, so that SIGHUP no longer terminates the process.
    pub(crate) fn install() -> Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        let guard = ReloadGuard(low_level::pipe::register(SIGHUP, writer)?);
        Ok(Self(guard, reader))
    }

    /// Like [`on_hangup`], but also handles a signal that is already buffered.
    pub(crate) fn spawn_reload_thread(
        self,
        mut reload: impl FnMut() -> Result<()> + Send + 'static,
    ) -> Result<ReloadGuard> {
        let (Self(guard, mut reader), runtime) = (self, Handle::try_current()?);
        let run_reload_loop = move || {
            let _entered = runtime.enter();
            loop {
                match reader.read(&mut [0; 1024]) {
                    Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
                    // EOF: dropping the guard has closed the write end.
                    Ok(0) | Err(_) => return,
                    Ok(_) => {
                        if let Err(error) = catch_panic(&mut reload).flatten() {
                            tracing::error!(
                                "the reload failed, and the old settings stay: {error}"
                            );
                        }
                    }
                }
            }
        };
        let thread = thread::Builder::new().name("wf-reload".into());
        thread.spawn(run_reload_loop)?;
        Ok(guard)
    }
}

impl Drop for ReloadGuard {
    fn drop(&mut self) {
        low_level::unregister(self.0);
    }
}
