//! Measures a client call through each of wf's interfaces and through its peers.
//!
//! A run starts a fixed number of workers, each of which makes sequential calls for a fixed
//! duration. Each call receives a sequence number, and panics on an incorrect result.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use wf_task::Task;

use crate::interleave;
use crate::machine::{get_total_cpu_time, get_user_cpu_time};

const RUN_DURATION: Duration = Duration::from_millis(80);
/// User CPU time is sampled at clock ticks, so measuring it requires a longer run.
const USER_CPU_RUN_DURATION: Duration = Duration::from_millis(400);

/// A single-threaded tokio runtime. It inherits the CPU affinity of the first thread that accesses
/// it.
pub static TOKIO: LazyLock<tokio::runtime::Handle> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder
        .enable_all()
        .build()
        .expect("failed to build the tokio runtime");
    let handle = runtime.handle().clone();
    thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    handle
});

/// An asynchronous call that takes a sequence number.
pub trait Call: Fn(usize) -> Self::Future + Copy + Send + 'static {
    /// The call's future, which panics on an incorrect result.
    type Future: Future<Output = ()> + Send + 'static;
}

impl<C, F> Call for C
where
    C: Fn(usize) -> F + Copy + Send + 'static,
    F: Future<Output = ()> + Send + 'static,
{
    type Future = F;
}

/// A blocking call that takes a sequence number.
pub trait BlockingCall: Fn(usize) + Copy + Send + 'static {}

impl<C: Fn(usize) + Copy + Send + 'static> BlockingCall for C {}

/// A label and a function that starts one worker.
pub struct Caller(&'static str, Box<dyn Fn(Worker)>);

impl std::fmt::Debug for Caller {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0)
    }
}

impl Caller {
    /// Spawns each worker as a wf task that awaits `call`.
    pub fn on_wf(name: &'static str, call: impl Call) -> Self {
        Self::new(name, move |worker| {
            wf_poller::spawn(worker.run(call)).detach()
        })
    }

    /// Spawns each worker as a task on [`TOKIO`] that awaits `call`.
    pub fn on_tokio(name: &'static str, call: impl Call) -> Self {
        Self::new(name, move |worker| drop(TOKIO.spawn(worker.run(call))))
    }

    /// Spawns each worker as a thread that invokes `call`.
    pub fn on_threads(name: &'static str, call: impl BlockingCall) -> Self {
        Self::new(name, move |mut worker| {
            thread::spawn(move || {
                worker.by_ref().for_each(call);
                worker.finish();
            });
        })
    }

    /// Starts each `call` from the completion callback of the previous call.
    fn with_callbacks(name: &'static str, call: impl Call) -> Self {
        Self::new(name, move |worker| worker.chain_calls(call))
    }

    fn new(name: &'static str, start: impl Fn(Worker) + 'static) -> Self {
        Self(name, Box::new(start))
    }

    /// Returns the total CPU time, wall time and user CPU time, in nanoseconds per unit.
    fn run(&self, worker_count: usize, duration: Duration, unit_count: usize) -> [f64; 3] {
        let (stop, (count_sender, counts)) = (Arc::new(AtomicBool::new(false)), mpsc::channel());
        let start = Instant::now();
        let read_clocks = || [get_total_cpu_time(), start.elapsed(), get_user_cpu_time()];
        let before = read_clocks();
        for index in 0..worker_count {
            self.1(Worker {
                first_number: index * 7919,
                call_count: 0,
                stop: stop.clone(),
                count_sender: count_sender.clone(),
            });
        }
        drop(count_sender);
        thread::sleep(duration);
        stop.store(true, Relaxed);
        let counts: Vec<usize> = counts.iter().collect();
        let after = read_clocks();
        assert_eq!(
            counts.len(),
            worker_count,
            "a worker of {} panicked",
            self.0
        );
        let unit_count = (counts.iter().sum::<usize>() * unit_count) as f64;
        [0, 1, 2].map(|metric| (after[metric] - before[metric]).as_nanos() as f64 / unit_count)
    }
}

