//! The client handshake of a codec.

use super::codec::{Codec, Login, encode_message};
use super::reader::MessageReader;
use crate::{Fault, Result, Wire};

/// The state of a client's handshake.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Handshake {
    New,
    Waiting,
    Done,
}

impl Handshake {
    /// Runs the handshake as far as the input allows. Returns whether it is complete.
    pub(super) fn advance<C: Codec>(
        &mut self,
        codec: &mut C,
        reader: &mut MessageReader,
        wire: &mut Wire,
    ) -> Result<bool> {
        while *self != Self::Done {
            let reply = if *self == Self::New {
                None
            } else {
                reader.decode_message(codec, wire)?
            };
            if *self == Self::Waiting && reply.is_none() {
                return Ok(false);
            }
            if reply.as_ref().is_some_and(|reply| codec.is_goodbye(reply)) {
                return Err(Fault::ClosedByPeer.into());
            }
            *self = match codec.login(reply)? {
                Login::Send(message) => {
                    encode_message(codec, &message, wire).map(|()| Self::Waiting)?
                }
                Login::Wait => Self::Waiting,
                Login::Done => Self::Done,
            };
        }
        Ok(true)
    }
}
