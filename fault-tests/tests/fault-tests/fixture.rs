//! The client, proxy and server of one scenario, and the checks that end every case.
//!
//! Clients run on a separate runtime, whose clock a case advances instead of sleeping.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};
use std::{env, fmt, thread};

use wf::comm::{CommError, Delivery};
use wf::{ErrorKind, Result, Runtime};
use wf_fault_tests::scenarios::{ExecutionGuarantee, find_scenario};
use wf_fault_tests::{Backend, ClientConfig, Payload, Scenario, ScenarioClient, execution_log};
use wf_testkit::proxy::{Proxy, Transfer};
use wf_testkit::run_until_idle;
use wf_testkit::usage::count_open_descriptors;

use crate::cases::{FaultPoint, PoolState, select_cases};
use crate::support::{create_runtime, run_isolated_strict};

/// Shorter than the default `ClientSettings::timeout`, so that waiting for that counts as a hang.
const WAIT_TIMEOUT: Duration = Duration::from_secs(25);

/// Prefix in `event_counts` of an error that does not indicate a network failure.
const UNEXPECTED_ERROR_PREFIX: &str = "UNEXPECTED ";

pub(crate) struct Fixture {
    pub(crate) scenario: &'static Scenario,
    pub(crate) proxy: Proxy,
    pub(crate) client_runtime: Runtime,
    backend: Backend,
    baseline_descriptor_count: usize,
    /// Description of the current case, for assertion messages.
    case_name: RefCell<String>,
    calls: RefCell<Vec<(String, Payload, CallResult)>>,
    event_counts: RefCell<BTreeMap<String, usize>>,
}

/// The result of a call as the caller observed it.
#[derive(Clone, Copy, Debug, PartialEq)]
enum CallResult {
    Succeeded,
    NotSent,
    Unknown,
}

/// Where a call is polled and dropped.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Executor {
    Poller,
    Thread,
}

/// An in-flight call. Its outcome is `None` if it was cancelled.
pub(crate) struct PendingCall {
    payload: Payload,
    receiver: Receiver<Option<Result<String>>>,
    outcome: Option<Option<Result<String>>>,
}

impl PendingCall {
    pub(crate) fn is_finished(&mut self) -> bool {
        self.finishes_within(Duration::ZERO)
    }

    pub(crate) fn finishes_within(&mut self, timeout: Duration) -> bool {
        if self.outcome.is_none() {
            self.outcome = self.receiver.recv_timeout(timeout).ok();
        }
        self.outcome.is_some()
    }
}

/// Calls `run_cases` with a fixture for the scenario `name`, then verifies the execution log.
pub(crate) fn with_fixture(name: &str, run_cases: fn(&Fixture)) {
    run_isolated_strict(|| {
        let (scenario, server_runtime) = (find_scenario(name), create_runtime(1));
        let start_in_process = || {
            let _entered = server_runtime.enter();
            Backend::start_in_process(scenario.kind, "127.0.0.1:0", Default::default()).unwrap()
        };
        let start_external = || Backend::start_external(scenario.kind);
        let backend = match env::var_os("WF_EXTERNAL_SERVERS") {
            Some(_) => start_external().or_else(start_in_process),
            None => start_in_process().or_else(start_external),
        };
        let Some(backend) = backend else { return };
        let (proxy, client_runtime) = (Proxy::start(backend.address()), create_runtime(2));
        backend.advertise_proxy(proxy.address());
        let fixture = Fixture {
            scenario,
            proxy,
            client_runtime,
            backend,
            baseline_descriptor_count: count_open_descriptors(),
            case_name: RefCell::default(),
            calls: RefCell::default(),
            event_counts: RefCell::default(),
        };
        run_cases(&fixture);
        fixture.verify_executions();
    });
}

