//! Reads the CPU and memory usage of another process.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use wf_bench::machine::get_process_cpu_time;

/// The CPU usage of a process, including threads that have exited.
pub(crate) struct CpuUsage {
    /// User plus kernel time from the scheduler's accounting, with nanosecond resolution.
    pub(crate) total: Duration,
    /// User time in clock ticks. The division between user and kernel time is sampled.
    pub(crate) user_ticks: f64,
    pub(crate) kernel_ticks: f64,
}

impl CpuUsage {
    pub(crate) fn from_pid(pid: u32) -> Result<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
        // Field 2 is the command name in parentheses, which may contain spaces.
        let fields_after_name = stat.rsplit(") ").next().unwrap_or_default();
        let parse_field = |number: usize| {
            let text = fields_after_name.split(' ').nth(number - 3);
            text.and_then(|text| text.parse().ok())
                .with_context(|| format!("cannot parse field {number} of /proc/{pid}/stat"))
        };
        Ok(Self {
            total: get_process_cpu_time(pid)?,
            user_ticks: parse_field(14)?,
            kernel_ticks: parse_field(15)?,
        })
    }
}

/// Returns the resident set size of process `pid`, from its page tables. `VmRSS` in
/// `/proc/PID/status` is only an estimate.
pub(crate) fn read_resident_bytes(pid: u32) -> Result<f64> {
    let maps = fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
    let size = maps
        .lines()
        .find_map(|line| line.strip_prefix("Rss:")?.strip_suffix("kB"));
    Ok(size
        .context("smaps_rollup has no Rss")?
        .trim()
        .parse::<f64>()?
        * 1024.0)
}
