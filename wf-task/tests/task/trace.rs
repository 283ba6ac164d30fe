//! Traces.

use std::future::ready;
use std::time::Duration;

use wf_poller::Result;
use wf_poller::raw::queue_time;
use wf_task::control::Guard;
use wf_task::trace::{Status, Trace, Tracer};
use wf_task::{Graph, Parallel, Series, Task, ms, parallel, retry};
use wf_testkit::TestRuntime;

use crate::support::*;

/// Formats each span as `name start+queued+ran status`, indented by depth, with `*` if critical.
fn format_spans(trace: &Trace) -> Vec<String> {
    let rows = trace.spans().iter().map(|span| {
        let [start, queued, ran] = [span.start, span.queued, span.ran].map(|time| time.as_millis());
        let (indent, critical_marker) =
            (" ".repeat(span.depth), if span.critical { "*" } else { "" });
        format!(
            "{indent}{critical_marker}{} {start}+{queued}+{ran} {}",
            span.name, span.status
        )
    });
    rows.collect()
}

async fn run_traced(task: impl Task) -> Trace {
    task.traced().await.unwrap().1
}

#[test]
fn the_critical_path_follows_the_inputs_that_completed_last() {
    run_simulated(async {
        let mut graph = Graph::new();
        let (a, b) = (
            graph.node("a", succeed_after(2, ())),
            graph.node("b", succeed_after(5, ())),
        );
        let ads = graph
            .node("ads", never_complete::<()>())
            .optional()
            .timeout(ms(4));
        graph.after("side", &a, |()| succeed_after(4, ()));
        graph.when("unused", &a, |()| None::<std::future::Ready<()>>);
        graph.after("page", (a, b, ads), |_| {
            Series::new()
                .then(succeed_after(1, ()))
                .then(succeed_after(2, ()).named("render"))
        });
        let trace = run_traced(graph.run(())).await;
        assert_eq!(
            format_spans(&trace),
            [
                "*flow 0+0+8 ok",
                " a 0+0+2 ok",
                " *b 0+0+5 ok",
                " ads 0+0+4 failed: timed out after 4.0ms",
                " side 2+0+4 ok",
                " unused 2+0+0 skipped",
                " *page 5+0+3 ok",
                "  *step 0 5+0+1 ok",
                "  *render 6+0+2 ok",
            ]
        );
        let path: Vec<_> = trace.critical_path().map(|span| &span.name).collect();
        assert_eq!(path, ["b", "page", "step 0", "render"]);
    });
}

#[test]
fn a_failed_flow_shows_failed_cancelled_and_skipped_spans() {
    run_simulated(async {
        let mut graph = Graph::new();
        graph.node("hung", never_complete::<()>());
        let failing = graph.node(
            "bad",
            retry(|| fail_after::<()>(1))
                .attempts(2)
                .backoff(ms(0), ms(0)),
        );
        graph.after("next", failing, ready);
        assert_eq!(
            format_spans(&run_traced(graph.run(())).await)[1..],
            [
                " hung 0+0+2 cancelled",
                " *bad 0+0+2 failed: failed after 2 attempts: injected error",
                "  *attempt 0 0+0+1 failed: injected error",
                "  *attempt 1 1+0+1 failed: injected error",
                " next 2+0+0 skipped",
            ]
        );
    });
}

#[test]
fn waiting_behind_a_limit_or_a_guard_is_queue_time() {
    run_simulated(async {
        let guard = Guard::new(());
        let limited = Parallel::new([succeed_after(3, ()), succeed_after(2, ())]).limit(1);
        let guarded = parallel((
            guard.run(succeed_after(3, ())),
            guard.run(succeed_after(2, ())),
        ));
        for trace in [run_traced(limited).await, run_traced(guarded).await] {
            assert_eq!(format_spans(&trace)[2], " *branch 1 0+3+2 ok");
        }
    });
}

