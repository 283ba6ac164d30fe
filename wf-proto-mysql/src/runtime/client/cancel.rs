//! Sends `KILL QUERY` for queries whose callers have cancelled them or timed out.
//!
//! Kills use one connection to each server, outside the pool's limit, and are rate-limited. A kill
//! goes to the query's resolved address, and only if the same server process responds there.

use std::sync::Arc;
use std::time::Duration;

use wf_comm::ClientSettings;
use wf_poller::raw::sync::Mutex;
use wf_poller::{Instant, deadline, sleep_until};

use super::protocol::Protocol;
use super::request::{CancelTarget, Request, Response, Scope};

const KILL_INTERVAL: Duration = Duration::from_millis(20);
/// A kill that the rate limit would delay longer than this is dropped.
const MAX_DELAY: Duration = Duration::from_secs(20);

pub(super) struct QueryCanceller {
    client: wf_comm::Client<Protocol>,
    next_slot: Mutex<Instant>,
}

impl QueryCanceller {
    pub(super) fn new(protocol: Protocol, settings: &ClientSettings) -> Self {
        let next_slot = Mutex::new(protocol.0.runtime.now());
        let settings = ClientSettings {
            max_connections: 1,
            min_connections: 0,
            wait_timeout: None,
            // The timeout of queries may be too short for a login.
            timeout: MAX_DELAY,
            ..settings.clone()
        };
        Self {
            client: wf_comm::Client::new(protocol, settings),
            next_slot,
        }
    }

    pub(super) fn kill_query(&self, target: CancelTarget, connection_id: u32) {
        let runtime = &self.client.protocol().0.runtime;
        let Some(slot) = reserve_slot(&mut self.next_slot.lock(), runtime.now()) else {
            return tracing::warn!(server = %target.endpoint, connection_id, "the KILL QUERY backlog is full; the query keeps running");
        };

        let mut request = Request::from_sql(format!("KILL QUERY {connection_id}").as_bytes(), &());
        request.scope = Scope::Cancel(Arc::new(target));
        request.is_idempotent = true;
        let call = self.client.call(request);
        let kill = async move {
            sleep_until(slot).await;
            // Often the server has seen the connection close, and has ended the query already.
            if let Err(error) = call.await.and_then(Response::into_sets) {
                tracing::debug!(%error, connection_id, "KILL QUERY failed");
            }
        };
        deadline::scope(None, || runtime.spawn(kill)).detach();
    }
}

/// Returns when a kill requested at `now` may be sent, or `None` if that exceeds `MAX_DELAY`.
fn reserve_slot(next_slot: &mut Instant, now: Instant) -> Option<Instant> {
    let slot = now.max(*next_slot);
    (slot <= now + MAX_DELAY).then(|| {
        *next_slot = slot + KILL_INTERVAL;
        slot
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kills_are_limited_to_fifty_a_second_and_their_backlog_is_bounded() {
        let start = wf_poller::Handle::current().now();
        let mut next_slot = start;
        // An idle hour accumulates no slots.
        for now in [start, start + Duration::from_secs(3600)] {
            let slots: Vec<_> = (0..5000)
                .filter_map(|_| reserve_slot(&mut next_slot, now))
                .collect();
            assert_eq!(slots.len(), 1001);
            assert_eq!((slots[0], slots[50]), (now, now + Duration::from_secs(1)));
        }
    }
}
