use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use wf_poller::{Instant, block_on, sleep, sleep_until};
use wf_testkit::wait_until;

use crate::build_runtime;

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn a_timer_never_fires_early_on_any_thread() {
    async fn assert_never_early() {
        for micros in [0, 1, 50, 300, 2000] {
            let (start, duration) = (std::time::Instant::now(), Duration::from_micros(micros));
            sleep(duration).await;
            assert!(start.elapsed() >= duration);
        }
    }
    let runtime = build_runtime(1);
    block_on(runtime.spawn(assert_never_early()))
        .unwrap()
        .unwrap();
    runtime.block_on(assert_never_early()).unwrap();
}

#[test]
fn a_paused_clock_moves_only_when_advanced() {
    let runtime = build_runtime(2);
    runtime.pause();
    let start = runtime.now();
    let spawn_sleep = |expires_at| {
        runtime.spawn(async move {
            sleep_until(expires_at).await;
            Instant::now()
        })
    };
    let (short, long) = (
        spawn_sleep(start + Duration::from_nanos(1)),
        spawn_sleep(start + HOUR * 2),
    );
    runtime.advance(HOUR);
    assert_eq!(block_on(short).unwrap().unwrap(), start + HOUR);
    runtime.advance(HOUR - Duration::from_millis(1));
    runtime.resume();
    assert!(block_on(long).unwrap().unwrap() >= start + HOUR * 2);
}

struct WakeCounter(AtomicUsize);

impl Wake for WakeCounter {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

#[test]
fn a_timer_dropped_on_another_thread_releases_its_waker() {
    let runtime = build_runtime(1);
    let counter = Arc::new(WakeCounter(AtomicUsize::new(0)));
    let waker = Waker::from(counter.clone());
    let armed = runtime.spawn(async move {
        let mut timer = Box::pin(sleep(HOUR));
        let poll = timer.as_mut().poll(&mut Context::from_waker(&waker));
        (poll, timer)
    });
    let (poll, timer) = block_on(armed).unwrap().unwrap();
    assert!(poll.is_pending());
    drop(timer);
    block_on(runtime.spawn(async {})).unwrap().unwrap();
    wait_until("the waker is released", || Arc::strong_count(&counter) == 1);
    assert_eq!(counter.0.load(SeqCst), 0);
}

#[test]
fn a_timer_outlives_the_runtime_that_it_was_armed_on() {
    let (start, duration) = (std::time::Instant::now(), Duration::from_millis(20));
    let mut timer = pin!(sleep(duration));
    {
        let runtime = build_runtime(1);
        let _entered = runtime.enter();
        let _ = timer.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    }
    block_on(timer).unwrap();
    assert!(start.elapsed() >= duration);
}
