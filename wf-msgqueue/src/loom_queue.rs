//! Loom models of [`MsgQueue`]. Loom reports a lost wakeup as a deadlock.

use crate::{MsgQueue, PutError};
use loom::thread::{self, JoinHandle};
use std::{collections::VecDeque, iter, sync::Arc, time::Duration, vec::Vec};

type Queue = Arc<MsgQueue<u8>>;

fn check_model(capacity: usize, test: impl Fn(&Queue) + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(2);
    builder.check(move || test(&Arc::new(MsgQueue::bounded(capacity))));
}

/// Blocking calls must run on spawned threads, because loom fails if a late `unpark` targets a
/// thread that is in `join`.
fn spawn<R: 'static>(queue: &Queue, work: fn(&Queue) -> R) -> JoinHandle<R> {
    let queue = queue.clone();
    thread::spawn(move || work(&queue))
}

fn join<R>(thread: JoinHandle<R>) -> R {
    thread.join().unwrap()
}

fn drain_queue(queue: &Queue) -> Vec<u8> {
    iter::from_fn(|| queue.get()).collect()
}

#[test]
fn two_parked_consumers_get_one_message_each() {
    let puts: [fn(&Queue); 2] = [
        |queue| (1..=2).for_each(|n| queue.try_put(n).unwrap()),
        |queue| queue.try_put_batch(&mut [1, 2].into()).unwrap(),
    ];
    for put in puts {
        check_model(usize::MAX, move |queue| {
            let consumers = [(); 2].map(|()| spawn(queue, |queue| queue.get().unwrap()));
            put(queue);
            assert!(matches!(consumers.map(join), [1, 2] | [2, 1]));
        });
    }
}

#[test]
fn a_put_that_races_with_close_is_delivered_or_rejected() {
    check_model(usize::MAX, |queue| {
        let (producer, consumer) = (
            spawn(queue, |queue| queue.try_put(1)),
            spawn(queue, drain_queue),
        );
        queue.close();
        let (put, received) = (join(producer), join(consumer));
        assert!(matches!(
            (put, &received[..]),
            (Ok(()), [1]) | (Err(PutError::Closed(1)), [])
        ));
    });
}

#[test]
fn each_get_wakes_a_blocked_producer() {
    check_model(2, |queue| {
        queue.try_put_batch(&mut [0, 0].into()).unwrap();
        let producers = [
            spawn(queue, |queue| queue.put(1)),
            spawn(queue, |queue| queue.put(2)),
        ];
        assert_eq!([queue.try_get(), queue.try_get()], [Ok(0), Ok(0)]);
        assert_eq!(producers.map(join), [Ok(()), Ok(())]);
        queue.close();
        assert!(matches!(drain_queue(queue)[..], [1, 2] | [2, 1]));
    });
}

#[test]
fn close_wakes_a_blocked_producer() {
    check_model(1, |queue| {
        queue.try_put(0).unwrap();
        let producer = spawn(queue, |queue| queue.put(1));
        queue.close();
        assert_eq!(join(producer), Err(PutError::Closed(1)));
    });
}

#[test]
fn a_batch_larger_than_the_capacity_arrives_in_order() {
    check_model(2, |queue| {
        let consumer = spawn(queue, |queue| {
            let mut received = VecDeque::new();
            while received.len() < 5 {
                assert!(queue.get_batch(&mut received, 9).unwrap() <= 2);
            }
            received
        });
        join(spawn(queue, |queue| {
            queue.put_batch(&mut [1, 2, 3, 4, 5].into())
        }))
        .unwrap();
        assert_eq!(join(consumer), [1, 2, 3, 4, 5]);
    });
}

#[test]
fn a_timed_out_consumer_does_not_lose_the_notification() {
    check_model(usize::MAX, |queue| {
        let timed_consumer = spawn(queue, |queue| {
            queue.get_timeout(Duration::from_secs(1)).ok()
        });
        let blocking_consumer = spawn(queue, |queue| queue.get());
        queue.try_put(1).unwrap();
        let taken = join(timed_consumer);
        if taken.is_some() {
            queue.close();
        }
        assert_eq!(taken.xor(join(blocking_consumer)), Some(1));
    });
}
