//! The `kafka_cli` example against librdkafka's mock cluster.
#![cfg(feature = "kafka")]

#[path = "../../wf-proto-kafka/tests/kafka/mock.rs"]
mod mock;

use std::io::Write;
use std::process::Stdio;

use mock::MockCluster;

/// Runs the example. Returns its stdout if it succeeds, and its stderr otherwise.
fn run_cli(brokers: &str, arguments: &str, input: &str) -> Result<String, String> {
    let mut command = wf_testkit::find_example("kafka_cli");
    command.arg(brokers).args(arguments.split(' '));
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    // A run that fails may not read its input.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    if output.status.success() {
        Ok(String::from_utf8(output.stdout).unwrap())
    } else {
        Err(String::from_utf8(output.stderr).unwrap())
    }
}

#[test]
fn produced_lines_are_consumed_unchanged() {
    let Some(mock) = MockCluster::start(1) else {
        return;
    };
    mock.run("topic t 1");
    let run = |arguments, input| run_cli(&mock.brokers, arguments, input).unwrap();
    let receipts = run("produce t -K : -z ZSTD", "a:1\r\nbare\n\nb:2:3");
    assert_eq!(receipts, "0\t0\n0\t1\n0\t2\n0\t3\n");
    assert_eq!(run("consume t -c 4 -K =", ""), "a=1\n=bare\n=\nb=2:3\n");
    assert_eq!(run("consume t -c 2 -G g", ""), "1\nbare\n");
    let partition_line = "t/0: leader 1, replicas [1], in sync [1]";
    let expected = format!("broker 1 at {}\n{partition_line}\n", mock.brokers);
    assert_eq!(run("metadata", ""), expected);
}

#[test]
fn a_failure_is_one_line_that_names_its_cause() {
    let Some(mock) = MockCluster::start(1) else {
        return;
    };
    mock.run("topic gone 1; refuse gone 3");
    let unknown = run_cli(&mock.brokers, "consume gone", "");
    mock.run("down 1");
    let down = run_cli(&mock.brokers, "produce t", "x");
    for (result, expected_text) in [
        (unknown, "UnknownTopicOrPartition"),
        (down, "no broker responded"),
    ] {
        let error = result.unwrap_err();
        assert!(
            error.contains(expected_text) && error.lines().count() == 1,
            "{error}"
        );
    }
}
