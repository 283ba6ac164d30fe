//! A chat room: each line that a member sends is pushed to all of them.
//!
//! Join from a few terminals with `nc 127.0.0.1 8888`.

mod common;

use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use clap::Parser;
use wf::comm::framed::{Codec, Framed, Peer, Request, Server};
use wf::comm::{Input, Output};
use wf::{Bytes, Task};

/// A chat room: each line that a member sends is pushed to all of them.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    serve: common::ServerArgs,
}

#[derive(Clone, Default)]
struct LineCodec {
    /// The length of the input prefix that is known to contain no newline.
    scanned_len: usize,
}

impl Codec for LineCodec {
    type Incoming = Bytes;
    type Outgoing = Bytes;

    fn decode(&mut self, input: &mut Input) -> wf::Result<Option<Bytes>> {
        let end = (self.scanned_len..input.len()).find(|&index| input[index] == b'\n');
        self.scanned_len = if end.is_some() { 0 } else { input.len() };
        Ok(end.map(|end| input.take(end + 1)))
    }

    fn encode(&mut self, line: &Bytes, output: &mut Output) -> wf::Result<()> {
        output.share(line);
        output.write(b"\n");
        Ok(())
    }

    fn max_message_bytes(&self) -> usize {
        4096
    }

    fn goodbye(&self) -> Option<Bytes> {
        Some("* the room is closing".into())
    }
}

/// Keeping a `Peer` also keeps its connection from being closed as idle.
static MEMBERS: Mutex<Vec<Peer<LineCodec>>> = Mutex::new(Vec::new());

static DRAIN_TASK_STARTED: AtomicBool = AtomicBool::new(false);

fn join(peer: &Peer<LineCodec>) {
    let mut members = MEMBERS.lock().unwrap();
    // The push queue of a new connection is empty, so this cannot fail.
    let _ = peer.try_push(format!("* welcome; others here: {}", members.len()).into());
    members.push(peer.clone());
    // A chat never ends by itself, so close it when the server drains instead of delaying the stop.
    if !DRAIN_TASK_STARTED.swap(true, Ordering::Relaxed) {
        let server = peer.server().clone();
        peer.spawn(async move {
            server.draining().await;
            MEMBERS
                .lock()
                .unwrap()
                .iter()
                .for_each(|member| member.close());
        });
    }
    if peer.server().stop_deadline().is_some() {
        peer.close();
    }
}

fn leave(peer: &Peer<LineCodec>) {
    MEMBERS.lock().unwrap().retain(|member| **member != **peer);
}

async fn broadcast(request: Request<LineCodec>) -> Option<Bytes> {
    let text = String::from_utf8_lossy(&request.message);
    let line = Bytes::from(format!("{}: {}", request.peer.peer(), text.trim_end()));
    let members = MEMBERS.lock().unwrap().clone();
    for member in members {
        // A slow reader applies backpressure to the sender for at most this timeout.
        let pushed = member.push(line.clone()).timeout(Duration::from_secs(5));
        if pushed.await.is_err() {
            leave(&member);
            member.close();
        }
    }
    None
}

fn main() -> ExitCode {
    let Args { serve } = Args::parse();
    let room = Framed::new(LineCodec::default())
        .on_open(join)
        .on_close(leave);
    let server = Server::with_protocol(room, broadcast);
    common::to_exit_code(serve.start_runtime().and_then(|()| serve.run(server)))
}
