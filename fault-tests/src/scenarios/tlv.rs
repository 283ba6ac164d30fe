//! The TLV scenario.

use std::sync::Arc;

use wf::Result;
use wf::comm::framed;
use wf::comm::tlv::{Message, Tlv};

use crate::{ClientConfig, Payload, ScenarioClient};

pub(super) fn create_client(config: ClientConfig) -> Result<ScenarioClient> {
    type Client = framed::Client<Tlv>;
    let client =
        Client::with_settings(Tlv::default(), config.address.to_string(), config.settings)?;
    let call = async |client: Arc<Client>, payload: Payload| {
        let reply = client.call(Message::new(1, payload.concat())).await?;
        Ok(String::from_utf8_lossy(&reply.value).into())
    };
    Ok(ScenarioClient::new(client, Client::load, call))
}
