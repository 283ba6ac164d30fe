//! Splits a byte stream into complete frames.
//!
//! Memory use is proportional to the bytes received. tungstenite reserves a frame's declared length
//! when it reads the header, so it is passed only complete frames.

use std::io::Cursor;
use std::mem;

use bytes::{Buf, Bytes};
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, OpCode};

/// The maximum ratio of reserved capacity to received bytes.
const MAX_RESERVE_FACTOR: usize = 4;

/// A parsed header and its encoded length.
type Header = (FrameHeader, usize);

/// An undecoded frame.
#[derive(Debug)]
pub(super) struct EncodedFrame {
    /// `None` if the header is malformed or declares too long a payload.
    pub(super) header: Option<Header>,
    /// The header and the payload.
    pub(super) bytes: Bytes,
}

impl EncodedFrame {
    fn opcode(&self) -> Option<OpCode> {
        self.header.as_ref().map(|(header, _)| header.opcode)
    }

    pub(super) fn is_ping_or_pong(&self) -> bool {
        matches!(
            self.opcode(),
            Some(OpCode::Control(Control::Ping | Control::Pong))
        )
    }

    /// Returns whether no valid frame can follow this one.
    pub(super) fn is_terminal(&self) -> bool {
        matches!(self.opcode(), None | Some(OpCode::Control(Control::Close)))
    }
}

#[derive(Debug)]
pub(super) struct FrameSplitter {
    max_payload_len: u64,
    /// The received prefix of the next frame.
    partial: Vec<u8>,
}

impl FrameSplitter {
    pub(super) fn new(max_payload_len: usize) -> Self {
        Self {
            max_payload_len: max_payload_len as u64,
            partial: Vec::new(),
        }
    }

    pub(super) fn buffered_len(&self) -> usize {
        self.partial.len()
    }

    /// Takes the next frame from `unread`. If it is incomplete, this buffers all of `unread`.
    pub(super) fn next_frame(&mut self, unread: &mut Bytes) -> Option<EncodedFrame> {
        if self.partial.is_empty()
            && let Some((header, frame_len)) = self.parse_header(unread)
            && frame_len <= unread.len()
        {
            let bytes = unread.split_to(frame_len);
            return Some(EncodedFrame { header, bytes });
        }
        loop {
            let buffered_len = self.partial.len();
            let target_len = match self.parse_header(&self.partial) {
                Some((header, frame_len)) if frame_len == buffered_len => {
                    let bytes = mem::take(&mut self.partial).into();
                    return Some(EncodedFrame { header, bytes });
                }
                _ if unread.is_empty() => return None,
                Some((_, frame_len)) => frame_len,
                None => buffered_len + 1,
            };
            let new_len = target_len.min(buffered_len + unread.len());
            if new_len > self.partial.capacity() {
                let capacity = target_len.min(MAX_RESERVE_FACTOR * new_len).max(16);
                self.partial.reserve_exact(capacity - buffered_len);
            }
            self.partial
                .extend_from_slice(&unread[..new_len - buffered_len]);
            unread.advance(new_len - buffered_len);
        }
    }

    /// Returns the header at the front of `bytes` and the length of its frame, or `None` if the
    /// header is incomplete.
    fn parse_header(&self, bytes: &[u8]) -> Option<(Option<Header>, usize)> {
        let mut cursor = Cursor::new(bytes);
        match FrameHeader::parse(&mut cursor).transpose()? {
            Ok((header, payload_len)) if payload_len <= self.max_payload_len => {
                let header_len = cursor.position() as usize;
                let frame_len = header_len.saturating_add(payload_len as usize);
                Some((Some((header, header_len)), frame_len))
            }
            _ => Some((None, bytes.len())),
        }
    }
}
