//! Synchronization primitives, used through their handles.

use std::thread;

use wf_poller::{ErrorKind, Instant, sleep, spawn, yield_now};
use wf_task::control::*;
use wf_task::{Parallel, Task, ms};
use wf_testkit::TestRuntime;

use crate::support::*;

#[test]
fn a_counter_finishes_when_counted_in_any_order() {
    expect_ready(Counter::new(0).finished()).unwrap();
    let counter = CountDownLatch::new(3);
    counter.count_down();
    let waiters = [
        expect_pending(counter.finished()),
        expect_pending(counter.finished()),
    ];
    assert_eq!(
        (counter.remaining(), counter.count(5), counter.remaining()),
        (2, 3, 0)
    );
    waiters.into_iter().try_for_each(expect_ready).unwrap();
}

#[test]
fn a_wait_group_works_from_threads_and_tasks_and_times_out() {
    let (group, done_count) = (WaitGroup::new(), SharedCounter::default());
    for round in 1..=2 {
        group.add(1);
        assert_eq!(
            expect_error_kind(group.finished().timeout(ms(1)).wait()),
            ErrorKind::TimedOut
        );
        let (guards, member) = ((done_count.drop_guard(), group.enter()), group.enter());
        thread::spawn(|| drop(guards));
        async { panic_on_poll::<()>().await.map(|()| drop(member)) }.start(drop);
        group.done();
        spawn(group.finished()).wait().unwrap().unwrap();
        group.finished().timeout(LONG_TIMEOUT).wait().unwrap();
        assert_eq!(done_count.get(), round);
    }
}

#[test]
fn a_wait_in_a_spawned_task_times_out_at_the_inherited_deadline() {
    run_simulated(async {
        let spawner = async { Ok(spawn(Counter::new(1).finished())) };
        let (result, elapsed) = measure_millis(spawner.timeout(ms(4)).await.unwrap()).await;
        assert_eq!(
            (expect_error_kind(result.unwrap()), elapsed),
            (ErrorKind::TimedOut, 4)
        );
    });
}

#[test]
fn a_mailbox_receives_its_message_before_or_after_it_starts() {
    let (sender, message) = mailbox();
    sender.send(1).unwrap();
    assert_eq!(expect_ready(message).unwrap(), 1);
    let (sender, message) = mailbox();
    let message = expect_pending(message);
    sender.send(2).unwrap();
    assert_eq!(expect_ready(message).unwrap(), 2);
    let (sender, _) = mailbox();
    assert_eq!(sender.send(3), Err(3));
    let (_, message) = mailbox::<u8>();
    assert_eq!(
        expect_error(expect_ready(message)).to_string(),
        "the mailbox is closed"
    );
}

#[test]
fn a_selector_keeps_the_first_submission_and_fails_if_there_is_none() {
    let (candidate, winner) = selector();
    drop(candidate.clone());
    let winner = expect_pending(winner);
    assert_eq!(
        (candidate.clone().submit('a'), candidate.clone().submit('b')),
        (Ok(()), Err('b'))
    );
    assert_eq!(expect_ready(winner).unwrap(), 'a');
    let (candidate, winner) = selector::<char>();
    let winner = expect_pending(winner);
    drop((candidate.clone(), candidate));
    assert_eq!(
        expect_error_kind(expect_ready(winner)),
        ErrorKind::Cancelled
    );
}

#[test]
fn a_condition_signals_the_oldest_or_all_waiters_and_discards_signals_without_a_waiter() {
    let condition = Condition::new();
    assert!(!condition.signal_one(0));
    let [a, b, c, d] = [(); 4].map(|()| condition.signalled());
    assert!(condition.signal_one(1));
    drop(a);
    assert_eq!(condition.signal_all(2), 2);
    drop(c);
    assert_eq!((expect_ready(b).unwrap(), expect_ready(d).unwrap()), (1, 2));
    drop(expect_pending(condition.signalled()));
}

#[test]
fn a_dropped_waiter_forwards_its_permit() {
    let pool = ResourcePool::new(["only"]);
    let permit = pool.try_acquire().unwrap();
    let (a, b, mut c) = (
        expect_pending(pool.acquire()),
        expect_pending(pool.acquire()),
        expect_pending(pool.acquire()),
    );
    drop(permit);
    assert!(pool.try_acquire().is_none());
    drop(a);
    assert!(poll_by_ref(&mut c).is_pending());
    assert_eq!(*expect_ready(b).unwrap(), "only");
    assert_eq!(Permit::keep(expect_ready(c).unwrap()), "only");
    assert_eq!(pool.available(), 0);
}

