//! Benchmarks wf against its peers, and prints a Markdown table for each case. `benches/README.md`
//! describes the method.
//!
//! A failed case prints no measurements. The remaining cases still run, and the exit status is
//! non-zero. A missed target is not a failure.

mod build;
mod case;
mod cases;
mod check;
mod connection;
mod fixture;
mod load;
mod machine;
mod measure;
mod nginx;
mod plot;
mod report;
mod topics;
mod traffic;
mod wrk;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use wf_bench::machine::{Cores, raise_descriptor_limit, run_on_cores};

use case::{Case, Metric, ServerSpec, matches_selector};
use cases::CASES;
use fixture::Fixture;
use measure::GeneratorKind;
use report::Row;
use topics::TOPICS;

/// Benchmarks wf against its peers.
#[derive(Parser)]
struct Options {
    /// Cases or families to run, such as t3, t14, t14-tls, or targets for t1 to t14 [default: all]
    cases: Vec<String>,
    /// Run only these servers, such as wf,floor
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// Number of runs per server; the median is reported
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Duration of each run in seconds
    #[arg(long, default_value = "1", value_parser = parse_run_duration)]
    seconds: Duration,
    /// Load generator for the plain HTTP CPU cost cases
    #[arg(long, value_enum, default_value = "built-in")]
    load: GeneratorKind,
    /// Skip the build and use the existing executables
    #[arg(long)]
    no_build: bool,
    /// Build the executables and exit
    #[arg(long, conflicts_with = "no_build")]
    build_only: bool,
    /// Write an SVG plot of each curve to this directory
    #[arg(long, value_name = "DIRECTORY")]
    plots: Option<PathBuf>,
    /// List the cases and their servers and exit
    #[arg(long)]
    list: bool,
}

