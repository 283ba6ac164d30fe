//! The state that a producer's callers and its sender task share.

use std::future::poll_fn;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Poll;

use wf_comm::Result;
use wf_poller::raw::sync::{Mutex, set_waker};
use wf_poller::raw::{AsyncMutex, run_until_cancelled};
use wf_poller::sleep_until;

use super::receipt::Pending;
use super::settings::ProducerSettings;
use super::state::{Appended, State};
use crate::error::create_timeout_error;
use crate::{Client, Record};

pub(super) struct Shared {
    pub(super) client: Client,
    pub(super) settings: ProducerSettings,
    pub(super) state: Mutex<State>,
    /// Callers that wait for memory queue on this lock, and new callers do not overtake them.
    pub(super) memory_wait_lock: AsyncMutex,
    pub(super) memory_waiter_count: AtomicUsize,
}

impl Shared {
    /// Appends `record`, waiting for the topic's metadata and for buffer memory as needed.
    pub(super) async fn wait_and_append(
        &self,
        record: &Record<'_>,
        record_size: usize,
        time: i64,
    ) -> Result<Pending> {
        let expires_at = self.client.get_deadline();
        loop {
            let lookup = self.state.lock().register_topic(record.topic)?;
            if let Some(lookup) = lookup {
                let get_last_error = || self.state.lock().get_lookup_error(record.topic);
                let lookup_result =
                    run_until_cancelled(sleep_until(expires_at), lookup.wait()).await;
                lookup_result.ok_or_else(|| {
                    create_timeout_error("the topic's partitions (not sent)", get_last_error())
                })??;
            }
            self.memory_waiter_count.fetch_add(1, Relaxed);
            let _decrement =
                scopeguard::guard((), |()| _ = self.memory_waiter_count.fetch_sub(1, Relaxed));
            let append = async {
                let _guard = self.memory_wait_lock.lock().await;
                poll_fn(|cx| {
                    let mut state = self.state.lock();
                    match state.append(&self.client, &self.settings, record, record_size, time) {
                        Ok(Appended::NoMemory) => {
                            set_waker(&mut state.memory_waiter, cx.waker());
                            state.expire_linger();
                            Poll::Pending
                        }
                        other => Poll::Ready(other),
                    }
                })
                .await
            };
            let appended = run_until_cancelled(sleep_until(expires_at), append).await;
            let on_timeout =
                || create_timeout_error("free space in `buffer_bytes` (not sent)", None);
            if let Appended::Done(pending, _) = appended.ok_or_else(on_timeout)?? {
                return Ok(pending);
            }
        }
    }
}
