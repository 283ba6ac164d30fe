//! Load generation for one scenario and one backend, with outcome counts.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use wf::{Error, ErrorKind, Handle, Result, Task, ms};
use wf_fault_tests::{ClientConfig, Payload, Scenario, ScenarioClient};
use wf_poller::raw::run_until_cancelled;

/// Maximum number of concurrent calls of a [`LoadGenerator`].
pub(crate) const CONCURRENCY: usize = 3;
/// Maximum delay between two calls of one task, in milliseconds.
const MAX_CALL_INTERVAL_MS: u64 = 400;
const CALL_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct LoadGenerator {
    scenario: &'static str,
    server: &'static str,
    stats: Arc<Mutex<CallStats>>,
}

#[derive(Default)]
struct CallStats {
    success_count: usize,
    error_count: usize,
    cancel_count: usize,
    last_error: Option<Error>,
    incorrect_response: Option<String>,
}

impl LoadGenerator {
    pub(crate) fn start(
        scenario: &'static Scenario,
        server: &'static str,
        address: SocketAddr,
    ) -> Result<Self> {
        let client = Arc::new((scenario.connect)(ClientConfig::new(address))?);
        let stats = Arc::<Mutex<CallStats>>::default();
        for poller in Handle::current().pollers().iter().cycle().take(CONCURRENCY) {
            poller
                .spawn(run_call_loop(client.clone(), stats.clone()))
                .detach_daemon();
        }
        Ok(Self {
            scenario: scenario.name,
            server,
            stats,
        })
    }

    pub(crate) fn success_count(&self) -> usize {
        self.stats.lock().unwrap().success_count
    }

    /// Fails if any response has been incorrect.
    pub(crate) fn check_responses(&self) -> Result<()> {
        let incorrect_response = self.stats.lock().unwrap().incorrect_response.clone();
        incorrect_response.map_or(Ok(()), |incorrect_response| {
            Err(self.create_error(&incorrect_response))
        })
    }

    pub(crate) fn to_recovery_error(&self) -> Error {
        let last_error = self.stats.lock().unwrap().last_error.clone();
        let last_error = last_error.map_or("none".into(), |error| error.to_string());
        self.create_error(&format!(
            "did not recover after the restart; last error: {last_error}"
        ))
    }

    fn create_error(&self, message: &str) -> Error {
        Error::other(format!("{} ({}): {message}", self.scenario, self.server))
    }
}

async fn run_call_loop(client: Arc<ScenarioClient>, stats: Arc<Mutex<CallStats>>) {
    loop {
        wf::sleep(ms(fastrand::u64(..MAX_CALL_INTERVAL_MS))).await;
        // One call in eight is cancelled after at most 1 ms.
        let cancel_delay = match fastrand::u8(..8) {
            0 => Duration::from_micros(fastrand::u64(..1000)),
            _ => 2 * CALL_TIMEOUT,
        };
        let payload = Payload::small();
        let outcome = run_until_cancelled(
            wf::sleep(cancel_delay),
            client.call(&payload).timeout(CALL_TIMEOUT),
        )
        .await;
        let (mut stats, expected) = (stats.lock().unwrap(), payload.concat());
        match outcome {
            Some(Ok(response)) if response == expected => stats.success_count += 1,
            Some(Ok(response)) => {
                stats.incorrect_response =
                    Some(format!("expected {expected:?}, received {response:?}"))
            }
            // No backend sends malformed data, so a protocol error means that the client is
            // desynchronized.
            Some(Err(error))
                if matches!(error.kind(), ErrorKind::Protocol | ErrorKind::Panicked) =>
            {
                stats.incorrect_response = Some(error.to_string());
            }
            Some(Err(error)) => {
                stats.error_count += 1;
                stats.last_error = Some(error);
            }
            None => stats.cancel_count += 1,
        }
    }
}

pub(crate) fn print_report(generators: &[LoadGenerator]) {
    println!(
        "{:<20}{:<17}  passed  failed dropped  last error",
        "scenario", "server"
    );
    for generator in generators {
        let stats = generator.stats.lock().unwrap();
        let (success_count, error_count, cancel_count) =
            (stats.success_count, stats.error_count, stats.cancel_count);
        let last_error = stats
            .last_error
            .as_ref()
            .map(Error::to_string)
            .unwrap_or_default();
        let (scenario, server) = (generator.scenario, generator.server);
        println!(
            "{scenario:<20}{server:<17}{success_count:>8}{error_count:>8}{cancel_count:>8}  {last_error}"
        );
    }
}
