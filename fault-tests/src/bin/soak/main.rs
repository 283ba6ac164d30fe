//! Calls every protocol continuously while backends are killed and restarted.
//!
//! The run is a sequence of rounds. Each round kills and restarts every backend process under load,
//! after which every scenario must succeed again. Calls to in-process wf servers continue
//! throughout, so the memory and descriptor checks cover both clients and servers.

mod backend_process;
mod traffic;

use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{io, thread};

use clap::Parser;
use wf::{Error, Result, Runtime, ms};
use wf_fault_tests::scenarios::SCENARIOS;
use wf_fault_tests::{Backend, BackendKind};
use wf_testkit::usage::{count_open_descriptors, read_resident_bytes};

use backend_process::BackendProcess;
use traffic::LoadGenerator;

/// Allowed memory growth from the second quarter of a run to the last, in KiB.
const MEMORY_TOLERANCE_KIB: usize = 2048;
/// Allowed growth in open descriptors over the same interval. Pool sizes vary with load.
const DESCRIPTOR_TOLERANCE: usize = 32;
/// Timeout for a scenario to succeed again after a round's restarts.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(60);

/// Calls every protocol on loopback while backends are killed and restarted. Fails on an incorrect
/// response, on a scenario that does not recover, or on growth in memory or descriptors.
#[derive(Parser)]
struct Args {
    /// Minimum duration. The current round always completes, and at least four rounds run.
    #[arg(long, default_value_t = 600)]
    seconds: u64,
    /// Run one backend until EOF on standard input.
    #[arg(long, hide = true, requires = "listen")]
    serve: Option<BackendKind>,
    #[arg(long, hide = true)]
    listen: Option<String>,
}

/// Minimum resource usage during a round. The minimum excludes in-flight calls.
#[derive(Clone, Copy)]
struct ResourceUsage {
    resident_kib: usize,
    descriptor_count: usize,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let result = match args.serve.zip(args.listen) {
        Some((kind, listen)) => run_backend(kind, &listen),
        None => run_soak(Duration::from_secs(args.seconds)),
    };
    result.map_or_else(
        |error| {
            eprintln!("soak: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run_backend(kind: BackendKind, listen: &str) -> Result<()> {
    Runtime::builder().pollers(1).build_global()?;
    let _server = Backend::start_in_process(kind, listen, Default::default())?;
    io::read_to_string(io::stdin())?;
    Ok(())
}

fn run_soak(duration: Duration) -> Result<()> {
    Runtime::builder().pollers(2).build_global()?;
    let (mut processes, mut local_backends, mut generators) = (Vec::new(), Vec::new(), Vec::new());
    for &kind in <BackendKind as clap::ValueEnum>::value_variants() {
        let process = BackendProcess::start(kind);
        // The mock Kafka broker retains every record, which would be reported as a leak.
        let local_backend = match kind {
            BackendKind::Kafka => None,
            _ => Backend::start_in_process(kind, "127.0.0.1:0", Default::default())?,
        };
        for scenario in SCENARIOS.iter().filter(|scenario| scenario.kind == kind) {
            if let Some(process) = &process {
                generators.push(LoadGenerator::start(
                    scenario,
                    process.name(),
                    process.address(),
                )?);
            }
            if let Some(local_backend) = &local_backend {
                generators.push(LoadGenerator::start(
                    scenario,
                    "wf, not killed",
                    local_backend.address(),
                )?);
            }
        }
        processes.extend(process);
        local_backends.extend(local_backend);
    }

    let (start_time, mut rounds) = (Instant::now(), Vec::new());
    let mut result = Ok(());
    while result.is_ok() && (start_time.elapsed() < duration || rounds.len() < 4) {
        result = run_round(&mut processes, &generators, duration).map(|usage| rounds.push(usage));
    }
    traffic::print_report(&generators);
    let (round_count, seconds) = (rounds.len(), start_time.elapsed().as_secs());
    println!(
        "{round_count} rounds in {seconds} s, {} kills",
        round_count * processes.len()
    );
    result?;
    let memory_result = check_growth(
        "KiB of memory",
        &rounds,
        |usage| usage.resident_kib,
        MEMORY_TOLERANCE_KIB,
    );
    let descriptor_result = check_growth(
        "descriptors",
        &rounds,
        |usage| usage.descriptor_count,
        DESCRIPTOR_TOLERANCE,
    );
    memory_result
        .and(descriptor_result)
        .map(|()| println!("passed"))
}

fn run_round(
    processes: &mut [BackendProcess],
    generators: &[LoadGenerator],
    duration: Duration,
) -> Result<ResourceUsage> {
    fastrand::shuffle(processes);
    for process in processes {
        process.kill();
        // The downtime ranges from 0 to 361 ms; the longer ones trigger client backoff.
        thread::sleep(ms(fastrand::u64(..20).pow(2)));
        process.restart();
    }
    let (restart_time, initial_counts) = (
        Instant::now(),
        Vec::from_iter(generators.iter().map(LoadGenerator::success_count)),
    );
    let min_steady_time = (duration / 20).min(Duration::from_secs(10));
    let (mut resident_kib, mut descriptor_count) = (usize::MAX, usize::MAX);
    loop {
        thread::sleep(ms(100));
        resident_kib = resident_kib.min(read_resident_bytes() / 1024);
        descriptor_count = descriptor_count.min(count_open_descriptors());
        generators
            .iter()
            .try_for_each(LoadGenerator::check_responses)?;
        let mut progress = generators.iter().zip(&initial_counts);
        match progress.find(|(generator, initial_count)| {
            generator.success_count() < *initial_count + 2 * traffic::CONCURRENCY
        }) {
            Some((generator, _)) if restart_time.elapsed() > RECOVERY_TIMEOUT => {
                return Err(generator.to_recovery_error());
            }
            None if restart_time.elapsed() > min_steady_time => break,
            _ => {}
        }
    }
    Ok(ResourceUsage {
        resident_kib,
        descriptor_count,
    })
}

/// Fails if the mean of `metric` grows by more than `tolerance` from the second quarter of `rounds`
/// to the last. The first quarter is the warm-up.
fn check_growth(
    unit: &str,
    rounds: &[ResourceUsage],
    metric: fn(&ResourceUsage) -> usize,
    tolerance: usize,
) -> Result<()> {
    let quarters = [0, 1, 2, 3].map(|index| {
        let quarter = &rounds[rounds.len() * index / 4..rounds.len() * (index + 1) / 4];
        quarter.iter().map(metric).sum::<usize>() / quarter.len()
    });
    println!("{unit}, by quarter: {quarters:?}");
    match quarters[3].saturating_sub(quarters[1]) {
        growth if growth > tolerance => Err(Error::other(format!(
            "usage grew by {growth} {unit}; the tolerance is {tolerance}"
        ))),
        _ => Ok(()),
    }
}
