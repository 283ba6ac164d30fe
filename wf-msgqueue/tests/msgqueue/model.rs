use proptest::{collection::vec, prelude::*};
use std::collections::VecDeque;
use std::rc::Rc;
use wf_msgqueue::{GetError, MsgQueue, PutError};

#[derive(Clone, Debug)]
enum Step {
    Put(u32),
    PutBatch(Vec<u32>),
    Get,
    GetBatch(usize),
    Close,
}

fn step_strategy() -> impl Strategy<Value = Step> {
    prop_oneof![
        40 => any::<u32>().prop_map(Step::Put),
        15 => vec(any::<u32>(), 0..8).prop_map(Step::PutBatch),
        40 => Just(Step::Get),
        20 => (0..8usize).prop_map(Step::GetBatch),
        1 => Just(Step::Close),
    ]
}

proptest! {
    #[test]
    fn behaves_like_one_deque_with_an_exact_capacity(
        capacity in prop::option::weighted(0.8, 1..12usize),
        steps in vec(step_strategy(), 0..200),
    ) {
        let queue = capacity.map_or_else(MsgQueue::unbounded, MsgQueue::bounded);
        prop_assert_eq!(queue.capacity(), capacity);
        let (mut model, mut closed) = (VecDeque::new(), false);
        for step in steps {
            let free_slots = if closed { 0 } else { capacity.unwrap_or(usize::MAX) - model.len() };
            let get_error = if closed { GetError::Closed } else { GetError::Empty };
            match step {
                Step::Put(n) if closed => prop_assert_eq!(queue.try_put(n), Err(PutError::Closed(n))),
                Step::Put(n) if free_slots == 0 => prop_assert_eq!(queue.try_put(n), Err(PutError::Full(n))),
                Step::Put(n) => {
                    prop_assert_eq!(queue.try_put(n), Ok(()));
                    model.push_back(n);
                }
                Step::PutBatch(messages) => {
                    let (accepted, remaining) = messages.split_at(free_slots.min(messages.len()));
                    let put_error = if closed { PutError::Closed(()) } else { PutError::Full(()) };
                    let mut batch = VecDeque::from(messages.clone());
                    let error = queue.try_put_batch(&mut batch).err();
                    prop_assert_eq!(error, (!remaining.is_empty()).then_some(put_error));
                    prop_assert_eq!(batch, remaining);
                    model.extend(accepted);
                }
                Step::Get => prop_assert_eq!(queue.try_get(), model.pop_front().ok_or(get_error)),
                Step::GetBatch(limit) => {
                    let mut batch = VecDeque::from([7]);
                    let result = queue.try_get_batch(&mut batch, limit);
                    prop_assert_eq!(batch.pop_front(), Some(7));
                    let expects_error = limit > 0 && model.is_empty();
                    prop_assert_eq!(result, if expects_error { Err(get_error) } else { Ok(batch.len()) });
                    prop_assert_eq!(batch.is_empty(), limit == 0 || expects_error);
                    prop_assert!(batch.len() <= limit);
                    prop_assert!(model.drain(..batch.len()).eq(batch));
                }
                Step::Close => {
                    queue.close();
                    closed = true;
                }
            }
            prop_assert_eq!((queue.len(), queue.is_empty()), (model.len(), model.is_empty()));
            prop_assert_eq!(queue.is_closed(), closed);
        }
    }
}

#[test]
fn dropping_the_queue_drops_the_messages_in_both_lists() {
    let (queue, message) = (MsgQueue::unbounded(), Rc::new(()));
    queue
        .try_put_batch(&mut vec![message.clone(); 3].into())
        .unwrap();
    queue.try_get().unwrap();
    queue.try_put(message.clone()).unwrap();
    assert_eq!(Rc::strong_count(&message), 4);
    drop(queue);
    assert_eq!(Rc::strong_count(&message), 1);
}

#[test]
fn a_rejected_closure_is_returned_in_the_error() {
    let queue = MsgQueue::unbounded();
    queue.close();
    let error = queue.try_put(|| 7).unwrap_err();
    assert_eq!(
        (&error as &dyn std::error::Error).to_string(),
        "the message queue is closed"
    );
    assert_eq!(error.into_inner()(), 7);
}

#[test]
#[should_panic(expected = "capacity must be at least 1")]
fn a_capacity_of_zero_panics() {
    MsgQueue::<u8>::bounded(0);
}
