//! Measures one run of one server. Each run starts a new process, so that memory layout effects
//! vary between runs and the median removes them.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::case::{Case, Metric, Program};
use crate::fixture::{Fixture, Server};
use crate::load::LoadStats;
use crate::machine::{CpuUsage, read_resident_bytes};
use crate::traffic::RequestKind;
use crate::wrk;

const WARM_UP_DURATION: Duration = Duration::from_millis(100);
const CLIENT_REQUEST_DELAY: Duration = Duration::from_millis(1);

/// The load generator implementation.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum GeneratorKind {
    /// The built-in generator, which validates every response
    BuiltIn,
    /// wrk with a Lua hook that validates every response
    Wrk,
    /// wrk without a hook, which detects only socket errors and error statuses
    WrkUnchecked,
}

impl GeneratorKind {
    /// Returns `BuiltIn` if wrk cannot run `case`: wrk cannot limit its rate, keep connections idle
    /// or restrict the TLS parameters.
    pub(crate) fn for_case(self, case: &Case) -> Self {
        let is_http = !matches!(case.traffic.request_kind, RequestKind::Redis);
        let is_plain_http = is_http && !case.traffic.tls && case.workload.repeat_count() == 1;
        let is_wrk_supported = case.metric == Metric::Cost && is_plain_http;
        if is_wrk_supported {
            self
        } else {
            Self::BuiltIn
        }
    }
}

/// A column's heading and its number of decimal places.
pub(crate) type Column = (&'static str, usize);

/// The column for the percentage of compute throughput retained under client load.
pub(crate) const COMPUTE_RETAINED_COLUMN: Column = ("Compute retained, %", 1);

/// The latency percentiles of undelayed requests, which are the first columns of
/// [`Metric::LatencyAtRate`].
pub(crate) const PERCENTILES: [f64; 6] = [50.0, 75.0, 90.0, 95.0, 99.0, 99.9];

/// Returns the columns of the values that [`run`] returns. Targets apply to the first column.
pub(crate) fn get_columns(metric: Metric) -> &'static [Column] {
    match metric {
        Metric::Cost => &[
            ("Cost, µs", 3),
            ("User, %", 0),
            ("Busy, %", 0),
            ("Requests/s", 0),
            ("p99, µs", 0),
        ],
        Metric::LatencyUnderCompute => &[
            ("p99, µs", 0),
            ("p99.9, µs", 0),
            ("Requests/s", 0),
            ("Jobs/s alone", 1),
            COMPUTE_RETAINED_COLUMN,
        ],
        Metric::LatencyAtRate(_) => &[
            ("p50, µs", 1),
            ("p75", 1),
            ("p90", 1),
            ("p95", 1),
            ("p99", 1),
            ("p99.9", 0),
            ("p50 of delayed requests", 0),
            ("Cost, µs", 2),
        ],
        Metric::IdleMemory => &[("Bytes per connection", 0)],
    }
}

pub(crate) fn run(
    fixture: &Fixture,
    program: Program,
    generator: GeneratorKind,
    duration: Duration,
) -> Result<Vec<f64>> {
    match fixture.case.metric {
        Metric::Cost => measure_cpu_cost(fixture, program, generator, duration),
        Metric::LatencyUnderCompute => measure_latency_under_compute(fixture, program, duration),
        Metric::LatencyAtRate(rate) => measure_latency_at_rate(fixture, program, rate, duration),
        Metric::IdleMemory => measure_idle_memory(fixture, program),
    }
}

fn measure_cpu_cost(
    fixture: &Fixture,
    program: Program,
    generator: GeneratorKind,
    duration: Duration,
) -> Result<Vec<f64>> {
    let server = fixture.start_server(program)?;
    let mut load = fixture.create_load_generator(&server)?;
    if generator == GeneratorKind::BuiltIn {
        load.open(fixture.case.traffic.connections)?;
        load.saturate(WARM_UP_DURATION)?;
    } else {
        // wrk opens its own connections; this connection fully validates one response first.
        load.open(1)?;
    }
    let before = CpuUsage::from_pid(server.pid())?;
    let stats = match generator {
        GeneratorKind::BuiltIn => load.saturate(duration)?,
        _ => wrk::run(fixture, &server, duration, generator == GeneratorKind::Wrk)?,
    };
    let after = CpuUsage::from_pid(server.pid())?;
    // Stop the server first: the side that closes first holds its port in TIME_WAIT for 60 s, and
    // the server uses only one port.
    drop(server);
    let cpu = after.total - before.total;
    let user = after.user_ticks - before.user_ticks;
    let kernel = after.kernel_ticks - before.kernel_ticks;
    Ok(vec![
        convert_to_micros(cpu) / stats.response_count as f64,
        100.0 * user / (user + kernel).max(1.0),
        100.0 * cpu.div_duration_f64(stats.elapsed),
        compute_request_rate(&stats),
        convert_to_micros(stats.p99),
    ])
}

