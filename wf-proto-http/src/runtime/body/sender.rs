//! The writing end of a streamed body.

use wf_comm::stream::Sender;
use wf_comm::{Bytes, Result};

use crate::Headers;

pub(in crate::runtime) enum BodyFrame {
    Data(Bytes),
    End(Headers),
}

impl From<Option<Bytes>> for BodyFrame {
    fn from(item: Option<Bytes>) -> Self {
        item.map_or(Self::End(Headers::new()), Self::Data)
    }
}

/// Writes the body of [`Body::channel`](super::Body::channel). Dropping it without
/// [`finish`](Self::finish) resets the
/// connection, so that the peer cannot mistake a truncated body for complete.
#[derive(Debug)]
pub struct BodySender(pub(in crate::runtime) Sender<BodyFrame>);

impl BodySender {
    /// Appends `bytes`, waiting while the buffer is full. Fails once the body has been dropped.
    pub async fn send(&self, bytes: impl Into<Bytes>) -> Result<()> {
        self.0.send(BodyFrame::Data(bytes.into())).await
    }

    /// Waits until the body is dropped, as when the peer disconnects.
    pub async fn closed(&self) {
        self.0.closed().await;
    }

    /// Ends the body.
    pub fn finish(self) {
        self.finish_with(Headers::new());
    }

    /// Ends the body with `trailers`, which are sent only with chunked encoding.
    pub fn finish_with(self, trailers: Headers) {
        self.0.push(BodyFrame::End(trailers));
    }
}
