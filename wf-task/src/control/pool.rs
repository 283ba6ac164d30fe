//! Resource pools, semaphores and async mutexes.
//!
//! Each value has exactly one owner: the pool, a waiter to which it is assigned, or a permit. So no
//! value is lost or returned twice.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use wf_poller::Result;
use wf_poller::raw::{WaitCondition, WaitList};

use super::wait_for_permit;
use crate::Task;
use crate::run::{Run, opaque_debug};

/// A pool of values that waiters acquire in FIFO order. With `()` values it is a semaphore.
///
/// ```
/// # use wf_task::{*, control::*};
/// let two_at_a_time = ResourcePool::semaphore(2);
/// let calls = (0..10).map(|n| two_at_a_time.run(async move { Ok(n) }));
/// assert_eq!(Parallel::new(calls).wait()?.len(), 10);
/// # Ok::<(), wf_poller::Error>(())
/// ```
#[doc(alias = "Semaphore")]
pub struct ResourcePool<T = ()>(Arc<WaitList<FreeList<T>>>);

struct FreeList<T> {
    values: VecDeque<T>,
    is_fifo: bool,
}

impl<T> WaitCondition for FreeList<T> {
    type Permit = T;

    fn try_acquire(&mut self) -> Option<T> {
        self.values.pop_front()
    }

    fn reclaim(&mut self, value: T) {
        if self.is_fifo {
            self.values.push_back(value)
        } else {
            self.values.push_front(value)
        }
    }
}

impl ResourcePool {
    /// Creates a semaphore that admits `permits` tasks at a time.
    pub fn semaphore(permits: usize) -> Self {
        Self::new(vec![(); permits])
    }
}

impl<T> ResourcePool<T> {
    /// Creates a pool of `values`. Values are reused in LIFO order, for cache locality.
    pub fn new(values: impl IntoIterator<Item = T>) -> Self {
        let values = Vec::from_iter(values).into();
        Self(Arc::new(WaitList::new(FreeList {
            values,
            is_fifo: false,
        })))
    }

    /// Reuses values in FIFO order instead, which distributes use evenly.
    #[must_use]
    pub fn rotating(self) -> Self {
        self.0.update(|free, _| free.is_fifo = true);
        self
    }

    /// Adds `value` to the pool.
    pub fn add(&self, value: T) {
        self.0.update(|free, _| free.reclaim(value));
    }

    /// Returns the number of available values.
    pub fn available(&self) -> usize {
        self.0.update(|free, _| free.values.len())
    }

    /// Returns a task that acquires a value. A trace records the wait as queue time.
    pub fn acquire(&self) -> impl Future<Output = Result<Permit<T>>> + use<T> {
        let pool = self.clone();
        super::record_queue_time(wait_for_permit(&self.0, |value| {
            Ok(Permit(Some(value), pool))
        }))
    }

    /// Acquires a value if one is available, which is never the case while there are waiters.
    pub fn try_acquire(&self) -> Option<Permit<T>> {
        Some(Permit(Some(self.0.try_acquire()?), self.clone()))
    }

    /// Returns a task that runs `task` while holding a value.
    pub fn run<U: Task>(&self, task: U) -> impl Future<Output = Result<U::Value>> + use<T, U> {
        run_with_permit(self.acquire(), task)
    }
}

pub(super) async fn run_with_permit<P, U: Task>(
    permit: impl Future<Output = Result<P>>,
    task: U,
) -> Result<U::Value> {
    let _permit = permit.await?;
    Run::new(task).await
}

impl<T> Clone for ResourcePool<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// A value acquired from a pool. Dropping the permit returns the value.
#[must_use = "dropping the permit returns the value to its pool"]
pub struct Permit<T = ()>(Option<T>, ResourcePool<T>);

impl<T> Permit<T> {
    /// Takes ownership of the value, which permanently shrinks the pool by one.
    pub fn keep(mut permit: Self) -> T {
        permit
            .0
            .take()
            .expect("a permit holds its value until it is dropped")
    }
}

impl<T> Deref for Permit<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0
            .as_ref()
            .expect("a permit holds its value until it is dropped")
    }
}

impl<T> DerefMut for Permit<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0
            .as_mut()
            .expect("a permit holds its value until it is dropped")
    }
}

impl<T> Drop for Permit<T> {
    fn drop(&mut self) {
        if let Some(value) = self.0.take() {
            self.1.add(value);
        }
    }
}

/// A fair async mutex. Changes to the value are visible to the next holder.
#[doc(alias("Mutex", "AsyncMutex"))]
pub struct Guard<T = ()>(ResourcePool<T>);
opaque_debug!(ResourcePool[T][T], Permit[T][T], Guard[T][T]);

impl<T> Guard<T> {
    /// Creates a mutex that protects `value`.
    pub fn new(value: T) -> Self {
        Self(ResourcePool::new([value]))
    }

    /// Returns a task that acquires the lock.
    pub fn lock(&self) -> impl Future<Output = Result<Permit<T>>> + use<T> {
        self.0.acquire()
    }

    /// Acquires the lock if it is available.
    pub fn try_lock(&self) -> Option<Permit<T>> {
        self.0.try_acquire()
    }

    /// Returns a task that runs `task` while holding the lock.
    pub fn run<U: Task>(&self, task: U) -> impl Future<Output = Result<U::Value>> + use<T, U> {
        self.0.run(task)
    }
}

impl<T: Default> Default for Guard<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> Clone for Guard<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
