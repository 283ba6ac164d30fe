//! One caller's request on a connection, and the sink for its results.

use std::task::{Context, Poll};
use std::time::Duration;

use wf_comm::client::{CallId, Replies};
use wf_comm::stream::Sender;
use wf_comm::{Activity, Error, Result, Wire};
use wf_poller::Instant;

use super::collector::{Collector, CollectorFactory};
use super::request::{Request, Response, Scope, TransactionRole};
use crate::data::{Column, Columns, Done, ResultSet};
use crate::runtime::error::ClientError;
use crate::runtime::rows::RowStream;

/// The maximum number of bytes drained from a cancelled reply to keep a pooled connection.
const MAX_DRAINED_BYTES: usize = 8 << 20;

/// From this size, buffered rows are decoded before the result ends, if their type is known.
const EARLY_DECODE_BYTES: usize = 8 << 10;

pub(super) struct Job {
    /// `None` once the caller has its response.
    call: Option<CallId>,
    /// The request, while other commands must be sent first.
    pub(super) deferred: Option<Box<Request>>,
    pub(super) is_pinned: bool,
    pub(super) role: TransactionRole,
    pub(super) ends_checkout: bool,
    pub(super) error: Option<Error>,
    sink: Sink,
    /// The result whose rows are arriving.
    current_set: Option<ResultSet>,
    collector_factory: Option<CollectorFactory>,
    /// The rows of the first result that are already decoded.
    collector: Option<Box<dyn Collector>>,
    /// The bytes collected or discarded.
    byte_count: usize,
    /// The bytes received of an incomplete packet, which `byte_count` excludes.
    pub(super) partial_packet_bytes: usize,
}

enum Sink {
    Collect(Vec<ResultSet>),
    /// The receiver is held here until the first batch arrives.
    Stream(Sender<ResultSet>, Option<Box<RowStream>>),
    /// The reply is drained for at most `timeout`, which starts at the next poll.
    Discard {
        timeout: Duration,
        deadline: Option<Instant>,
    },
}

impl Job {
    #[inline]
    pub(super) fn new(call: CallId, request: &Request) -> Self {
        let (role, ends_checkout) = match request.scope {
            Scope::Pinned {
                role,
                ends_checkout,
                ..
            } => (role, ends_checkout),
            _ => (TransactionRole::None, true),
        };
        let sink = match request.is_streamed.then(RowStream::channel) {
            Some((sender, rows)) => Sink::Stream(sender, Some(Box::new(rows))),
            None => Sink::Collect(Vec::new()),
        };
        Self {
            call: Some(call),
            deferred: None,
            is_pinned: request.is_pinned(),
            role,
            ends_checkout,
            error: None,
            sink,
            current_set: None,
            collector_factory: request.collector_factory,
            collector: None,
            byte_count: 0,
            partial_packet_bytes: 0,
        }
    }

    /// Discards the rest of the reply, and aborts the connection if that exceeds `drain_timeout`.
    pub(super) fn cancel(&mut self, drain_timeout: Duration) {
        if !self.is_cancelled() {
            self.sink = Sink::Discard {
                timeout: drain_timeout,
                deadline: None,
            };
            self.current_set = None;
            self.collector = None;
            self.byte_count = 0;
        }
    }

    #[inline]
    pub(super) fn is_cancelled(&self) -> bool {
        matches!(self.sink, Sink::Discard { .. })
    }

    #[inline]
    pub(super) fn in_transaction(&self) -> bool {
        self.role == TransactionRole::Statement
    }

    /// Returns what the connection waits for while this job runs.
    #[inline]
    pub(super) fn poll_activity(
        &mut self,
        drain_timeout: Duration,
        wire: &mut Wire,
        cx: &Context<'_>,
    ) -> Activity {
        if let Sink::Stream(sender, _) = &self.sink {
            match sender.poll_ready(cx) {
                Poll::Pending => return Activity::Paused,
                Poll::Ready(false) => self.cancel(drain_timeout),
                Poll::Ready(true) => {}
            }
        }
        let received_bytes = self.byte_count.saturating_add(self.partial_packet_bytes);
        match &mut self.sink {
            Sink::Stream(_, None) => return Activity::Streaming,
            Sink::Discard { timeout, deadline } => {
                let deadline = *deadline.get_or_insert(wire.now() + *timeout);
                if wire.now() >= deadline || !self.is_pinned && received_bytes > MAX_DRAINED_BYTES {
                    return Activity::Aborted;
                }
                wire.wake_at(deadline);
            }
            _ => {}
        }
        if self.current_set.is_some() || self.byte_count > 0 {
            Activity::Receiving
        } else {
            Activity::Waiting
        }
    }

