//! The protocol state of one WebSocket: tungstenite's state machine, driven from memory.
//!
//! A valid single-frame message does not change that state, so it bypasses tungstenite and its
//! buffers. tungstenite is passed only complete frames, so it buffers no input between calls.

use std::io::{self, Read, Write};
use std::task::{Context, Poll, Waker};

use bytes::{Buf, BytesMut};
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{CloseCode, Data, OpCode};
use tungstenite::protocol::{CloseFrame, Role, WebSocketConfig, WebSocketContext};
use tungstenite::{Error as CodecError, Message as CodecMessage};
use wf_comm::stream::Sender;
use wf_comm::{Bytes, Error, ErrorKind, Result};

use super::error::WebSocketError;
use super::message::Message;
use super::splitter::EncodedFrame;
use crate::runtime::body::BodyFrame;
use crate::{BodySender, Headers};

/// The size of tungstenite's read buffer, which it zeroes for each read.
const READ_BUFFER_BYTES: usize = 4096;
/// A payload of at least this size is not copied.
const ZERO_COPY_THRESHOLD: usize = 4096;
/// The number of pongs that may be added to a full output. If reading stopped at the first, it
/// would deadlock with a peer that finishes writing before it reads.
const MAX_EXTRA_PONGS: u8 = 64;
/// The maximum payload of a control frame (RFC 6455, section 5.5).
const MAX_CONTROL_BYTES: usize = 125;
/// The close reason follows a 2-byte code in a control frame.
const MAX_REASON_BYTES: usize = MAX_CONTROL_BYTES - 2;

#[derive(Debug)]
pub(super) struct Protocol {
    codec: WebSocketContext,
    /// Whether `codec` holds fragments of an incomplete message.
    is_fragmented: bool,
    output: Sender<BodyFrame>,
    role: Role,
    max_message_bytes: usize,
    /// The number of owners that can choose the close code: the socket and, on a server, its task.
    owner_count: u8,
    is_output_ended: bool,
    /// The number of pongs written since the output last had capacity.
    pong_count: u8,
}

/// The result of decoding one frame.
pub(super) enum Decoded {
    Message(Message),
    /// A close frame, with its code and reason.
    Close(u16, String),
    /// A pong, or a ping whose pong has been sent.
    PingOrPong,
    /// A non-final fragment of a message.
    Fragment,
}

/// Returns the frame size limit, which allows a full control frame under any message limit.
pub(super) fn max_frame_bytes(max_message_bytes: usize) -> usize {
    max_message_bytes.max(MAX_CONTROL_BYTES)
}

fn create_codec(role: Role, max_message_bytes: usize) -> WebSocketContext {
    let config = WebSocketConfig::default()
        .read_buffer_size(READ_BUFFER_BYTES)
        .write_buffer_size(0)
        .max_message_size(Some(max_message_bytes))
        .max_frame_size(Some(max_frame_bytes(max_message_bytes)));
    WebSocketContext::new(role, Some(config))
}

impl Protocol {
    pub(super) fn new(output: BodySender, role: Role, max_message_bytes: usize) -> Self {
        Self {
            codec: create_codec(role, max_message_bytes),
            is_fragmented: false,
            output: output.0,
            role,
            max_message_bytes,
            owner_count: 1,
            is_output_ended: false,
            pong_count: 0,
        }
    }

    /// Returns whether reading must pause until the output has capacity. This bounds the pongs
    /// queued for a peer that sends pings and never reads.
    pub(super) fn is_pong_limit_reached(&mut self) -> bool {
        self.pong_count >= MAX_EXTRA_PONGS && self.check_capacity().is_pending()
    }

    /// Decodes `frame`, and responds to it if it is a ping, a close or invalid.
    pub(super) fn decode_frame(&mut self, frame: EncodedFrame) -> Result<Decoded> {
        let EncodedFrame { header, mut bytes } = frame;
        if let Some((header, header_len)) = header {
            if self.is_complete_message(&header, bytes.len() - header_len) {
                bytes.advance(header_len);
                return self.decode_payload(&header, bytes).map(Decoded::Message);
            } else if let OpCode::Data(_) = header.opcode {
                self.is_fragmented = !header.is_final;
            }
        }
        self.decode_with_codec(bytes)
    }

