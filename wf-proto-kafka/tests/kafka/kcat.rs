//! Interoperability with kcat, a librdkafka client.

use std::io::Write;
use std::process::{Command, Stdio};

use wf_testkit::{Process, find_program};

use super::group::{Worker, create_member_settings, wait_until_async};
use super::mock::MockCluster;
use super::*;

pub(super) const CODEC_NAMES: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];

/// Returns a kcat command for `brokers` that reads no configuration file.
pub(super) fn create_kcat_command(brokers: &str, arguments: &str) -> Option<Command> {
    let mut command = find_program("kcat")?;
    command
        .env("KCAT_CONFIG", "/dev/null")
        .args(["-q", "-b", brokers]);
    command.args(arguments.split(' '));
    Some(command)
}

/// Keys of every length modulo 4, and values that fill several blocks of each compression.
pub(super) fn generate_records() -> Vec<(String, String)> {
    let create_record = |index: usize| {
        (
            format!("{index}{}", "é".repeat(index % 5)),
            format!("value {index} ").repeat(index % 200 + 1),
        )
    };
    (0..400).map(create_record).collect()
}

#[test]
fn kcat_reads_what_wf_writes_under_every_compression() {
    let Some(mock) = MockCluster::start(1) else {
        return;
    };
    for name in CODEC_NAMES {
        let arguments =
            format!("-C -t {name} -e -X check.crcs=true -X fetch.wait.max.ms=10 -f %k:%s:%h:%T\\n");
        let Some(mut kcat) = create_kcat_command(&mock.brokers, &arguments) else {
            return;
        };
        mock.run(&format!("topic {name} 1"));
        let mut expected = String::new();
        run(async {
            let settings = ProducerSettings {
                compression: name.parse()?,
                ..Default::default()
            };
            let producer = Producer::with_settings(&Client::new(&mock.brokers)?, settings)?;
            for ((key, value), time) in generate_records().iter().zip((1000..2000).rev()) {
                let record = Record::new(name, value).key(key).timestamp(time);
                producer.enqueue(record.headers(&[("h", b"1")])).await?;
                expected += &format!("{key}:{value}:h=1:{time}\n");
            }
            producer.close().await
        });
        let output = kcat.output().unwrap();
        assert!(
            output.stdout == expected.as_bytes(),
            "{name}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
}

#[test]
fn wf_reads_what_kcat_writes_under_every_compression_and_partitions_keys_equally() {
    let Some(mock) = MockCluster::start(1) else {
        return;
    };
    for name in CODEC_NAMES {
        let arguments =
            format!("-P -t {name} -K : -H h=1 -X compression.codec={name} -X partitioner=murmur2");
        let Some(mut kcat) = create_kcat_command(&mock.brokers, &arguments) else {
            return;
        };
        mock.run(&format!("topic {name} 3"));
        let mut kcat = Process(kcat.stdin(Stdio::piped()).spawn().unwrap());
        let text: String = generate_records()
            .iter()
            .map(|(key, value)| format!("{key}:{value}\n"))
            .collect();
        kcat.0
            .stdin
            .take()
            .unwrap()
            .write_all(text.as_bytes())
            .unwrap();
        assert!(kcat.0.wait().unwrap().success());
        run(async {
            let client = Client::new(&mock.brokers)?;
            let list_partitions = || (0..3).map(|index| Partition::new(name, index));
            let mut consumer = Consumer::assign(
                &client,
                None,
                list_partitions(),
                create_short_fetch_settings(),
            )?;
            let (mut expected, mut actual) = (generate_records(), Vec::new());
            while actual.len() < expected.len() {
                let message = consumer.next().await?;
                assert_eq!(
                    message.partition().index,
                    partition_for(message.key().unwrap(), 3)
                );
                assert!(message.headers().eq([(&b"h"[..], Some(&b"1"[..]))]));
                let text = |part: Option<&[u8]>| String::from_utf8(part.unwrap().into()).unwrap();
                actual.push((text(message.key()), text(message.value())));
            }
            expected.sort();
            actual.sort();
            assert!(actual == expected, "{name}");

            // Hitting the decompression limit also proves that kcat compressed the batch.
            let small_batch_settings = ConsumerSettings {
                max_batch_bytes: 100,
                ..create_short_fetch_settings()
            };
            let mut consumer =
                Consumer::assign(&client, None, list_partitions(), small_batch_settings)?;
            let mut result = consumer.next().await;
            while result.is_ok() && name != "none" {
                result = consumer.next().await;
            }
            assert!(name == "none" || result.unwrap_err().to_string().contains("max_batch_bytes"));
            Ok(())
        });
    }
}

#[test]
fn wf_and_kcat_share_a_group_by_round_robin() {
    let Some(mock) = MockCluster::start(1) else {
        return;
    };
    mock.run("topic t 4");
    let arguments = "-X partition.assignment.strategy=roundrobin -X session.timeout.ms=4000 \
        -X heartbeat.interval.ms=100 -X auto.offset.reset=earliest -u -f %p\\n -G g t";
    let Some(mut kcat) = create_kcat_command(&mock.brokers, arguments) else {
        return;
    };
    run(async {
        let client = Client::new(&mock.brokers)?;
        let settings = ConsumerSettings {
            assignors: vec![Assignor::RoundRobin],
            ..create_member_settings()
        };
        let worker = Worker::spawn(&client, settings, &Default::default());
        let mut kcat = Process(kcat.stdout(Stdio::piped()).spawn()?);
        wait_until_async("wf has alternating partitions", || {
            matches!(worker.assignment()[..], [0, 2] | [1, 3])
        })
        .await;
        let kcat_partition = 1 - worker.assignment()[0];
        Producer::new(&client)
            .send(Record::new("t", "0").partition(kcat_partition))
            .await?;
        let (mut output, mut digit) = (kcat.0.stdout.take().unwrap(), [0]);
        let read = move || std::io::Read::read_exact(&mut output, &mut digit).map(|()| digit);
        assert_eq!(
            wf_exec::blocking(read).await??,
            [b'0' + kcat_partition as u8]
        );
        Ok(())
    });
}
