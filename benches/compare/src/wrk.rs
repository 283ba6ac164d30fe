//! Runs wrk as the load generator, to cross-check the built-in generator.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::fixture::{Fixture, Server, capture_stdout, find_program};
use crate::load::LoadStats;

/// Each wrk thread has a separate Lua state, so `done` sums the threads' mismatch counts.
const SCRIPT: &str = r#"
local threads = {}
mismatches = 0
function setup(thread) table.insert(threads, thread) end
function init(args)
  local requests = args[1]
  request = function() return requests end
  if args[2] == "true" then
    local expected = io.open("expected"):read("*a")
    response = function(status, _, body)
      if status ~= 200 or body ~= expected then mismatches = mismatches + 1 end
    end
  end
end
function done(summary, latency)
  local e = summary.errors
  local error_count = e.connect + e.read + e.write + e.status + e.timeout
  for _, thread in ipairs(threads) do error_count = error_count + thread:get("mismatches") end
  print(string.format("stats %d %d %d %d",
    error_count, summary.requests, summary.duration, latency:percentile(99)))
end
"#;

/// Runs wrk against `server` for `duration`, rounded up to an integer number of seconds. Without
/// `check_bodies`, wrk detects only socket errors and statuses of 400 or higher.
pub(crate) fn run(
    fixture: &Fixture,
    server: &Server,
    duration: Duration,
    check_bodies: bool,
) -> Result<LoadStats> {
    let traffic = fixture.case.traffic;
    fs::write(fixture.directory().join("load.lua"), SCRIPT)?;
    fs::write(
        fixture.directory().join("expected"),
        fixture.case.workload.create_body(),
    )?;
    let report = capture_stdout(
        find_program("wrk")?
            .current_dir(fixture.directory())
            .args(["--threads=1", "--script=load.lua", "--timeout=10s"])
            .arg(format!("--connections={}", traffic.connections))
            .arg(format!("--duration={}s", duration.as_secs_f64().ceil()))
            .arg(format!(
                "http://{}{}",
                server.address, fixture.case.traffic.path
            ))
            .args([
                "--",
                &traffic.encode_requests(server.address),
                &check_bodies.to_string(),
            ]),
    )?;
    let measurements = report.lines().find_map(|line| {
        let numbers = line
            .strip_prefix("stats ")?
            .split(' ')
            .map(|field| field.parse().ok());
        <[u64; 4]>::try_from(numbers.collect::<Option<Vec<_>>>()?).ok()
    });
    let [error_count, response_count, elapsed, p99] =
        measurements.with_context(|| format!("wrk printed no stats:\n{report}"))?;
    ensure!(
        error_count == 0 && response_count > 0,
        "wrk reported {error_count} invalid responses or socket errors:\n{report}"
    );
    Ok(LoadStats {
        response_count: response_count.try_into()?,
        elapsed: Duration::from_micros(elapsed),
        // wrk reports zero for all percentiles when requests are pipelined.
        p99: (traffic.pipeline == 1).then(|| Duration::from_micros(p99)),
        p999: None,
    })
}
