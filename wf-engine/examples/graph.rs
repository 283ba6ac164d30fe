//! Runs a graph that is defined on the command line, and prints its trace as a waterfall.
//!
//! ```text
//! cargo run --example graph
//! cargo run --example graph -- fetch:20 left:30:fetch right:10:fetch merge:5:left,right --fail right
//! ```

use std::collections::HashMap;
use std::path::PathBuf;

use clap::Parser;
use wf::{Error, Graph, Task, ms};

const DEFAULT_JOBS: [&str; 6] = [
    "fetch:20",
    "compile:40:fetch",
    "lint:15:fetch",
    "docs:10:compile",
    "test:30:compile",
    "release:5:lint,docs,test",
];

/// Runs jobs in dependency order, and prints a waterfall.
#[derive(Parser)]
struct Args {
    /// NAME:MILLISECONDS[:DEPENDENCY,...], in any order
    #[arg(value_parser = Job::parse, default_values = DEFAULT_JOBS)]
    jobs: Vec<Job>,
    /// Injects a failure into this job
    #[arg(long, value_name = "NAME")]
    fail: Option<String>,
    /// Timeout for the entire graph, in milliseconds
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 10_000)]
    deadline: u64,
    /// Also writes the trace in Chrome JSON format, for Perfetto or chrome://tracing
    #[arg(long, value_name = "FILE")]
    chrome: Option<PathBuf>,
}

#[derive(Clone)]
struct Job {
    name: String,
    duration_ms: u64,
    dependencies: Vec<String>,
}

impl Job {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let mut fields = text
            .split([':', ','])
            .map(str::trim)
            .filter(|field| !field.is_empty());
        let (name, duration_ms) = (
            fields.next(),
            fields
                .next()
                .and_then(|duration_ms| duration_ms.parse().ok()),
        );
        let (name, duration_ms) = name
            .zip(duration_ms)
            .ok_or("expected NAME:MILLISECONDS[:DEPENDENCY,...]")?;
        let (name, dependencies) = (name.into(), fields.map(String::from).collect());
        Ok(Self {
            name,
            duration_ms,
            dependencies,
        })
    }

    async fn run(&self, should_fail: bool) -> wf::Result<()> {
        wf::sleep(ms(self.duration_ms)).await;
        if should_fail {
            Err(Error::other("injected by --fail"))
        } else {
            Ok(())
        }
    }
}

fn main() -> wf::Result<()> {
    let args = Args::parse();
    let mut graph = Graph::new();
    let mut nodes = HashMap::new();
    for job in &args.jobs {
        let should_fail = args.fail.as_ref() == Some(&job.name);
        if nodes
            .insert(
                &job.name,
                graph.node(job.name.clone(), job.run(should_fail)),
            )
            .is_some()
        {
            return Err(Error::other(format!("duplicate job name {:?}", job.name)));
        }
    }
    let find_node = |name| {
        nodes
            .get(name)
            .ok_or_else(|| Error::other(format!("unknown job {name:?}")))
    };
    args.fail.as_ref().map(find_node).transpose()?;
    for job in &args.jobs {
        for dependency in &job.dependencies {
            graph.order(find_node(dependency)?, find_node(&job.name)?);
        }
    }

    let (result, trace) = graph.run(()).timeout(ms(args.deadline)).traced().wait()?;
    print!("{trace}");
    if let Some(path) = &args.chrome {
        std::fs::write(path, trace.to_chrome_json())?;
    }
    result
}
