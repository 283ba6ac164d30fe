//! The in-process benchmarks and their targets. Each entry selects cases from one binary of the
//! `wf-bench` package; this module parses its output and evaluates the targets.

use std::process::Command;

use anyhow::{Result, ensure};
use wf_bench::{ResultLine, matches_pattern};

use crate::case::Target::{self, AtMost, Unset};
use crate::fixture::capture_stdout;
use crate::report::{evaluate_target, format_markdown};

pub(crate) struct Topic {
    pub(crate) name: &'static str,
    pub(crate) binary: &'static str,
    /// The patterns that select cases from the binary.
    patterns: &'static [&'static str],
    /// The target of the first pattern that matches `CASE | PEER` applies.
    targets: &'static [(&'static str, Target)],
}

const HALF_PEER_COST: &[(&str, Target)] = &[("", AtMost(0.5))];
const AT_MOST_PEER_COST: &[(&str, Target)] = &[("", AtMost(1.0))];
const CLIENT_TARGETS: &[(&str, Target)] =
    &[(" 1 in flight", AtMost(1.0)), ("user CPU", AtMost(0.5))];
const CALL_PATTERNS: &[&str] = &["interface:", "shape:"];

pub(crate) const TOPICS: &[Topic] = &[
    create_topic("t7", "exec", &["T7"], &[("", AtMost(1.0 / 15.0))]),
    create_topic("t8", "flows", &["T8 parallel"], &[("", AtMost(1.0 / 7.0))]),
    create_topic("t9", "flows", &["T9 graph"], &[("", AtMost(0.2))]),
    create_topic("t10", "flows", &["T10 1,000,000"], &[("", AtMost(0.4))]),
    create_topic("t11-http", "http-client", &["T11"], CLIENT_TARGETS),
    create_topic("t11-redis", "redis", &["T11"], CLIENT_TARGETS),
    create_topic("t11-mysql", "mysql", &["T11"], CLIENT_TARGETS),
    create_topic("t11-dns", "dns", &["T11"], CLIENT_TARGETS),
    create_topic(
        "t12-http",
        "http-codec",
        &["browser", "many headers", "long values", "response"],
        &[("", AtMost(1.0 / 1.2))],
    ),
    create_topic("t12-uri", "uri", &["::parse", "::join"], HALF_PEER_COST),
    create_topic("t12-redis", "redis", &["decode"], HALF_PEER_COST),
    create_topic("t12-dns", "dns", &["decode", "encode"], HALF_PEER_COST),
    create_topic(
        "t13",
        "kernel",
        &["queue unbounded"],
        &[("mutex", AtMost(0.5)), ("", AtMost(1.0))],
    ),
    create_topic(
        "calls-http",
        "http-client",
        CALL_PATTERNS,
        AT_MOST_PEER_COST,
    ),
    create_topic("calls-redis", "redis", CALL_PATTERNS, AT_MOST_PEER_COST),
    create_topic("calls-mysql", "mysql", CALL_PATTERNS, AT_MOST_PEER_COST),
    create_topic("calls-dns", "dns", &["interface:"], AT_MOST_PEER_COST),
    create_topic("calls-exec", "exec", &["interface:"], AT_MOST_PEER_COST),
    create_topic("wide-udp", "dns", &["serve"], AT_MOST_PEER_COST),
    create_topic("wide-websocket", "websocket", &["echo"], AT_MOST_PEER_COST),
];

const fn create_topic(
    name: &'static str,
    binary: &'static str,
    patterns: &'static [&'static str],
    targets: &'static [(&'static str, Target)],
) -> Topic {
    Topic {
        name,
        binary,
        patterns,
        targets,
    }
}

impl Topic {
    pub(crate) fn format_heading(&self) -> String {
        let patterns: String = self
            .patterns
            .iter()
            .map(|pattern| format!(" {pattern:?}"))
            .collect();
        format!("{}: `{}{patterns}`", self.name, self.binary)
    }

    pub(crate) fn run(&self) -> Result<String> {
        let mut program = Command::new(std::env::current_exe()?.with_file_name(self.binary));
        self.format_table(&capture_stdout(program.args(self.patterns))?)
    }

    fn format_table(&self, stdout: &str) -> Result<String> {
        let lines: Vec<_> = stdout.lines().filter_map(ResultLine::parse).collect();
        for pattern in self.patterns {
            let found = lines
                .iter()
                .any(|line| matches_pattern(&line.case, pattern));
            ensure!(found, "no case matches {pattern:?}");
        }
        let mut rows = Vec::new();
        for ResultLine { case, measurements } in lines {
            let wf = measurements[0].1;
            for (peer, cost) in &measurements[1..] {
                let is_match =
                    |rule: &&(&str, _)| matches_pattern(&format!("{case} | {peer}"), rule.0);
                let target = self
                    .targets
                    .iter()
                    .find(is_match)
                    .map_or(Unset, |rule| rule.1);
                let mut row = vec![case.clone(), wf.to_string(), peer.clone(), cost.to_string()];
                row.extend(evaluate_target(wf / cost, target));
                rows.push(row);
            }
        }
        let headings = ["Case", "wf, ns", "Peer", "Peer, ns", "wf / peer", "Target"];
        Ok(format_markdown(&headings, &rows))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_uses_its_matching_target_and_a_missing_case_is_an_error() {
        let topic = create_topic("t11", "", &["T11"], CLIENT_TARGETS);
        let format_line = |case| format!("T11 GET, {case} | wf 6.0 ns | peer 10.0 ns (1.67x)\n");
        let cases = [
            "1 in flight: user CPU",
            "64 in flight: user CPU",
            "64 in flight: wall",
        ];
        let table = topic
            .format_table(&cases.map(format_line).concat())
            .unwrap();
        let targets: Vec<_> = table
            .lines()
            .filter_map(|row| row.split_once("0.600 | "))
            .map(|cells| cells.1)
            .collect();
        assert_eq!(
            targets,
            ["at most 1: met |", "at most 0.5: **missed** |", " |"]
        );
        assert!(topic.format_table("").is_err());
    }
}
