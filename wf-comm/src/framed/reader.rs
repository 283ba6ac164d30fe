//! Decodes messages under the size limit of a codec.

use super::codec::{Codec, encode_message};
use crate::{Activity, Fault, Result, Wire};

/// A partial message of at least this size is subject to `min_receive_rate` instead of a total
/// timeout.
const LARGE_MESSAGE_BYTES: usize = 16 * 1024;

/// Decodes messages, and counts the bytes that the codec has consumed from the current one.
#[derive(Default)]
pub(super) struct MessageReader {
    consumed_len: usize,
}

impl MessageReader {
    /// Decodes one message, enforces `max_message_bytes`, and writes any [`Codec::feedback`].
    pub(super) fn decode_message<C: Codec>(
        &mut self,
        codec: &mut C,
        wire: &mut Wire,
    ) -> Result<Option<C::Incoming>> {
        while let len_before @ 1.. = wire.input.len() {
            let message = codec.decode(&mut wire.input);
            while let Some(feedback) = codec.feedback() {
                encode_message(codec, &feedback, wire)?;
            }
            let (message, len_after) = (message?, wire.input.len());
            self.consumed_len = if message.is_none() && codec.is_between_messages() {
                0
            } else {
                self.consumed_len
                    .saturating_add(len_before.saturating_sub(len_after))
            };
            // If the decoder consumed input, the remainder may include later messages, so it is not
            // counted yet.
            let needs_more_input = message.is_none() && len_after >= len_before;
            let (setting, limit) = ("max_message_bytes", codec.max_message_bytes());
            if self
                .consumed_len
                .saturating_add(if needs_more_input { len_after } else { 0 })
                > limit
            {
                return Err(Fault::TooLarge { setting, limit }.into());
            } else if message.is_some() {
                self.consumed_len = 0;
                return Ok(message);
            } else if needs_more_input {
                break;
            }
        }
        Ok(None)
    }

    /// Returns the number of bytes received of an incomplete message.
    pub(super) fn partial_len(&self, wire: &Wire) -> usize {
        self.consumed_len.saturating_add(wire.input.len())
    }

    /// Returns the activity for an incomplete message, or `between_messages` if there is none.
    pub(super) fn select_activity(&self, wire: &Wire, between_messages: Activity) -> Activity {
        match self.partial_len(wire) {
            0 => between_messages,
            1..LARGE_MESSAGE_BYTES => Activity::Receiving,
            _ => Activity::Streaming,
        }
    }
}
