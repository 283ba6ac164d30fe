//! Each limit, just below and just above its value, against the mock broker.

mod client;
mod consumer;
mod fixture;
mod producer;

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use wf_testkit::kafka::{MockBroker, MockBrokerState};

use super::*;

fn start_with_raw_response(response: Vec<u8>) -> MockBroker {
    MockBroker::start(MockBrokerState {
        raw_response: Some(response),
        ..MockBrokerState::default()
    })
}

#[test]
fn a_record_may_fill_max_record_bytes_less_its_framing() {
    let broker = MockBroker::start(MockBrokerState::default());
    run(async {
        let settings = ProducerSettings {
            max_record_bytes: 1000,
            ..Default::default()
        };
        let producer = Producer::with_settings(&Client::new(&broker.address)?, settings)?;
        producer.send(Record::new("t", &[0; 914])).await?;
        assert_fails(
            producer.send(Record::new("t", &[0; 915])).await,
            &["max_record_bytes"],
        );
        Ok(())
    });
}

#[test]
fn a_response_before_the_login_may_have_512_kib() {
    // An accepted response is read completely, and then fails because it lists no request versions.
    for (size, is_rejected) in [(512 << 10, false), ((512 << 10) + 1, true)] {
        let mut response = vec![0; 8 + size];
        response[..4].copy_from_slice(&(size as u32 + 4).to_be_bytes());
        let broker = start_with_raw_response(response);
        let result = run(async { Ok(Client::new(&broker.address)?.metadata(&[]).await) });
        let error = result.unwrap_err().to_string();
        assert_eq!(error.contains("exceeds the limit"), is_rejected, "{error}");
    }
}

#[test]
fn a_producer_writes_to_10_000_topics_at_a_time() {
    let unresponsive = start_with_raw_response(Vec::new());
    run(async {
        let producer = Producer::new(&Client::new(&unresponsive.address)?);
        let start_enqueue = |number: usize| {
            let (topic, cx) = (number.to_string(), &mut Context::from_waker(Waker::noop()));
            pin!(producer.enqueue(Record::new(&topic, "")))
                .poll(cx)
                .map_ok(drop)
        };
        assert!((0..10_000).all(|number| start_enqueue(number).is_pending()));
        let Poll::Ready(rejected) = start_enqueue(10_000) else {
            panic!("topic 10,001 was accepted");
        };
        assert_fails(rejected, &["10,000 topics"]);
        Ok(())
    });
}

#[test]
fn sizes_may_be_set_up_to_their_maximums() {
    let broker = MockBroker::start(MockBrokerState::default());
    run(async {
        let client = Client::new(&broker.address)?;
        for (excess, is_accepted) in [(0, true), (1, false)] {
            let batch_bytes = (100 << 20) + excess;
            let large_batch_settings = ProducerSettings {
                batch_bytes,
                ..Default::default()
            };
            let large_record_settings = ProducerSettings {
                max_record_bytes: batch_bytes,
                buffer_bytes: usize::MAX,
                ..Default::default()
            };
            for settings in [large_batch_settings, large_record_settings] {
                assert_eq!(
                    Producer::with_settings(&client, settings).is_ok(),
                    is_accepted
                );
            }
            let (mut fetch_settings, mut decompression_settings) =
                (create_short_fetch_settings(), create_short_fetch_settings());
            fetch_settings.fetch_bytes = (64 << 20) + excess;
            decompression_settings.max_batch_bytes = (1 << 30) + excess;
            for settings in [fetch_settings, decompression_settings] {
                let consumer = Consumer::assign(&client, None, [Partition::new("t", 0)], settings);
                assert_eq!(consumer.is_ok(), is_accepted);
            }
        }
        Ok(())
    });
}
