//! Wakers that encode only two integers: the poller's slot and the task's key.
//!
//! They own no resources, so cloning and dropping are free, and a wakeup on the task's own thread
//! uses no atomic operation. A waker that outlives its task can wake the task that reuses the key,
//! which is a harmless spurious wakeup.
#![allow(unsafe_code)]

use std::task::{RawWaker, RawWakerVTable, Waker};

use crate::local;
use crate::poller::{self, Poller, SLOT_BITS, SLOTS};

/// The maximum number of tasks on one poller.
pub(crate) const MAX_TASKS: usize = usize::MAX >> SLOT_BITS & u32::MAX as usize;

static VTABLE: RawWakerVTable = RawWakerVTable::new(clone, wake, wake, drop);

#[inline]
pub(crate) fn for_task(poller: Poller, task: u32) -> Waker {
    let data = (task as usize) << SLOT_BITS | poller.slot();
    // SAFETY: no function in the table dereferences the pointer or owns
    // anything through it, and each may run on any thread.
    unsafe { Waker::new(std::ptr::without_provenance(data), &VTABLE) }
}

fn clone(data: *const ()) -> RawWaker {
    RawWaker::new(data, &VTABLE)
}

/// Wakes and removes all `wakers`. Each poller receives its tasks in one batch, so that it does not
/// wake for the first task and preempt the caller.
pub fn wake_all(wakers: &mut Vec<Waker>) {
    let get_slot =
        |waker: &Waker| std::ptr::eq(waker.vtable(), &VTABLE).then(|| decode_data(waker.data()).0);
    while let Some(slot) = wakers.iter().find_map(get_slot) {
        let poller_wakers = wakers.extract_if(.., |waker| get_slot(waker) == Some(slot));
        let mut tasks = poller_wakers.map(|waker| decode_data(waker.data()).1);
        poller::wake_remote(slot, &mut tasks);
        // The iterator is not consumed if that poller has shut down.
        tasks.for_each(drop);
    }
    for waker in wakers.drain(..) {
        crate::error::catch_and_log_panic(|| waker.wake());
    }
}

#[inline]
fn decode_data(data: *const ()) -> (usize, u32) {
    (data.addr() % SLOTS, (data.addr() >> SLOT_BITS) as u32)
}

fn wake(data: *const ()) {
    let (slot, task) = decode_data(data);
    let is_local = local::with(|local| {
        let is_local = local.poller.slot() == slot;
        if is_local {
            local.tasks.borrow_mut().schedule(task);
        }
        is_local
    });
    if is_local != Some(true) {
        poller::wake_remote(slot, [task]);
    }
}
