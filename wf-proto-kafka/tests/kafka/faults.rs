//! Lost responses, corrupt logs and transactions, against the mock broker.

use super::*;
use wf_testkit::kafka::{MockBroker, MockBrokerState, ProduceFault};

fn start_with_faults(faults: impl IntoIterator<Item = ProduceFault>) -> MockBroker {
    MockBroker::start(MockBrokerState {
        produce_faults: faults.into_iter().collect(),
        ..MockBrokerState::default()
    })
}

#[test]
fn a_batch_whose_response_is_lost_is_written_once() {
    let broker = start_with_faults([
        ProduceFault::CloseAfterAppend,
        ProduceFault::ErrorResponse(7),
        ProduceFault::CloseAfterAppend,
    ]);
    run(async {
        let client = Client::new(&broker.address)?;
        let settings = ProducerSettings {
            batch_bytes: 200,
            ..Default::default()
        };
        let (producer, mut pending) = (Producer::with_settings(&client, settings)?, Vec::new());
        for value in 0..100 {
            pending.push(
                producer
                    .enqueue(Record::new("t", &value.to_string()))
                    .await?,
            );
        }
        for (pending, offset) in pending.into_iter().zip(0..) {
            assert_eq!(pending.await?.offset, offset);
        }
        assert!(
            read_numbers(&mut create_consumer(&client, None, 1), 100)
                .await?
                .into_iter()
                .eq(0..100)
        );
        Ok(())
    });
    assert_eq!(broker.state.lock().unwrap().producer_id_count, 1);
}

#[test]
fn without_idempotence_a_lost_response_is_an_error_and_not_a_duplicate() {
    let broker = start_with_faults([ProduceFault::CloseAfterAppend]);
    run(async {
        let client = Client::new(&broker.address)?;
        let mut settings = ProducerSettings {
            acks: Acks::Leader,
            ..Default::default()
        };
        assert_fails(
            Producer::with_settings(&client, settings.clone()),
            &["needs `Acks::All`"],
        );
        settings.idempotent = false;
        let producer = Producer::with_settings(&client, settings)?;
        assert_fails(
            producer.send(Record::new("t", "")).await,
            &["may have been written"],
        );
        assert_eq!(producer.send(Record::new("t", "")).await?.offset, 1);
        Ok(())
    });
}

#[test]
fn an_unknown_producer_gets_a_new_id_unless_that_could_duplicate_a_batch() {
    let broker = start_with_faults([]);
    let inject_faults =
        |faults: Vec<ProduceFault>| broker.state.lock().unwrap().produce_faults.extend(faults);
    run(async {
        let producer = Producer::new(&Client::new(&broker.address)?);
        let send = |value| producer.send(Record::new("t", value));
        assert_eq!(send("0").await?.offset, 0);
        inject_faults(vec![ProduceFault::ErrorResponse(59)]);
        assert_eq!(send("1").await?.offset, 1);
        inject_faults(vec![
            ProduceFault::CloseAfterAppend,
            ProduceFault::ErrorResponse(59),
        ]);
        assert_fails(
            send("2").await,
            &["UnknownProducerId", "may have been written"],
        );
        // With the old producer id and sequence number, the broker would drop this as a duplicate.
        assert_eq!(send("3").await?.offset, 3);
        Ok(())
    });
}

/// Starts a broker whose log holds the numbers below `count`, one per batch.
async fn start_filled_broker(count: u32) -> Result<(MockBroker, Client)> {
    let broker = start_with_faults([]);
    let client = Client::new(&broker.address)?;
    for value in 0..count {
        write_numbers(&client, value..value + 1).await?;
    }
    Ok((broker, client))
}

#[test]
fn a_corrupt_batch_is_an_error_until_it_is_repaired_or_skipped_by_a_seek() {
    run(async {
        let (broker, client) = start_filled_broker(4).await?;
        let flip_bit =
            |batch: usize, index: usize| broker.state.lock().unwrap().log[batch][index] ^= 1;
        flip_bit(1, 65);
        flip_bit(2, 16);
        let mut consumer = create_consumer(&client, None, 1);
        assert_eq!(read_numbers(&mut consumer, 1).await?, [0]);
        assert_fails(consumer.next().await, &["offset 1 of t/0", "CRC"]);
        assert_fails(consumer.next().await, &["offset 1 of t/0", "CRC"]);
        flip_bit(1, 65);
        let repaired = loop {
            // A fetch may have read the batch before it was repaired.
            if let Ok(message) = consumer.next().await {
                break message;
            }
        };
        assert_eq!(parse_number(&repaired), 1);
        assert_fails(consumer.next().await, &["offset 2 of t/0", "format"]);
        consumer.seek(&Partition::new("t", 0), Position::Offset(3))?;
        assert_eq!(read_numbers(&mut consumer, 1).await?, [3]);
        Ok(())
    });
}

#[test]
fn markers_and_aborted_transactions_are_excluded() {
    const DATA: u8 = 0x10;
    const MARKER: u8 = 0x30;
    run(async {
        let (broker, client) = start_filled_broker(7).await?;
        // Producer 8 aborts 0 and 2, and then commits 4. Producer 9 commits 1.
        let kinds = [
            (8, DATA),
            (9, DATA),
            (8, DATA),
            (8, MARKER),
            (8, DATA),
            (9, MARKER),
        ];
        {
            let mut script = broker.state.lock().unwrap();
            script.aborted_transactions = vec![(8, 0)];
            for (batch, (producer, kind)) in script.log.iter_mut().zip(kinds) {
                batch[22] = kind;
                batch[50] = producer;
                let crc = crc_fast::checksum(crc_fast::CrcAlgorithm::Crc32Iscsi, &batch[21..]);
                batch[17..21].copy_from_slice(&(crc as u32).to_be_bytes());
            }
        }
        assert_eq!(
            read_numbers(&mut create_consumer(&client, None, 1), 3).await?,
            [1, 4, 6]
        );
        Ok(())
    });
}

#[test]
fn a_peer_that_is_not_a_broker_gets_a_clear_error() {
    let cases: [(&[u8], &str); 3] = [
        (
            b"HTTP/1.1 400 Bad Request\r\n\r\n",
            "is the peer a Kafka broker?",
        ),
        (b"\x7f\xff\xff\xff\0\0\0\0", "exceeds the limit"),
        (
            b"\0\0\0\x0a\0\0\0\0\0\0\x7f\xff\xff\xff",
            "malformed ApiVersions",
        ),
    ];
    for (raw_response, expected_parts) in cases {
        let broker = MockBroker::start(MockBrokerState {
            raw_response: Some(raw_response.into()),
            ..MockBrokerState::default()
        });
        let result = run(async { Ok(Client::new(&broker.address)?.metadata(&[]).await) });
        assert_fails(result, &[&broker.address, expected_parts]);
    }
}

#[test]
fn an_unresponsive_bootstrap_broker_leaves_time_for_the_next() {
    let unresponsive = MockBroker::start(MockBrokerState {
        raw_response: Some(Vec::new()),
        ..MockBrokerState::default()
    });
    let live = start_with_faults([]);
    let brokers = format!("{},{}", unresponsive.address, live.address);
    let metadata = run(async { with_timeout(ms(9000), Client::new(brokers)?.metadata(&[])).await });
    assert_eq!(metadata.topics[0].name, "t");
}
