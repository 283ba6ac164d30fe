//! The UDP server. Each datagram is treated as a connection that carries one request, so the same
//! sessions and handlers serve it.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll};

use wf_poller::raw::{AsyncFd, catch_panic};
use wf_poller::{Instant, yield_now};
use wf_sys::{DatagramSource, Socket};

use super::accept::canonicalize_address;
use super::connection::Connection;
use super::control::Control;
use super::handlers::Handlers;
use super::protocol::{Next, ServerContext, ServerProtocol, ServerSession};
use super::service::{Service, Session};
use super::shard::Shard;
use crate::input::Eof;
use crate::{Result, Wire};

const MAX_DATAGRAM_BYTES: usize = 64 * 1024;
/// The number of datagrams received before yielding to other tasks.
const BATCH_SIZE: usize = 64;

pub(super) async fn serve_datagrams<S: Service>(shard: Rc<Shard<S>>, socket: AsyncFd<Socket>) {
    let socket = Rc::new(socket);
    let receive_loop = async {
        loop {
            for _ in 0..BATCH_SIZE {
                poll_fn(|cx| poll_datagram(&shard, &socket, cx)).await;
            }
            yield_now().await;
        }
    };
    shard.shared.run_until_drain(receive_loop).await;
}

fn poll_datagram<S: Service>(
    shard: &Rc<Shard<S>>,
    socket: &Rc<AsyncFd<Socket>>,
    cx: &mut Context<'_>,
) -> Poll<()> {
    let mut wire = Wire::new(Instant::now_cached());
    wire.datagram = true;
    let received = socket.poll_read(cx, |socket| {
        socket.receive_from(wire.input.spare_buffer(MAX_DATAGRAM_BYTES))
    });
    let Poll::Ready(Ok(source)) = received else {
        wire.release_buffers();
        // A receive error affects one datagram and must not stop the server.
        return received.map(drop);
    };
    wire.input.set_eof(Eof::Clean);
    let server = Control(shard.shared.clone());
    let mut request = DatagramRequest {
        session: shard.service.protocol().open(),
        context: ServerContext {
            connection: Connection::new(
                canonicalize_address(source.peer.clone()),
                cx.waker().clone(),
                server,
            ),
            sequence: 0,
            is_draining: false,
        },
        handlers: Handlers::new(),
        shard: shard.clone(),
        socket: socket.clone(),
        wire,
        source,
    };
    if request.poll(cx).is_pending() {
        shard.spawn(poll_fn(move |cx| request.poll(cx)));
    }
    Poll::Ready(())
}

/// The state of one datagram's request, until its response is sent.
struct DatagramRequest<S: Service> {
    wire: Wire,
    session: Session<S>,
    context: ServerContext,
    handlers: Handlers<S>,
    source: DatagramSource,
    socket: Rc<AsyncFd<Socket>>,
    shard: Rc<Shard<S>>,
}

impl<S: Service> DatagramRequest<S> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let result = catch_panic(|| self.advance_session(cx)).flatten();
        self.send_output();
        self.wire.release_buffers();
        result.unwrap_or_else(|error| {
            tracing::debug!(%error, peer = %self.source.peer, "dropped a datagram");
            Poll::Ready(())
        })
    }

    fn advance_session(&mut self, cx: &mut Context<'_>) -> Result<Poll<()>> {
        loop {
            self.handlers
                .deliver_responses(true, cx, |sequence, response| {
                    self.session
                        .respond(sequence, response, &mut self.wire, &self.context)
                })?;
            self.send_output();
            self.wire.clear_wake_requests();
            let next = self.session.advance(&mut self.wire, &self.context, cx)?;
            // Only one request is decoded per datagram, which limits amplification by a spoofed
            // one.
            self.wire.input.clear();
            let Next::Request(request) = next else {
                let has_more_output = self.wire.wake_when_sent && !self.wire.output.is_empty();
                if has_more_output {
                    cx.waker().wake_by_ref();
                }
                return Ok(if self.handlers.is_empty() && !has_more_output {
                    Poll::Ready(())
                } else {
                    Poll::Pending
                });
            };
            let sequence = self.context.sequence;
            self.context.sequence += 1;
            self.handlers.start_handler(
                &self.shard,
                &self.context.connection,
                (sequence, request),
                cx,
            );
        }
    }

    fn send_output(&mut self) {
        let output = &mut self.wire.output;
        if output.is_empty() {
            return;
        }
        if let Err(errno) =
            output.drain(|parts| self.socket.get_ref().send_reply(parts, &self.source))
        {
            tracing::debug!(%errno, peer = %self.source.peer, "failed to send a datagram");
        }
        output.advance(output.len());
    }
}

impl<S: Service> Drop for DatagramRequest<S> {
    fn drop(&mut self) {
        self.context.connection.set_closed();
        self.handlers.detach(&self.shard, &self.context.connection);
    }
}