    fn is_complete_message(&self, header: &FrameHeader, payload_len: usize) -> bool {
        matches!(header.opcode, OpCode::Data(Data::Text | Data::Binary))
            && header.is_final
            && !(header.rsv1 || header.rsv2 || header.rsv3)
            && header.mask.is_some() == (self.role == Role::Server)
            && payload_len <= self.max_message_bytes
            && !self.is_fragmented
            && self.codec.can_read()
    }

    fn decode_payload(&mut self, header: &FrameHeader, payload: Bytes) -> Result<Message> {
        // A small message is copied so that it does not retain the read buffer.
        let mut payload = if payload.len() < ZERO_COPY_THRESHOLD {
            BytesMut::from(&payload[..])
        } else {
            BytesMut::from(payload)
        };
        if let Some(mask) = header.mask {
            apply_mask(&mut payload, mask);
        }
        if header.opcode == OpCode::Data(Data::Binary) {
            return Ok(Message::Binary(payload.freeze()));
        }
        let text = String::from_utf8(payload.into()).map(Message::Text);
        text.map_err(|error| self.close_with_error(error.utf8_error().into()))
    }

    fn decode_with_codec(&mut self, mut frame: Bytes) -> Result<Decoded> {
        let mut stream = MemoryStream(&mut frame, &self.output);
        let (message_len, message) = match self.codec.read(&mut stream) {
            Ok(CodecMessage::Text(text)) => (text.len(), text.as_str().into()),
            Ok(CodecMessage::Binary(bytes)) => (bytes.len(), bytes.into()),
            Ok(CodecMessage::Close(frame)) => {
                self.end_output(CloseCode::Normal, "");
                return Ok(match frame {
                    Some(frame) => Decoded::Close(frame.code.into(), frame.reason.as_str().into()),
                    None => Decoded::Close(CloseCode::Status.into(), String::new()),
                });
            }
            Ok(control) => {
                // This writes any pending pong. Writes to a `MemoryStream` cannot fail.
                let _ = self.codec.flush(&mut stream);
                self.pong_count += u8::from(control.is_ping());
                return Ok(Decoded::PingOrPong);
            }
            Err(CodecError::Io(_)) => return Ok(Decoded::Fragment),
            Err(error) => return Err(self.close_with_error(error)),
        };
        // tungstenite never shrinks its read buffer. Between messages, an open codec has no other
        // state, so replacing it frees that memory.
        if message_len > READ_BUFFER_BYTES && self.codec.can_write() {
            self.codec = create_codec(self.role, self.max_message_bytes);
        }
        Ok(Decoded::Message(message))
    }

    /// Writes `message`, or returns it if the output is full.
    pub(super) fn try_write(&mut self, message: Message) -> Result<Option<Message>> {
        match self.check_capacity() {
            Poll::Ready(true) if self.codec.can_write() => {}
            Poll::Pending if self.codec.can_write() => return Ok(Some(message)),
            _ => return Err(WebSocketError::Closed.into()),
        }
        let (kind, payload) = match message {
            Message::Text(text) => (Data::Text, Bytes::from(text)),
            Message::Binary(bytes) => (Data::Binary, bytes),
        };
        let header = FrameHeader {
            opcode: OpCode::Data(kind),
            mask: (self.role == Role::Client).then(rand::random),
            ..FrameHeader::default()
        };
        let is_copied = header.mask.is_some() || payload.len() < ZERO_COPY_THRESHOLD;
        let header_len = header.len(payload.len() as u64);
        let mut frame = Vec::with_capacity(header_len + if is_copied { payload.len() } else { 0 });
        header
            .format(payload.len() as u64, &mut frame)
            .map_err(Error::other)?;
        if is_copied {
            frame.extend_from_slice(&payload);
        }
        if let Some(mask) = header.mask {
            apply_mask(&mut frame[header_len..], mask);
        }
        self.output.push(BodyFrame::Data(frame.into()));
        if !is_copied {
            self.output.push(BodyFrame::Data(payload));
        }
        Ok(None)
    }

    /// Returns `Pending` if the output is full, and otherwise whether it is open.
    fn check_capacity(&mut self) -> Poll<bool> {
        let capacity = self.output.poll_ready(&Context::from_waker(Waker::noop()));
        if capacity.is_ready() {
            self.pong_count = 0;
        }
        capacity
    }

    pub(super) fn is_closed(&self) -> bool {
        !self.codec.can_write() || self.output.is_closed()
    }

