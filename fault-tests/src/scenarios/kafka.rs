//! The Kafka scenario.

use std::sync::Arc;
use std::time::Duration;

use wf::Result;
use wf::comm::client::Load;
use wf_proto_kafka::{self as kafka, Consumer, Partition, Position, Producer, Record};

use crate::{ClientConfig, Payload, ScenarioClient};

/// Produces the payload, then consumes the records at the offsets in their receipts.
pub(super) fn create_client(config: ClientConfig) -> Result<ScenarioClient> {
    let client = kafka::Client::with_settings(config.address.to_string(), config.settings)?;
    let settings = kafka::ProducerSettings {
        linger: Duration::ZERO,
        ..Default::default()
    };
    let producer = Producer::with_settings(&client, settings)?;
    let call = async |clients: Arc<(kafka::Client, Producer)>, payload: Payload| {
        let (mut pending, mut offsets) = (Vec::new(), Vec::new());
        for text in &payload.0 {
            pending.push(clients.1.enqueue(Record::new("t", text)).await?);
        }
        for receipt in pending {
            offsets.push(receipt.await?.offset);
        }
        consume_offsets(&clients.0, &offsets).await
    };
    Ok(ScenarioClient::new(
        (client, producer),
        |_| Load::default(),
        call,
    ))
}

async fn consume_offsets(client: &kafka::Client, offsets: &[i64]) -> Result<String> {
    let partition = Partition::new("t", 0);
    let mut consumer = Consumer::assign(client, None, [partition.clone()], Default::default())?;
    consumer.seek(&partition, Position::Offset(offsets[0]))?;
    let mut values = String::new();
    for &offset in offsets {
        let mut message = consumer.next().await?;
        while message.offset() < offset {
            message = consumer.next().await?;
        }
        if message.offset() > offset {
            // Expected after a broker restart. The fault tests reject it: it is not a network
            // error.
            return Err(wf::Error::other(format!(
                "offset {offset} is missing from the log"
            )));
        }
        values += &String::from_utf8_lossy(message.value().unwrap_or_default());
    }
    Ok(values)
}
