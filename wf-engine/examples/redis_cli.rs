//! Sends one Redis command and prints the reply.

mod common;

use std::ffi::OsString;
use std::io::{Write, stdout};
use std::process::ExitCode;

use clap::Parser;
use wf::Task;
use wf::redis::{Blob, Client, Command, Servers, Value};

/// Sends one command. Prints a string verbatim, and an array with one item per line.
#[derive(Parser)]
struct Args {
    /// Treat the server as a cluster seed without waiting for a redirect.
    #[arg(long)]
    cluster: bool,
    /// The server, as redis://[[user:]password@]host[:port][/db].
    url: String,
    /// The command and its arguments.
    #[arg(required = true, allow_hyphen_values = true, trailing_var_arg = true)]
    argv: Vec<OsString>,
}

fn print_value(value: Value, out: &mut impl Write) -> wf::Result<()> {
    match value {
        Value::Array(_) | Value::Set(_) | Value::Map(_) => {
            let items: Vec<Value> = value.to()?;
            return items
                .into_iter()
                .try_for_each(|item| print_value(item, out));
        }
        Value::Nil => write!(out, "(nil)")?,
        Value::Bool(boolean) => write!(out, "{boolean}")?,
        Value::Error(error) => write!(out, "(error) {error}")?,
        text => out.write_all(&text.to::<Blob>()?)?,
    }
    Ok(writeln!(out)?)
}

fn run(args: Args) -> wf::Result<()> {
    let argv: Vec<_> = args
        .argv
        .iter()
        .map(|argument| argument.as_encoded_bytes())
        .collect();
    let command = Command::new(argv[0]).args(&argv[1..]);
    let send = |servers: Servers| Client::new(servers)?.call(command.clone()).wait();
    let cluster = Servers::cluster([&args.url]);
    let needs_cluster_mode = |error: &wf::Error| {
        let code = error.find().map(wf::redis::ServerError::code);
        matches!(code, Some("MOVED" | "ASK" | "CROSSSLOT"))
    };
    let reply = if args.cluster {
        send(cluster)
    } else {
        match send(args.url.as_str().into()) {
            Err(error) if needs_cluster_mode(&error) => send(cluster),
            reply => reply,
        }
    };
    print_value(reply?, &mut stdout().lock())
}

fn main() -> ExitCode {
    common::to_exit_code(run(Args::parse()))
}