fn main() -> ExitCode {
    if let Err(error) = run(&Options::parse()) {
        eprintln!("wf-compare: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run(options: &Options) -> Result<()> {
    for selector in &options.cases {
        let names = CASES.iter().map(|case| case.name);
        let mut names = names.chain(TOPICS.iter().map(|topic| topic.name));
        ensure!(
            names.any(|name| matches_selector(name, selector)),
            "unknown case {selector}; see --list"
        );
    }
    let cases = options.select_cases()?;
    let topics = TOPICS
        .iter()
        .filter(|topic| options.only.is_empty() && options.is_case_selected(topic.name));
    let topics: Vec<_> = topics.collect();
    if options.list {
        for (case, servers) in cases {
            let names: Vec<_> = servers.iter().map(|server| server.0).collect();
            println!("{} ({})", report::format_heading(case), names.join(", "));
        }
        topics
            .iter()
            .for_each(|topic| println!("{}", topic.format_heading()));
        return Ok(());
    }
    ensure!(!cfg!(debug_assertions), "build the harness with --release");
    if !options.no_build {
        build::build_executables(&cases, &topics)?;
    }
    if options.build_only {
        return Ok(());
    }
    let mut summary = Summary::default();
    for (case, servers) in &cases {
        summary.run_and_record(case.name, &report::format_heading(case), || {
            options.run_case(case, servers)
        });
    }
    for topic in topics {
        summary.run_and_record(topic.name, &topic.format_heading(), || topic.run());
    }
    summary.print()
}

/// The outcome of each case.
#[derive(Default)]
struct Summary {
    rows: Vec<Vec<String>>,
    failed: Vec<&'static str>,
}

impl Summary {
    /// Prints the table that `run` returns, and records the numbers of met and missed targets.
    fn run_and_record(
        &mut self,
        name: &'static str,
        heading: &str,
        run: impl FnOnce() -> Result<String>,
    ) {
        println!("### {heading}\n");
        let start = Instant::now();
        let outcome = match run() {
            Ok(table) => {
                println!("{table}");
                let [met, missed] =
                    [": met", report::MISSED].map(|marker| table.matches(marker).count());
                match (met, missed) {
                    (0, 0) => "no target".into(),
                    (_, 0) => "met".into(),
                    _ => format!("{} {missed} of {}", report::MISSED, met + missed),
                }
            }
            Err(error) => {
                println!("**Failed:** {error:#}\n");
                self.failed.push(name);
                "**failed**".into()
            }
        };
        let seconds = format!("{:.0}", start.elapsed().as_secs_f64());
        self.rows.push(vec![name.into(), outcome, seconds]);
    }

    fn print(&self) -> Result<()> {
        if self.rows.len() > 1 {
            let table = report::format_markdown(&["Case", "Targets", "Duration, s"], &self.rows);
            println!("### Summary\n\n{table}");
        }
        ensure!(
            self.failed.is_empty(),
            "these cases failed: {}",
            self.failed.join(", ")
        );
        Ok(())
    }
}

impl Options {
    fn is_case_selected(&self, name: &str) -> bool {
        self.cases.is_empty()
            || self
                .cases
                .iter()
                .any(|selector| matches_selector(name, selector))
    }

    fn select_cases(&self) -> Result<Vec<(&'static Case, Vec<&'static ServerSpec>)>> {
        let cases = CASES.iter().filter(|case| self.is_case_selected(case.name));
        for name in &self.only {
            let mut servers = cases.clone().flat_map(|case| case.servers);
            let is_known = servers.any(|server| name.eq_ignore_ascii_case(server.0));
            ensure!(
                is_known,
                "the selected cases have no server named {name}; see --list"
            );
        }
        let is_server_selected = |server: &&ServerSpec| {
            self.only.is_empty()
                || self
                    .only
                    .iter()
                    .any(|name| name.eq_ignore_ascii_case(server.0))
        };
        let selected = cases.map(|case| {
            (
                case,
                Vec::from_iter(case.servers.iter().filter(is_server_selected)),
            )
        });
        Ok(selected
            .filter(|(_, servers)| !servers.is_empty())
            .collect())
    }

    /// Runs `case`, writes its plot if `--plots` is set, and returns its Markdown table.
    fn run_case(&self, case: &Case, servers: &[&'static ServerSpec]) -> Result<String> {
        let file = self
            .plots
            .as_ref()
            .map(|directory| directory.join(case.name).with_extension("svg"));
        let Some((axis, points)) = case.sweep else {
            let rows = self.compare_servers(*case, servers)?;
            if let (Some(file), Metric::LatencyAtRate(rate)) = (file, case.metric) {
                plot::draw_latency(&file, rate, &rows)?;
            }
            return Ok(report::format_table(case, &rows));
        };
        let measure_point = |&point| {
            Ok((
                point,
                self.compare_servers(case.with_point(axis, point), servers)?,
            ))
        };
        let points = points
            .iter()
            .map(measure_point)
            .collect::<Result<Vec<_>>>()?;
        if let Some(file) = file {
            plot::draw_curve(&file, case, axis, &points)?;
        }
        Ok(report::format_curve(case, axis, &points))
    }

    fn compare_servers(&self, case: Case, servers: &[&'static ServerSpec]) -> Result<Vec<Row>> {
        raise_descriptor_limit(case.traffic.connections)?;
        let (generator, cores) = (self.load.for_case(&case), Cores::choose());
        let mut rows = Vec::from_iter(servers.iter().map(|&server| Row {
            server,
            runs: Vec::new(),
        }));
        run_on_cores(&[cores.other], || {
            let fixture = Fixture::new(case, cores)?;
            for _ in 0..self.runs {
                for Row { server, runs } in &mut rows {
                    let measurements = measure::run(&fixture, server.1, generator, self.seconds);
                    runs.push(measurements.context(server.0)?);
                }
            }
            Ok(rows)
        })
    }
}

/// Parses `--seconds`. The upper bound also limits the number of latency samples that a run stores.
fn parse_run_duration(text: &str) -> Result<Duration> {
    let seconds: f64 = text.parse()?;
    ensure!(
        (0.01..=120.0).contains(&seconds),
        "--seconds must be between 0.01 and 120, got {seconds}"
    );
    Ok(Duration::from_secs_f64(seconds))
}
