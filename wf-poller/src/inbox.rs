//! The queue through which other threads send wakeups and jobs to a poller.
//!
//! One lock covers the messages and the `parked` flag. So either the poller sees a message before
//! it parks, or the sender sees the flag and notifies it. Of concurrent senders, only the first
//! notifies.

use std::mem;

use crate::raw::sync::Mutex;

pub(crate) type Job = Box<dyn FnOnce() + Send>;

/// `N` is the notifier that interrupts the poller's wait.
pub(crate) struct Inbox<N>(Mutex<State<N>>);

struct State<N> {
    /// The id and notifier of the poller that reads this inbox.
    owner: Option<(u32, N)>,
    parked: bool,
    messages: Messages,
    /// One bit for each task in `messages.woken`. Deduplication bounds that list.
    woken_bitmap: Vec<u64>,
}

#[derive(Default)]
pub(crate) struct Messages {
    pub(crate) woken: Vec<u32>,
    pub(crate) jobs: Vec<Job>,
}

impl<N: Clone> State<N> {
    fn take_notifier_if_parked(&mut self) -> Option<N> {
        let (_, notifier) = self.owner.as_ref()?;
        mem::take(&mut self.parked).then(|| notifier.clone())
    }
}

impl<N: Clone> Inbox<N> {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(State {
            owner: None,
            parked: false,
            messages: Messages::default(),
            woken_bitmap: Vec::new(),
        }))
    }

    /// Assigns the inbox to poller `id`. Returns false if another poller owns it.
    pub(crate) fn claim(&self, id: u32, notifier: &N) -> bool {
        let owner = &mut self.0.lock().owner;
        owner.get_or_insert_with(|| (id, notifier.clone())).0 == id
    }

    /// Releases the inbox and returns its unread messages.
    pub(crate) fn close(&self) -> Messages {
        let mut state = self.0.lock();
        state.owner = None;
        state.parked = false;
        state.woken_bitmap = Vec::new();
        mem::take(&mut state.messages)
    }

    /// Marks `tasks` as woken. The caller must notify the returned notifier.
    #[must_use]
    pub(crate) fn wake(&self, tasks: impl IntoIterator<Item = u32>) -> Option<N> {
        let mut state = self.0.lock();
        state.owner.as_ref()?;
        for task in tasks {
            let (word, bit) = (task as usize / 64, 1 << (task % 64));
            if state.woken_bitmap.len() <= word {
                state.woken_bitmap.resize(word + 1, 0);
            }
            if state.woken_bitmap[word] & bit == 0 {
                state.woken_bitmap[word] |= bit;
                state.messages.woken.push(task);
            }
        }
        state.take_notifier_if_parked()
    }

    /// Enqueues `job` for poller `id`, or returns it as an error if that poller has shut down. If
    /// `urgent`, it can return a notifier, which the caller must notify.
    pub(crate) fn post(&self, id: u32, job: Job, urgent: bool) -> Result<Option<N>, Job> {
        let mut state = self.0.lock();
        if state.owner.as_ref().is_none_or(|(owner, _)| *owner != id) {
            return Err(job);
        }
        state.messages.jobs.push(job);
        Ok(if urgent {
            state.take_notifier_if_parked()
        } else {
            None
        })
    }

    /// Returns whether the poller may block. If so, the next sender notifies it.
    pub(crate) fn park(&self) -> bool {
        let mut state = self.0.lock();
        state.parked = state.messages.woken.is_empty() && state.messages.jobs.is_empty();
        state.parked
    }

    /// Swaps the pending messages with `empty`, and clears `parked`.
    pub(crate) fn collect(&self, empty: &mut Messages) {
        let mut state = self.0.lock();
        state.parked = false;
        mem::swap(&mut state.messages, empty);
        for task in &empty.woken {
            state.woken_bitmap[*task as usize / 64] = 0;
        }
    }
}
