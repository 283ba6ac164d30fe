//! A tokio program that awaits wf's clients and flows. It starts its own backend servers.

use std::time::Duration;

use wf::{Graph, Task, http, ms, redis};

#[tokio::main]
async fn main() -> wf::Result<()> {
    let web = http::Server::new(async |request: http::Request| {
        if request.path() == "/ads" {
            request.connection().closed().await;
        }
        "Ada"
    });
    let cache = redis::Server::new(async |_: redis::Request| vec!["looms", "engines"]);
    let (web, cache) = (web.start("127.0.0.1:0")?, cache.start("127.0.0.1:0")?);
    let base_url = format!("http://{}", web.address());
    let http = http::Client::new();
    let redis = redis::Client::new(format!("redis://{}", cache.address()))?;

    let mut graph = Graph::new();
    let name = graph.node("name", http.get(format!("{base_url}/name")).text());
    let recent = graph.node("recent", redis.lrange("recent", 0, 9));
    let page = graph.after(
        "rank",
        (name, recent),
        |(name, mut recent): (String, Vec<String>)| {
            wf::go("rank", move || {
                recent.sort();
                format!("{name}: {}", recent.join(", "))
            })
        },
    );
    println!(
        "{}",
        graph.run(page).deadline(Duration::from_secs(30)).await?
    );

    // The `/ads` handler never responds. Either wf's or tokio's timeout cancels the call.
    let fetch_ads = || http.get(format!("{base_url}/ads")).text();
    if let Err(error) = fetch_ads().timeout(ms(20)).await {
        println!("wf's timeout: {error}");
    }
    if let Err(error) = tokio::time::timeout(ms(20), fetch_ads()).await {
        println!("tokio's timeout: {error}");
    }
    Ok(())
}