    #[inline]
    pub(super) fn on_columns(&mut self, columns: Columns) {
        if !self.is_cancelled() {
            self.byte_count += columns.len() * size_of::<Column>();
            self.current_set = Some(ResultSet::partial(columns));
        }
    }

    #[inline]
    pub(super) fn on_row(&mut self, payload: &[u8]) {
        self.byte_count = self.byte_count.saturating_add(4 + payload.len());
        if let Some(set) = &mut self.current_set {
            set.push_payload(payload);
        }
    }

    #[inline]
    pub(super) fn on_done(&mut self, done: Done, replies: &mut Replies<Response>) {
        self.byte_count = self
            .byte_count
            .saturating_add(size_of::<ResultSet>() + done.info.len());
        let mut set = self
            .current_set
            .take()
            .unwrap_or_else(|| ResultSet::partial(Columns::default()));
        set.finish(done);
        self.deliver_set(set, replies);
    }

    #[inline]
    fn deliver_set(&mut self, set: ResultSet, replies: &mut Replies<Response>) {
        match &mut self.sink {
            Sink::Collect(sets) => {
                sets.reserve_exact(usize::from(sets.is_empty()));
                sets.push(set);
            }
            Sink::Stream(sender, rows) => {
                sender.push(set);
                if let Some(rows) = rows.take() {
                    self.complete(Ok(Response::Stream(rows)), replies);
                }
            }
            Sink::Discard { .. } => {}
        }
    }

    /// After a read, sends the new rows to a stream, or checks a collected reply against `limit`
    /// bytes.
    #[inline]
    pub(super) fn flush_rows(
        &mut self,
        limit: usize,
        drain_timeout: Duration,
        replies: &mut Replies<Response>,
    ) {
        match (&self.sink, &mut self.current_set) {
            (Sink::Stream(..), Some(set)) if !set.is_empty() => {
                let next_set = ResultSet::partial(set.columns().clone());
                let batch = std::mem::replace(set, next_set);
                self.deliver_set(batch, replies);
            }
            (Sink::Collect(_), _)
                if self.byte_count.saturating_add(self.partial_packet_bytes) > limit =>
            {
                self.complete(Err(ClientError::TooLarge { limit }.into()), replies);
                self.cancel(drain_timeout);
            }
            (Sink::Collect(sets), Some(set))
                if sets.is_empty() && set.size() >= EARLY_DECODE_BYTES =>
            {
                if let Some(factory) = self.collector_factory {
                    self.collector.get_or_insert_with(factory).add_rows(set);
                    set.clear();
                }
            }
            _ => {}
        }
    }

    /// Completes the call with `response`, unless it is complete already.
    #[inline]
    pub(super) fn complete(&mut self, response: Result<Response>, replies: &mut Replies<Response>) {
        if let Some(call) = self.call.take() {
            replies.complete(call, response);
        }
    }

    #[inline]
    pub(super) fn finish(mut self, replies: &mut Replies<Response>) {
        let response = match (self.error.take(), &mut self.sink) {
            (Some(error), _) => {
                self.fail_stream(&error);
                Response::Failed(error)
            }
            (None, Sink::Collect(sets)) => match self.collector.take() {
                Some(collector) if !sets.is_empty() => {
                    Response::Collected(collector, sets.swap_remove(0).into())
                }
                _ => Response::Sets(std::mem::take(sets)),
            },
            (None, _) => Response::Sets(Vec::new()),
        };
        self.complete(Ok(response), replies);
    }

    pub(super) fn fail_stream(&self, error: &Error) {
        if let Sink::Stream(sender, _) = &self.sink {
            sender.fail(error.clone());
        }
    }
}
