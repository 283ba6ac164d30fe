//! A full-duplex client connection, on which either side can send at any time.

use std::task::{Context, Poll};

use super::codec::{Codec, QUEUE_CAPACITY, encode_message};
use super::handshake::Handshake;
use super::reader::MessageReader;
use crate::client::{CallId, ClientProtocol, ClientSession, Replies};
use crate::stream::{self, Receiver, Sender};
use crate::{Activity, Client, ClientSettings, Endpoint, Error, Result, Target, Wire};

type ChannelPair<Sent, Received> = (Sender<Sent>, Receiver<Received>);

/// Opens one full-duplex connection to `server`, which is an [`Endpoint`] string or the name of an
/// upstream.
///
/// Both directions have backpressure. The receiver ends when the server closes the connection. It
/// fails if the connection is reset, or if a message or the TLS stream is truncated. The connection
/// closes once the receiver and all senders have been dropped and the pending output has been sent.
pub async fn connect<C: Codec>(
    codec: C,
    server: &str,
    settings: ClientSettings,
) -> Result<ChannelPair<C::Outgoing, C::Incoming>> {
    let endpoint = Endpoint::parse_address_or_upstream(server)?;
    Client::new(DuplexProtocol { codec, endpoint }, settings)
        .call(())
        .await
}

struct DuplexProtocol<C> {
    codec: C,
    endpoint: Endpoint,
}

impl<C: Codec> ClientProtocol for DuplexProtocol<C> {
    type Request = ();
    type Response = ChannelPair<C::Outgoing, C::Incoming>;
    type Session = Session<C>;

    const NAME: &'static str = C::NAME;

    fn open(&self, _: Target<'_>) -> Session<C> {
        Session {
            codec: self.codec.clone(),
            reader: MessageReader::default(),
            handshake: Handshake::New,
            call: None,
            channels: None,
        }
    }

    fn target<'a>(&'a self, (): &'a ()) -> Target<'a> {
        self.endpoint.target()
    }
}

struct Session<C: Codec> {
    codec: C,
    reader: MessageReader,
    handshake: Handshake,
    call: Option<CallId>,
    channels: Option<ChannelPair<C::Incoming, C::Outgoing>>,
}

impl<C: Codec> ClientSession for Session<C> {
    type Request = ();
    type Response = ChannelPair<C::Outgoing, C::Incoming>;

    fn available_capacity(&self) -> usize {
        usize::from(self.call.is_none() && self.channels.is_none())
    }

    fn start(&mut self, call: CallId, (): &mut (), _: &mut Wire) -> Result<()> {
        self.call = Some(call);
        Ok(())
    }

    fn advance(
        &mut self,
        wire: &mut Wire,
        replies: &mut Replies<ChannelPair<C::Outgoing, C::Incoming>>,
        cx: &mut Context<'_>,
    ) -> Result<Activity> {
        if !self
            .handshake
            .advance(&mut self.codec, &mut self.reader, wire)?
        {
            return Ok(Activity::Login);
        }
        if let Some(call) = self.call.take() {
            let ((incoming, receiver), (sender, outgoing)) = (
                stream::channel(QUEUE_CAPACITY),
                stream::channel(QUEUE_CAPACITY),
            );
            self.channels = Some((incoming, outgoing));
            replies.complete(call, Ok((sender, receiver)));
        }
        let Some((incoming, outgoing)) = &mut self.channels else {
            // Input that arrives before the call starts stays buffered for the caller.
            return Ok(if wire.input.is_empty() {
                Activity::Idle
            } else {
                Activity::Paused
            });
        };
        let mut has_senders = true;
        while has_senders && !wire.output.is_full() {
            // Each datagram must be sent before the next one is encoded.
            if wire.is_datagram() && !wire.output.is_empty() {
                wire.wake_when_sent();
                break;
            }
            match outgoing.poll_next(cx)? {
                Poll::Ready(Some(message)) => encode_message(&mut self.codec, &message, wire)?,
                Poll::Ready(None) => has_senders = false,
                Poll::Pending => break,
            }
        }
        loop {
            match incoming.poll_ready(cx) {
                Poll::Pending if !wire.is_datagram() || wire.input.is_empty() => {
                    return Ok(Activity::Paused);
                }
                Poll::Ready(false) if !has_senders => return Ok(Activity::Closed),
                _ => {}
            }
            match self.reader.decode_message(&mut self.codec, wire)? {
                Some(message) => incoming.push(message),
                None if wire.input.is_ended_cleanly() && self.reader.partial_len(wire) == 0 => {
                    self.channels = None;
                    return Ok(Activity::Closed);
                }
                None => return Ok(self.reader.select_activity(wire, Activity::Listening)),
            }
        }
    }

    fn on_error(&mut self, error: &Error) {
        self.channels
            .as_ref()
            .inspect(|(incoming, _)| incoming.fail(error.clone()));
    }
}
