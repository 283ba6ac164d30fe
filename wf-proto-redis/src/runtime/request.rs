//! The requests that the pool passes to a session.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bytes::Bytes;
use wf_comm::{Endpoint, Output};

use super::sink::MessageSink;
use crate::codec::write_header;
use crate::spec::Keys;
use crate::{Blob, Command};

pub(super) enum Request {
    /// A plain command for the client's own endpoint.
    Single(Command, Keys),
    /// A `Single` that was too large to copy when it was first written.
    Large(SharedCommand, Keys),
    /// Its response is an array of the replies.
    Batch(Box<EncodedBatch>),
}

/// A command that the connection writes without copying while the call keeps it for a retry.
#[derive(Clone)]
pub(super) struct SharedCommand(pub(super) Arc<Command>);

impl AsRef<[u8]> for SharedCommand {
    fn as_ref(&self) -> &[u8] {
        self.0.body()
    }
}

#[derive(Default)]
pub(super) struct EncodedBatch {
    pub(super) bytes: Bytes,
    pub(super) reply_count: usize,
    /// Selects the shard of a sharded upstream.
    pub(super) routing_key: Blob,
    /// The server, if it is not the client's own endpoint.
    pub(super) endpoint: Option<Arc<Endpoint>>,
    pub(super) may_write: bool,
    pub(super) is_idempotent: bool,
    pub(super) is_blocking: bool,
    pub(super) is_transaction: bool,
    /// Whether the connection must be closed after the replies.
    pub(super) prevents_reuse: bool,
    /// Receives the connection's published messages from now on.
    pub(super) sink: Option<MessageSink>,
    /// Set when a session writes the batch, for a caller that may cancel the call.
    pub(super) is_written: Option<Arc<AtomicBool>>,
}

impl Request {
    #[cold]
    pub(super) fn write_large(&mut self, output: &mut Output) {
        if let Self::Single(command, keys) = self {
            let command = std::mem::replace(command, Command::new("PING"));
            *self = Self::Large(SharedCommand(Arc::new(command)), *keys);
        }
        if let Self::Large(command, _) = self {
            write_header(b'*', command.0.argv().len(), output);
            output.share(&Bytes::from_owner(command.clone()));
        }
    }
}

impl EncodedBatch {
    pub(super) fn new<'a>(commands: impl IntoIterator<Item = &'a Command>) -> Self {
        let mut bytes = Vec::new();
        Self {
            reply_count: commands
                .into_iter()
                .map(|command| command.encode(&mut bytes))
                .count(),
            bytes: bytes.into(),
            ..Self::default()
        }
    }
}

impl From<EncodedBatch> for Request {
    fn from(batch: EncodedBatch) -> Self {
        Self::Batch(Box::new(batch))
    }
}
