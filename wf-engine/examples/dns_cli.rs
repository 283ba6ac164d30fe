//! Looks up a name, and prints one record per line.

mod common;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use wf::dns::{Name, NameServer, ResolvConf, Resolver, ResolverSettings, Source, Type};

/// Looks up a name, and prints one record per line.
#[derive(Parser)]
struct Args {
    /// The name, or an IP address for a reverse lookup.
    name: String,
    /// The record type [default: A, or PTR for an address].
    #[arg(long = "type", value_name = "T")]
    kind: Option<String>,
    /// Query this server: 192.0.2.1, [::1]:5353, tcp://192.0.2.1 or tls://192.0.2.1#name.
    #[arg(long, value_name = "ADDR")]
    server: Option<String>,
    /// Use this resolv.conf file. With this option or --server, no system file is read.
    #[arg(long, value_name = "FILE")]
    resolv_conf: Option<PathBuf>,
    /// Check this hosts file before querying a server.
    #[arg(long, value_name = "FILE")]
    hosts: Option<PathBuf>,
}

fn main() -> ExitCode {
    common::to_exit_code(run(Args::parse()))
}

fn run(args: Args) -> wf::Result<()> {
    let (name, default_kind) = match args.name.parse() {
        Ok(ip) => (Name::reverse(ip).to_string(), Type::PTR),
        Err(_) => (args.name.clone(), Type::A),
    };
    let kind = args.kind.as_deref().map_or(Ok(default_kind), str::parse)?;
    let resolver = Resolver::new(build_settings(&args)?);
    let answer = wf::Handle::current().block_on(resolver.lookup(&name, kind))??;
    let mut stdout = std::io::stdout().lock();
    for record in answer.records() {
        writeln!(stdout, "{record}")?;
    }
    Ok(())
}

fn build_settings(args: &Args) -> wf::Result<ResolverSettings> {
    let mut settings = ResolverSettings::default();
    if args.server.is_some() || args.resolv_conf.is_some() {
        let text = args.resolv_conf.as_ref().map(read_text).transpose()?;
        let mut conf = ResolvConf::parse(&text.unwrap_or_default());
        if let Some(server) = &args.server {
            conf.servers = vec![server.parse::<NameServer>()?];
        }
        if let ([], [(line, error), ..]) = (&conf.servers[..], &conf.skipped[..]) {
            return Err(wf::Error::other(format!("line {line}: {error}")));
        }
        settings = ResolverSettings::with_servers([]);
        settings.resolv_conf = Source::Fixed(conf);
    }
    if let Some(path) = &args.hosts {
        settings.hosts = Source::Fixed(wf::dns::Hosts::parse(&read_text(path)?));
    }
    Ok(settings)
}

/// Reads `path`. A resolver treats a missing file as empty, which would hide a typo in an argument.
fn read_text(path: &PathBuf) -> wf::Result<String> {
    let bytes = wf::Handle::current().block_on(wf::fs::read(path))??;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