/// An iterator over call sequence numbers. A worker that panics never sends its call count.
struct Worker {
    first_number: usize,
    call_count: usize,
    stop: Arc<AtomicBool>,
    count_sender: mpsc::Sender<usize>,
}

impl Iterator for Worker {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        (self.call_count == 0 || !self.stop.load(Relaxed)).then(|| {
            self.call_count += 1;
            self.first_number + self.call_count
        })
    }
}

impl Worker {
    async fn run(mut self, call: impl Call) {
        for number in &mut self {
            call(number).await;
        }
        self.finish();
    }

    fn chain_calls(mut self, call: impl Call) {
        let Some(number) = self.next() else {
            return self.finish();
        };
        call(number).start(move |result| {
            result.expect("the call failed");
            self.chain_calls(call);
        });
    }

    fn finish(self) {
        self.count_sender
            .send(self.call_count)
            .expect("the count receiver was dropped");
    }
}

/// Prints the CPU time and wall time per unit, such as a row. Each call processes `unit_count`
/// units.
pub fn compare(case: &str, worker_count: usize, unit_count: usize, callers: &[&Caller]) {
    let case = format!("{case}, {worker_count} in flight");
    interleave(
        &case,
        [": CPU", ": wall"],
        &collect_names(callers),
        |index| {
            let [cpu, wall, _] = callers[index].run(worker_count, RUN_DURATION, unit_count);
            [cpu, wall]
        },
    );
}

/// Prints the CPU time, wall time and user CPU time per call, at 1, 64 and 1,000 calls in flight.
pub fn compare_user_cpu(case: &str, callers: &[&Caller]) {
    for worker_count in [1, 64, 1000] {
        let case = format!("{case}, {worker_count} in flight");
        let metrics = [": CPU", ": wall", ": user CPU"];
        interleave(&case, metrics, &collect_names(callers), |index| {
            callers[index].run(worker_count, USER_CPU_RUN_DURATION, 1)
        });
    }
}

fn collect_names(callers: &[&Caller]) -> Vec<&'static str> {
    callers.iter().map(|caller| caller.0).collect()
}

/// Measures `wf_call` through each interface. The asynchronous interfaces are compared with
/// `async_peer`, and the blocking interfaces with `blocking`.
pub fn compare_interfaces(
    case: &str,
    wf_call: impl Call,
    async_peer: &Caller,
    (name, blocking): (&'static str, impl BlockingCall),
) {
    let wait_for_call = move |number| wf_call(number).wait().expect("the call failed");
    let wf_pool_call = move |number| async move {
        let job = wf_exec::blocking(move || wait_for_call(number));
        job.await.expect("the blocking job failed");
    };
    let peer_pool_call = move |number| async move {
        let job = tokio::task::spawn_blocking(move || blocking(number));
        job.await.expect("the blocking job failed");
    };
    let thread_peer = Caller::on_threads(name, blocking);
    let pool_peer = Caller::on_tokio(name, peer_pool_call);
    for (interface, wf_call, peer) in [
        ("await", Caller::on_wf("wf", wf_call), async_peer),
        (
            "callback",
            Caller::with_callbacks("wf", wf_call),
            async_peer,
        ),
        ("from tokio", Caller::on_tokio("wf", wf_call), async_peer),
        (
            ".wait()",
            Caller::on_threads("wf", wait_for_call),
            &thread_peer,
        ),
        (
            "handler pool",
            Caller::on_wf("wf", wf_pool_call),
            &pool_peer,
        ),
    ] {
        for worker_count in [1, 32] {
            let case = format!("interface: {case}, {interface}");
            compare(&case, worker_count, 1, &[&wf_call, peer]);
        }
    }
}

/// Leaks `value`, so that calls can borrow it with a `'static` lifetime.
pub fn leak_value<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}
