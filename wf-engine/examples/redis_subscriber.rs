//! Prints the messages published to Redis channels.

mod common;

use std::io::{Write, stdout};
use std::process::ExitCode;

use clap::Parser;
use wf::Task;
use wf::redis::{Client, Event, Servers};

/// Prints each message as its channel, a tab and its payload. It resubscribes after a server restart.
#[derive(Parser)]
struct Args {
    /// Treat the server as a cluster seed, to receive keyspace notifications from every primary.
    #[arg(long)]
    cluster: bool,
    /// The server, as redis://[[user:]password@]host[:port].
    url: String,
    /// The channels to subscribe to.
    #[arg(required_unless_present = "pattern")]
    channels: Vec<String>,
    /// Also subscribe to the channels that match this glob pattern.
    #[arg(long)]
    pattern: Vec<String>,
    /// Exit after this many messages.
    #[arg(long)]
    count: Option<u64>,
}

async fn run(args: Args) -> wf::Result<()> {
    let servers = if args.cluster {
        Servers::cluster([&args.url])
    } else {
        Servers::from(&args.url)
    };
    let mut subscription = Client::new(servers)?.subscribe(&args.channels).await?;
    subscription.topics().psubscribe(&args.pattern).await?;
    let mut message_count = 0;
    while args.count != Some(message_count) {
        match subscription.next().await? {
            Event::Message(message) => {
                writeln!(stdout(), "{}\t{}", message.channel, message.payload)?;
                message_count += 1;
            }
            Event::Gap => eprintln!("reconnected; messages may have been missed"),
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    common::to_exit_code(run(Args::parse()).wait())
}
