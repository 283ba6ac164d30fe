//! Queries sentinels for the primary's address, and subscribes to their failover events.
//!
//! Sentinels learn of a failover at different times. Each query therefore starts with the
//! sentinel that last announced one or responded, so that a lagging sentinel cannot undo it.

use std::sync::Arc;
use std::time::Duration;

use wf_comm::{Endpoint, Result};
use wf_poller::raw::sync::Mutex;
use wf_poller::raw::{Backoff, OnceSignal, run_until_cancelled, timeout_at};
use wf_poller::{Instant, sleep};

use super::discovery::run_query;
use super::error::ClientError;
use super::fields::{Fields, get_field};
use super::protocol::{Pool, send_encoded};
use super::request::EncodedBatch;
use super::sink::{Event, GapState, MessageSink, SinkGroup, SinkRole, create_queue};
use super::slot_map::AddressContext;
use crate::{Command, Value};

/// The sentinel that leads a failover reports the new address from `+promoted-slave` on. It
/// publishes `+switch-master` only after it has reconfigured the other replicas.
const FAILOVER_CHANNELS: [&str; 3] = ["+switch-master", "+promoted-slave", SELECTION_CHANNEL];
/// The leader publishes this shortly before it detaches the selected replica from the primary.
const SELECTION_CHANNEL: &str = "+selected-slave";
/// How often to query a sentinel that rejects the subscription.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long each sentinel may delay a client's first call in [`Sentinels::is_replacing`].
const FAILOVER_CHECK_TIMEOUT: Duration = Duration::from_millis(200);
pub(super) const RESUBSCRIBE_BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(20), Duration::from_secs(1));

pub(super) enum Notification {
    /// A replica is about to be promoted. Later writes to the primary would be lost.
    FailoverStarted,
    PrimaryMayHaveChanged,
}

pub(super) struct Sentinels {
    pools: Vec<Pool>,
    primary_name: String,
    /// The endpoint in the primary's URL, which determines whether to use TLS.
    primary_template: Endpoint,
    preferred: Mutex<Preferred>,
}

#[derive(Clone, Default)]
struct Preferred {
    index: usize,
    /// Set when a sentinel announces a failover, which makes queries in progress obsolete.
    superseded: Arc<OnceSignal>,
}

impl Sentinels {
    pub(super) fn new(pools: Vec<Pool>, primary_name: String, primary_template: Endpoint) -> Self {
        Self {
            pools,
            primary_name,
            primary_template,
            preferred: Mutex::default(),
        }
    }

    pub(super) fn count(&self) -> usize {
        self.pools.len()
    }

    pub(super) async fn fetch_primary(&self) -> Result<Endpoint> {
        loop {
            let Preferred { index, superseded } = self.preferred.lock().clone();
            let result = run_until_cancelled(superseded.wait(), self.query_in_order(index)).await;
            let mut preferred = self.preferred.lock();
            if let Some(result) = result
                && Arc::ptr_eq(&preferred.superseded, &superseded)
            {
                let (index, primary) = result?;
                preferred.index = index;
                return Ok(primary);
            }
        }
    }

    /// Returns the index of the first sentinel, from `first_index` on, that knows the primary.
    async fn query_in_order(&self, first_index: usize) -> Result<(usize, Endpoint)> {
        let mut last_error = ClientError::DiscoveryTimedOut.into();
        for index in (first_index..self.count()).chain(0..first_index) {
            match run_query(self.query_sentinel(&self.pools[index])).await {
                Ok(primary) => return Ok((index, primary)),
                Err(error) => last_error = error,
            }
        }
        Err(last_error)
    }

    async fn query_sentinel(&self, pool: &Pool) -> Result<Endpoint> {
        let address = self.send_query(pool, "GET-MASTER-ADDR-BY-NAME").await?;
        let address: Option<(String, u16)> = address.to()?;
        let (host, port) =
            address.ok_or_else(|| ClientError::UnknownPrimary(self.primary_name.clone()))?;
        Ok(self.build_endpoint(&host, port))
    }

