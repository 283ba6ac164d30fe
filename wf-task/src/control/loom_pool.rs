//! A loom model of a single-value pool that several threads use.

use std::task::{Context, Waker};

use loom::future::block_on;
use loom::thread;
use wf_poller::Runtime;

use super::ResourcePool;

#[test]
fn loom_a_permit_is_neither_lost_nor_shared() {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(|| {
        let runtime = Runtime::without_pollers();
        let _entered = runtime.enter();
        let pool = ResourcePool::new([0]);
        let (mut permit, mut cancelled_waiter) =
            (pool.try_acquire().unwrap(), Box::pin(pool.acquire()));
        let noop = &mut Context::from_waker(Waker::noop());
        assert!(cancelled_waiter.as_mut().poll(noop).is_pending());
        thread::spawn(move || drop(cancelled_waiter));
        thread::spawn(move || {
            *permit += 1;
            drop(permit);
        });
        let permit = block_on(pool.acquire()).unwrap();
        assert_eq!((*permit, pool.available()), (1, 0));
    });
}
