//! A new protocol with its client and server, in under 80 lines: this file.

use wf_comm::framed::{Client, Codec, Request, Server};
use wf_comm::{Error, ErrorKind, Input, Output, Result};

/// A codec for one decimal number per line.
#[derive(Clone, Default)]
struct NumberCodec;

impl Codec for NumberCodec {
    type Incoming = u64;
    type Outgoing = u64;

    fn decode(&mut self, input: &mut Input) -> Result<Option<u64>> {
        let Some(end) = input.iter().position(|&byte| byte == b'\n') else {
            return Ok(None);
        };
        let number = String::from_utf8_lossy(&input.take(end + 1)).trim().parse();
        number
            .map(Some)
            .map_err(|error| Error::new(ErrorKind::Protocol, error))
    }

    fn encode(&mut self, number: &u64, output: &mut Output) -> Result<()> {
        output.write(format!("{number}\n").as_bytes());
        Ok(())
    }
}

#[test]
fn a_new_protocol_takes_under_80_lines() -> Result<()> {
    let server = Server::new(async |request: Request<NumberCodec>| Some(request.message.pow(2)))
        .start("127.0.0.1:0")?;
    let client = Client::new(NumberCodec, server.address().to_string())?;
    assert_eq!(wf_poller::block_on(client.call(12))??, 144);
    assert!(include_str!("custom_protocol.rs").lines().count() < 80);
    Ok(())
}
