//! Redis as a protocol of wf-comm's connection pool.

use std::sync::Arc;

use wf_comm::client::{ClientProtocol, RetryPolicy};
use wf_comm::names::{Pending, RoutingKey};
use wf_comm::observe::{Operation, Verdict};
use wf_comm::{Endpoint, Result, Target};

use super::handshake::{Handshake, Login};
use super::request::{EncodedBatch, Request};
use super::session::{MAX_IN_FLIGHT, Session};
use super::telemetry;
use crate::{Limits, Value, hash_tag};

pub(super) type Pool = wf_comm::Client<Protocol>;

/// Asks the sentinels whether an endpoint is the primary, and fails if it is not.
pub(super) type PrimaryCheck = Box<dyn Fn(Endpoint) -> Pending<()> + Send + Sync>;

pub(super) struct Protocol {
    pub(super) endpoint: Endpoint,
    pub(super) login: Arc<Login>,
    pub(super) limits: Limits,
    /// Runs before the handshake of each new connection.
    pub(super) primary_check: Option<PrimaryCheck>,
}

/// Sends `batch` on a pooled connection, and returns its replies.
pub(super) async fn send_encoded(pool: &Pool, batch: EncodedBatch) -> Result<Vec<Value>> {
    Ok(pool.call(batch.into()).await?.to()?)
}

impl ClientProtocol for Protocol {
    type Request = Request;
    type Response = Value;
    type Session = Session;

    const NAME: &'static str = "redis";

    fn describe<'a>(&self, request: &'a Request) -> Operation<'a> {
        telemetry::describe_command(match request {
            Request::Single(command, _) => command.name(),
            Request::Large(command, _) => command.0.name(),
            // The name is the third line, after the array header and its own length.
            Request::Batch(batch) if batch.reply_count == 1 => {
                let mut lines = batch.bytes.split(|&byte| byte == b'\n');
                lines.nth(2).unwrap_or_default().trim_ascii_end()
            }
            Request::Batch(_) => b"BATCH",
        })
    }

    fn verdict(&self, response: &Value) -> Verdict {
        telemetry::classify_reply(response)
    }

    fn open(&self, target: Target<'_>) -> Session {
        let primary_check = self
            .primary_check
            .as_ref()
            .map(|check| check(target.into()));
        Session::new(
            self.limits,
            Handshake::new(self.login.clone(), primary_check),
        )
    }

    #[inline]
    fn target<'a>(&'a self, request: &'a Request) -> Target<'a> {
        match request {
            Request::Batch(batch) if let Some(endpoint) = &batch.endpoint => endpoint.target(),
            _ => self.endpoint.target(),
        }
    }

    /// Commands without a key all go to one shard, so that PUBLISH reaches the subscribers.
    #[inline]
    fn key<'a>(&'a self, request: &'a Request) -> RoutingKey<'a> {
        RoutingKey::Shard(hash_tag(match request {
            Request::Single(command, keys) => keys.find_first(command).unwrap_or_default(),
            Request::Large(command, keys) => keys.find_first(&command.0).unwrap_or_default(),
            Request::Batch(batch) => &batch.routing_key,
        }))
    }

    #[inline]
    fn concurrency(&self) -> usize {
        MAX_IN_FLIGHT
    }

    #[inline]
    fn is_exclusive(&self, request: &Request) -> bool {
        matches!(request, Request::Batch(batch) if batch.is_blocking || batch.prevents_reuse)
    }

    fn retry_policy(&self, request: &Request) -> RetryPolicy {
        match request {
            Request::Single(command, _) if command.idempotent => RetryPolicy::Always,
            Request::Large(command, _) if command.0.idempotent => RetryPolicy::Always,
            Request::Batch(batch) if batch.is_idempotent => RetryPolicy::Always,
            _ => RetryPolicy::IfNotSent,
        }
    }

    fn is_failure(&self, reply: &Value) -> bool {
        let code = reply.as_error().map(|error| error.code());
        matches!(code, Some("LOADING" | "MASTERDOWN"))
    }
}
