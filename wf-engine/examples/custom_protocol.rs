//! A custom multiplexed RPC protocol, with its server and its client.
//!
//! It serves on loopback and makes three concurrent calls. They share a connection, and the
//! responses are printed in completion order, so the fastest is first.

mod common;

use std::process::ExitCode;
use std::time::Duration;

use wf::Task;
use wf::comm::framed::{Client, Codec, Matching, Request, Server};
use wf::comm::{Input, Output};

/// On the wire: a 4-byte id, a 2-byte length, and UTF-8 text.
struct Message {
    id: u32,
    text: String,
}

#[derive(Clone, Default)]
struct Rpc;

impl Codec for Rpc {
    type Incoming = Message;
    type Outgoing = Message;

    fn decode(&mut self, input: &mut Input) -> wf::Result<Option<Message>> {
        let [a, b, c, d, high, low, ref rest @ ..] = input[..] else {
            return Ok(None);
        };
        let Some(text) = rest.get(..u16::from_be_bytes([high, low]).into()) else {
            return Ok(None);
        };
        let text = String::from_utf8(text.into()).map_err(wf::Error::other)?;
        input.consume(6 + text.len());
        let id = u32::from_be_bytes([a, b, c, d]);
        Ok(Some(Message { id, text }))
    }

    fn encode(&mut self, message: &Message, output: &mut Output) -> wf::Result<()> {
        let length = u16::try_from(message.text.len()).map_err(wf::Error::other)?;
        output.write(&message.id.to_be_bytes());
        output.write(&length.to_be_bytes());
        output.write(message.text.as_bytes());
        Ok(())
    }

    // Without these three methods, a connection carries one call at a time.
    fn matching(&self) -> Matching {
        Matching::ById(128)
    }

    fn id(&self, message: &Message) -> u32 {
        message.id
    }

    fn set_id(&self, message: &mut Message, id: u32) {
        message.id = id;
    }
}

async fn to_uppercase(request: Request<Rpc>) -> Option<Message> {
    let Message { id, text } = request.message;
    wf::sleep(Duration::from_millis(10) * text.len().min(100) as u32).await;
    let text = text.to_uppercase();
    Some(Message { id, text })
}

fn run() -> wf::Result<()> {
    let server = Server::new(to_uppercase).start("127.0.0.1:0")?;
    let client = Client::new(Rpc, server.address().to_string())?;
    let call = async |text: &str| -> wf::Result<()> {
        let reply = client
            .call(Message {
                id: 0,
                text: text.into(),
            })
            .await?;
        println!("{text} -> {}", reply.text);
        Ok(())
    };
    let calls = (call("the slowest of all"), call("slower"), call("hi"));
    wf::parallel(calls)
        .timeout(Duration::from_secs(30))
        .wait()?;
    println!("connections: {}", client.load().connections);
    Ok(())
}

fn main() -> ExitCode {
    common::to_exit_code(run())
}
