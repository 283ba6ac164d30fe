//! The processed and committed offsets of one partition.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};

use crate::Partition;

/// The read state of one partition between seeks or rebalances. Those invalidate the cursor, and
/// any data fetched for it is then ignored. The fields are independent and a stale read only
/// redelivers a record, so all accesses are relaxed.
pub(super) struct Cursor {
    pub(super) partition: Partition,
    is_valid: AtomicBool,
    /// All records before this offset are processed. It is -1 until the start offset is known.
    pub(super) processed: AtomicI64,
    pub(super) committed: AtomicI64,
}

impl Cursor {
    pub(super) fn new(partition: Partition, processed: i64) -> Self {
        Self {
            partition,
            is_valid: AtomicBool::new(true),
            processed: AtomicI64::new(processed),
            committed: AtomicI64::new(-1),
        }
    }

    #[inline]
    pub(super) fn is_valid(&self) -> bool {
        self.is_valid.load(Relaxed)
    }

    pub(super) fn invalidate(&self) {
        self.is_valid.store(false, Relaxed);
    }
}
