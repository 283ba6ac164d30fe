//! A feed service: each request fans out to three backends and ranks their results on the compute
//! pool, all under one deadline.
//!
//! It starts its own backends on loopback, sends itself one request, and prints the page and the
//! request's trace.

mod common;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use serde::{Deserialize, Serialize};
use wf::comm::Running;
use wf::http::{self, Json, Request};
use wf::mysql::{self, Column, ColumnType, MySql, ResultSet};
use wf::trace::Tracer;
use wf::upstream::Upstream;
use wf::{Graph, Task, ms, redis};

/// Serves a page that combines the results of three backends.
#[derive(Parser)]
struct Args {
    /// Serve at this address until interrupted. Request /feed?user=7.
    #[arg(long)]
    listen: Option<String>,
    /// Number of poller threads [default: one for each CPU].
    #[arg(long)]
    pollers: Option<usize>,
    /// The deadline of each request, in milliseconds.
    #[arg(long, default_value_t = 500)]
    deadline: u64,
    /// Make the ad servers hang, so that the page is returned without ads.
    #[arg(long)]
    hang_ads: bool,
}

#[derive(Deserialize)]
struct Profile {
    name: String,
    interest: String,
}

#[derive(Serialize, Deserialize)]
struct Ad {
    title: String,
}

#[derive(Serialize)]
struct Page {
    user: String,
    items: Vec<String>,
}

struct App {
    http: http::Client,
    db: mysql::Client,
    cache: redis::Client,
    deadline: Duration,
}

async fn build_feed(app: &App, user: u64) -> wf::Result<Json<Page>> {
    let mut graph = Graph::new();
    let profile = app
        .db
        .one::<Profile>("SELECT * FROM users WHERE id = ?", (user,));
    let profile = graph.node("profile", profile);
    let recent = graph.node("recent", app.cache.lrange(format!("recent:{user}"), 0, 99));
    // `ads` is an upstream: a set of servers with a policy and circuit breakers.
    let ads = app.http.get("http://ads/top").json::<Vec<Ad>>();
    let ads = graph.node("ads", ads).optional().leaving(app.deadline / 2);
    let page = graph.after("rank", (profile, recent, ads), |inputs| {
        wf::go("rank", || rank_items(inputs))
    });
    graph.run(page).deadline(app.deadline).await.map(Json)
}

/// Merges the items and the ads, and sorts those that match the user's interest first.
fn rank_items((profile, mut items, ads): (Profile, Vec<String>, Option<Vec<Ad>>)) -> Page {
    items.extend(
        ads.into_iter()
            .flatten()
            .map(|ad| format!("ad: {}", ad.title)),
    );
    items.sort_by_key(|item| !item.contains(&profile.interest));
    Page {
        user: profile.name,
        items,
    }
}

fn main() -> ExitCode {
    common::to_exit_code(run(Args::parse()))
}

fn run(args: Args) -> wf::Result<()> {
    if let Some(pollers) = args.pollers {
        wf::Runtime::builder().pollers(pollers).build_global()?;
    }
    let (profiles, recent) = (start_profile_server()?, start_recent_items_server()?);
    let ads = [
        start_ad_server(args.hang_ads)?,
        start_ad_server(args.hang_ads)?,
    ];
    let members = ads.iter().map(|server| server.address().to_string());
    let _upstream = Upstream::builder("ads").members(members).register()?;
    let app = App {
        http: http::Client::new(),
        db: mysql::Client::new(format!("mysql://feed:secret@{}", profiles.address()))?,
        cache: redis::Client::new(format!("redis://{}", recent.address()))?,
        deadline: ms(args.deadline),
    };

    // A production service would set a threshold and record only slow flows.
    let tracer = Tracer::new(Duration::ZERO);
    let traces = tracer.clone();
    let server = http::Server::new(async move |request: Request| {
        let user = wf::uri::query::get(request.query().unwrap_or_default(), "user");
        let user = user.map_or(Ok(7), |user| user.parse());
        let user = user.map_err(|_| {
            http::Rejection::new(http::Status::BAD_REQUEST, "user must be a number")
        })?;
        build_feed(&app, user).trace("GET /feed", &tracer).await
    });
    if let Some(address) = args.listen {
        return server.run(address);
    }

    let server = server.start("127.0.0.1:0")?;
    let url = format!("http://{}/feed?user=7", server.address());
    println!("{}\n", http::Client::new().get(url).text().wait()?);
    traces.take().iter().for_each(|trace| print!("{trace}"));
    Ok(())
}

fn start_profile_server() -> wf::Result<Running> {
    let handler = async |request: mysql::Request| {
        wf::sleep(ms(3)).await;
        let mut users = ResultSet::new([
            Column::new("id", ColumnType::LONG_LONG).unsigned(),
            Column::new("name", ColumnType::VAR_STRING),
            Column::new("interest", ColumnType::VAR_STRING),
        ]);
        let id: u64 = request.param(0)?;
        users.push((id, "Ada", "engine")).map(|()| users)
    };
    let account = MySql::with_account("feed", "secret");
    mysql::Server::with_protocol(account, handler).start("127.0.0.1:0")
}

fn start_recent_items_server() -> wf::Result<Running> {
    let handler = async |request: redis::Request| match request.name() {
        "LRANGE" => vec!["a poem", "notes on the engine", "a loom pattern"].into(),
        _ => redis::Value::error("ERR unknown command"),
    };
    redis::Server::new(handler).start("127.0.0.1:0")
}

fn start_ad_server(should_hang: bool) -> wf::Result<Running> {
    let handler = async move |_| {
        wf::sleep(if should_hang { Duration::MAX } else { ms(2) }).await;
        Json([Ad {
            title: "engine oil".into(),
        }])
    };
    let settings = wf::ServerSettings {
        cancel_on_close: true,
        ..Default::default()
    };
    http::Server::new(handler)
        .settings(settings)
        .start("127.0.0.1:0")
}
