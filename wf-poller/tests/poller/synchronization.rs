use std::collections::VecDeque;
use std::future::{pending, ready};
use std::pin::pin;
use std::task::Poll;

use wf_poller::raw::{
    AsyncMutex, WaitCondition, WaitList, run_until_cancelled, run_until_deadline, timeout_at,
};
use wf_poller::{Instant, deadline};
use wf_testkit::poll_by_ref;

#[derive(Default)]
struct Values(VecDeque<u32>);

impl WaitCondition for Values {
    type Permit = u32;

    fn try_acquire(&mut self) -> Option<u32> {
        self.0.pop_front()
    }

    fn reclaim(&mut self, value: u32) {
        self.0.push_front(value);
    }
}

#[test]
fn waiters_are_served_in_order_and_a_dropped_one_forwards_its_permit() {
    let list = WaitList::<Values>::default();
    let [mut a, mut b, mut c] = [list.wait(), list.wait(), list.wait()];
    assert_eq!(
        [&mut a, &mut b, &mut c].map(poll_by_ref),
        [Poll::Pending; 3]
    );
    list.update(|values, waiter_count| {
        assert_eq!(waiter_count, 3);
        values.0.extend([1, 2]);
    });
    assert_eq!(list.try_acquire(), None);
    assert_eq!(poll_by_ref(&mut c), Poll::Pending);
    drop(a);
    assert_eq!(
        [&mut b, &mut c].map(poll_by_ref),
        [Poll::Ready(2), Poll::Ready(1)]
    );
}

#[test]
fn an_async_mutex_is_fair_and_skips_a_dropped_waiter() {
    let mutex = AsyncMutex::default();
    let [mut holder, mut dropped, mut next, mut last] = [(); 4].map(|()| Box::pin(mutex.lock()));
    let guard = poll_by_ref(&mut holder);
    assert!(guard.is_ready());
    for waiter in [&mut dropped, &mut next, &mut last] {
        assert!(poll_by_ref(waiter).is_pending());
    }
    drop((guard, dropped));
    assert!(poll_by_ref(&mut last).is_pending());
    assert!(poll_by_ref(&mut next).is_ready());
    assert!(poll_by_ref(&mut last).is_ready());
}

#[test]
fn a_race_prefers_ready_work_to_a_signal_or_a_deadline() {
    let mut tie = pin!(run_until_cancelled(ready(()), ready(1)));
    assert_eq!(poll_by_ref(&mut tie), Poll::Ready(Some(1)));
    let mut cancelled = pin!(run_until_cancelled(ready(()), pending::<()>()));
    assert_eq!(poll_by_ref(&mut cancelled), Poll::Ready(None));

    let expired = Instant::ORIGIN;
    let mut inherits = pin!(timeout_at(expired, async { deadline::current() }));
    assert_eq!(poll_by_ref(&mut inherits), Poll::Ready(Some(Some(expired))));
    let mut timed_out = pin!(run_until_deadline(pending::<()>()));
    let poll = deadline::scope(Some(expired), || poll_by_ref(&mut timed_out));
    assert_eq!(poll, Poll::Ready(None));
}
