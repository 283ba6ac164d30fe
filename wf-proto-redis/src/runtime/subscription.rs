//! The reader's side of a subscription.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use wf_comm::stream::{self, Receiver, Sender};
use wf_comm::{Fault, Result};
use wf_poller::raw::{oneshot, run_until_cancelled, timeout_at};
use wf_poller::{Instant, deadline};

use super::router::Router;
use super::sink::{Event, GapState, create_queue};
use super::subscription_task::{SubscriptionTask, TopicChange};
use super::topic::{Action, Topic};

const MAX_QUEUED_CHANGES: usize = 16;

/// A stream of published messages, on a dedicated connection.
///
/// After a lost connection or a failover, it resubscribes with no timeout and then yields
/// [`Event::Gap`]. It fails only if the server rejects its credentials or a topic. Dropping it
/// closes the connection.
#[derive(Debug)]
#[must_use = "dropping a subscription ends it"]
pub struct Subscription {
    events: Receiver<Event>,
    topics: Topics,
}

/// Changes the channels and patterns of a [`Subscription`]. Clones may be sent to any task. Each
/// change completes when the server has confirmed it.
#[derive(Clone, Debug)]
pub struct Topics {
    changes: Sender<TopicChange>,
    timeout: Duration,
}

impl Subscription {
    pub(super) async fn open(router: Arc<Router>, topics: Vec<Topic>) -> Result<Self> {
        let (event_sender, events) = create_queue();
        let (changes, change_receiver) = stream::channel(MAX_QUEUED_CHANGES);
        let (timeout, runtime) = (
            router.backend.pool.settings().timeout,
            router.runtime.clone(),
        );
        let task = SubscriptionTask {
            router,
            topics: topics.into_iter().collect(),
            events: event_sender.clone(),
        };
        // `check_topics` needs the upstream's member list.
        task.router.backend.discover_sharding().await?;
        task.check_topics(&task.topics)?;
        let connections = task.connect(GapState::Closed).await?;
        let task = async move {
            run_until_cancelled(
                event_sender.closed(),
                task.run(connections, change_receiver),
            )
            .await
        };
        wf_poller::observe::apart(|| runtime.spawn(task)).detach_daemon();
        Ok(Self {
            events,
            topics: Topics { changes, timeout },
        })
    }

    /// Returns the next event. It has no default timeout, and cancelling it loses no event.
    pub async fn next(&mut self) -> Result<Event> {
        let event = match deadline::current() {
            Some(deadline) => timeout_at(deadline, self.events.next())
                .await
                .ok_or(Fault::Deadline)?,
            None => self.events.next().await,
        };
        Ok(event?.ok_or(Fault::ClosedLocally)?)
    }

    /// The handle that changes the subscription's channels and patterns.
    pub fn topics(&self) -> &Topics {
        &self.topics
    }
}

impl futures_core::Stream for Subscription {
    type Item = Result<Event>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Event>>> {
        futures_core::Stream::poll_next(Pin::new(&mut self.events), cx)
    }
}

macro_rules! change_methods {
    ($(#[doc = $doc:literal] $name:ident $kind:ident $action:ident;)+) => {$(
        #[doc = $doc]
        pub fn $name<N: IntoIterator<Item: AsRef<[u8]>>>(
            &self,
            names: N,
        ) -> impl Future<Output = Result<()>> + Send + use<N> {
            self.clone().send_change(Topic::collect(Topic::$kind, names), Action::$action)
        }
    )+};
}

impl Topics {
    change_methods! {
        /// Adds channels.
        subscribe Channel Subscribe;
        /// Adds patterns.
        psubscribe Pattern Subscribe;
        /// Removes channels.
        unsubscribe Channel Unsubscribe;
        /// Removes patterns.
        punsubscribe Pattern Unsubscribe;
    }

    async fn send_change(self, topics: Vec<Topic>, action: Action) -> Result<()> {
        let (result, confirmation) = oneshot::channel();
        let (deadline, timeout_cause) = match deadline::current() {
            Some(deadline) => (deadline, Fault::Deadline),
            None => {
                let (setting, limit) = ("timeout", self.timeout);
                (Instant::now() + limit, Fault::TimedOut { setting, limit })
            }
        };
        let change = async {
            self.changes
                .send(TopicChange {
                    topics,
                    action,
                    result,
                })
                .await?;
            confirmation.await?
        };
        timeout_at(deadline, change).await.ok_or(timeout_cause)?
    }
}
