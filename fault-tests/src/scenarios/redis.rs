//! Redis scenarios. The URL has a password and a database, so each connection has a handshake.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use wf::redis::{Client, Command, Event};
use wf::{Result, Task};

use crate::servers::PASSWORD;
use crate::{ClientConfig, Payload, ScenarioClient};

fn format_url(address: SocketAddr) -> String {
    format!("redis://:{PASSWORD}@{address}/1")
}

fn create_client(config: ClientConfig) -> Result<Client> {
    Client::with_settings(format_url(config.address), config.settings)
}

fn build_echo(text: String) -> Command {
    Command::new("ECHO").arg(text)
}

pub(super) fn create_call_client(config: ClientConfig) -> Result<ScenarioClient> {
    Ok(ScenarioClient::new(
        create_client(config)?,
        Client::load,
        |redis, payload| redis.call(build_echo(payload.concat())),
    ))
}

pub(super) fn create_pipeline_client(config: ClientConfig) -> Result<ScenarioClient> {
    let call = async |redis: Arc<Client>, payload: Payload| {
        let replies: Vec<String> = redis.pipeline(payload.0.map(build_echo)).await?;
        Ok(replies.concat())
    };
    Ok(ScenarioClient::new(
        create_client(config)?,
        Client::load,
        call,
    ))
}

pub(super) fn create_transaction_client(config: ClientConfig) -> Result<ScenarioClient> {
    let call = async |redis: Arc<Client>, payload: Payload| {
        let replies: Vec<String> = redis.transaction(payload.0.map(build_echo)).await?;
        Ok(replies.concat())
    };
    Ok(ScenarioClient::new(
        create_client(config)?,
        Client::load,
        call,
    ))
}

pub(super) fn create_subscription_client(config: ClientConfig) -> Result<ScenarioClient> {
    let publisher = Client::new(format_url(config.server_address))?;
    Ok(ScenarioClient::new(
        (create_client(config)?, publisher),
        |(subscriber, _)| subscriber.load(),
        async |clients, payload| {
            // Waiting for a message has no default timeout.
            let timeout = Duration::from_secs(30);
            publish_and_receive(&clients.0, &clients.1, payload)
                .timeout(timeout)
                .await
        },
    ))
}

/// Publishes `payload` and returns the received messages. It publishes again after each gap event;
/// between gap events no message may be lost.
async fn publish_and_receive(
    subscriber: &Client,
    publisher: &Client,
    payload: Payload,
) -> Result<String> {
    let channel = payload.concat();
    let mut events = subscriber.subscribe([&channel]).await?;
    let mut gap_count = 0;
    loop {
        let prefix = format!("{gap_count} ");
        for text in &payload.0 {
            publisher.publish(&channel, prefix.clone() + text).await?;
        }
        let mut received = Vec::new();
        while let Event::Message(message) = events.next().await? {
            let text = message.payload.to_string();
            received.extend(text.strip_prefix(&prefix).map(String::from));
            if received.len() == payload.0.len() {
                return Ok(received.concat());
            }
        }
        gap_count += 1;
    }
}
