//! Graphs and plans.

use std::assert_matches;
use std::future::ready;
use std::sync::Arc;

use wf_poller::{ErrorKind, Result, spawn};
use wf_task::{FlowError, Graph, Node, Parallel, Plan, Task, ms};

use crate::support::*;

fn ready_ok<T>(value: T) -> std::future::Ready<Result<T>> {
    ready(Ok(value))
}

#[test]
fn each_node_starts_as_soon_as_its_own_inputs_complete() {
    run_simulated(async {
        let mut graph = Graph::new();
        let (fast, slow) = (
            graph.node("fast", succeed_after(1, 1)),
            graph.node("slow", succeed_after(6, "six")),
        );
        let long = graph.after("long", fast, |value| succeed_after(6, value + 1));
        let (values, elapsed) = measure_millis(graph.run((slow, long))).await;
        assert_eq!((values.unwrap(), elapsed), (("six", 2), 7));
    });
}

#[test]
fn a_value_is_moved_to_its_last_reader_whichever_that_is() {
    run_simulated(async {
        struct NotClone(Arc<()>);
        let mut graph = Graph::new();
        let (shared, delay) = (
            graph.node("shared", ready_ok(Arc::new(()))),
            graph.node("delay", succeed_after(1, ())),
        );
        let late = graph.after("late", (&shared, delay), |(value, ())| {
            ready_ok(NotClone(value))
        });
        graph.after("early", shared, |_| ready_ok(()));
        assert_eq!(Arc::strong_count(&graph.run(late).await.unwrap().0), 1);
    });
}

#[test]
fn a_failure_skips_its_dependents_and_reports_them() {
    for keep_going in [false, true] {
        let log = &Log::default();
        let mut graph = Graph::new();
        let failing = graph.node("bad", fail_after::<u8>(0));
        let child = graph.after("child", failing, |_| log.record("child"));
        let other = graph.node("other", succeed_after(1, ()));
        graph.after("grandchild", (child, &other), |_| log.record("grandchild"));
        graph.after("independent", other, |()| log.record("independent"));
        if keep_going {
            graph.keep_going();
        }
        let error = expect_error(graph.run(()).wait());
        assert_eq!(
            error.to_string(),
            "node \"bad\" failed: injected error (skipped: child, grandchild)"
        );
        assert!(error.kind() == ErrorKind::Io && error.find::<std::io::Error>().is_some());
        assert_eq!(log.text(), if keep_going { "independent" } else { "" });
    }
}

#[test]
fn an_optional_node_that_fails_panics_or_hangs_yields_none() {
    run_simulated(async {
        let mut graph = Graph::new();
        let nodes = vec![
            graph.node("succeeds", succeed_after(1, 1)).optional(),
            graph.node("fails", fail_after(1)).optional(),
            graph.node("panics", panic_on_poll()).optional(),
            graph
                .node("slow", never_complete())
                .timeout(ms(3))
                .optional(),
            graph
                .node("hangs", never_complete())
                .optional()
                .leaving(ms(10)),
        ];
        let page = graph.after("page", nodes, |values| succeed_after(2, values));
        let (values, elapsed) = measure_millis(graph.run(page).deadline(ms(50))).await;
        assert_eq!(
            (values.unwrap(), elapsed),
            (vec![Some(1), None, None, None, None], 42)
        );
    });
}

#[test]
fn a_node_that_was_required_before_it_became_optional_still_fails_the_graph() {
    let mut graph = Graph::new();
    let failing = graph.node("bad", fail_after::<u8>(0));
    let dependent = graph.after("dependent", &failing, ready_ok);
    let error = expect_error(graph.run((dependent, failing.optional())).wait());
    assert_eq!(
        error.to_string(),
        "node \"bad\" failed: injected error (skipped: dependent)"
    );
}

#[test]
fn a_conditional_node_runs_only_when_its_factory_returns_a_task() {
    let run = |cached: Option<u8>| {
        let mut graph = Graph::new();
        let cache = graph.node("cache", ready_ok(cached));
        let db = graph.when("db", &cache, |hit| hit.is_none().then(|| ready_ok(9)));
        expect_ready(graph.run((cache, db))).unwrap()
    };
    assert_eq!(
        (run(Some(1)), run(None)),
        ((Some(1), None), (None, Some(9)))
    );
}

