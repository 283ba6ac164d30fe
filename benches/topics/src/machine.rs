//! Linux utilities for benchmarks: CPU affinity, the descriptor limit and CPU clocks.

use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Resource, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The indices of the two cores that a benchmark uses.
#[derive(Clone, Copy, Debug)]
pub struct Cores {
    /// The core of the server or client under test.
    pub measured: usize,
    /// The core of the load generator and any backend.
    pub other: usize,
}

impl Cores {
    /// Returns the first two cores in this thread's affinity mask.
    ///
    /// # Panics
    ///
    /// If the mask contains fewer than two cores.
    pub fn choose() -> Self {
        let allowed = sched_getaffinity(None).expect("sched_getaffinity failed");
        let mut cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
        let pair = cores.next().zip(cores.next());
        let (measured, other) = pair.expect("the affinity mask must contain at least 2 cores");
        Self { measured, other }
    }
}

/// Runs `work` pinned to `cores`. Threads and processes that it spawns inherit that affinity.
pub fn run_on_cores<T>(cores: &[usize], work: impl FnOnce() -> T) -> T {
    let before = sched_getaffinity(None).expect("sched_getaffinity failed");
    let mut mask = CpuSet::new();
    cores.iter().for_each(|&core| mask.set(core));
    sched_setaffinity(None, &mask).expect("failed to set the CPU affinity");
    let result = work();
    sched_setaffinity(None, &before).expect("failed to restore the CPU affinity");
    result
}

/// Raises `RLIMIT_NOFILE` to its hard limit, which must allow `connections` sockets. Child
/// processes inherit it.
pub fn raise_descriptor_limit(connections: usize) -> io::Result<()> {
    let (mut limit, required_count) = (getrlimit(Resource::Nofile), connections as u64 + 512);
    if limit
        .maximum
        .is_some_and(|maximum| maximum < required_count)
    {
        let message = format!("the RLIMIT_NOFILE hard limit is less than {required_count}");
        return Err(io::Error::other(message));
    }
    limit.current = limit.maximum;
    Ok(setrlimit(Resource::Nofile, limit)?)
}

/// Returns this process's user CPU time, which is sampled at clock ticks.
pub fn get_user_cpu_time() -> Duration {
    let mut usage = libc::rusage::default();
    // SAFETY: `usage` is a valid, writable `rusage`.
    let code = unsafe { libc::getrusage(libc::RUSAGE_SELF, &mut usage) };
    assert_eq!(code, 0, "{}", io::Error::last_os_error());
    let time = usage.ru_utime;
    Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000)
}

/// Returns this process's CPU time, user plus kernel.
pub fn get_total_cpu_time() -> Duration {
    read_clock(libc::CLOCK_PROCESS_CPUTIME_ID).expect("failed to read the process CPU clock")
}

/// Returns the CPU time that this process's other threads consume while `work` runs.
pub fn measure_other_threads_cpu(work: impl FnOnce()) -> Duration {
    let read_cpu_time = || {
        let thread_time =
            read_clock(libc::CLOCK_THREAD_CPUTIME_ID).expect("failed to read the thread CPU clock");
        get_total_cpu_time() - thread_time
    };
    let before = read_cpu_time();
    work();
    read_cpu_time() - before
}

/// Returns the user plus kernel CPU time of process `pid`, including threads that have exited.
pub fn get_process_cpu_time(pid: u32) -> io::Result<Duration> {
    let mut id = 0;
    // SAFETY: `id` is a valid, writable `clockid_t`.
    match unsafe { libc::clock_getcpuclockid(pid.cast_signed(), &mut id) } {
        0 => read_clock(id),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

fn read_clock(id: libc::clockid_t) -> io::Result<Duration> {
    let mut time = libc::timespec::default();
    // SAFETY: `time` is a valid, writable `timespec`.
    match unsafe { libc::clock_gettime(id, &mut time) } {
        0 => Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32)),
        _ => Err(io::Error::last_os_error()),
    }
}

/// A child process of the same executable that runs a server, so that the server's CPU time is not
/// attributed to the client. It exits when this value is dropped or the parent exits.
#[derive(Debug)]
pub struct Backend {
    child: Child,
    /// The text that the child printed at startup, such as its listen address.
    pub startup_info: String,
}

impl Backend {
    /// Spawns the child on `core`. Call this first in `main`: in the child it runs `serve` and
    /// never returns. `serve` returns the server handle to keep alive and the `startup_info`.
    pub fn start<T>(core: usize, serve: impl FnOnce() -> (T, String)) -> Self {
        const BACKEND_VARIABLE: &str = "WF_BENCH_BACKEND";
        if std::env::var_os(BACKEND_VARIABLE).is_some() {
            let (_server, startup_info) = run_on_cores(&[core], serve);
            println!("{startup_info}\0");
            io::stdin().lines().count();
            std::process::exit(0);
        }
        let mut command = Command::new(std::env::current_exe().expect("current_exe failed"));
        let command = command.env(BACKEND_VARIABLE, "1").stdin(Stdio::piped());
        let mut child = command
            .stdout(Stdio::piped())
            .spawn()
            .expect("failed to spawn the backend");
        let output = BufReader::new(child.stdout.take().expect("stdout is not piped"));
        let startup_info = output.split(0).next().and_then(Result::ok);
        let startup_info =
            String::from_utf8_lossy(&startup_info.expect("the backend exited during startup"))
                .into();
        Self {
            child,
            startup_info,
        }
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        // `wait` first closes the child's stdin, which makes the child exit.
        let _ = self.child.wait();
    }
}
