//! Server-sent events, as a server writes them.

use std::time::Duration;

use wf_comm::server::Control;
use wf_comm::{Error, ErrorKind, Result};
use wf_poller::raw::run_until_cancelled;
use wf_poller::{deadline, sleep};

use super::{Body, BodySender};

/// Well below the 60 s read timeout that is common in proxies.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(15);

/// Writes an event stream. Each call waits while the output is full.
#[derive(Debug)]
pub struct EventSender {
    body: BodySender,
    server: Control,
}

/// Runs `producer` in its own task, with heartbeats, and returns the body that it writes.
pub(super) fn spawn_event_producer<F>(
    server: Control,
    producer: impl FnOnce(EventSender) -> F,
) -> Body
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let (sender, body) = Body::channel();
    let producer = producer(EventSender {
        body: BodySender(sender.0.clone()),
        server,
    });
    let task = async move {
        let heartbeat = async {
            loop {
                sleep(HEARTBEAT_INTERVAL).await;
                // If this fails, `closed` is about to end the task.
                let _ = sender.send(":\n").await;
            }
        };
        let disconnected = run_until_cancelled(sender.closed(), heartbeat);
        match run_until_cancelled(disconnected, producer).await {
            Some(Err(error)) => sender.0.fail(error),
            _ => sender.finish(),
        }
    };
    deadline::scope(None, || wf_poller::spawn(task)).detach_daemon();
    body
}

impl EventSender {
    /// Returns a future that completes when the server begins to drain. An endless stream should
    /// return then, so that its client reconnects to another server without delaying the shutdown.
    pub fn draining(&self) -> impl Future<Output = ()> + Send + use<> {
        let server = self.server.clone();
        async move { server.draining().await }
    }

    /// Returns the output of `future`, or drops it and returns `None` if it is pending while the
    /// server drains.
    pub async fn run_until_draining<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        run_until_cancelled(self.server.draining(), future).await
    }

    /// Sends an event of the default type, `message`. `data` may have several lines.
    pub async fn send(&self, data: &str) -> Result<()> {
        self.send_as(None, None, data).await
    }

    /// Sends an event with a type, an id or both. Neither may have a line break or a NUL.
    pub async fn send_as(&self, name: Option<&str>, id: Option<&str>, data: &str) -> Result<()> {
        let mut text = String::with_capacity(data.len() + 32);
        for (field, value) in [("event", name), ("id", id)] {
            let Some(value) = value else { continue };
            if value.contains(['\r', '\n', '\0']) {
                let reason = format!("an event's `{field}` has a line break or a NUL");
                return Err(Error::new(ErrorKind::InvalidInput, reason));
            }
            text.extend([field, ": ", value, "\n"]);
        }
        for line in data.split("\r\n").flat_map(|line| line.split(['\r', '\n'])) {
            text.extend(["data: ", line, "\n"]);
        }
        self.body.send(text + "\n").await
    }

    /// Sets the client's reconnection delay.
    pub async fn retry(&self, delay: Duration) -> Result<()> {
        self.body
            .send(format!("retry: {}\n\n", delay.as_millis()))
            .await
    }
}