#[test]
fn a_panic_in_a_factory_is_that_nodes_error() {
    let mut graph = Graph::new();
    graph.after("maker", (), |()| -> std::future::Ready<()> {
        panic!("injected panic")
    });
    let error = expect_error(expect_ready(graph.run(())));
    assert_matches!(error.find(), Some(FlowError::Node { name, .. }) if name == "maker");
    assert_eq!(error.kind(), ErrorKind::Panicked);
}

#[test]
fn a_timeout_names_the_node_that_was_running() {
    run_simulated(async {
        let mut graph = Graph::new();
        let hung = graph.node("hung", never_complete::<()>());
        graph.after("next", hung, ready_ok);
        let message = expect_error(graph.run(()).timeout(ms(5)).await).to_string();
        assert_eq!(
            message,
            "node \"hung\" failed: timed out after 5.0ms (skipped: next)"
        );
    });
}

#[test]
fn order_edges_can_point_in_either_direction() {
    let log = Log::default();
    let mut graph = Graph::new();
    let [a, b, c] = ["a", "b", "c"].map(|name| graph.node(name, log.record(name)));
    graph.order(&c, &a);
    graph.order(&a, &b);
    expect_ready(graph.run(())).unwrap();
    assert_eq!(log.text(), "c a b");
}

#[test]
fn a_cycle_is_rejected_with_its_path_before_any_node_runs() {
    let log = Log::default();
    let mut graph = Graph::new();
    let (start, a) = (
        graph.node("start", log.record("start")),
        graph.node("a", log.record("a")),
    );
    let b = graph.after("b", &a, ready_ok);
    let c = graph.after("c", b, ready_ok);
    graph.order(&start, &a);
    graph.order(&c, &a);
    let error = expect_error(expect_ready(graph.run(c)));
    assert_eq!(error.to_string(), "the graph has a cycle: a -> b -> c -> a");
    assert_eq!(
        (error.kind(), log.text()),
        (ErrorKind::InvalidInput, String::new())
    );

    let mut plan = Plan::builder();
    let single = plan.node("single", ready_ok::<u8>);
    plan.order(&single, &single);
    assert!(
        plan.build(single)
            .unwrap_err()
            .to_string()
            .ends_with("single -> single")
    );
}

#[test]
fn a_node_of_another_graph_is_rejected() {
    let foreign = Graph::new().node("foreign", ready_ok(1));
    let mut graph = Graph::new();
    let node = graph.after("node", foreign, ready_ok);
    assert_matches!(
        expect_error(expect_ready(graph.run(node))).find(),
        Some(FlowError::ForeignNode)
    );
}

#[test]
fn a_plan_serves_concurrent_requests() {
    let mut plan = Plan::builder();
    let double = plan.node("double", |n: u64| succeed_after(1, n * 2));
    let even = plan.when("even", (), |n, ()| (n % 2 == 0).then(|| ready_ok(n)));
    let sum = plan.after("sum", (&double, even), |_, (double, even)| {
        ready_ok(double + even.unwrap_or(0))
    });
    let plan = Arc::new(plan.build((double, sum)).unwrap());
    let request = |n| {
        let plan = plan.clone();
        spawn(async move { plan.run(n).await.unwrap() })
    };
    let expected: Vec<_> = (0..50).map(|n| (n * 2, n * (3 - n % 2))).collect();
    assert_eq!(
        Parallel::new((0..50).map(request)).wait().unwrap(),
        expected
    );
}

#[test]
fn a_hung_optional_node_reserves_time_for_its_dependents_by_default() {
    type Configure = fn(Node<u8>) -> Node<u8, true>;
    let cases: [(Configure, u128); 5] = [
        (|node| node.optional(), 40),
        (|node| node.optional().timeout(LONG_TIMEOUT), 40),
        (|node| node.optional().timeout(ms(7)), 7),
        (|node| node.optional().leaving(ms(5)), 45),
        (|node| node.leaving(ms(5)).optional(), 45),
    ];
    run_simulated(async move {
        for (configure, expected_timeout) in cases {
            let mut graph = Graph::new();
            let ads = configure(graph.node("ads", never_complete()));
            let page = graph.after("page", ads, |ads| succeed_after(2, ads));
            let (page, elapsed) = measure_millis(graph.run(page).deadline(ms(50))).await;
            assert_eq!((page.unwrap(), elapsed), (None, expected_timeout + 2));
        }
    });
}
