//! The producer.
//!
//! A record is copied once, into its partition's open batch. Each partition has at most one batch
//! in flight, so order is preserved across retries, connections and leader changes. The batch's
//! sequence id lets a broker drop a duplicate.

mod queue;
mod receipt;
mod sender;
mod settings;
mod shared;
mod state;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{SystemTime, UNIX_EPOCH};

use wf_comm::{Fault, Result};
use wf_poller::raw::sync::Mutex;
use wf_poller::raw::{AsyncMutex, run_until_deadline};
use wf_poller::yield_now;

pub use receipt::{Pending, Receipt};
pub use settings::{Acks, ProducerSettings};

use crate::batch::{BatchBuilder, HEADER_LEN};
use crate::error::create_timeout_error;
use crate::{Client, Record};
use shared::Shared;
use state::{Appended, State};

/// Writes records to topics in batches. Clones share the batches and the buffer memory.
///
/// Dropping the last clone sends the queued records in the background; [`close`](Self::close) waits
/// for them.
#[derive(Clone)]
pub struct Producer(Arc<CloseGuard>);

struct CloseGuard(Arc<Shared>);

impl Producer {
    /// Creates an idempotent producer that waits for all in-sync replicas.
    pub fn new(client: &Client) -> Self {
        Self::start(client, ProducerSettings::default())
    }

    /// As [`new`](Self::new), with `settings` in place of the defaults.
    pub fn with_settings(client: &Client, settings: ProducerSettings) -> Result<Self> {
        settings.validate()?;
        Ok(Self::start(client, settings))
    }

    fn start(client: &Client, settings: ProducerSettings) -> Self {
        let shared = Arc::new(Shared {
            client: client.clone(),
            state: Mutex::new(State::new(&settings)),
            settings,
            memory_wait_lock: AsyncMutex::default(),
            memory_waiter_count: AtomicUsize::new(0),
        });
        client.spawn(sender::run(shared.clone())).detach_daemon();
        Self(Arc::new(CloseGuard(shared)))
    }

    /// Writes `record`, and returns its offset once the brokers have acknowledged it.
    ///
    /// A record that was added to a batch is sent even if this future is dropped or the deadline
    /// expires.
    pub async fn send(&self, record: Record<'_>) -> Result<Receipt> {
        let pending = self.enqueue(record).await?;
        let on_timeout = || {
            Err(create_timeout_error(
                "an acknowledgement (the record may yet be written)",
                None,
            ))
        };
        run_until_deadline(pending).await.unwrap_or_else(on_timeout)
    }

    /// Adds `record` to a batch, without waiting for the acknowledgement as [`send`](Self::send)
    /// does. Records are written to a partition in the order in which they are added. After an
    /// error, the record is never sent.
    pub async fn enqueue(&self, record: Record<'_>) -> Result<Pending> {
        let shared = &*self.0.0;
        let (record_size, limit) = (
            BatchBuilder::get_max_size(&record),
            shared.settings.max_record_bytes,
        );
        if record_size + HEADER_LEN > limit {
            let setting = "max_record_bytes";
            return Err(Fault::TooLarge { setting, limit }.into());
        }
        let time = record.time.unwrap_or_else(get_unix_millis);
        let mut appended = Appended::NoMemory;
        if shared.memory_waiter_count.load(Relaxed) == 0 {
            appended = shared.state.lock().append(
                &shared.client,
                &shared.settings,
                &record,
                record_size,
                time,
            )?;
        }
        let (pending, closed_batch) = match appended {
            Appended::Done(pending, closed_batch) => (pending, closed_batch),
            _ => return Box::pin(shared.wait_and_append(&record, record_size, time)).await,
        };
        if closed_batch {
            // Without this yield, a loop of sends would starve the sender task on the same poller.
            yield_now().await;
        }
        Ok(pending)
    }

    /// Sends all queued records without lingering, and waits for them. It fails if any of them
    /// fails, or if any record has failed since the last flush.
    pub async fn flush(&self) -> Result<()> {
        let shared = &self.0.0;
        let result_latches = shared.state.lock().expire_linger();
        let wait_for_batches = async {
            let mut result = Ok(());
            for result_latch in result_latches {
                result = result.and(result_latch.wait().await.map(drop));
            }
            shared.state.lock().failure.take().map_or(result, Err)
        };
        let on_timeout = || {
            Err(create_timeout_error(
                "a flush (the records may yet be written)",
                None,
            ))
        };
        run_until_deadline(wait_for_batches)
            .await
            .unwrap_or_else(on_timeout)
    }

    /// Rejects further records, including those from clones, and flushes.
    pub async fn close(self) -> Result<()> {
        self.0.0.state.lock().close();
        self.flush().await
    }
}

impl Drop for CloseGuard {
    fn drop(&mut self) {
        self.0.state.lock().close();
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Producer").field(&self.0.0.client).finish()
    }
}

#[inline]
fn get_unix_millis() -> i64 {
    let elapsed = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default();
    (elapsed.as_secs() * 1000 + u64::from(elapsed.subsec_millis())) as i64
}
