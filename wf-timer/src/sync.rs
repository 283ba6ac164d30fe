//! The primitives that loom replaces.

#[cfg(not(wf_loom))]
pub(crate) use core::sync::atomic::AtomicU8;
#[cfg(wf_loom)]
pub(crate) use loom::{cell::UnsafeCell, sync::atomic::AtomicU8};

/// `core::cell::UnsafeCell` with loom's API.
#[cfg(not(wf_loom))]
#[derive(Default)]
pub(crate) struct UnsafeCell<T>(core::cell::UnsafeCell<T>);

#[cfg(not(wf_loom))]
impl<T> UnsafeCell<T> {
    pub(crate) fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
        access(self.0.get())
    }
}
