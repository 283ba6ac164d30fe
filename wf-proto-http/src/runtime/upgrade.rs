//! A connection that has switched from HTTP, after a 101 or a successful CONNECT.
//!
//! Its two directions are independent: either may end, or be blocked by backpressure, while the
//! other continues. A clean end is a half-close, and any other a reset.
//!
//! [`Upgraded::pair`] creates two ends. A session drives one, as a [`Tunnel`], and the other is
//! stored in a response's body. A proxy that forwards a 101 therefore joins its two connections.

use std::task::{Context, Poll};

use wf_comm::{Activity, Bytes, Error, Fault, Result, Wire};
use wf_poller::deadline;

use super::body::BodyFrame;
use super::{Body, BodySender, DEFAULT_BODY_LIMIT};
use crate::Headers;

/// The maximum number of bytes that a tunnel queues for output. A full output would pause reading.
const MAX_UNSENT_BYTES: usize = 192 * 1024;

/// A byte stream with backpressure in both directions. Dropping it flushes and closes it.
#[derive(Debug)]
pub struct Upgraded {
    reader: Body,
    writer: Option<BodySender>,
}

impl Upgraded {
    /// Two ends, each of which reads what the other writes.
    pub fn pair() -> (Self, Self) {
        let create_channel = || Body::with_channel(None, DEFAULT_BODY_LIMIT, false);
        let ((to_first, first), (to_second, second)) = (create_channel(), create_channel());
        (
            Self::join(first, BodySender(to_second)),
            Self::join(second, BodySender(to_first)),
        )
    }

    /// Takes both halves out of `body`, if it was converted from an `Upgraded`.
    pub(super) fn take_from(body: &mut Body) -> Option<Self> {
        let writer = body.take_writer()?;
        Some(Self::join(std::mem::take(body), writer))
    }

    pub(super) fn join(reader: Body, writer: BodySender) -> Self {
        let writer = Some(writer);
        Self { reader, writer }
    }

    /// The next bytes, or `None` once the peer has closed its side.
    pub async fn read(&mut self) -> Result<Option<Bytes>> {
        self.reader.next().await
    }

    /// Sends `bytes`, waiting while the buffer is full.
    pub async fn write(&self, bytes: impl Into<Bytes>) -> Result<()> {
        self.writer
            .as_ref()
            .ok_or(Fault::ClosedLocally)?
            .send(bytes)
            .await
    }

    /// Half-closes the stream once the written bytes are sent. Reading can continue.
    pub fn finish(&mut self) {
        if let Some(writer) = self.writer.take() {
            writer.finish();
        }
    }

    /// The two directions, for use at the same time. The sender must be
    /// [finished](BodySender::finish); dropping it resets the connection.
    pub fn split(mut self) -> (Body, BodySender) {
        // After `finish`, the sender is one whose writes all fail.
        let writer = self.writer.take().unwrap_or_else(|| Body::channel().0);
        (std::mem::take(&mut self.reader), writer)
    }
}

/// As the body of a 101, or of a 2xx to CONNECT, this is joined to the connection.
impl From<Upgraded> for Body {
    fn from(stream: Upgraded) -> Self {
        let (mut body, writer) = stream.split();
        body.set_writer(writer);
        body
    }
}

impl Drop for Upgraded {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.finish();
        }
    }
}

/// Runs `work` on one end of a new stream, and returns the other.
pub(super) fn spawn_stream_task<F>(work: impl FnOnce(Upgraded) -> F) -> Upgraded
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let (local_end, remote_end) = Upgraded::pair();
    let work = work(local_end);
    let task = async {
        if let Err(error) = work.await {
            tracing::debug!(%error, "an upgraded connection failed");
        }
    };
    deadline::scope(None, || wf_poller::spawn(task)).detach_daemon();
    remote_end
}

/// A session's end of an [`Upgraded`], on a server or a client.
pub(super) struct Tunnel {
    /// The stream to send to the peer, or `None` once it has ended.
    outgoing: Option<Body>,
    /// The remainder of a chunk that exceeded the output's capacity.
    unsent: Bytes,
    /// The sink for the peer's input, or `None` after EOF.
    incoming: Option<BodySender>,
}

impl Tunnel {
    pub(super) fn new(end: Upgraded) -> Box<Self> {
        let (outgoing, incoming) = end.split();
        Box::new(Self {
            outgoing: Some(outgoing),
            unsent: Bytes::new(),
            incoming: Some(incoming),
        })
    }

    /// Moves bytes both ways. The session must report the activity as its own.
    pub(super) fn transfer(&mut self, wire: &mut Wire, cx: &mut Context<'_>) -> Result<Activity> {
        let input_readiness = self.receive(wire, cx)?;
        if let Err(error) = self.send(wire, cx) {
            self.fail(&error);
            return Ok(Activity::Aborted);
        }
        Ok(match (&self.outgoing, input_readiness) {
            (None, _) if self.incoming.is_none() => Activity::Closed,
            (None, Poll::Ready(false)) => Activity::Closing,
            (_, Poll::Pending) => Activity::Paused,
            _ => Activity::Listening,
        })
    }

    /// Reports the connection's `error` to the other end.
    pub(super) fn fail(&self, error: &Error) {
        if let Some(incoming) = &self.incoming {
            incoming.0.fail(error.clone());
        }
    }

    /// Returns whether more input has a reader, or `Pending` if none is to be read now.
    fn receive(&mut self, wire: &mut Wire, cx: &Context<'_>) -> Result<Poll<bool>> {
        let Some(incoming) = &self.incoming else {
            return Ok(Poll::Pending);
        };
        // One read may exceed the channel's capacity, since reading then pauses.
        if !wire.input.is_empty() {
            incoming
                .0
                .push(BodyFrame::Data(wire.input.take(wire.input.len())));
        }
        if !wire.input.is_eof() {
            return Ok(incoming.0.poll_ready(cx));
        }
        if !wire.input.is_ended_cleanly() {
            return Err(Fault::ClosedByPeer.into());
        }
        incoming.0.push(BodyFrame::End(Headers::new()));
        self.incoming = None;
        Ok(Poll::Pending)
    }

    fn send(&mut self, wire: &mut Wire, cx: &mut Context<'_>) -> Result<()> {
        while let Some(outgoing) = &mut self.outgoing {
            let capacity = MAX_UNSENT_BYTES.saturating_sub(wire.output.len());
            if capacity == 0 {
                wire.wake_when_sent();
                break;
            }
            if self.unsent.is_empty() {
                match outgoing.poll_chunk(cx)? {
                    Poll::Pending => break,
                    Poll::Ready(Some(chunk)) => self.unsent = chunk,
                    Poll::Ready(None) => {
                        self.outgoing = None;
                        wire.shutdown_write();
                    }
                }
            }
            let length = capacity.min(self.unsent.len());
            wire.output.share(&self.unsent.split_to(length));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tunnel_leaves_192_kib_unsent() {
        for extra in [0, 1] {
            let (local_end, remote_end) = Upgraded::pair();
            let (_reader, writer) = remote_end.split();
            let bytes = vec![0; (192 << 10) + extra];
            writer.0.push(BodyFrame::Data(bytes.into()));
            let (mut tunnel, mut wire) = (
                Tunnel::new(local_end),
                Wire::new(wf_poller::Instant::ORIGIN),
            );
            let cx = &mut Context::from_waker(std::task::Waker::noop());
            tunnel.transfer(&mut wire, cx).unwrap();
            assert_eq!((wire.output.len(), tunnel.unsent.len()), (192 << 10, extra));
        }
    }
}
