//! Injects a fault at one byte of a call, and checks that call and the next.

use std::time::Duration;

use wf::{ErrorKind, Task, ms};
use wf_fault_tests::scenarios::ExecutionGuarantee;
use wf_testkit::proxy::{Direction, Fault};
use wf_testkit::run_until_idle;

use crate::cases::{FaultPoint, PoolState};
use crate::fixture::{Executor, Fixture, PendingCall};
use crate::support::advance_clock;

/// Amount by which the client's clock advances while waiting for a timeout.
const CLOCK_STEP: Duration = Duration::from_secs(5);
/// Maximum number of clock steps. Their total exceeds every default timeout.
const MAX_CLOCK_STEPS: usize = 60;

#[derive(Clone, Copy, Debug)]
enum FaultMode {
    /// The bytes arrive in two segments, or one at a time. The call must succeed.
    Split,
    Trickle,
    /// The remaining bytes arrive after the caller's deadline, during the next call.
    LateResponse,
    /// The remaining bytes never arrive, and the caller has set no deadline.
    NoResponse,
    Truncate,
    Reset,
}

pub(crate) fn run_all_cases(fixture: &Fixture) {
    use FaultMode::*;
    let mut cases = fixture.select_cases(&[Split, LateResponse, NoResponse, Truncate, Reset], 24);
    for direction in [Direction::ToServer, Direction::ToClient] {
        cases.push((FaultPoint::new(PoolState::Cold, direction, 0), Trickle));
    }
    let triggered_cases = cases
        .iter()
        .filter(|&&(point, mode)| run_case(fixture, point, mode));
    // Signature lengths and client timing vary, so a fault near the last byte may not trigger.
    assert!(
        triggered_cases.count() > cases.len() / 2,
        "at most half of the faults were triggered"
    );
}

/// Runs one case. Returns whether the fault was triggered.
fn run_case(fixture: &Fixture, point: FaultPoint, mode: FaultMode) -> bool {
    let client = fixture.begin_case((point, mode), point.pool, 0);
    let fault = match mode {
        FaultMode::Split => Fault::Delay(ms(1)),
        FaultMode::Trickle => Fault::Trickle,
        FaultMode::LateResponse | FaultMode::NoResponse => Fault::Stall,
        FaultMode::Truncate => Fault::Truncate,
        FaultMode::Reset => Fault::Reset,
    };
    fixture
        .proxy
        .inject_fault(point.direction, point.offset, fault);
    let mut call = fixture.start_wrapped_call(
        &client,
        point.create_payload(),
        Executor::Poller,
        async move |call| {
            Some(match mode {
                FaultMode::LateResponse => call.timeout(ms(1000)).await,
                _ => call.await,
            })
        },
    );
    let is_triggered = fixture.wait_for_fault(&mut call);
    fixture.proxy.clear_fault();
    fixture.count_event(if is_triggered {
        "faults triggered"
    } else {
        "faults not triggered"
    });

    let is_stream = fixture.scenario.guarantee != ExecutionGuarantee::IdempotentUdp;
    match mode {
        FaultMode::Split | FaultMode::Trickle => fixture.expect_success(call),
        FaultMode::LateResponse => {
            advance_clock(&fixture.client_runtime, ms(1000));
            fixture.finish_call(call);
        }
        FaultMode::Truncate | FaultMode::Reset if is_stream => expect_no_timeout(fixture, call),
        _ => {
            advance_until(fixture, "the call completes", || call.is_finished());
            fixture.finish_call(call);
            advance_until(fixture, "the call's connection is closed", || {
                if point.is_large {
                    // The proxy cannot observe a FIN that is queued behind megabytes of unread data.
                    client.pool_stats().connections == 0
                } else {
                    !fixture.proxy.has_stalled_connection()
                }
            });
        }
    }

    run_until_idle(&fixture.client_runtime);
    let next_call = fixture.start_call(&client);
    if let FaultMode::LateResponse = mode {
        run_until_idle(&fixture.client_runtime);
        fixture.proxy.resume_forwarding();
    }
    fixture.expect_success(next_call);
    fixture.end_case(client);
    is_triggered
}

/// Asserts that a call on a closed connection completes without waiting for a timeout.
fn expect_no_timeout(fixture: &Fixture, mut call: PendingCall) {
    // Advances the clock by at most 750 ms, which covers retry backoff but no timeout.
    for _ in 0..30 {
        if !call.finishes_within(ms(1)) {
            advance_clock(&fixture.client_runtime, ms(25));
        }
    }
    if let Some(Err(error)) = fixture.finish_call(call) {
        assert_ne!(error.kind(), ErrorKind::TimedOut, "{error}");
    }
}

fn advance_until(fixture: &Fixture, description: &str, mut condition: impl FnMut() -> bool) {
    let mut steps = 0..MAX_CLOCK_STEPS;
    fixture.wait_until_or_fail_case(description, || {
        let is_met = condition();
        if !is_met && steps.next().is_some() {
            advance_clock(&fixture.client_runtime, CLOCK_STEP);
        }
        is_met
    });
}
