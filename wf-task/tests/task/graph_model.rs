//! Random graphs, with random failures and cancellation, against a simple model.

use std::sync::{Arc, Mutex};
use std::task::Poll;

use proptest::prelude::*;
use proptest::sample::Index;
use wf_poller::{Result, yield_now};
use wf_task::{FlowError, Graph, Node};

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Behavior {
    Succeeds,
    Fails,
    Panics,
    Skips,
}

#[derive(Clone, Debug)]
struct Spec {
    inputs: Vec<Index>,
    order_after: Option<Index>,
    behavior: Behavior,
    optional: bool,
    yield_count: u8,
}

impl Spec {
    fn inputs(&self, index: usize) -> Vec<usize> {
        self.inputs
            .iter()
            .filter(|_| index > 0)
            .map(|input| input.index(index))
            .collect()
    }

    fn order_after(&self, index: usize) -> Option<usize> {
        self.order_after
            .filter(|_| index > 0)
            .map(|first| first.index(index))
    }

    fn predecessors(&self, index: usize) -> impl Iterator<Item = usize> {
        self.inputs(index)
            .into_iter()
            .chain(self.order_after(index))
    }

    fn is_fatal(&self) -> bool {
        matches!(self.behavior, Behavior::Fails | Behavior::Panics) && !self.optional
    }
}

fn arbitrary_spec() -> impl Strategy<Value = Spec> {
    use Behavior::*;
    let behavior =
        prop_oneof![30 => Just(Succeeds), 2 => Just(Fails), 1 => Just(Panics), 3 => Just(Skips)];
    let inputs = prop::collection::vec(any::<Index>(), 0..4);
    (
        inputs,
        any::<Option<Index>>(),
        behavior,
        any::<bool>(),
        0..4_u8,
    )
        .prop_map(
            |(inputs, order_after, behavior, optional, yield_count)| Spec {
                inputs,
                order_after,
                behavior,
                optional,
                yield_count,
            },
        )
}

#[derive(Default)]
struct NodeCounters {
    starts: SharedCounter,
    ends: SharedCounter,
    drops: SharedCounter,
}

/// A node's index, and a reference count of live values.
type Value = (usize, Arc<()>);

async fn run_node(spec: &Spec, counters: &NodeCounters, value: Value) -> Result<Value> {
    for _ in 0..spec.yield_count {
        yield_now().await;
    }
    counters.ends.increment();
    match spec.behavior {
        Behavior::Fails => fail_after(0).await,
        // `resume_unwind` skips the panic hook, which would print thousands of messages.
        Behavior::Panics => std::panic::resume_unwind(Box::new("injected panic")),
        _ => Ok(value),
    }
}

proptest! {
    #[test]
    fn each_node_runs_at_most_once_after_its_inputs_and_is_dropped_once(
        specs in prop::collection::vec(arbitrary_spec(), 1..40),
        keep_going: bool,
        polls in prop_oneof![0..12_usize, Just(10_000)],
    ) {
        let (specs, live_values) = (&specs, &Arc::new(()));
        let counters = &Vec::from_iter(specs.iter().map(|_| NodeCounters::default()));
        let violations = &Mutex::new(Vec::new());
        let mut graph = Graph::new();
        let mut nodes: Vec<Node<Value, true>> = Vec::new();
        for (index, spec) in specs.iter().enumerate() {
            let inputs: Vec<_> = spec.inputs(index).into_iter().map(|input| &nodes[input]).collect();
            let drop_guard = counters[index].drops.drop_guard();
            let node = graph.when(index.to_string(), inputs, move |values| {
                counters[index].starts.increment();
                let actual = values.into_iter().map(|value| value.map(|value| value.0));
                let expected = spec.inputs(index).into_iter();
                let expected = expected.map(|input| (specs[input].behavior == Behavior::Succeeds).then_some(input));
                if !actual.eq(expected) || spec.predecessors(index).any(|node| counters[node].ends.get() != 1) {
                    violations.lock().unwrap().push(index);
                }
                if spec.behavior == Behavior::Skips {
                    counters[index].ends.increment();
                    return None;
                }
                Some(async move {
                    let _drop_guard = drop_guard;
                    run_node(spec, &counters[index], (index, live_values.clone())).await
                })
            });
            if let Some(first) = spec.order_after(index) {
                graph.order(&nodes[first], &node);
            }
            nodes.push(if spec.optional { node.optional() } else { node });
        }
        if keep_going {
            graph.keep_going();
        }

        let mut run = graph.run(nodes.pop().unwrap());
        let result = (0..polls).find_map(|_| match poll_by_ref(&mut run) {
            Poll::Ready(result) => Some(result.map(drop)),
            Poll::Pending => None,
        });
        drop(run);

        let mut blocked = Vec::new();
        for (index, spec) in specs.iter().enumerate() {
            blocked.push(spec.predecessors(index).any(|node| blocked[node] || specs[node].is_fatal()));
            let complete = matches!(result, Some(Ok(()))) || result.is_some() && keep_going;
            let (starts, allowed) = (counters[index].starts.get(), usize::from(!blocked[index]));
            prop_assert!(starts == allowed || starts == 0 && !complete, "node {index} started {starts} times");
            prop_assert_eq!(counters[index].drops.get(), 1);
        }
        prop_assert_eq!(&*violations.lock().unwrap(), &[0; 0]);
        prop_assert_eq!(Arc::strong_count(live_values), 1);
        match result {
            None => prop_assert!(polls < 12),
            Some(Ok(())) => prop_assert!(!specs.iter().any(Spec::is_fatal)),
            Some(Err(error)) => {
                let Some(FlowError::Node { name, skipped, .. }) = error.find() else { panic!("{error}") };
                let failed: usize = name.parse().unwrap();
                prop_assert!(specs[failed].is_fatal());
                let mut descendants = vec![failed];
                for (index, spec) in specs.iter().enumerate() {
                    if spec.predecessors(index).any(|node| descendants.contains(&node)) {
                        descendants.push(index);
                    }
                }
                let mut skipped: Vec<usize> = skipped.iter().map(|name| name.parse().unwrap()).collect();
                skipped.sort_unstable();
                prop_assert_eq!(&skipped, &descendants[1..]);
            }
        }
    }
}
