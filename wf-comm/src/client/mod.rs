//! The pooled client of any protocol.
//!
//! A call uses a ready connection on its own poller. If there is none, it queues, and the pool
//! opens one there if `max_connections` allows; otherwise the call takes the first connection that
//! becomes ready on any poller. Implement [`ClientProtocol`] for full control, or
//! [`Codec`](crate::framed::Codec) for a simple request-response protocol.

// Each group imports only the groups below it.
mod call;
mod pinned;

mod retry_loop;

mod registry;

mod attempt;
mod lease;

mod connection;

mod pool;

mod retry;
mod telemetry;

mod call_state;

mod deadline;
mod protocol;

mod id;
mod settings;
mod stats;
mod timings;

use std::fmt;
use std::sync::Arc;

use wf_poller::{Handle, observe};

pub use call::Call;
pub use id::CallId;
pub use pinned::Pinned;
pub use protocol::{ClientProtocol, ClientSession, Replies, RetryPolicy};
pub use settings::ClientSettings;
pub use stats::Load;
pub use timings::Timings;

use crate::Result;
use crate::names::DefaultNameService;
use registry::{ClientShard, ClientShared};
use telemetry::PeerLabels;

/// A client with a connection pool for each server that it calls.
///
/// It belongs to the runtime that is current when it is created, and can be used from any thread
/// or executor. Clones share the pools, which close when the last clone and its calls are dropped.
pub struct Client<P: ClientProtocol> {
    /// One shard per poller.
    shards: Arc<[Arc<ClientShard<P>>]>,
}

impl<P: ClientProtocol> Client<P> {
    /// Creates a client. It opens no connection before the first call.
    pub fn new(protocol: P, mut settings: ClientSettings) -> Self {
        settings
            .names
            .get_or_insert_with(|| DefaultNameService::get(&Handle::current()).clone());
        tracing::debug!(
            protocol = std::any::type_name::<P>(),
            ?settings,
            "creating a client"
        );
        let shared = observe::metrics::register(Arc::new(ClientShared::new(protocol, settings)));
        let peer_labels = Arc::new(PeerLabels::default());
        let create_shard = |_| Arc::new(ClientShard::new(shared.clone(), peer_labels.clone()));
        let shards = shared.runtime.pollers().iter().map(create_shard).collect();
        Self { shards }
    }

    /// Sends `request` and returns its response.
    #[inline]
    pub fn call(&self, request: P::Request) -> Call<P> {
        Call::new(self.get_local_shard().clone(), request)
    }

    /// Returns a handle for a request builder to hold. Unlike a clone of the client, it shares no
    /// reference count with other pollers.
    #[inline]
    pub fn to_local(&self) -> LocalClient<P> {
        LocalClient(self.get_local_shard().clone())
    }

    /// Reserves a connection to the target of `request`, without sending `request`.
    #[doc(alias = "acquire")]
    pub fn pin(
        &self,
        request: P::Request,
    ) -> impl Future<Output = Result<Pinned<P>>> + Send + use<P> {
        Pinned::acquire(self.get_local_shard().clone(), request)
    }

    /// Returns the connection and waiter counts, summed over all pools.
    #[doc(alias = "pool_stats")]
    pub fn load(&self) -> Load {
        let mut total = Load::default();
        for pool in self.shared().list_pools() {
            let stats = pool.dispatcher.stats();
            total.connections += stats.connections;
            total.waiting += stats.waiting;
        }
        total
    }

    /// Returns the protocol that was passed to [`new`](Self::new).
    #[inline]
    pub fn protocol(&self) -> &P {
        &self.shared().protocol
    }

    /// Returns the client's settings.
    #[inline]
    pub fn settings(&self) -> &ClientSettings {
        &self.shared().settings
    }

    #[inline]
    fn shared(&self) -> &ClientShared<P> {
        &self.shards[0].shared
    }

    #[inline]
    fn get_local_shard(&self) -> &Arc<ClientShard<P>> {
        &self.shards[self.shared().runtime.local_poller_index()]
    }
}

impl<P: ClientProtocol> Clone for Client<P> {
    fn clone(&self) -> Self {
        let shards = self.shards.clone();
        Self { shards }
    }
}

impl<P: ClientProtocol> fmt::Debug for Client<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Client").field(&self.load()).finish()
    }
}

/// A handle to one poller's part of a [`Client`], returned by [`Client::to_local`].
pub struct LocalClient<P: ClientProtocol>(Arc<ClientShard<P>>);

impl<P: ClientProtocol> LocalClient<P> {
    /// Sends `request` and returns its response, as [`Client::call`] does.
    #[inline]
    pub fn call(&self, request: P::Request) -> Call<P> {
        Call::new(self.0.clone(), request)
    }

    /// Returns the client's protocol.
    #[inline]
    pub fn protocol(&self) -> &P {
        &self.0.shared.protocol
    }

    /// Returns the client's settings.
    #[inline]
    pub fn settings(&self) -> &ClientSettings {
        &self.0.shared.settings
    }
}

impl<P: ClientProtocol> fmt::Debug for LocalClient<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalClient").finish_non_exhaustive()
    }
}
