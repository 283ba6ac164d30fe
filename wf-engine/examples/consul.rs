//! Registers, lists, watches and calls services through a Consul agent.

mod common;

use std::process::ExitCode;

use clap::Parser;
use wf::Task;
use wf::consul::{Check, Client, Instance, Service};
use wf::upstream::Upstream;

/// Calls a Consul agent, with the ACL token from CONSUL_HTTP_TOKEN if it is set.
#[derive(Parser)]
struct Args {
    /// The agent, as HOST:PORT or a URL.
    #[arg(long, default_value = "127.0.0.1:8500", global = true)]
    agent: String,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Registers an instance, and prints its id.
    Register {
        service: String,
        host: String,
        port: u16,
        /// A URL for the agent to check.
        #[arg(long)]
        check: Option<String>,
    },
    /// Removes an instance.
    Deregister { id: String },
    /// Prints each service and its tags.
    List,
    /// Prints a service's healthy instances.
    Discover { service: String },
    /// Prints a service's healthy instances after every change.
    Watch { service: String },
    /// Fetches a path from one of a service's instances.
    Get {
        service: String,
        #[arg(default_value = "/")]
        path: String,
    },
}

fn main() -> ExitCode {
    common::to_exit_code(run(Args::parse()).wait())
}

async fn run(Args { agent, command }: Args) -> wf::Result<()> {
    let mut consul = Client::new(&agent)?;
    if let Ok(token) = std::env::var("CONSUL_HTTP_TOKEN") {
        consul = consul.token(&token);
    }
    match command {
        Command::Register {
            service,
            host,
            port,
            check,
        } => {
            let service = Service::new(service, host, port);
            let service = check
                .map(Check::http)
                .into_iter()
                .fold(service, Service::check);
            consul.register(&service).await?;
            println!("{}", service.id());
        }
        Command::Deregister { id } => consul.deregister(&id).await?,
        Command::List => {
            for (name, tags) in consul.services().await? {
                println!("{name}\t{}", tags.join(","));
            }
        }
        Command::Discover { service } => print_instances(&consul.instances(service).await?),
        Command::Watch { service } => {
            let mut watch = consul.watch(service);
            loop {
                print_instances(&watch.changed().await?);
            }
        }
        Command::Get { service, path } => {
            Upstream::builder(&service)
                .discover(consul.watch(&service))
                .register()?;
            let url = format!("http://{service}/{}", path.trim_start_matches('/'));
            println!("{}", wf::http::Client::new().get(url).text().await?);
        }
    }
    Ok(())
}

fn print_instances(instances: &[Instance]) {
    let addresses: Vec<_> = instances.iter().map(Instance::address).collect();
    println!("{}", addresses.join(" "));
}
