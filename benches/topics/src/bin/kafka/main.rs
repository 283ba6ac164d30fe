//! Compares the client's user plus kernel CPU time per record in wf and librdkafka. The broker is
//! librdkafka's mock cluster, in a third process.

mod client;
mod generated;
#[path = "../../../../../wf-proto-kafka/tests/kafka/mock.rs"]
mod mock;

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use wf_bench::compare;

/// librdkafka producer settings that match wf's defaults: idempotence, the murmur2 partitioner and
/// a 32 MiB buffer.
const PRODUCER_SETTINGS: &str = "enable.idempotence true partitioner murmur2 \
    queue.buffering.max.kbytes 32768 socket.nagle.disable true";
/// librdkafka consumer settings. wf's fetch size halves librdkafka's cost for large records. The
/// queue is enlarged because librdkafka sleeps for 1 s when it is full.
const CONSUMER_SETTINGS: &str = "group.id peer fetch.max.bytes 4194304 queued.min.messages 1000000 \
    queued.max.messages.kbytes 1000000 socket.nagle.disable true";

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if arguments.first().is_some_and(|first| first == "--client") {
        let cost = wf_poller::spawn(client::run(arguments[1..].to_vec()));
        return println!("{}", wf_poller::block_on(cost).flatten().flatten().unwrap());
    }
    generated::run();
    let peer_exe = mock::compile("kafka-peer", include_str!("peer.c"))
        .expect("librdkafka-dev is not installed");
    let current_exe = std::env::current_exe().unwrap();
    let mock = mock::MockCluster::start(1).expect("librdkafka-dev is not installed");
    let brokers = &mock.brokers;

    for (size, count) in [(100, 1_000_000), (10_240, 50_000)] {
        mock.run(&format!("topic out{size} 8"));
        let job_arguments = format!("produce {brokers} out{size} 8 {count} {size}");
        compare(
            &format!("produce {size} B"),
            count,
            &mut [
                ("wf", &mut || {
                    measure_process(&current_exe, &format!("--client {job_arguments}"))
                }),
                ("librdkafka", &mut || {
                    measure_process(&peer_exe, &format!("{job_arguments} {PRODUCER_SETTINGS}"))
                }),
            ],
        );
    }
    // The mock retains 5 MB per partition, so a large log requires many partitions.
    for (size, count, partitions) in [(100, 1_000_000, 32), (10_240, 25_000, 64)] {
        let job_arguments = format!("{brokers} in{size} {partitions} {count} {size}");
        let populate_topic = std::cell::LazyCell::new(|| {
            mock.run(&format!("topic in{size} {partitions}"));
            measure_process(
                &peer_exe,
                &format!("produce {job_arguments} {PRODUCER_SETTINGS} linger.ms 100"),
            )
        });
        let consume = |program: &Path, prefix: &str, suffix: &str| {
            std::cell::LazyCell::force(&populate_topic);
            measure_process(
                program,
                &format!("{prefix} consume {job_arguments} {suffix}"),
            )
        };
        let crc_settings = format!("{CONSUMER_SETTINGS} check.crcs true");
        compare(
            &format!("consume {size} B"),
            count,
            &mut [
                ("wf", &mut || consume(&current_exe, "--client", "")),
                ("librdkafka", &mut || consume(&peer_exe, "", &crc_settings)),
                ("without CRCs", &mut || {
                    consume(&peer_exe, "", CONSUMER_SETTINGS)
                }),
            ],
        );
    }
}

fn measure_process(program: &Path, arguments: &str) -> Duration {
    let mut command = Command::new(program);
    command.args(arguments.split_whitespace());
    let output = command.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{command:?} failed");
    let nanoseconds = String::from_utf8_lossy(&output.stdout).trim().parse();
    Duration::from_nanos(nanoseconds.unwrap())
}
