use proptest::{collection::vec, prelude::*, sample::Index};
use std::collections::BTreeSet;
use std::rc::Rc;
use wf_timer::TimerTree;

#[derive(Clone, Debug)]
enum Step {
    Insert(u64),
    Remove(Index),
    Pop(u64),
}

fn step_strategy() -> impl Strategy<Value = Step> {
    // A narrow range makes equal deadlines across the lists and the heap common.
    let time = || prop_oneof![20 => 0..40u64, 1 => any::<u64>(), 1 => Just(u64::MAX)];
    prop_oneof![
        4 => time().prop_map(Step::Insert),
        2 => any::<Index>().prop_map(Step::Remove),
        1 => time().prop_map(Step::Pop),
    ]
}

proptest! {
    #[test]
    fn behaves_like_a_sorted_set(steps in vec(step_strategy(), 0..400)) {
        let (mut timers, mut model) = (TimerTree::new(), BTreeSet::new());
        // Keys stay here after their timers are removed, so stale keys are tested too.
        let mut issued_keys = Vec::new();
        for (id, step) in steps.into_iter().enumerate() {
            match step {
                Step::Insert(deadline) => {
                    issued_keys.push((timers.insert(deadline, id), deadline, id));
                    model.insert((deadline, id));
                }
                Step::Remove(_) if issued_keys.is_empty() => {}
                Step::Remove(selector) => {
                    let &(key, deadline, id) = selector.get(&issued_keys);
                    let live = model.remove(&(deadline, id));
                    prop_assert_eq!(timers.deadline(key), live.then_some(deadline));
                    prop_assert_eq!(timers.get_mut(key).copied(), live.then_some(id));
                    prop_assert_eq!(timers.remove(key), live.then_some(id));
                }
                Step::Pop(now) => {
                    let expired = model.extract_if(..=(now, usize::MAX), |_| true).next();
                    prop_assert_eq!(timers.pop_expired(now), expired.map(|(_, id)| id));
                }
            }
            prop_assert_eq!(timers.next_deadline(), model.first().map(|first| first.0));
            prop_assert_eq!((timers.len(), timers.is_empty()), (model.len(), model.is_empty()));
        }
        let remaining = std::iter::from_fn(|| timers.pop_expired(u64::MAX));
        prop_assert!(remaining.eq(model.into_iter().map(|(_, id)| id)));
    }
}

#[test]
fn each_value_is_dropped_once() {
    let value = Rc::new(());
    let mut timers = TimerTree::new();
    let keys: Vec<_> = (0..100)
        .rev()
        .map(|deadline| timers.insert(deadline, value.clone()))
        .collect();
    timers.remove(keys[50]);
    timers.pop_expired(0);
    assert_eq!(Rc::strong_count(&value), 99);
    drop(timers);
    assert_eq!(Rc::strong_count(&value), 1);
}
