//! Results that are received or sent in batches.

use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use serde::de::DeserializeOwned;
use wf_comm::Result;
use wf_comm::stream::{self, Receiver, Sender};

use crate::{Done, ResultSet, Row};

/// The bytes of unread rows at which the producer is suspended.
const MAX_BUFFERED_BYTES: usize = 256 << 10;

/// The results of a query as they arrive. An unread stream applies backpressure to the connection,
/// so memory stays constant. A handler can return one as its reply.
#[derive(Debug)]
pub struct RowStream {
    batches: Receiver<ResultSet>,
    batch: ResultSet,
    offset: usize,
}

impl RowStream {
    /// Returns a sender, and its stream for a handler to return. Send [partial](ResultSet::partial)
    /// results, and then a complete one.
    pub fn channel() -> (Sender<ResultSet>, Self) {
        let (sender, batches) = stream::weighted_channel(MAX_BUFFERED_BYTES, ResultSet::size);
        (
            sender,
            Self {
                batches,
                batch: ResultSet::partial([]),
                offset: 0,
            },
        )
    }

    /// Returns the next row, across all results.
    #[inline]
    pub async fn next(&mut self) -> Result<Option<Row<'_>>> {
        poll_fn(|cx| self.poll_fill(cx)).await?;
        Ok(self.batch.row_at(&mut self.offset))
    }

    /// Returns the last statement's OK packet, once [`next`](Self::next) has returned `None`.
    pub fn done(&self) -> Option<&Done> {
        self.batch.done()
    }

    /// Returns the rows as a `futures` stream of `T`.
    pub fn decoded<T: DeserializeOwned>(self) -> Decoded<T> {
        Decoded(Some(self), PhantomData)
    }

    pub(super) fn poll_batch(&mut self, cx: &Context<'_>) -> Poll<Result<Option<ResultSet>>> {
        self.batches.poll_next(cx)
    }

    /// Ready when there is a row, or there will be none.
    #[inline]
    fn poll_fill(&mut self, cx: &Context<'_>) -> Poll<Result<()>> {
        while self.batch.row_at(&mut { self.offset }).is_none()
            && let Some(batch) = ready!(self.poll_batch(cx))?
        {
            self.batch = batch;
            self.offset = 0;
        }
        Poll::Ready(Ok(()))
    }
}

/// The stream of [`RowStream::decoded`]. It ends after a failure of the query.
#[derive(Debug)]
pub struct Decoded<T>(Option<RowStream>, PhantomData<fn() -> T>);

impl<T: DeserializeOwned> futures_core::Stream for Decoded<T> {
    type Item = Result<T>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        let Some(rows) = &mut self.0 else {
            return Poll::Ready(None);
        };
        if let Err(error) = ready!(rows.poll_fill(cx)) {
            self.0 = None;
            return Poll::Ready(Some(Err(error)));
        }
        Poll::Ready(
            rows.batch
                .row_at(&mut rows.offset)
                .map(|row| Ok(row.decode()?)),
        )
    }
}
