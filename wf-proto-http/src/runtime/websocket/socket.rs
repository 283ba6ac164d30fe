//! The public handles of an open WebSocket, and its background tasks.

use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tungstenite::protocol::Role;
use tungstenite::protocol::frame::coding::CloseCode;
use wf_comm::server::Control;
use wf_comm::stream::take_yield_hint;
use wf_comm::{Error, ErrorKind, Result};
use wf_poller::raw::run_until_cancelled;
use wf_poller::raw::sync::Mutex;
use wf_poller::{AbortOnDrop, Instant, sleep, sleep_until, spawn, yield_now};

use super::message::Message;
use super::protocol::Protocol;
use super::reader::{CloseResult, ReadAheadEvent, ReadEvent, Reader};
use super::settings::WebSocketSettings;
use crate::Upgraded;

/// The time that the peer has to respond to a close frame.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
/// The delay before the background task responds to a close frame. It lets the application finish
/// responding to the message that preceded the close.
const CLOSE_RESPONSE_DELAY: Duration = Duration::from_secs(1);
/// How long before a server's `stop_timeout` expires a socket is closed with code 1001.
const SHUTDOWN_CLOSE_MARGIN: Duration = Duration::from_secs(1);

/// An open WebSocket, from [`Request::websocket`](crate::Request::websocket) or
/// [`Client::websocket`](crate::Client::websocket). Dropping it closes it.
#[derive(Debug)]
pub struct WebSocket {
    sender: WebSocketSender,
    protocol: Option<String>,
    close_result: Option<CloseResult>,
    server: Option<Control>,
    _read_ahead_task: AbortOnDrop<()>,
    _shutdown_task: Option<AbortOnDrop<()>>,
}

/// Sends on a [`WebSocket`] from other tasks. It does not keep the socket open.
#[derive(Clone, Debug)]
pub struct WebSocketSender(Arc<Mutex<SocketState>>);

#[derive(Debug)]
struct SocketState {
    protocol: Protocol,
    reader: Reader,
}

impl WebSocket {
    /// Creates the server end of a socket if `server` is `Some`, and otherwise the client end.
    pub(super) fn new(
        stream: Upgraded,
        server: Option<Control>,
        settings: &WebSocketSettings,
        protocol: Option<String>,
    ) -> Self {
        let (input, output) = stream.split();
        let role = if server.is_some() {
            Role::Server
        } else {
            Role::Client
        };
        let sender = WebSocketSender(Arc::new(Mutex::new(SocketState {
            protocol: Protocol::new(output, role, settings.max_message_bytes),
            reader: Reader::new(input, settings),
        })));
        let spawn_shutdown_task = |server| spawn(close_at_shutdown(sender.clone(), server));
        Self {
            _read_ahead_task: spawn(read_ahead(sender.clone())).abort_on_drop(),
            _shutdown_task: (server.clone())
                .map(|server| spawn_shutdown_task(server).abort_on_drop()),
            sender,
            protocol,
            close_result: None,
            server,
        }
    }

    /// Returns the next message, or `None` once the peer has closed. It is cancellation safe.
    pub async fn next(&mut self) -> Result<Option<Message>> {
        if take_yield_hint() {
            yield_now().await;
        }
        loop {
            let read = ReadFuture {
                state: &self.sender.0,
                is_pending: false,
            };
            match read.await {
                ReadEvent::Message(message) => return Ok(Some(message)),
                ReadEvent::OutputFull => self.sender.wait_for_capacity().await,
                ReadEvent::Closed(result) => {
                    return self.close_result.insert(result).clone().map(|_| None);
                }
            }
        }
    }

    /// Sends `message`, waiting while the output is full.
    pub async fn send(&self, message: impl Into<Message>) -> Result<()> {
        self.sender.send(message).await
    }

    /// Returns a handle with which other tasks can send.
    pub fn sender(&self) -> WebSocketSender {
        self.sender.clone()
    }

    /// Returns a future that completes when the server begins to drain. The socket then has
    /// `stop_timeout` to finish. On a client, the future never completes.
    pub fn draining(&self) -> impl Future<Output = ()> + Send + use<> {
        let server = self.server.clone();
        async move {
            match server {
                Some(server) => server.draining().await,
                None => pending().await,
            }
        }
    }

