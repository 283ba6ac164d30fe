use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Poll, Wake, Waker};
use wf_timer::{Outcome, TimerCell};

#[derive(Default)]
struct WakeCounter(AtomicUsize);

impl Wake for WakeCounter {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

#[test]
fn only_the_first_call_succeeds_and_wakes_the_latest_waker_once() {
    for outcome in [Outcome::Fired, Outcome::Cancelled] {
        let cell = TimerCell::new();
        let waiters = [(); 2].map(|()| Arc::new(WakeCounter::default()));
        for waiter in &waiters {
            assert_eq!(cell.poll(&Waker::from(waiter.clone())), Poll::Pending);
        }
        assert_eq!(cell.outcome(), None);
        assert!(match outcome {
            Outcome::Fired => cell.fire(),
            Outcome::Cancelled => cell.cancel(),
        });
        assert!(!cell.fire() && !cell.cancel());
        assert_eq!(cell.poll(Waker::noop()), Poll::Ready(outcome));
        assert_eq!(waiters.each_ref().map(|w| w.0.load(SeqCst)), [0, 1]);
        assert_eq!(waiters.each_ref().map(Arc::strong_count), [1, 1]);
    }
}
