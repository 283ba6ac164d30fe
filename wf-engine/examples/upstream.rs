//! Load balancing and failover without a proxy: three servers behind one name.

mod common;

use std::process::ExitCode;

use clap::Parser;
use wf::Task;
use wf::http::{Client, Request, Server};
use wf::upstream::{Member, Policy, Upstream};

/// Starts three servers and a backup on loopback, and calls them through one upstream while they
/// fail.
#[derive(Parser)]
struct Args {
    /// The load-balancing policy.
    #[arg(long, value_enum, default_value_t = PolicyArg::RoundRobin)]
    policy: PolicyArg,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum PolicyArg {
    RoundRobin,
    WeightedRandom,
    SmoothWeighted,
    ConsistentHash,
    LeastLoaded,
}

fn main() -> ExitCode {
    let policy = match Args::parse().policy {
        PolicyArg::RoundRobin => Policy::RoundRobin,
        PolicyArg::WeightedRandom => Policy::WeightedRandom,
        PolicyArg::SmoothWeighted => Policy::SmoothWeighted,
        PolicyArg::ConsistentHash => Policy::ConsistentHash,
        PolicyArg::LeastLoaded => Policy::LeastLoaded,
    };
    common::to_exit_code(run(policy).wait())
}

async fn run(policy: Policy) -> wf::Result<()> {
    let start = |name: &'static str| Server::new(async move |_: Request| name).start("127.0.0.1:0");
    let (a, b, c, spare) = (start("a")?, start("b")?, start("c")?, start("spare")?);
    let shop = Upstream::builder("shop")
        .policy(policy)
        .member(Member::new(a.address()).weight(2))
        .members([b.address(), c.address()].map(Member::new))
        .member(Member::new(spare.address()).backup())
        .register()?;

    let client = Client::new();
    print_responses(&client, "all up").await?;
    a.stop().await;
    print_responses(&client, "a stopped").await?;
    shop.disable(b.address())?;
    print_responses(&client, "b disabled").await?;
    c.stop().await;
    print_responses(&client, "c stopped").await?;
    shop.enable(b.address())?;
    print_responses(&client, "b enabled").await
}

async fn print_responses(client: &Client, event: &str) -> wf::Result<()> {
    let mut responses = Vec::new();
    for item in 0..12 {
        responses.push(
            client
                .get(format!("http://shop/item/{item}"))
                .text()
                .await?,
        );
    }
    println!("{event}: {}", responses.join(" "));
    Ok(())
}
