//! The primitives that loom replaces, or that differ without `std`.

#[cfg(wf_loom)]
pub(crate) use loom_model::*;
#[cfg(not(wf_loom))]
pub(crate) use native::*;

#[cfg(not(wf_loom))]
mod native {
    pub(crate) use core::sync::atomic::AtomicBool;
    #[cfg(feature = "std")]
    pub(crate) use std::thread::{Thread, current, park, park_timeout};

    /// The number of attempts for which a blocking call spins before it parks.
    #[cfg(feature = "std")]
    pub(crate) const SPIN_ATTEMPTS: u32 = 4;

    #[cfg(feature = "std")]
    pub(crate) fn now() -> std::time::Instant {
        std::time::Instant::now()
    }

    /// Delays a retry. The delay grows with `attempt`.
    ///
    /// Even the first delay is long for a spin lock. It lets the lock holder move several messages
    /// while it owns the cache line, which is far cheaper than transferring the line for each
    /// message.
    pub(crate) fn back_off(attempt: u32) {
        match attempt {
            #[cfg(feature = "std")]
            4..64 => std::thread::yield_now(),
            // `yield_now` never schedules a lock holder of lower real-time priority.
            #[cfg(feature = "std")]
            64.. => std::thread::sleep(core::time::Duration::from_micros(50)),
            _ => (0..32 << attempt.min(3)).for_each(|_| core::hint::spin_loop()),
        }
    }

    /// Without `std`, no thread can park.
    #[cfg(not(feature = "std"))]
    pub(crate) enum Thread {}

    #[cfg(not(feature = "std"))]
    impl Thread {
        pub(crate) fn unpark(&self) {
            match *self {}
        }
    }

    /// `core::cell::UnsafeCell` with loom's API.
    pub(crate) struct UnsafeCell<T>(core::cell::UnsafeCell<T>);

    impl<T> UnsafeCell<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(core::cell::UnsafeCell::new(value))
        }

        pub(crate) fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
            access(self.0.get())
        }
    }
}

#[cfg(wf_loom)]
mod loom_model {
    pub(crate) use loom::thread::{Thread, current, park};
    pub(crate) use loom::{cell::UnsafeCell, sync::atomic::AtomicBool};
    use std::cell::Cell;
    use std::time::{Duration, Instant};

    pub(crate) const SPIN_ATTEMPTS: u32 = 0;

    loom::thread_local!(static CLOCK: Cell<Instant> = Cell::new(Instant::now()));

    pub(crate) fn now() -> Instant {
        CLOCK.with(Cell::get)
    }

    /// Times out immediately, so that the timeout races with every step of the other threads.
    pub(crate) fn park_timeout(timeout: Duration) {
        CLOCK.with(|clock| clock.set(clock.get() + timeout));
    }

    pub(crate) fn back_off(attempt: u32) {
        // Two spinning threads could yield to each other forever. `skip_branch` makes loom stop
        // exploring such an execution.
        if attempt > 1 {
            loom::skip_branch();
        }
        loom::thread::yield_now();
    }
}
