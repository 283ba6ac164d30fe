//! A chat room over WebSocket. Open `http://127.0.0.1:8888/` in a few browser tabs.

mod common;

use std::process::ExitCode;
use std::sync::Mutex;
use std::time::Duration;

use clap::Parser;
use wf::Task;
use wf::http::{IntoResponse, Request, Router, WebSocket, WebSocketSender, WebSocketSettings};

/// A chat room: each message on /chat goes to every member.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    serve: common::ServerArgs,
}

/// How long a member that does not read may block a broadcast before it is disconnected.
const SEND_TIMEOUT: Duration = Duration::from_secs(1);

static MEMBERS: Mutex<Vec<WebSocketSender>> = Mutex::new(Vec::new());

async fn run_session(mut socket: WebSocket) -> wf::Result<()> {
    add_member(socket.sender())?;
    // A chat never ends by itself, so close it when the server drains instead of delaying the stop.
    let (draining, sender) = (socket.draining(), socket.sender());
    let close_on_drain = async move {
        draining.await;
        let _ = sender.close(1001, "the server is stopping");
    };
    let _close_task = wf::spawn(close_on_drain).abort_on_drop();
    while let Some(message) = socket.next().await? {
        let members = MEMBERS.lock().unwrap().clone();
        for member in members {
            if member
                .send(message.clone())
                .timeout(SEND_TIMEOUT)
                .await
                .is_err()
            {
                let _ = member.close(1008, "too far behind");
            }
        }
    }
    Ok(())
}

fn add_member(sender: WebSocketSender) -> wf::Result<()> {
    let mut members = MEMBERS.lock().unwrap();
    members.retain(|member| !member.is_closed());
    sender.try_send(format!("* welcome; others here: {}", members.len()))?;
    members.push(sender);
    Ok(())
}

fn main() -> ExitCode {
    common::to_exit_code(run(Args::parse()))
}

fn run(args: Args) -> wf::Result<()> {
    args.serve.start_runtime()?;
    let settings = WebSocketSettings {
        max_message_bytes: 64 * 1024,
        ..WebSocketSettings::default()
    };
    let router = Router::new()
        .get("/", async |_| {
            let page = include_str!("pages/chat.html").into_response();
            page.with_header("Content-Type", "text/html; charset=utf-8")
        })
        .get("/chat", async move |request: Request| {
            request.websocket_with(&settings, run_session)
        });
    args.serve.run(router.server())
}