impl Fixture {
    /// Returns the result of [`select_cases`] for this scenario.
    pub(crate) fn select_cases<M: Copy>(
        &self,
        modes: &[M],
        default_count: usize,
    ) -> Vec<(FaultPoint, M)> {
        select_cases(
            self.scenario,
            |pool| self.record_baseline(pool),
            modes,
            default_count,
        )
    }

    /// Returns the transfers of a call without a fault.
    fn record_baseline(&self, pool: PoolState) -> Vec<Transfer> {
        let client = self.begin_case("baseline", pool, 0);
        self.proxy.clear_fault();
        self.expect_success(self.start_call(&client));
        let transfers = self.proxy.clear_fault();
        assert!(transfers.len() >= 2, "the call bypassed the proxy");
        self.end_case(client);
        transfers
    }

    /// Starts a case and returns its new client.
    pub(crate) fn begin_case(
        &self,
        case_name: impl fmt::Debug,
        pool: PoolState,
        max_connections: usize,
    ) -> ScenarioClient {
        self.case_name.replace(format!("{case_name:?}"));
        let mut config = ClientConfig::new(self.proxy.address());
        config.server_address = self.backend.address();
        config.settings.max_connections = max_connections;
        let _entered = self.client_runtime.enter();
        let client = (self.scenario.connect)(config).unwrap();
        if pool == PoolState::Warm {
            self.expect_success(self.start_call(&client));
        }
        client
    }

    /// Checks the pool statistics, and that dropping `client` closes all its descriptors.
    pub(crate) fn end_case(&self, client: ScenarioClient) {
        self.wait_until_or_fail_case("the pool counts only open connections", || {
            let stats = client.pool_stats();
            stats.waiting == 0 && stats.connections <= self.proxy.connection_count()
        });
        drop(client);
        self.proxy.resume_forwarding();
        self.wait_until_or_fail_case("every descriptor is closed", || {
            count_open_descriptors() == self.baseline_descriptor_count
        });
    }

    pub(crate) fn start_call(&self, client: &ScenarioClient) -> PendingCall {
        let run_to_completion = async |call: wf::BoxTask<'static, String>| Some(call.await);
        self.start_wrapped_call(
            client,
            Payload::small(),
            Executor::Poller,
            run_to_completion,
        )
    }

