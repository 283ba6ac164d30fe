//! The connection pool of one client for one server.

mod dispatcher;
#[cfg(all(test, wf_loom))]
mod loom_dispatcher;
mod wait_queue;

use std::sync::Arc;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use wf_poller::Handle;

pub(super) use dispatcher::{ConnectionCommands, LeaseEnd};
pub(super) use wait_queue::{ConnectPermit, ConnectionUsage, Ticket};

use super::call_state::CallState;
use super::protocol::ClientProtocol;
use super::settings::ClientSettings;
use crate::{Address, CommError, Delivery, Endpoint, Error, Phase};
use dispatcher::Dispatcher;
use wait_queue::PoolLimits;

/// The lower bound on `keep_alive` and `max_age` when `min_connections` is set. With shorter
/// values, the retained connections would expire and reconnect in a busy loop.
const MIN_RETAINED_LIFETIME: Duration = Duration::from_millis(100);

pub(super) type SharedCall<P> =
    Arc<CallState<<P as ClientProtocol>::Request, <P as ClientProtocol>::Response>>;

/// A reference to a pool whose count only one poller updates.
pub(super) type PoolHandle<P> = Arc<CachePadded<Arc<Pool<P>>>>;

/// Calls share a pool if and only if their keys are equal.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct PoolKey {
    pub(super) endpoint: Endpoint,
    /// Whether each connection carries one call at a time, even if the protocol allows more.
    pub(super) is_exclusive: bool,
    /// Identifies the member's settings overrides; 0 if there are none.
    pub(super) overrides_id: u64,
}

pub(super) struct Pool<P: ClientProtocol> {
    pub(super) protocol: Arc<P>,
    pub(super) runtime: Handle,
    pub(super) key: PoolKey,
    pub(super) settings: ClientSettings,
    pub(super) dispatcher: Dispatcher<SharedCall<P>>,
}

impl<P: ClientProtocol> Pool<P> {
    pub(super) fn new(
        protocol: Arc<P>,
        runtime: Handle,
        key: PoolKey,
        mut settings: ClientSettings,
    ) -> Self {
        if settings.min_connections > 0 {
            settings.keep_alive = settings.keep_alive.max(MIN_RETAINED_LIFETIME);
            settings.max_age = settings.max_age.max(MIN_RETAINED_LIFETIME);
        }
        let (min_connections, concurrency) = if key.is_exclusive {
            (0, 1)
        } else {
            (settings.min_connections, protocol.concurrency().max(1))
        };
        let limits = PoolLimits {
            min_connections,
            max_connections: match settings.max_connections {
                0 => P::MAX_CONNECTIONS,
                limit => limit,
            },
            concurrency,
        };
        Self {
            dispatcher: Dispatcher::new(runtime.pollers().len(), limits),
            protocol,
            runtime,
            key,
            settings,
        }
    }

    /// Returns the error of a call that failed in `phase` and was not sent.
    pub(super) fn create_error(
        &self,
        phase: Phase,
        address: Option<&Address>,
        cause: impl Into<Error>,
    ) -> CommError {
        let mut peer = self.key.endpoint.to_string();
        if let Some(address) = address.map(Address::to_string).filter(|text| *text != peer) {
            peer = format!("{peer} at {address}");
        }
        CommError {
            phase,
            peer,
            delivery: Delivery::NotSent,
            cause: cause.into(),
        }
    }
}
