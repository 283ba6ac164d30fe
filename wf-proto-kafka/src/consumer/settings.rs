//! The settings of a consumer.

use std::time::Duration;

use wf_comm::Result;

use super::assign::Assignor;
use crate::Position;
use crate::connection::MAX_RESPONSE;
use crate::error::invalid;

/// The settings of a [`Consumer`](super::Consumer).
#[derive(Clone, Debug)]
pub struct ConsumerSettings {
    /// The start position of a partition that has no committed offset, or whose offset is no longer
    /// in the log. Default: the earliest record, which skips nothing.
    pub start: Position,
    /// The interval at which processed records are committed. They are also committed before a
    /// rebalance and on close. With `None`, only explicit calls commit. Default: 5 s.
    pub auto_commit: Option<Duration>,
    /// Whether records of open and aborted transactions are excluded. Default: `true`.
    pub read_committed: bool,
    /// The maximum time that a broker waits for records before it responds. Default: 500 ms.
    pub fetch_wait: Duration,
    /// The size limit of one fetch from one broker. A larger batch is still returned. Default: 4
    /// MiB.
    pub fetch_bytes: usize,
    /// The size limit of one fetch for one partition. Default: 1 MiB.
    pub partition_bytes: usize,
    /// The number of fetched, unread bytes at which prefetching pauses. Default: 8 MiB.
    pub buffer_bytes: usize,
    /// The maximum decompressed size of one batch. Default: 64 MiB.
    pub max_batch_bytes: usize,
    /// The assignors that this member supports, in order of preference. Default: range, then round
    /// robin.
    pub assignors: Vec<Assignor>,
    /// The heartbeat interval. Default: 3 s.
    pub heartbeat: Duration,
    /// The time without a heartbeat after which the group removes this member. Default: 45 s.
    pub session_timeout: Duration,
    /// The maximum time between requests for a record. After it, the member leaves its group until
    /// the next request. Default: 5 min.
    pub processing_timeout: Duration,
    /// The interval at which the group's leader checks for new partitions. Default: 1 min.
    pub topic_refresh: Duration,
}

impl Default for ConsumerSettings {
    fn default() -> Self {
        Self {
            start: Position::Earliest,
            auto_commit: Some(Duration::from_secs(5)),
            read_committed: true,
            fetch_wait: Duration::from_millis(500),
            fetch_bytes: 4 << 20,
            partition_bytes: 1 << 20,
            buffer_bytes: 8 << 20,
            max_batch_bytes: 64 << 20,
            assignors: vec![Assignor::Range, Assignor::RoundRobin],
            heartbeat: Duration::from_secs(3),
            session_timeout: Duration::from_secs(45),
            processing_timeout: Duration::from_secs(300),
            topic_refresh: Duration::from_secs(60),
        }
    }
}

impl ConsumerSettings {
    pub(super) fn validate(&self) -> Result<()> {
        self.start.validate()?;
        let is_valid_size = |bytes| (1..=MAX_RESPONSE / 2).contains(&bytes);
        let (subject, reason) =
            if !is_valid_size(self.fetch_bytes) || !is_valid_size(self.partition_bytes) {
                ("`fetch_bytes` or `partition_bytes`", "is 0, or over 64 MiB")
            } else if self.max_batch_bytes > 1 << 30 {
                ("`max_batch_bytes`", "is over 1 GiB")
            } else if self.fetch_wait < Duration::from_millis(1) {
                ("`fetch_wait`", "is under 1 ms")
            } else if self.topic_refresh.is_zero() {
                ("`topic_refresh`", "is 0")
            } else if self.assignors.is_empty() {
                ("`assignors`", "is empty")
            } else if self.heartbeat.is_zero() || self.heartbeat >= self.session_timeout {
                ("`heartbeat`", "is 0, or not less than `session_timeout`")
            } else if self.auto_commit == Some(Duration::ZERO) {
                (
                    "`auto_commit`",
                    "is 0; call `commit` after each record instead",
                )
            } else {
                return Ok(());
            };
        Err(invalid(subject, reason))
    }
}
