//! The settings of a producer.

use std::time::Duration;

use wf_comm::Result;

use crate::Compression;
use crate::error::invalid;

/// A broker's default limit on the size of a request.
const MAX_BATCH: usize = 100 << 20;

/// The settings of a [`Producer`](super::Producer).
#[derive(Clone, Debug)]
pub struct ProducerSettings {
    /// The replicas that must have a record before it is acknowledged. Default: all in-sync
    /// replicas.
    pub acks: Acks,
    /// Whether batches carry sequence numbers, so that brokers drop duplicates. Without them, a
    /// batch whose request got no response fails instead of being retried. It requires
    /// [`Acks::All`]. Default: `true`.
    pub idempotent: bool,
    /// The compression codec of batches. Default: none.
    pub compression: Compression,
    /// How long a batch waits for more records. Default: 5 ms.
    pub linger: Duration,
    /// The uncompressed size at which a batch accepts no more records. Default: 1,000,000, just
    /// under a broker's default limit.
    pub batch_bytes: usize,
    /// The maximum size of a record, including about 90 bytes of framing. Default: 1,000,000.
    pub max_record_bytes: usize,
    /// The memory limit for unacknowledged batches. When it is reached, callers wait in order.
    /// Default: 32 MiB.
    pub buffer_bytes: usize,
    /// The time after which an unacknowledged batch fails instead of being retried. Default: 2 min.
    pub delivery_timeout: Duration,
    /// Whether a broker with automatic topic creation may create a missing topic. Default: `true`.
    pub create_topics: bool,
    /// The interval at which a topic's partition count is refreshed. Default: 1 min.
    pub topic_refresh: Duration,
}

/// The replicas that must have a record before it is acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    /// All in-sync replicas.
    All = -1,
    /// Only the leader, whose failure can then lose the record.
    Leader = 1,
}

impl Default for ProducerSettings {
    fn default() -> Self {
        Self {
            acks: Acks::All,
            idempotent: true,
            compression: Compression::None,
            linger: Duration::from_millis(5),
            batch_bytes: 1_000_000,
            max_record_bytes: 1_000_000,
            buffer_bytes: 32 << 20,
            delivery_timeout: Duration::from_secs(120),
            create_topics: true,
            topic_refresh: Duration::from_secs(60),
        }
    }
}

impl ProducerSettings {
    pub(super) fn validate(&self) -> Result<()> {
        let (subject, reason) = if self.idempotent && self.acks != Acks::All {
            ("`idempotent`", "needs `Acks::All`")
        } else if self.batch_bytes.max(self.max_record_bytes) > MAX_BATCH {
            ("`batch_bytes` or `max_record_bytes`", "is over 100 MiB")
        } else if self.max_record_bytes > self.buffer_bytes {
            ("`buffer_bytes`", "is less than `max_record_bytes`")
        } else if self.topic_refresh.is_zero() {
            ("`topic_refresh`", "is 0")
        } else if self.linger >= self.delivery_timeout {
            ("`linger`", "is not less than `delivery_timeout`")
        } else {
            return Ok(());
        };
        Err(invalid(subject, reason))
    }
}