    /// Starts a call whose future is passed through `wrapper`.
    pub(crate) fn start_wrapped_call<
        F: Future<Output = Option<Result<String>>> + Send + 'static,
    >(
        &self,
        client: &ScenarioClient,
        payload: Payload,
        executor: Executor,
        wrapper: impl FnOnce(wf::BoxTask<'static, String>) -> F,
    ) -> PendingCall {
        let (sender, receiver) = channel();
        let future = wrapper(client.call(&payload));
        let future = async move { _ = sender.send(future.await) };
        let client_runtime = self.client_runtime.handle().clone();
        match executor {
            Executor::Poller => client_runtime.spawn(future).detach(),
            Executor::Thread => drop(thread::spawn(move || client_runtime.block_on(future))),
        }
        PendingCall {
            payload,
            receiver,
            outcome: None,
        }
    }

    /// Waits for `call`, asserts that a response is correct, and records an error for
    /// `verify_executions`.
    pub(crate) fn finish_call(&self, mut call: PendingCall) -> Option<Result<()>> {
        let case_name = self.case_name.borrow().clone();
        assert!(
            call.finishes_within(WAIT_TIMEOUT),
            "{case_name}: the call did not complete within {WAIT_TIMEOUT:?}"
        );
        let outcome = call.outcome.flatten();
        let call_result = match &outcome {
            Some(Ok(response)) => {
                let expected = call.payload.concat();
                assert!(
                    *response == expected,
                    "{case_name}: expected {expected:.99}, received {response:.99}"
                );
                CallResult::Succeeded
            }
            Some(Err(error)) => {
                let message = error.to_string().replace(|c: char| c.is_ascii_digit(), "");
                let prefix = if is_network_error(error) {
                    ""
                } else {
                    UNEXPECTED_ERROR_PREFIX
                };
                self.count_event(&format!("{prefix}{:?}: {message}", error.kind()));
                match error.find::<CommError>().map(|details| details.delivery) {
                    Some(Delivery::NotSent) => CallResult::NotSent,
                    _ => CallResult::Unknown,
                }
            }
            None => CallResult::Unknown,
        };
        self.calls
            .borrow_mut()
            .push((case_name, call.payload, call_result));
        outcome.map(|result| result.map(drop))
    }

    #[track_caller]
    pub(crate) fn expect_success(&self, call: PendingCall) {
        let outcome = self
            .finish_call(call)
            .expect("the call was cancelled unexpectedly");
        outcome.unwrap_or_else(|error| panic!("{}: {error}", self.case_name.borrow()));
    }

    /// Waits for the injected fault. Returns whether it was triggered before `call` completed.
    pub(crate) fn wait_for_fault(&self, call: &mut PendingCall) -> bool {
        self.wait_until_or_fail_case("the fault is triggered", || {
            self.proxy.is_triggered() || call.is_finished()
        });
        run_until_idle(&self.client_runtime);
        self.proxy.is_triggered()
    }

    #[track_caller]
    pub(crate) fn wait_until_or_fail_case(
        &self,
        description: &str,
        mut condition: impl FnMut() -> bool,
    ) {
        let start_time = Instant::now();
        while !condition() {
            let (case_name, elapsed) = (self.case_name.borrow(), start_time.elapsed());
            assert!(
                elapsed < WAIT_TIMEOUT,
                "{case_name}: timed out waiting until {description}"
            );
            thread::sleep(elapsed.min(wf::ms(20)) / 4 + Duration::from_micros(50));
        }
    }

    /// Increments the count of `description`, which is printed after the last case.
    pub(crate) fn count_event(&self, description: &str) {
        *self
            .event_counts
            .borrow_mut()
            .entry(description.into())
            .or_default() += 1;
    }

    /// Compares the results that callers observed with the server's execution log.
    fn verify_executions(self) {
        for (description, count) in self.event_counts.borrow().iter() {
            eprintln!("{:>18} {count:5} {description}", self.scenario.name);
        }
        let is_unexpected = |description: &String| description.starts_with(UNEXPECTED_ERROR_PREFIX);
        assert!(
            !self.event_counts.borrow().keys().any(is_unexpected),
            "an error does not indicate a network failure"
        );
        if !self.backend.stop() {
            return;
        }
        assert_eq!(
            execution_log::list_partial_requests(),
            [""; 0],
            "the server executed a truncated request"
        );
        for (case_name, payload, call_result) in self.calls.take() {
            let allowed = match (self.scenario.guarantee, call_result) {
                (
                    ExecutionGuarantee::Idempotent | ExecutionGuarantee::IdempotentUdp,
                    CallResult::Succeeded,
                ) => 1..=usize::MAX,
                (ExecutionGuarantee::Idempotent | ExecutionGuarantee::IdempotentUdp, _) => continue,
                (_, CallResult::Succeeded) => 1..=1,
                (ExecutionGuarantee::AtMostOnce, CallResult::NotSent) => 0..=0,
                _ => 0..=1,
            };
            let counts = execution_log::get_counts(&payload);
            let is_allowed = counts.iter().all(|count| allowed.contains(count));
            assert!(
                is_allowed,
                "{case_name}: the result is {call_result:?}, but the execution counts are {counts:?}"
            );
        }
    }
}

/// Returns whether `error` indicates a network failure, by its kind or by a gateway's status.
fn is_network_error(error: &wf::Error) -> bool {
    match error.find() {
        Some(wf::http::ClientError::Status(status)) => ["400", "502", "504"]
            .iter()
            .any(|code| status.to_string().contains(code)),
        _ => matches!(error.kind(), ErrorKind::Io | ErrorKind::TimedOut),
    }
}
