//! A router on a loopback port, for tests that use a real client.

use wf_comm::Running;

/// A running router. Dropping it stops the server.
#[derive(Debug)]
#[must_use = "dropping this stops the server"]
pub struct LocalServer(pub(super) Running);

impl LocalServer {
    /// The URL of `target`, a path with any query.
    pub fn url(&self, target: &str) -> String {
        format!("http://{}{target}", self.0.address())
    }
}
