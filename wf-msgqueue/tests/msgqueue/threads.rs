use std::collections::VecDeque;
use std::thread;
use std::time::Duration;
use wf_msgqueue::{GetError, MsgQueue, PutError};

/// A producer id and that producer's sequence number.
type Message = (usize, usize);

const THREAD_COUNT: usize = 6;
const MESSAGES_PER_PRODUCER: usize = 500;
const SHORT_TIMEOUT: Duration = Duration::from_micros(50);

fn produce_messages(queue: &MsgQueue<Message>, id: usize) {
    let mut messages = (0..MESSAGES_PER_PRODUCER).map(|n| (id, n));
    match id % 3 {
        0 => messages.try_for_each(|message| queue.put(message)).unwrap(),
        1 => queue.put_batch(&mut messages.collect()).unwrap(),
        _ => {
            messages.for_each(|message| while queue.put_timeout(message, SHORT_TIMEOUT).is_err() {})
        }
    }
}

fn consume_messages(queue: &MsgQueue<Message>, id: usize) -> VecDeque<Message> {
    let mut received = VecDeque::new();
    match id % 3 {
        0 => received.extend(std::iter::from_fn(|| queue.get())),
        1 => while queue.get_batch(&mut received, 5).is_some() {},
        _ => loop {
            match queue.get_timeout(SHORT_TIMEOUT) {
                Err(GetError::Closed) => break,
                result => received.extend(result),
            }
        },
    }
    received
}

#[test]
fn every_message_arrives_once_and_in_its_producers_order() {
    for queue in &[
        MsgQueue::bounded(1),
        MsgQueue::bounded(64),
        MsgQueue::unbounded(),
    ] {
        let mut all_messages = Vec::new();
        thread::scope(|scope| {
            let consumers: [_; THREAD_COUNT] =
                std::array::from_fn(|id| scope.spawn(move || consume_messages(queue, id)));
            let producers: [_; THREAD_COUNT] =
                std::array::from_fn(|id| scope.spawn(move || produce_messages(queue, id)));
            producers
                .into_iter()
                .for_each(|producer| producer.join().unwrap());
            queue.close();
            for received in consumers.map(|consumer| consumer.join().unwrap()) {
                assert!(
                    (0..THREAD_COUNT).all(|id| received.iter().filter(|m| m.0 == id).is_sorted())
                );
                all_messages.extend(received);
            }
        });
        all_messages.sort_unstable();
        assert!(
            all_messages
                .into_iter()
                .eq((0..THREAD_COUNT)
                    .flat_map(|id| (0..MESSAGES_PER_PRODUCER).map(move |n| (id, n))))
        );
    }
}

#[test]
fn close_leaves_unsent_messages_in_a_blocked_batch() {
    let (queue, mut batch) = (MsgQueue::bounded(2), VecDeque::from([1, 2, 3, 4]));
    thread::scope(|scope| {
        let producer = scope.spawn(|| queue.put_batch(&mut batch));
        while queue.is_empty() {
            thread::yield_now();
        }
        queue.close();
        assert_eq!(producer.join().unwrap(), Err(PutError::Closed(())));
    });
    assert_eq!(batch, [3, 4]);
    assert_eq!(
        [queue.get(), queue.get(), queue.get()],
        [Some(1), Some(2), None]
    );
}

#[test]
fn zero_and_maximum_timeouts_are_accepted() {
    let queue = MsgQueue::bounded(1);
    assert_eq!(queue.get_timeout(Duration::ZERO), Err(GetError::Empty));
    assert_eq!(queue.put_timeout(1, Duration::ZERO), Ok(()));
    assert_eq!(queue.put_timeout(2, Duration::ZERO), Err(PutError::Full(2)));
    thread::scope(|scope| {
        scope.spawn(|| (2..100).for_each(|n| queue.put_timeout(n, Duration::MAX).unwrap()));
        (1..100).for_each(|n| assert_eq!(queue.get_timeout(Duration::MAX), Ok(n)));
    });
}
