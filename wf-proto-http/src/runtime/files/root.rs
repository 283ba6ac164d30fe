//! The root directory of static files, which a deployment may replace.

use std::path::Path;
use std::time::{Duration, Instant};

use wf_comm::Result;
use wf_exec::fs::Root;
use wf_poller::raw::sync::Mutex;

/// How long the root's path is assumed to name the same directory.
const REOPEN_INTERVAL: Duration = Duration::from_millis(250);

/// A [`Root`] that follows its path when that is renamed or linked elsewhere.
#[derive(Debug)]
pub(super) struct DocumentRoot(Mutex<(Root, Instant)>);

impl DocumentRoot {
    pub(super) fn new(path: &Path) -> Result<Self> {
        Ok(Self(Mutex::new((Root::new(path)?, Instant::now()))))
    }

    /// Returns the directory that the path named at most [`REOPEN_INTERVAL`] ago.
    pub(super) async fn resolve(&self) -> Result<Root> {
        let (root, opened_at) = self.0.lock().clone();
        let now = Instant::now();
        if now - opened_at < REOPEN_INTERVAL {
            return Ok(root);
        }
        let root = root.reopen().await?;
        *self.0.lock() = (root.clone(), now);
        Ok(root)
    }
}
