//! Transfers bytes between a socket and a [`Wire`], through TLS if it is enabled. Clients and
//! servers both use it, and it performs all reads and writes of a connection.

use std::io::{self, IoSlice};
use std::sync::Arc;
use std::task::Context;

use bytes::BytesMut;
use wf_poller::raw::{AsyncFd, Ready};
use wf_sys::{Errno, Socket};

use crate::input::Eof;
use crate::tls::Session;
use crate::wire::WriteShutdown;
use crate::{Input, Result, Wire};

const MAX_DATAGRAM_BYTES: usize = 64 * 1024;
const PEER_CLOSED: Ready = Ready::READ_CLOSED.union(Ready::ERROR);

pub(crate) struct Channel {
    socket: AsyncFd<Socket>,
    tls: Option<Box<Session>>,
}

impl Channel {
    pub(crate) fn new(socket: AsyncFd<Socket>) -> Self {
        Self { socket, tls: None }
    }

    /// Registers the socket with the poller; see [`AsyncFd::register`].
    pub(crate) fn register(&self) -> io::Result<()> {
        self.socket.register()
    }

    pub(crate) fn socket(&self) -> &Socket {
        self.socket.get_ref()
    }

    #[inline]
    pub(crate) fn is_readable(&self, cx: &Context<'_>) -> bool {
        self.socket.track_readiness(cx).intersects(Ready::READ)
    }

    /// Returns whether the peer has closed its write side, even if some input is still unread.
    pub(crate) fn is_peer_closed(&self, cx: &Context<'_>) -> bool {
        self.socket.track_readiness(cx).intersects(PEER_CLOSED)
    }

    /// Returns whether the socket can no longer be written. After a local write shutdown, the
    /// peer's FIN raises the same event and may follow unread input, so it is ignored then.
    pub(crate) fn is_broken(&self, wire: &Wire, cx: &Context<'_>) -> bool {
        wire.write_shutdown != WriteShutdown::Done
            && self.socket.track_readiness(cx).intersects(Ready::ERROR)
    }

    /// Returns whether a TLS handshake is pending or in progress.
    #[inline]
    pub(crate) fn is_handshaking(&self, wire: &Wire) -> bool {
        wire.wants_tls || self.tls.is_some() && wire.tls.is_none()
    }

    #[inline]
    pub(crate) fn is_flushed(&self, wire: &Wire) -> bool {
        wire.output.is_empty()
            && wire.write_shutdown != WriteShutdown::Requested
            && self.tls.as_ref().is_none_or(|tls| !tls.wants_write())
    }

    /// Starts TLS if `wire` requests it and all plaintext output has been sent. Returns whether it
    /// did.
    #[inline]
    pub(crate) fn upgrade_to_tls(
        &mut self,
        wire: &mut Wire,
        open: impl FnOnce() -> Result<Session>,
    ) -> Result<bool> {
        if !wire.wants_tls || !wire.output.is_empty() {
            return Ok(false);
        }
        if self.tls.is_some() || wire.datagram {
            return Err(crate::Fault::NoTls.into());
        }
        self.tls = Some(Box::new(open()?));
        wire.wants_tls = false;
        // Input received before the handshake is passed to TLS, so that it is never treated as
        // decrypted data.
        let early_input = std::mem::take(&mut wire.input);
        self.decrypt(&early_input, early_input.is_eof(), wire)?;
        Ok(true)
    }

    /// Performs one read if the socket is readable. Returns the number of bytes received.
    #[inline]
    pub(crate) fn read_input(&mut self, wire: &mut Wire, cx: &Context<'_>) -> Result<usize> {
        let ready = self.socket.track_readiness(cx);
        if !ready.intersects(Ready::READ) || wire.input.is_eof() || wire.wants_tls {
            return Ok(0);
        }
        if wire.datagram {
            // A short read does not imply that no more datagrams are queued.
            let count = self.receive(wire.input.spare_buffer(MAX_DATAGRAM_BYTES), false)?;
            return Ok(count.unwrap_or(0));
        }
        // EOF raises no second readiness event, so keep reading until `recv` returns zero.
        let short_read_drains = !ready.intersects(PEER_CLOSED);
        if self.tls.is_some() {
            return self.read_tls(wire, short_read_drains);
        }
        let count = self.receive(wire.input.spare_buffer(0), short_read_drains)?;
        if count == Some(0) {
            wire.input.set_eof(Eof::Clean);
        }
        Ok(count.unwrap_or(0))
    }