#[test]
fn a_pool_reuses_values_in_lifo_order_unless_it_rotates() {
    let acquire_three = |pool: ResourcePool<u8>| [(); 3].map(|()| *pool.try_acquire().unwrap());
    assert_eq!(acquire_three(ResourcePool::new([1, 2])), [1, 1, 1]);
    assert_eq!(
        acquire_three(ResourcePool::new([1, 2]).rotating()),
        [1, 2, 1]
    );
}

#[test]
fn a_permit_returns_after_a_failure_a_panic_or_a_cancellation() {
    let pool = ResourcePool::semaphore(1);
    expect_error(expect_ready(pool.run(fail_after::<()>(0))));
    expect_error(expect_ready(pool.run(panic_on_poll::<()>())));
    let holder = expect_pending(pool.run(never_complete::<()>()));
    assert_eq!(pool.available(), 0);
    drop(holder);
    assert_eq!(pool.available(), 1);
}

#[test]
fn a_guard_admits_one_task_at_a_time_across_pollers() {
    let guard = Guard::new(0);
    let increment = |guard: Guard<u32>| async move {
        let mut value = guard.lock().await?;
        let previous = *value;
        yield_now().await;
        *value = previous + 1;
        Ok(())
    };
    let flow = Parallel::new((0..500).map(|_| increment(guard.clone()))).spread();
    TestRuntime::new(3).block_on(flow).unwrap().unwrap();
    assert_eq!(*guard.try_lock().unwrap(), 500);
}

#[test]
fn a_full_queue_makes_producers_wait_and_closing_releases_them() {
    let queue = Queue::new(1);
    assert_eq!((queue.try_push(1), queue.try_push(2)), (Ok(()), Err(2)));
    let (second, third) = (expect_pending(queue.push(2)), expect_pending(queue.push(3)));
    assert_eq!(queue.try_pop(), Some(1));
    expect_ready(second).unwrap();
    queue.close();
    assert_eq!(
        expect_error(expect_ready(third)).to_string(),
        "the queue is closed"
    );
    assert_eq!(
        [(); 2].map(|()| expect_ready(queue.pop()).unwrap()),
        [Some(2), None]
    );
    assert_eq!(queue.try_push(4), Err(4));
}

#[test]
fn a_dropped_consumer_loses_no_message() {
    let queue = Queue::new(2);
    let consumer = expect_pending(queue.pop());
    [1, 2]
        .into_iter()
        .try_for_each(|n| queue.try_push(n))
        .unwrap();
    drop(consumer);
    assert_eq!([(); 3].map(|()| queue.try_pop()), [Some(1), Some(2), None]);
}

#[test]
fn a_queue_delivers_each_message_once_between_threads() {
    let queue = &Queue::new(4);
    let consume = || Vec::from_iter(std::iter::from_fn(|| queue.pop().wait().unwrap()));
    let mut received = thread::scope(|scope| {
        let consumers = [scope.spawn(consume), scope.spawn(consume)];
        Parallel::new((0..1000).map(|n| queue.push(n)))
            .limit(8)
            .wait()
            .unwrap();
        queue.close();
        consumers.map(|consumer| consumer.join().unwrap()).concat()
    });
    received.sort_unstable();
    assert!(received.into_iter().eq(0..1000));
}

#[test]
fn a_timer_fires_or_is_cancelled() {
    timer(ms(1)).1.wait().unwrap();
    let (handle, task) = timer(LONG_TIMEOUT);
    let task = expect_pending(task);
    handle.cancel();
    assert_eq!(expect_error_kind(expect_ready(task)), ErrorKind::Cancelled);
}

#[test]
fn an_interval_keeps_its_rate_and_skips_missed_ticks() {
    run_simulated(async {
        let (start, mut interval) = (Instant::now(), Interval::new(ms(10)));
        let mut ticks = Vec::new();
        for work_millis in [3, 25, 0, 0] {
            interval.tick().await.unwrap();
            ticks.push(start.elapsed().as_millis());
            sleep(ms(work_millis)).await;
        }
        assert_eq!(ticks, [10, 20, 45, 50]);
        interval.cancel_handle().cancel();
        assert_eq!(
            expect_error_kind(interval.tick().await),
            ErrorKind::Cancelled
        );
    });
}