    /// Returns a handle to the output, with which one task can wait for capacity.
    pub(super) fn clone_output(&self) -> Sender<BodyFrame> {
        self.output.clone()
    }

    pub(super) fn send_ping(&mut self) {
        let (ping, mut input) = (CodecMessage::Ping(Bytes::new()), Bytes::new());
        // This fails only after a close frame, when no ping is needed.
        let _ = self
            .codec
            .write(&mut MemoryStream(&mut input, &self.output), ping);
    }

    pub(super) fn close(&mut self, code: u16, reason: &str) -> Result<()> {
        if !CloseCode::from(code).is_allowed() || reason.len() > MAX_REASON_BYTES {
            return Err(WebSocketError::InvalidClose.into());
        }
        self.send_close(code.into(), reason);
        Ok(())
    }

    pub(super) fn add_owner(&mut self) {
        self.owner_count += 1;
    }

    /// Removes an owner. The last one closes with code 1000, and a panicking one with 1011.
    pub(super) fn remove_owner(&mut self) {
        self.owner_count -= 1;
        if std::thread::panicking() {
            self.end_output(CloseCode::Error, "");
        } else if self.owner_count == 0 {
            self.end_output(CloseCode::Normal, "");
        }
    }

    /// Resets the connection, unless the output has already ended.
    pub(super) fn abort(&mut self, error: &Error) {
        if !std::mem::replace(&mut self.is_output_ended, true) {
            self.output.fail(error.clone());
        }
    }

    /// Sends a close frame if none has been sent, and then ends the output.
    pub(super) fn end_output(&mut self, code: CloseCode, reason: &str) {
        if !std::mem::replace(&mut self.is_output_ended, true) {
            self.send_close(code, reason);
            self.output.push(BodyFrame::End(Headers::new()));
        }
    }

    /// Closes with the code that corresponds to `error`, and returns the error for the caller.
    #[cold]
    fn close_with_error(&mut self, error: CodecError) -> Error {
        let (code, error) = match error {
            CodecError::Capacity(_) => (
                CloseCode::Size,
                WebSocketError::TooLarge(self.max_message_bytes).into(),
            ),
            CodecError::Utf8(_) => (CloseCode::Invalid, Error::new(ErrorKind::Protocol, error)),
            _ => (CloseCode::Protocol, Error::new(ErrorKind::Protocol, error)),
        };
        let reason = error.to_string();
        self.end_output(
            code,
            &reason[..reason.floor_char_boundary(MAX_REASON_BYTES)],
        );
        error
    }

    fn send_close(&mut self, code: CloseCode, reason: &str) {
        let frame = Some(CloseFrame {
            code,
            reason: reason.into(),
        });
        // This also flushes the response to the peer's close frame. An error only indicates that
        // the closing handshake is complete.
        let _ = self
            .codec
            .close(&mut MemoryStream(&mut Bytes::new(), &self.output), frame);
    }
}

/// XORs `payload` with `mask`, which both masks and unmasks it.
fn apply_mask(payload: &mut [u8], mask: [u8; 4]) {
    let (words, remainder) = payload.as_chunks_mut();
    for word in words {
        *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(mask)).to_ne_bytes();
    }
    for (byte, key) in remainder.iter_mut().zip(mask) {
        *byte ^= key;
    }
}

/// The in-memory socket that tungstenite uses. Its only error is `WouldBlock` from a read.
struct MemoryStream<'a>(&'a mut Bytes, &'a Sender<BodyFrame>);

impl Read for MemoryStream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.is_empty() {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let count = buffer.len().min(self.0.len());
        self.0.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}

impl Write for MemoryStream<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.push(BodyFrame::Data(Bytes::copy_from_slice(bytes)));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::splitter::FrameSplitter;
    use super::*;

    #[test]
    fn sixty_four_pongs_are_added_to_a_full_output() {
        let (output, _unsent) = crate::Body::channel();
        output.0.push(BodyFrame::Data(vec![0; 128 << 10].into()));
        let mut protocol = Protocol::new(output, Role::Client, 0);
        for _ in 0..64 {
            assert!(!protocol.is_pong_limit_reached());
            let ping = FrameSplitter::new(0).next_frame(&mut Bytes::from_static(&[0x89, 0]));
            assert!(matches!(
                protocol.decode_frame(ping.unwrap()),
                Ok(Decoded::PingOrPong)
            ));
        }
        assert!(protocol.is_pong_limit_reached());
    }
}
