//! A connection reserved for one caller.

use std::fmt;
use std::sync::Arc;

use wf_poller::observe;

use super::attempt::Attempt;
use super::call_state::{AttemptResult, Failure, Purpose};
use super::deadline::CallDeadline;
use super::lease::ConnectionLease;
use super::pool::LeaseEnd;
use super::protocol::ClientProtocol;
use super::registry::ClientShard;
use super::retry_loop::RetryLoop;
use super::telemetry::{AttemptRecorder, get_attempt_status};
use crate::{Fault, Phase, Result};

/// One connection reserved for a stateful exchange, such as a transaction.
///
/// Its calls are never retried, and they fail once the connection has closed. Dropping it after a
/// call closes the connection, so that no other caller sees the session state.
/// [`release`](Self::release) returns the connection to the pool instead.
#[doc(alias = "lease")]
pub struct Pinned<P: ClientProtocol> {
    lease: Box<ConnectionLease<P>>,
    /// This reference also keeps the client open.
    shard: Arc<ClientShard<P>>,
}

impl<P: ClientProtocol> Pinned<P> {
    pub(super) async fn acquire(shard: Arc<ClientShard<P>>, request: P::Request) -> Result<Self> {
        let deadline = CallDeadline::current(&shard.shared.settings);
        let retry_loop = RetryLoop::new(shard.clone(), deadline, Purpose::Lease);
        let output = if observe::is_enabled() {
            Box::pin(retry_loop.run_instrumented(request)).await
        } else {
            retry_loop.run(request, None).await
        };
        let lease = Box::new(output?.into_lease());
        Ok(Self { lease, shard })
    }

    /// Sends `request` on this connection, ignoring the request's own target.
    pub async fn call(&mut self, request: P::Request) -> Result<P::Response> {
        self.lease.end = LeaseEnd::Poisoned;
        let (pool, id) = (&self.lease.pool, self.lease.id);
        let deadline = CallDeadline::current(&pool.settings);
        let send = |request, mut recorder: Option<Box<AttemptRecorder>>| async move {
            let mut attempt = Attempt::start_on_lease(pool.clone(), id, request, deadline);
            Ok(attempt.finish(None, recorder.as_deref_mut()).await)
        };
        let result = if observe::is_enabled() {
            let protocol = &*pool.protocol;
            Box::pin(self.shard.telemetry.instrument(
                protocol,
                request,
                Purpose::Send,
                |request, recorder| send(request, Some(recorder)),
                |result| get_attempt_status(protocol, result),
            ))
            .await
        } else {
            send(request, None).await
        };
        match result? {
            AttemptResult::Response(response) => Ok(response),
            AttemptResult::Failed(failure) => Err(match *failure {
                Failure::NotStarted => pool
                    .create_error(Phase::Send, None, Fault::ClosedLocally)
                    .into(),
                failure => failure.into_error(),
            }),
            AttemptResult::Leased(_) => unreachable!("`Purpose::Send` yields a response"),
        }
    }

    /// Returns the connection to the pool. The caller guarantees that the session holds no state
    /// that would affect the next user.
    pub fn release(mut self) {
        self.lease.end = LeaseEnd::Reusable;
    }
}

impl<P: ClientProtocol> fmt::Debug for Pinned<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pinned({})", self.lease.pool.key.endpoint)
    }
}
