//! Measures task wakeup latency while 5 ms jobs saturate every core. Run it under `taskset -c 0`;
//! the thread that wakes the task then pins itself to the other cores.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tokio::runtime::Runtime;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use wf_bench::compare;

const PING_COUNT: usize = 500;

pub(crate) fn run(tokio: &Runtime) {
    let core_count = thread::available_parallelism().map_or(1, usize::from);
    let mut measure_wf = || {
        let submit_jobs = || async {
            loop {
                wf_exec::go("flood", run_busy_loop).await.unwrap();
            }
        };
        let _load_tasks: Vec<_> = (0..2 * core_count)
            .map(|_| wf_poller::spawn(submit_jobs()).abort_on_drop())
            .collect();
        measure_p99_latency(|pings, delays| {
            wf_poller::spawn(report_latencies(pings, delays)).detach()
        })
    };
    let mut measure_tokio = || {
        let stop = Arc::new(AtomicBool::new(false));
        for _ in 0..core_count {
            let stop = stop.clone();
            tokio.spawn_blocking(move || {
                while !stop.load(Relaxed) {
                    run_busy_loop();
                }
            });
        }
        let p99 =
            measure_p99_latency(|pings, delays| drop(tokio.spawn(report_latencies(pings, delays))));
        stop.store(true, Relaxed);
        p99
    };
    compare(
        "busy: p99 wakeup latency with 5 ms jobs",
        1,
        &mut [("wf", &mut measure_wf), ("tokio", &mut measure_tokio)],
    );
}

fn run_busy_loop() {
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(5) {}
}

async fn report_latencies(mut pings: UnboundedReceiver<Instant>, delays: mpsc::Sender<Duration>) {
    while let Some(sent) = pings.recv().await {
        delays.send(sent.elapsed()).unwrap();
    }
}

fn measure_p99_latency(
    spawn: impl FnOnce(UnboundedReceiver<Instant>, mpsc::Sender<Duration>),
) -> Duration {
    let ((ping, pings), (delay, delays)) = (unbounded_channel(), mpsc::channel());
    spawn(pings, delay);
    let measure = move |_| {
        thread::sleep(Duration::from_micros(300));
        ping.send(Instant::now()).unwrap();
        delays.recv().unwrap()
    };
    let send_pings = move || {
        let (current_cores, mut other_cores) = (sched_getaffinity(None).unwrap(), CpuSet::new());
        (0..CpuSet::MAX_CPU)
            .filter(|&cpu| !current_cores.is_set(cpu))
            .for_each(|cpu| other_cores.set(cpu));
        // This fails if there is no other core; the thread then keeps its affinity.
        let _ = sched_setaffinity(None, &other_cores);
        Vec::from_iter((0..PING_COUNT).map(measure))
    };
    let mut delays = thread::spawn(send_pings).join().unwrap();
    delays.sort();
    delays[PING_COUNT * 99 / 100]
}
