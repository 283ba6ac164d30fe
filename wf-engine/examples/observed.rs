//! A service with spans, metrics and a list of in-flight operations.
//!
//! Request `/quote/2000`, and while it is pending, `/in-flight` and `/metrics`. Each span is logged
//! on stderr when it closes.

mod common;

use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::fmt::format::FmtSpan;
use wf::http::{Client, Request, Router};
use wf::observe::{self, Settings};
use wf::prelude::*;
use wf::upstream::Upstream;

/// Serves /quote/MILLISECONDS from its own slow backend, with /metrics and /in-flight.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    serve: common::ServerArgs,
}

async fn get_price(request: Request) -> Result<&'static str> {
    sleep(ms(request.param("delay")?)).await;
    Ok("100")
}

async fn get_quote(client: &Client, request: Request) -> Result<String> {
    let url = format!("http://prices/price/{}", request.param::<u64>("delay")?);
    let price = client.get(url).text().await?;
    let quote = go("quotes", move || {
        tracing::info!(price, "computing a quote");
        format!("{price}.00")
    });
    let trace = observe::trace().map(|trace| trace.trace_id().to_string());
    Ok(format!(
        "{} in trace {}\n",
        quote.await?,
        trace.unwrap_or_default()
    ))
}

fn run(args: Args) -> Result<()> {
    let subscriber = tracing_subscriber::fmt().with_writer(std::io::stderr);
    subscriber.with_span_events(FmtSpan::CLOSE).init();
    // The callers and the backend are trusted, so trace context is both accepted and sent.
    Settings {
        accept_trace: true,
        send_trace: true,
        ..Settings::LOCAL
    }
    .apply();
    args.serve.start_runtime()?;

    let prices = Router::new().get("/price/{delay}", get_price);
    let prices = prices.server().start("127.0.0.1:0")?;
    let upstream = Upstream::builder("prices");
    upstream.member(prices.address().to_string()).register()?;

    let pages = Router::new()
        .get("/metrics", observe::metrics_page())
        .get("/in-flight", observe::in_flight_page());
    let router = Router::with_state(Client::new())
        .get("/quote/{delay}", get_quote)
        .nest("/", pages);
    args.serve.run(router.server())
}

fn main() -> ExitCode {
    common::to_exit_code(run(Args::parse()))
}
