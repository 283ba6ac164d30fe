//! Connects the codec to wf-comm's buffers.

use bytes::Bytes;
use wf_comm::{Activity, Input, Output};

use crate::Blob;
use crate::codec::{Decoder, Sink, Source};

/// From this size, an incomplete message has `stream_timeout` instead of `receive_timeout`.
const LARGE_MESSAGE_BYTES: usize = 64 << 10;

impl Source for Input {
    #[inline]
    fn unread(&self) -> &[u8] {
        self
    }

    #[inline]
    fn skip(&mut self, count: usize) {
        self.consume(count);
    }

    #[inline]
    fn split(&mut self, count: usize) -> Bytes {
        self.take(count)
    }
}

impl Sink for Output {
    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) {
        Self::write(self, bytes);
    }

    #[inline]
    fn write_blob(&mut self, blob: &Blob) {
        match blob.as_shared() {
            Some(bytes) => self.share(bytes),
            None => Self::write(self, blob),
        }
    }
}

/// Returns the session's activity if a message is incomplete.
#[inline]
pub(super) fn get_read_activity(decoder: &Decoder, input: &Input) -> Option<Activity> {
    match input.len() {
        0 if !decoder.is_mid_message() => None,
        // The sum of the two would oscillate with each header, and each change of activity
        // restarts the timeout.
        length if length.max(decoder.consumed_bytes()) < LARGE_MESSAGE_BYTES => {
            Some(Activity::Receiving)
        }
        _ => Some(Activity::Streaming),
    }
}
