//! Loom models of [`TimerCell`]. Loom reports a lost wakeup as a deadlock.

use crate::{Outcome, TimerCell};
use core::future::poll_fn;
use core::task::Waker;
use loom::{future::block_on, thread};
use std::sync::Arc;

fn check_model(test: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(3);
    builder.check(test);
}

fn spawn<R: 'static>(cell: &Arc<TimerCell>, work: fn(&TimerCell) -> R) -> thread::JoinHandle<R> {
    let cell = cell.clone();
    thread::spawn(move || work(&cell))
}

fn wait_for_outcome(cell: &TimerCell) -> Outcome {
    block_on(poll_fn(|cx| cell.poll(cx.waker())))
}

#[test]
fn exactly_one_of_fire_and_cancel_succeeds_and_the_waiter_observes_it() {
    check_model(|| {
        let cell = Arc::new(TimerCell::new());
        let (fire, cancel) = (
            spawn(&cell, TimerCell::fire),
            spawn(&cell, TimerCell::cancel),
        );
        let outcome = wait_for_outcome(&cell);
        assert_eq!(fire.join().unwrap(), outcome == Outcome::Fired);
        assert_eq!(cancel.join().unwrap(), outcome == Outcome::Cancelled);
    });
}

#[test]
fn a_replacement_waker_is_woken() {
    check_model(|| {
        let cell = Arc::new(TimerCell::new());
        assert!(cell.poll(Waker::noop()).is_pending());
        let fire = spawn(&cell, TimerCell::fire);
        assert_eq!(wait_for_outcome(&cell), Outcome::Fired);
        assert!(fire.join().unwrap());
    });
}

#[test]
fn two_waiters_never_share_the_waker_slot() {
    check_model(|| {
        let cell = Arc::new(TimerCell::new());
        let waiters = [(); 2].map(|()| spawn(&cell, |cell| cell.poll(Waker::noop())));
        assert!(cell.fire());
        for waiter in waiters {
            assert_ne!(waiter.join().unwrap(), Outcome::Cancelled.into());
        }
        assert_eq!(cell.outcome(), Some(Outcome::Fired));
    });
}