    /// Sends a close frame and waits up to 5 s for the peer's, discarding any messages before it.
    /// The `code` of a normal closure is 1000.
    pub async fn close(mut self, code: u16, reason: &str) -> Result<()> {
        self.sender.close(code, reason)?;
        let discard_messages = async {
            while self.next().await?.is_some() {}
            Ok(())
        };
        let result = run_until_cancelled(sleep(CLOSE_TIMEOUT), discard_messages).await;
        result.unwrap_or_else(|| {
            let message =
                format!("the peer did not respond to the close frame within {CLOSE_TIMEOUT:?}");
            Err(Error::new(ErrorKind::TimedOut, message))
        })
    }

    /// Returns the code and reason of the peer's close frame, once [`next`](Self::next) has
    /// returned `None`. The code is 1005 if the frame had none.
    pub fn closed_with(&self) -> Option<(u16, &str)> {
        let (code, reason) = self.close_result.as_ref()?.as_ref().ok()?;
        Some((*code, reason))
    }

    /// Returns the subprotocol that the handshake selected.
    pub fn protocol(&self) -> Option<&str> {
        self.protocol.as_deref()
    }
}

impl Drop for WebSocket {
    fn drop(&mut self) {
        let mut state = self.sender.0.lock();
        state.protocol.remove_owner();
        state.reader.discard_input();
    }
}

/// One read by the application. If it is cancelled, the background task resumes reading.
struct ReadFuture<'a> {
    state: &'a Mutex<SocketState>,
    is_pending: bool,
}

impl Future for ReadFuture<'_> {
    type Output = ReadEvent;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<ReadEvent> {
        let SocketState { protocol, reader } = &mut *self.state.lock();
        let poll = reader.poll_next(protocol, cx);
        self.is_pending = poll.is_pending();
        poll
    }
}

impl Drop for ReadFuture<'_> {
    fn drop(&mut self) {
        if self.is_pending {
            self.state.lock().reader.resume_read_ahead();
        }
    }
}

/// Responds to control frames while the application is not reading.
async fn read_ahead(sender: WebSocketSender) {
    loop {
        let event = poll_fn(|cx| {
            let SocketState { protocol, reader } = &mut *sender.0.lock();
            reader.poll_read_ahead(protocol, cx)
        });
        match event.await {
            ReadAheadEvent::OutputFull => sender.wait_for_capacity().await,
            ReadAheadEvent::CloseQueued => {
                sleep(CLOSE_RESPONSE_DELAY).await;
                let SocketState { protocol, reader } = &mut *sender.0.lock();
                reader.decode_queued_close(protocol);
            }
        }
    }
}

/// Sends a close frame with code 1001 shortly before `server` would reset the connection.
async fn close_at_shutdown(sender: WebSocketSender, server: Control) {
    server.draining().await;
    if let Some(deadline) = server.stop_deadline() {
        let margin = SHUTDOWN_CLOSE_MARGIN.min((deadline - Instant::now()) / 2);
        sleep_until(deadline - margin).await;
    }
    let _ = sender.close(CloseCode::Away.into(), "the server is stopping");
}

impl WebSocketSender {
    /// Sends `message`, waiting while the output is full.
    pub async fn send(&self, message: impl Into<Message>) -> Result<()> {
        let mut message = message.into();
        loop {
            let Some(unsent) = self.0.lock().protocol.try_write(message)? else {
                return Ok(());
            };
            message = unsent;
            self.wait_for_capacity().await;
        }
    }

    /// Sends `message` unless the output is full, and returns whether it did. A broadcast can use
    /// this so that one slow reader does not block the others.
    pub fn try_send(&self, message: impl Into<Message>) -> Result<bool> {
        Ok(self.0.lock().protocol.try_write(message.into())?.is_none())
    }

    /// Returns whether messages can no longer be sent.
    pub fn is_closed(&self) -> bool {
        self.0.lock().protocol.is_closed()
    }

    /// Sends a close frame, unless one has been sent. Receiving continues until the peer's.
    pub fn close(&self, code: u16, reason: &str) -> Result<()> {
        self.0.lock().protocol.close(code, reason)
    }

    async fn wait_for_capacity(&self) {
        let output = self.0.lock().protocol.clone_output();
        poll_fn(|cx| output.poll_ready(cx)).await;
    }
}

/// Keeps a server's socket open until its task ends, so that a failure can select the close code.
pub(super) struct CloseGuard(WebSocketSender);

impl CloseGuard {
    pub(super) fn new(socket: &WebSocket) -> Self {
        socket.sender.0.lock().protocol.add_owner();
        Self(socket.sender())
    }

    /// Closes the socket with code 1011.
    pub(super) fn fail(&self) {
        self.0.0.lock().protocol.end_output(CloseCode::Error, "");
    }
}

impl Drop for CloseGuard {
    fn drop(&mut self) {
        self.0.0.lock().protocol.remove_owner();
    }
}
