//! The acknowledgement of a record.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use wf_comm::Result;
use wf_poller::raw::{Latch, LatchState, Wait};

/// The partition and offset at which a record was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// The partition index.
    pub partition: i32,
    /// The record's offset. It is -1 only if the broker detected a retry as a duplicate and no
    /// longer had the original's offset.
    pub offset: i64,
}

/// The result of a batch: the receipt of its first record.
pub(super) type BatchResult = Arc<Latch<Result<Receipt>>>;

/// The acknowledgement of a queued record. It completes or fails within
/// [`delivery_timeout`](crate::ProducerSettings::delivery_timeout). Dropping it does not cancel the
/// record.
#[derive(Debug)]
pub struct Pending {
    pub(super) result_latch: Wait<LatchState<Result<Receipt>>, BatchResult>,
    pub(super) index: i32,
}

impl Future for Pending {
    type Output = Result<Receipt>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut receipt = std::task::ready!(Pin::new(&mut self.result_latch).poll(cx))?;
        if receipt.offset >= 0 {
            receipt.offset = receipt.offset.saturating_add(self.index.into());
        }
        Poll::Ready(Ok(receipt))
    }
}
