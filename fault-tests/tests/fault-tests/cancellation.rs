//! Drops a call at each await point and checks the next call.
//!
//! The pool has one connection, so the next call hangs if the cancelled call does not release it,
//! and receives the wrong response if the cancelled call's response is left unread.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use wf_fault_tests::{Payload, ScenarioClient};
use wf_poller::raw::{OnceSignal, run_until_cancelled};
use wf_testkit::proxy::{Direction, Fault};
use wf_testkit::run_until_idle;

use crate::cases::{FaultPoint, PoolState};
use crate::fixture::{Executor, Fixture, PendingCall};

const EXECUTORS: [Executor; 2] = [Executor::Poller, Executor::Thread];

pub(crate) fn run_all_cases(fixture: &Fixture) {
    for pool in [PoolState::Cold, PoolState::Warm] {
        for executor in EXECUTORS {
            let step_count = (0..1000).find(|&step| !drop_at_step(fixture, pool, executor, step));
            assert!(
                step_count.is_some_and(|steps| steps > 0),
                "unexpected step count: {step_count:?}"
            );
            drop_in_queue(fixture, pool, executor);
        }
    }
    for (point, executor) in fixture.select_cases(&EXECUTORS, 10) {
        drop_at_byte(fixture, point, executor);
    }
}

/// An odd `step` drops the call right after a poll. An even `step` drops it after a wake-up and
/// before the next poll, when it may have been granted a connection or a response. Returns whether
/// the call was dropped before it completed.
fn drop_at_step(fixture: &Fixture, pool: PoolState, executor: Executor, step: usize) -> bool {
    let client = fixture.begin_case((pool, executor, "step", step), pool, 1);
    let mut steps = 0..step;
    let call = fixture.start_wrapped_call(&client, Payload::small(), executor, |mut call| {
        poll_fn(
            move |cx| match steps.next().map(|_| call.as_mut().poll(cx)) {
                Some(Poll::Ready(result)) => Poll::Ready(Some(result)),
                Some(Poll::Pending) if steps.next().is_some() => Poll::Pending,
                _ => Poll::Ready(None),
            },
        )
    });
    let outcome = fixture
        .finish_call(call)
        .transpose()
        .expect("the call failed without an injected fault");
    fixture.expect_success(fixture.start_call(&client));
    fixture.end_case(client);
    fixture.count_event("drops at a step");
    outcome.is_none()
}

/// Drops the call while the proxy stalls at `point`. The stall lasts until the next call starts.
fn drop_at_byte(fixture: &Fixture, point: FaultPoint, executor: Executor) {
    let client = fixture.begin_case((point, executor), point.pool, 1);
    fixture
        .proxy
        .inject_fault(point.direction, point.offset, Fault::Stall);
    let (mut call, cancel_signal) =
        start_cancellable_call(fixture, &client, point.create_payload(), executor);
    fixture.wait_for_fault(&mut call);
    fixture.proxy.clear_fault();
    cancel_signal.set();
    fixture.finish_call(call);
    let next_call = fixture.start_call(&client);
    run_until_idle(&fixture.client_runtime);
    fixture.proxy.resume_forwarding();
    fixture.expect_success(next_call);
    fixture.end_case(client);
    fixture.count_event("drops at a byte");
}

/// Drops a call that is in the pool's wait queue, between two other calls.
fn drop_in_queue(fixture: &Fixture, pool: PoolState, executor: Executor) {
    let client = fixture.begin_case((pool, executor, "queued"), pool, 1);
    fixture
        .proxy
        .inject_fault(Direction::ToClient, 0, Fault::Stall);
    let mut first_call = fixture.start_call(&client);
    assert!(fixture.wait_for_fault(&mut first_call));
    let (call, cancel_signal) =
        start_cancellable_call(fixture, &client, Payload::small(), executor);
    run_until_idle(&fixture.client_runtime);
    let last_call = fixture.start_call(&client);
    run_until_idle(&fixture.client_runtime);
    cancel_signal.set();
    fixture.finish_call(call);
    fixture.proxy.resume_forwarding();
    fixture.expect_success(first_call);
    fixture.expect_success(last_call);
    fixture.end_case(client);
    fixture.count_event("drops in the queue");
}

/// Starts a call that is dropped when the returned signal is set, after at least one poll.
fn start_cancellable_call(
    fixture: &Fixture,
    client: &ScenarioClient,
    payload: Payload,
    executor: Executor,
) -> (PendingCall, Arc<OnceSignal>) {
    let cancel_signal = Arc::<OnceSignal>::default();
    let signal = cancel_signal.clone();
    let call = fixture.start_wrapped_call(client, payload, executor, async move |call| {
        run_until_cancelled(signal.wait(), call).await
    });
    (call, cancel_signal)
}