fn measure_latency_at_rate(
    fixture: &Fixture,
    program: Program,
    rate: u32,
    duration: Duration,
) -> Result<Vec<f64>> {
    let server = fixture.start_server(program)?;
    let mut load = fixture.create_load_generator(&server)?;
    load.open(fixture.case.traffic.connections)?;
    load.run_at_rate(rate, WARM_UP_DURATION)?;
    let before = CpuUsage::from_pid(server.pid())?;
    let run = load.run_at_rate(rate, duration)?;
    let cpu = CpuUsage::from_pid(server.pid())?.total - before.total;
    drop(server);
    let get_percentile = |sorted: &[Duration], percent: f64| {
        convert_to_micros(sorted[(sorted.len() as f64 * percent / 100.0) as usize])
    };
    let mut measurements =
        Vec::from(PERCENTILES.map(|percent| get_percentile(&run.undelayed, percent)));
    let response_count = run.undelayed.len() + run.delayed.len();
    measurements.extend([
        get_percentile(&run.delayed, 50.0),
        convert_to_micros(cpu) / response_count as f64,
    ]);
    Ok(measurements)
}

fn measure_latency_under_compute(
    fixture: &Fixture,
    program: Program,
    duration: Duration,
) -> Result<Vec<f64>> {
    let server = fixture.start_server(program)?;
    sleep(duration);
    let baseline_job_rate = stop_and_get_job_rate(server)?;

    let server = fixture.start_server(program)?;
    let mut load = fixture.create_load_generator(&server)?;
    load.open(fixture.case.traffic.connections)?;
    let stats = load.run_with_delay(duration, CLIENT_REQUEST_DELAY)?;
    drop(load);
    let loaded_job_rate = stop_and_get_job_rate(server)?;
    Ok(vec![
        convert_to_micros(stats.p99),
        convert_to_micros(stats.p999),
        compute_request_rate(&stats),
        baseline_job_rate,
        100.0 * loaded_job_rate / baseline_job_rate,
    ])
}

fn stop_and_get_job_rate(server: Server) -> Result<f64> {
    let stdout = server.terminate()?;
    let rate = stdout.lines().find_map(|line| {
        let measurements = line
            .strip_prefix("compute jobs: ")?
            .strip_suffix(" seconds")?;
        let (jobs, seconds) = measurements.split_once(" in ")?;
        Some(jobs.parse::<f64>().ok()? / seconds.parse::<f64>().ok()?)
    });
    rate.filter(|rate| rate.is_normal()).with_context(|| {
        format!("expected `compute jobs: N in S seconds`, N > 0, but got {stdout:?}")
    })
}

fn measure_idle_memory(fixture: &Fixture, program: Program) -> Result<Vec<f64>> {
    let connections = fixture.case.traffic.connections;
    let server = fixture.start_server(program)?;
    let mut load = fixture.create_load_generator(&server)?;
    let read_idle_rss = || {
        sleep(WARM_UP_DURATION);
        read_resident_bytes(server.pid())
    };
    // The baseline includes one connection, to exclude allocations that all connections share.
    load.open(1)?;
    let before = read_idle_rss()?;
    load.open(connections)?;
    let after = read_idle_rss()?;
    // Fails if the server reduced its memory usage by closing connections.
    load.saturate(Duration::ZERO)?;
    drop(server);
    Ok(vec![(after - before) / connections as f64])
}

/// Converts `duration` to microseconds, or to NaN if it is `None`.
fn convert_to_micros(duration: impl Into<Option<Duration>>) -> f64 {
    duration
        .into()
        .map_or(f64::NAN, |duration| duration.as_secs_f64() * 1e6)
}

fn compute_request_rate(stats: &LoadStats) -> f64 {
    stats.response_count as f64 / stats.elapsed.as_secs_f64()
}