#[test]
fn a_trace_follows_spread_branches() {
    let branch = |n| Series::new().then(succeed_after(1, ()).named(format!("inner {n}")));
    let flow = Parallel::new((0..3).map(branch)).spread();
    let trace = TestRuntime::new(2).block_on(run_traced(flow)).unwrap();
    let rows: Vec<_> = trace
        .spans()
        .iter()
        .map(|span| format!("{}:{}", span.depth, span.name))
        .collect();
    assert_eq!(
        rows.join(" "),
        "0:flow 1:branch 0 2:inner 0 1:branch 1 2:inner 1 1:branch 2 2:inner 2"
    );
    assert!(
        trace
            .spans()
            .iter()
            .all(|span| matches!(span.status, Status::Done))
    );
}

#[test]
fn only_the_traced_flow_is_measured() {
    let measured = || async { Result::<_>::Ok(queue_time::is_measured()) };
    let ((inside, trace), sibling) =
        expect_ready(parallel((measured().traced(), measured().named("sibling")))).unwrap();
    assert_eq!(
        (inside.unwrap(), sibling, trace.spans().len()),
        (true, false, 1)
    );
}

#[test]
fn a_trace_is_bounded() {
    let trace =
        wf_poller::block_on(run_traced(Parallel::new((0..12_000).map(|_| ready(()))))).unwrap();
    assert_eq!((trace.spans().len(), trace.omitted()), (10_000, 2001));
    assert!(
        trace
            .to_string()
            .ends_with("and 2001 more that were not recorded\n")
    );
}

#[test]
fn the_waterfall_positions_each_span_by_its_start_and_duration() {
    run_simulated(async {
        let flow = Parallel::new([
            succeed_after(1, ()).named("one"),
            succeed_after(3, ()).named("two\x1b[2J"),
        ])
        .limit(1);
        assert_eq!(
            run_traced(flow)
                .await
                .to_string()
                .lines()
                .skip(2)
                .collect::<Vec<_>>(),
            [
                "*   one         0.000     0.000     1.000  ██████████                                ok",
                "*   two [2J     0.000     1.000     3.000  ··········██████████████████████████████  ok",
            ]
        );
    });
}

#[test]
fn chrome_json_escapes_span_names() {
    run_simulated(async {
        let name = "\"quoted\" \\ \n \u{1} é";
        let trace = run_traced(
            Series::new()
                .then(succeed_after(1, ()))
                .then(succeed_after(2, ()).named(name)),
        )
        .await;
        let json: serde_json::Value = serde_json::from_str(&trace.to_chrome_json()).unwrap();
        let event = json["traceEvents"].as_array().unwrap().last().unwrap();
        assert_eq!((&event["name"], &event["ph"]), (&name.into(), &"X".into()));
        assert_eq!(
            (event["ts"].as_f64(), event["dur"].as_f64()),
            (Some(1000.0), Some(2000.0))
        );
    });
}

#[test]
fn a_tracer_keeps_the_latest_slow_failed_or_dropped_flows() {
    run_simulated(async {
        let tracer = Tracer::new(ms(5)).capacity(3);
        succeed_after(6, ())
            .trace("evicted", &tracer)
            .await
            .unwrap();
        succeed_after(5, ()).trace("slow", &tracer).await.unwrap();
        succeed_after(4, ()).trace("fast", &tracer).await.unwrap();
        expect_error(fail_after::<()>(1).trace("failed", &tracer).await);
        drop(expect_pending(
            never_complete::<()>().trace("dropped", &tracer),
        ));
        drop(never_complete::<()>().trace("unstarted", &tracer));
        let stored: Vec<_> = tracer.take().iter().flat_map(format_spans).collect();
        assert_eq!(
            stored,
            [
                "*slow 0+0+5 ok",
                "*failed 0+0+1 failed: injected error",
                "*dropped 0+0+0 cancelled"
            ]
        );
        assert!(tracer.take().is_empty());
    });
}

#[test]
fn a_flow_that_times_out_still_returns_its_trace() {
    run_simulated(async {
        let (result, trace) = never_complete::<()>()
            .named("hung")
            .traced()
            .timeout(ms(3))
            .await
            .unwrap();
        assert!(result.is_err());
        assert_eq!(trace.span("hung").unwrap().ran, Duration::from_millis(3));
    });
}
