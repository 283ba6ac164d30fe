//! A connection that one caller uses exclusively, for WATCH and other state.
//!
//! It returns to the pool only if it is known to hold no state. A command that may set state
//! counts before it is sent, and one that clears state counts only after its reply.

use std::fmt;
use std::sync::Arc;

use wf_comm::{Fault, Result};
use wf_poller::Instant;

use super::batch::{Batch, ConnectionState, Shape};
use super::call::convert_reply;
use super::node_call::PinnedConnection;
use super::redirect::MAX_REDIRECTS;
use super::router::Router;
use crate::spec::Effect;
use crate::{Blob, Command, FromValue, ServerError, Value};

/// One connection, from [`Client::watch`](super::Client::watch) or [`Client::pin`](super::Client::pin).
///
/// It is never replaced, and its calls are never retried or redirected. They fail once a failover
/// has replaced its server. When dropped, it returns to the pool if it holds no state, and is
/// closed otherwise.
pub struct Connection {
    router: Arc<Router>,
    /// `None` only during the drop.
    pinned: Option<PinnedConnection>,
    /// The key that selected the server.
    routing_key: Blob,
    state: ConnectionState,
}

impl Connection {
    pub(super) fn new(router: Arc<Router>, pinned: PinnedConnection, routing_key: Blob) -> Self {
        Self {
            router,
            pinned: Some(pinned),
            routing_key,
            state: ConnectionState::Clean,
        }
    }

    pub(super) async fn open(router: Arc<Router>, routing_key: Blob) -> Result<Self> {
        let pinned = router.backend.pin(&routing_key).await?;
        Ok(Self::new(router, pinned, routing_key))
    }

    /// Opens a connection to the server of the first argument of `command`, and sends `command`.
    /// After MOVED, it refreshes the slot map and opens another.
    pub(super) async fn open_with<T: FromValue>(
        router: Arc<Router>,
        command: Command,
    ) -> Result<(Self, T)> {
        let key = Blob::from(command.argv().nth(1).unwrap_or_default());
        let mut redirect_count = 0;
        loop {
            let mut connection = Self::open(router.clone(), key.clone()).await?;
            let error = match connection.call(command.clone()).await {
                Ok(reply) => return Ok((connection, reply)),
                Err(error) => error,
            };
            let is_moved = error.find().map(ServerError::code) == Some("MOVED");
            match &router.backend.topology {
                Some(topology) if is_moved && redirect_count < MAX_REDIRECTS => {
                    topology.fetch_map().await?
                }
                _ => return Err(error),
            };
            redirect_count += 1;
        }
    }

    /// Sends any command that has exactly one reply.
    pub async fn call<T: FromValue>(&mut self, command: Command) -> Result<T> {
        convert_reply(self.execute(vec![command], Shape::Single).await?)
    }

    /// As [`Client::pipeline`](super::Client::pipeline).
    pub async fn pipeline<T: FromValue>(
        &mut self,
        commands: impl IntoIterator<Item = Command>,
    ) -> Result<T> {
        let commands: Vec<_> = commands.into_iter().collect();
        if commands.is_empty() {
            return convert_reply(Value::Array(Vec::new()));
        }
        convert_reply(self.execute(commands, Shape::Pipeline).await?)
    }

    /// As [`Client::transaction`](super::Client::transaction), but runs nothing and returns `None`
    /// if a watched key has changed. In both cases, no key is watched afterwards.
    pub async fn transaction<T: FromValue>(
        &mut self,
        commands: impl IntoIterator<Item = Command>,
    ) -> Result<Option<T>> {
        let commands: Vec<_> = commands.into_iter().collect();
        convert_reply(self.execute(commands, Shape::Transaction).await?)
    }

    async fn execute(&mut self, commands: Vec<Command>, shape: Shape) -> Result<Value> {
        let (backend, started) = (&self.router.backend, Instant::now_cached());
        let entries = self
            .router
            .catalog
            .classify(backend, commands, started)
            .await?;
        let batch = Batch::new(&entries, shape)?;
        backend.check_same_shard(batch.keys().chain([&self.routing_key[..]]))?;
        let effects = entries.iter().map(|entry| entry.spec.effect);
        let mut state_on_success = effects.fold(self.state, ConnectionState::apply);
        if shape == Shape::Transaction {
            state_on_success = state_on_success
                .apply(Effect::Multi)
                .apply(Effect::EndsTransaction);
        }
        // This remains if the call is cancelled or fails.
        if batch.is_stateful() {
            self.state = ConnectionState::Poisoned;
        }
        let mut encoded = batch.encode(false);
        encoded.prevents_reuse = false;
        let send = self
            .pinned
            .as_mut()
            .ok_or(Fault::ClosedLocally)?
            .send(encoded);
        let replies = backend
            .with_timeout(started, batch.block_timeout(), send)
            .await?;
        if replies.iter().all(|reply| reply.as_error().is_none()) {
            self.state = state_on_success;
        }
        batch.build_reply(replies)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.state == ConnectionState::Clean
            && let Some(pinned) = self.pinned.take()
        {
            pinned.release();
        }
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Connection").field(&self.pinned).finish()
    }
}
