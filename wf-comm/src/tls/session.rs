//! The TLS state of one connection, between the plaintext buffers and the socket.

use std::io::{self, BufRead, Write};

use rustls::pki_types::CertificateDer;
use rustls::{Connection, HandshakeKind};

use super::error::convert_error;
use crate::input::Eof;
use crate::{Input, Output, Result};

/// The maximum number of encrypted bytes buffered ahead of the socket.
const MAX_BUFFERED_CIPHERTEXT: usize = 128 * 1024;

/// The parameters negotiated in a TLS handshake.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TlsInfo {
    /// The protocol negotiated by ALPN.
    pub alpn: Option<Vec<u8>>,
    /// On a server, the name that the client sent in SNI.
    pub server_name: Option<String>,
    /// The peer's certificate chain, leaf first; empty if the peer sent none.
    pub peer_certificates: Vec<CertificateDer<'static>>,
    /// Whether an earlier session was resumed.
    pub resumed: bool,
}

pub(crate) struct Session(Connection);

impl Session {
    pub(super) fn new(mut connection: Connection) -> Self {
        connection.set_buffer_limit(Some(MAX_BUFFERED_CIPHERTEXT));
        Self(connection)
    }

    /// Consumes all of `ciphertext` and appends the plaintext to `input`.
    pub(crate) fn decrypt(&mut self, mut ciphertext: &[u8], input: &mut Input) -> Result<()> {
        while !ciphertext.is_empty() && !input.is_eof() {
            self.0.read_tls(&mut ciphertext)?;
            let state = self.0.process_new_packets().map_err(convert_error)?;
            let mut reader = self.0.reader();
            let mut remaining = state.plaintext_bytes_to_read();
            while remaining > 0 {
                let chunk = reader.fill_buf()?;
                input.push(chunk);
                let count = chunk.len();
                reader.consume(count);
                remaining -= count;
            }
            if state.peer_has_closed() {
                input.set_eof(Eof::Clean);
            }
        }
        Ok(())
    }

    /// Encrypts as much of `output` as [`MAX_BUFFERED_CIPHERTEXT`] allows.
    pub(crate) fn encrypt(&mut self, output: &mut Output) -> io::Result<()> {
        if !output.is_empty() && !self.0.wants_write() {
            output.drain(|slices| self.0.writer().write_vectored(slices))?;
        }
        Ok(())
    }

    pub(crate) fn wants_write(&self) -> bool {
        self.0.wants_write()
    }

    /// Writes buffered ciphertext to `socket` with a single call.
    pub(crate) fn send(&mut self, socket: &mut dyn Write) -> io::Result<()> {
        self.0.write_tls(socket).map(drop)
    }

    pub(crate) fn send_close_notify(&mut self) {
        self.0.send_close_notify();
    }

    /// Returns the negotiated parameters, or `None` until the handshake completes.
    pub(crate) fn info(&self) -> Option<TlsInfo> {
        (!self.0.is_handshaking()).then(|| TlsInfo {
            alpn: self.0.alpn_protocol().map(Vec::from),
            server_name: match &self.0 {
                Connection::Server(server) => server.server_name().map(String::from),
                Connection::Client(_) => None,
            },
            peer_certificates: self.0.peer_certificates().unwrap_or_default().to_vec(),
            resumed: self.0.handshake_kind() == Some(HandshakeKind::Resumed),
        })
    }
}
