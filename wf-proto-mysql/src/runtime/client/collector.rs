//! Decodes the rows of a large result as they arrive.
//!
//! Decoding then overlaps the server's work, no batch blocks a poller for long, and the rows are
//! never all in memory twice.

use std::any::Any;

use serde::de::DeserializeOwned;
use wf_poller::Result;
use wf_poller::raw::catch_panic;

use crate::data::{ResultSet, Row, RowDecoder};

/// Accumulates the rows of a result as the caller's type.
pub(super) trait Collector: Any + Send {
    fn add_rows(&mut self, rows: &ResultSet);
}

pub(super) type CollectorFactory = fn() -> Box<dyn Collector>;

pub(super) struct RowCollector<T> {
    /// The rows so far, or the first decoding error.
    rows: Result<Vec<T>>,
    decoder: RowDecoder,
}

impl<T: DeserializeOwned + Send + 'static> RowCollector<T> {
    pub(super) const FACTORY: CollectorFactory = || {
        Box::new(Self {
            rows: Ok(Vec::new()),
            decoder: RowDecoder::default(),
        })
    };

    /// Returns the rows of `collector`, which [`FACTORY`](Self::FACTORY) made, followed by `remaining`.
    pub(super) fn finish(
        mut collector: Box<dyn Collector>,
        remaining: &ResultSet,
    ) -> Result<Vec<T>> {
        collector.add_rows(remaining);
        let collector = (collector as Box<dyn Any>).downcast::<Self>();
        collector
            .expect("a response contains its request's collector")
            .rows
    }
}

impl<T: DeserializeOwned + Send + 'static> Collector for RowCollector<T> {
    fn add_rows(&mut self, rows: &ResultSet) {
        let Ok(decoded) = &mut self.rows else { return };
        decoded.reserve(rows.len());
        let add_row = |row: Row<'_>| {
            row.decode_with(&mut self.decoder)
                .map(|row| decoded.push(row))
        };
        // This runs in the connection's task, which must survive a panic in the user's `Deserialize`.
        let result = catch_panic(|| Ok(rows.rows().try_for_each(add_row)?));
        if let Err(error) = result.flatten() {
            self.rows = Err(error);
        }
    }
}
