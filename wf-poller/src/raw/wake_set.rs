//! A waker for each branch of a flow, and the set of woken branches.
//!
//! Sixteen branches share one allocation, and a waker is a pointer to it with the bit index in its
//! low bits. A wakeup sets the branch's bit; the wakeup that sets a group's first bit also enqueues
//! the group and wakes the parent future. So a group is queued at most once, and groups are served
//! in FIFO order.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::task::{Context, RawWaker, RawWakerVTable, Waker};

use crate::raw::sync::atomic::{AtomicU32, Ordering};
use crate::raw::sync::{self, Mutex};

const GROUP_SIZE: usize = align_of::<Group>();

/// A waker for each branch of a future, and the set of branches that were woken.
#[derive(Default)]
pub struct WakeSet {
    first: Option<Arc<Group>>,
    other_groups: Vec<Arc<Group>>,
    /// Queued groups whose bits have not been taken yet.
    pending_groups: VecDeque<usize>,
    is_first_pending: bool,
    /// The index of the group being served, and the bits of its remaining branches.
    current: (usize, u32),
}

#[repr(align(16))]
struct Group {
    woken: AtomicU32,
    role: Role,
}

enum Role {
    /// Checked at every poll instead of being queued, so that a small flow allocates once.
    First(Mutex<WakeQueue>),
    Other(usize, Arc<Group>),
}

struct WakeQueue {
    parent: Option<Waker>,
    woken_groups: Vec<usize>,
}

impl WakeSet {
    /// Begins a poll of the parent future. Any later wakeup of a branch wakes `parent`.
    #[inline]
    pub fn begin_poll(&mut self, parent: &Waker) {
        let Some(first) = &self.first else {
            let (parent, woken_groups) = (Some(parent.clone()), Vec::new());
            self.first = Some(Group::new(Role::First(Mutex::new(WakeQueue {
                parent,
                woken_groups,
            }))));
            return;
        };
        let mut queue = first.queue().lock();
        sync::set_waker(&mut queue.parent, parent);
        if self.pending_groups.is_empty() && self.current.1 == 0 {
            self.current = (0, first.take_woken_bits());
        } else if !std::mem::replace(&mut self.is_first_pending, true) {
            self.pending_groups.push_back(0);
        }
        self.pending_groups.extend(queue.woken_groups.drain(..));
    }

    /// Removes and returns the next woken branch. A branch that wakes itself is deferred to the
    /// next poll.
    #[inline]
    pub fn pop_woken(&mut self) -> Option<usize> {
        while self.current.1 == 0 {
            let group = self.pending_groups.pop_front()?;
            self.is_first_pending &= group != 0;
            self.current = (group, self.get_or_create_group(group).take_woken_bits());
        }
        let (group, bits) = self.current;
        self.current.1 &= bits - 1;
        Some(group * GROUP_SIZE + bits.trailing_zeros() as usize)
    }

    /// Calls `poll` with the waker of `branch`.
    #[inline]
    pub fn with_waker<T>(&mut self, branch: usize, poll: impl FnOnce(&mut Context<'_>) -> T) -> T {
        let group = Arc::as_ptr(self.get_or_create_group(branch / GROUP_SIZE));
        let data = group.map_addr(|address| address | (branch % GROUP_SIZE));
        // SAFETY: `data` has the layout that the vtable functions expect. This waker borrows the
        // set's reference count: it is never dropped, and is exposed only while the set is
        // borrowed.
        let waker = ManuallyDrop::new(unsafe { Waker::new(data.cast(), &VTABLE) });
        poll(&mut Context::from_waker(&waker))
    }

    #[inline]
    fn get_or_create_group(&mut self, index: usize) -> &Arc<Group> {
        let first = self.first.as_ref().expect("a poll has begun");
        while self.other_groups.len() < index {
            let role = Role::Other(self.other_groups.len() + 1, first.clone());
            self.other_groups.push(Group::new(role));
        }
        index
            .checked_sub(1)
            .map_or(first, |index| &self.other_groups[index])
    }
}

impl std::fmt::Debug for WakeSet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("WakeSet").finish_non_exhaustive()
    }
}

impl Group {
    fn new(role: Role) -> Arc<Self> {
        let woken = AtomicU32::new(0);
        Arc::new(Self { woken, role })
    }

    fn queue(&self) -> &Mutex<WakeQueue> {
        match &self.role {
            Role::First(queue) => queue,
            Role::Other(_, first) => first.queue(),
        }
    }

    #[inline]
    fn take_woken_bits(&self) -> u32 {
        // Acquire pairs with the Release in `wake`, for wakes that skip the lock.
        self.woken.swap(0, Ordering::Acquire)
    }

    fn wake(&self, bit_index: usize) {
        if self.woken.fetch_or(1 << bit_index, Ordering::Release) != 0 {
            return;
        }
        let mut queue = self.queue().lock();
        if let Role::Other(index, _) = self.role {
            queue.woken_groups.push(index);
        }
        let parent = queue.parent.take();
        drop(queue);
        sync::wake(parent);
    }
}

// Each function takes the pointer of a live `Arc<Group>`, tagged with a bit index.
static VTABLE: RawWakerVTable = RawWakerVTable::new(clone, wake, wake_by_ref, release);

fn untag_pointer(data: *const ()) -> *const Group {
    data.map_addr(|address| address & !(GROUP_SIZE - 1)).cast()
}

unsafe fn clone(data: *const ()) -> RawWaker {
    // SAFETY: the waker being cloned keeps the group alive.
    unsafe { Arc::increment_strong_count(untag_pointer(data)) };
    RawWaker::new(data, &VTABLE)
}

unsafe fn wake(data: *const ()) {
    // SAFETY: a waker that is consumed came from `clone`, so it owns a count.
    unsafe { Arc::from_raw(untag_pointer(data)) }.wake(data.addr() % GROUP_SIZE);
}

unsafe fn wake_by_ref(data: *const ()) {
    // SAFETY: the borrowed waker keeps the group alive.
    unsafe { &*untag_pointer(data) }.wake(data.addr() % GROUP_SIZE);
}

unsafe fn release(data: *const ()) {
    // SAFETY: a waker that is dropped came from `clone`, so it owns a count.
    unsafe { Arc::decrement_strong_count(untag_pointer(data)) };
}

#[cfg(all(test, wf_loom))]
mod loom_models {
    use std::future::poll_fn;
    use std::task::Poll;

    use super::*;

    /// A lost wakeup leaves the parent future pending, which loom reports as a deadlock.
    #[test]
    fn loom_every_woken_branch_is_served_once() {
        for branches in [
            [0, 1],
            [0, GROUP_SIZE],
            [GROUP_SIZE, GROUP_SIZE + 1],
            [GROUP_SIZE, 2 * GROUP_SIZE],
        ] {
            let mut model = loom::model::Builder::new();
            model.preemption_bound = Some(3);
            model.check(move || {
                let mut set = WakeSet::default();
                set.begin_poll(Waker::noop());
                for branch in branches {
                    let waker = set.with_waker(branch, |cx| cx.waker().clone());
                    loom::thread::spawn(move || waker.wake());
                }
                let mut enclosing_request = Vec::new();
                loom::future::block_on(poll_fn(|cx| {
                    set.begin_poll(cx.waker());
                    enclosing_request.extend(std::iter::from_fn(|| set.pop_woken()));
                    if enclosing_request.len() < 2 {
                        Poll::Pending
                    } else {
                        Poll::Ready(())
                    }
                }));
                enclosing_request.sort_unstable();
                assert_eq!(enclosing_request, branches);
            });
        }
    }
}