    /// Returns whether a failover has already selected a replica to replace `primary`, which a
    /// client that subscribed after `+selected-slave` cannot learn from events. Only the leader of
    /// the failover reports it, so every sentinel is queried.
    pub(super) async fn is_replacing(&self, primary: &Endpoint) -> bool {
        for pool in &self.pools {
            let query = self.query_replaced_primary(pool);
            let result = timeout_at(Instant::now() + FAILOVER_CHECK_TIMEOUT, query).await;
            if matches!(result, Some(Ok(Some(replaced))) if replaced == *primary) {
                return true;
            }
        }
        false
    }

    async fn query_replaced_primary(&self, pool: &Pool) -> Result<Option<Endpoint>> {
        let fields: Fields = self.send_query(pool, "MASTER").await?.to()?;
        let state: Option<String> = get_field(&fields, "failover-state").to()?;
        if matches!(state.as_deref(), None | Some("wait_start" | "select_slave")) {
            return Ok(None);
        }
        let host: String = get_field(&fields, "ip").to()?;
        Ok(Some(
            self.build_endpoint(&host, get_field(&fields, "port").to()?),
        ))
    }

    /// Sends `SENTINEL subcommand primary_name`, and returns its reply.
    async fn send_query(&self, pool: &Pool, subcommand: &str) -> Result<Value> {
        let command = Command::new("SENTINEL").args([subcommand, &self.primary_name]);
        let batch = EncodedBatch {
            is_idempotent: true,
            ..EncodedBatch::new([&command])
        };
        Ok(send_encoded(pool, batch).await?.pop().unwrap_or_default())
    }

    fn build_endpoint(&self, host: &str, port: u16) -> Endpoint {
        let context = AddressContext {
            reporter: self.primary_template.target(),
            seed_name: None,
        };
        context.build_endpoint(host, port, None)
    }

    /// Calls `notify` for the events of the sentinel at `index`. Never returns.
    pub(super) async fn watch(&self, index: usize, notify: impl Fn(Notification)) {
        let mut failure_count = 0u32;
        loop {
            match self.read_events(index, &notify).await {
                Ok(()) => failure_count = 0,
                Err(error) => {
                    tracing::debug!(%error, "failed to subscribe to a sentinel; retrying")
                }
            }
            failure_count = failure_count.saturating_add(1);
            sleep(RESUBSCRIBE_BACKOFF.compute_jittered_delay(failure_count)).await;
        }
    }

    /// Subscribes, and handles events until the connection closes.
    async fn read_events(&self, index: usize, notify: &impl Fn(Notification)) -> Result<()> {
        let mut connection = self.pools[index]
            .pin(EncodedBatch::default().into())
            .await?;
        let (sender, mut events) = create_queue();
        let commands = FAILOVER_CHANNELS.map(|channel| Command::new("SUBSCRIBE").arg(channel));
        let batch = EncodedBatch {
            sink: Some(MessageSink::new(
                sender,
                SinkGroup::new(GapState::Closed),
                SinkRole::Main,
            )),
            ..EncodedBatch::new(&commands)
        };
        let (switch_reply, ..): (Value, Value, Value) =
            connection.call(batch.into()).await?.to()?;
        let poll_interval = if let Some(error) = switch_reply.as_error() {
            tracing::warn!(%error, "a sentinel rejected SUBSCRIBE +switch-master; polling every {POLL_INTERVAL:?}");
            POLL_INTERVAL
        } else {
            Duration::MAX
        };
        // A failover may have preceded the subscription.
        notify(Notification::PrimaryMayHaveChanged);
        loop {
            match run_until_cancelled(sleep(poll_interval), events.next()).await {
                None => notify(Notification::PrimaryMayHaveChanged),
                Some(Ok(Some(Event::Message(message)))) => {
                    let mut fields = message.payload.split(|&byte| byte == b' ');
                    if !fields.any(|field| field == self.primary_name.as_bytes()) {
                        continue;
                    }
                    if message.channel == SELECTION_CHANNEL {
                        notify(Notification::FailoverStarted);
                    } else {
                        let announcer = Preferred {
                            index,
                            superseded: Arc::default(),
                        };
                        let previous = std::mem::replace(&mut *self.preferred.lock(), announcer);
                        previous.superseded.set();
                        notify(Notification::PrimaryMayHaveChanged);
                    }
                }
                Some(_) => return Ok(()),
            }
        }
    }
}
