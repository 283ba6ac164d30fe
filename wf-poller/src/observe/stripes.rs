//! One value per poller, so that pollers share no lock and no cache line.
//!
//! Other threads share a second set of stripes. The locks are always std's, because loom's cannot
//! be used in statics.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use crate::Poller;

/// The number of stripes in each set. Additional pollers share stripes.
static STRIPE_COUNT: LazyLock<usize> = LazyLock::new(|| {
    let cpu_count = std::thread::available_parallelism().map_or(1, usize::from);
    (2 * cpu_count).max(8)
});

thread_local! {
    static STRIPE_INDEX: usize = {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        match Poller::current() {
            Some(poller) => poller.slot() % *STRIPE_COUNT,
            None => *STRIPE_COUNT + NEXT.fetch_add(1, Ordering::Relaxed) % *STRIPE_COUNT,
        }
    };
}

#[derive(Default)]
#[repr(align(128))]
struct Stripe<T>(Mutex<T>);

/// Clones share the values.
pub(super) struct Stripes<T>(Arc<[Stripe<T>]>);

impl<T> Clone for Stripes<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Default> Default for Stripes<T> {
    fn default() -> Self {
        Self((0..2 * *STRIPE_COUNT).map(|_| Stripe::default()).collect())
    }
}

impl<T> Stripes<T> {
    /// Returns the calling thread's stripe.
    pub(super) fn current(&self) -> &Mutex<T> {
        &self.0[STRIPE_INDEX.with(|index| *index)].0
    }

    /// Iterates over the stripes, locking one at a time.
    pub(super) fn iter(&self) -> impl Iterator<Item = MutexGuard<'_, T>> {
        self.0.iter().map(|stripe| lock(&stripe.0))
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
