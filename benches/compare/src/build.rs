//! Builds the executables that the selected cases run.
//!
//! wf's servers, the peer servers and the topics are built by separate Cargo invocations, so that
//! Cargo does not unify their dependencies' features.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::case::{Case, Program, ServerSpec, Workload};
use crate::topics::Topic;

pub(crate) fn build_executables(
    cases: &[(&Case, Vec<&ServerSpec>)],
    topics: &[&Topic],
) -> Result<()> {
    let (mut wf_servers, mut needs_peers) = (BTreeSet::new(), false);
    for (case, servers) in cases {
        needs_peers |= matches!(case.workload, Workload::Proxy(_));
        for server in servers {
            match server.1 {
                Program::Example(name) | Program::TwoPollers(name) | Program::TwoCores(name) => {
                    wf_servers.extend(["--package=wf-engine".into(), format!("--example={name}")]);
                }
                Program::Subject(_) => {
                    wf_servers
                        .extend(["--package=wf-subjects", "--bin=wf-subjects"].map(String::from));
                }
                Program::Peer(_) => needs_peers = true,
                Program::Nginx | Program::NginxReopening | Program::Redis => {}
            }
        }
    }
    let peers = BTreeSet::from_iter(needs_peers.then(|| "--package=wf-peers".into()));
    let topics = topics.iter().flat_map(|topic| {
        [
            "--package=wf-bench".into(),
            format!("--features={}", topic.binary),
            format!("--bin={}", topic.binary),
        ]
    });
    let builds = [wf_servers, peers, topics.collect()];
    builds
        .iter()
        .filter(|arguments| !arguments.is_empty())
        .try_for_each(run_cargo_build)
}

fn run_cargo_build(arguments: &BTreeSet<String>) -> Result<()> {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    // `cargo run` sets these variables, which would rerun the build scripts that track them.
    for (variable, _) in std::env::vars_os() {
        let text = variable.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(variable);
        }
    }
    let status = cargo
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
        .args(["build", "--release"])
        .args(arguments)
        .status()
        .context("cannot run cargo")?;
    ensure!(status.success(), "cannot build {arguments:?}");
    Ok(())
}