    fn read_tls(&mut self, wire: &mut Wire, short_read_drains: bool) -> Result<usize> {
        thread_local! {
            static CIPHERTEXT: std::cell::Cell<Input> = std::cell::Cell::default();
        }
        let mut ciphertext = CIPHERTEXT.take();
        ciphertext.clear();
        let result = match self.receive(
            ciphertext.spare_buffer(MAX_DATAGRAM_BYTES),
            short_read_drains,
        ) {
            Ok(Some(count)) => self.decrypt(&ciphertext, count == 0, wire).map(|()| count),
            other => other.map(|_| 0),
        };
        CIPHERTEXT.set(ciphertext);
        result
    }

    fn decrypt(&mut self, ciphertext: &[u8], is_eof: bool, wire: &mut Wire) -> Result<()> {
        let Some(tls) = &mut self.tls else {
            return Ok(());
        };
        if let Err(error) = tls.decrypt(ciphertext, &mut wire.input) {
            // Sending the TLS alert is best effort.
            let _ = tls.send(&mut SocketWriter(self.socket.get_ref()));
            return Err(error);
        }
        if is_eof {
            wire.input.set_eof(Eof::MissingCloseNotify);
        }
        if wire.tls.is_none() {
            wire.tls = tls.info().map(Arc::new);
        }
        Ok(())
    }

    #[inline]
    fn receive(&self, buffer: &mut BytesMut, short_read_drains: bool) -> Result<Option<usize>> {
        let spare_capacity = buffer.capacity() - buffer.len();
        match self.socket.get_ref().receive(buffer) {
            Ok(count) => {
                if short_read_drains && count < spare_capacity {
                    self.socket.clear_read_ready();
                }
                Ok(Some(count))
            }
            Err(Errno::AGAIN) => {
                self.socket.clear_read_ready();
                Ok(None)
            }
            Err(errno) => Err(errno.into()),
        }
    }

    /// Writes output until it is empty or the socket would block. Returns whether any bytes were
    /// written.
    #[inline]
    pub(crate) fn flush(&mut self, wire: &mut Wire, cx: &Context<'_>) -> Result<bool> {
        if self.is_flushed(wire) || !self.socket.track_readiness(cx).intersects(Ready::WRITE) {
            return Ok(false);
        }
        let socket = self.socket.get_ref();
        let mut made_progress = false;
        let result = loop {
            let write_result = match &mut self.tls {
                Some(tls) => {
                    tls.encrypt(&mut wire.output)?;
                    if wire.write_shutdown == WriteShutdown::Requested && wire.output.is_empty() {
                        tls.send_close_notify();
                    }
                    tls.send(&mut SocketWriter(socket)).map(|()| true)
                }
                None => wire.output.send(socket),
            };
            made_progress |= write_result.is_ok();
            let has_ciphertext = self.tls.as_ref().is_some_and(|tls| tls.wants_write());
            match write_result {
                Ok(true) if has_ciphertext || !wire.output.is_empty() => {}
                other => break other,
            }
        };
        match result {
            Ok(true) if wire.write_shutdown == WriteShutdown::Requested => {
                wire.write_shutdown = WriteShutdown::Done;
                socket.shutdown_write()?;
            }
            Ok(true) => {}
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error.into()),
            // A datagram that does not fit in the send buffer is dropped, as the network might drop
            // it.
            _ if wire.datagram => wire.output.advance(wire.output.len()),
            _ => self.socket.clear_write_ready()?,
        }
        Ok(made_progress)
    }

    /// Queues the TLS `close_notify` alert. The output must be empty.
    pub(crate) fn send_close_notify(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.send_close_notify();
        }
    }
}

struct SocketWriter<'a>(&'a Socket);

impl io::Write for SocketWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        Ok(self.0.send(slices)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
