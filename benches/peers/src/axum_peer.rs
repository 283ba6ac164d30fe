//! axum servers: a fixed body (optionally with compute threads, or from `spawn_blocking`), and a
//! fan-out to Redis.

use std::net::SocketAddr;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use axum::serve::ListenerExt;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncCommands, IntoConnectionInfo, RedisResult};
use tokio::net::TcpListener;

use crate::Result;
use crate::compute::Compute;

pub(crate) async fn serve_fixed_body(
    address: SocketAddr,
    body: &'static str,
    compute: Compute,
) -> Result {
    let app = Router::new().route("/", get(move || async move { body }));
    tokio::select! {
        biased;
        result = compute.run_until_sigterm(), if compute.busy_compute => result,
        result = serve(address, app) => result,
    }
}

pub(crate) async fn serve_from_pool(address: SocketAddr, body: &'static str) -> Result {
    let handler = move || async move {
        let job = tokio::task::spawn_blocking(move || body);
        job.await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    serve(address, Router::new().route("/", get(handler))).await
}

pub(crate) async fn serve_fan_out(address: SocketAddr, url: String) -> Result {
    let server = url
        .into_connection_info()?
        .set_tcp_settings(TcpSettings::default().set_nodelay(true));
    let redis = redis::Client::open(server)?
        .get_multiplexed_async_connection()
        .await?;
    let handler = move || async move {
        let get = |key| get_value(redis.clone(), key);
        match tokio::try_join!(get("a"), get("b"), get("c"), get("d")) {
            Ok((a, b, c, d)) => Ok([a, b, c, d].concat()),
            Err(error) => Err((StatusCode::BAD_GATEWAY, error.to_string())),
        }
    };
    serve(address, Router::new().route("/", get(handler))).await
}

async fn get_value(mut redis: MultiplexedConnection, key: &'static str) -> RedisResult<Vec<u8>> {
    redis.get(key).await
}

async fn serve(address: SocketAddr, app: Router) -> Result {
    let listener = TcpListener::bind(address).await?.tap_io(|stream| {
        // This fails only if the connection is already closed.
        let _ = stream.set_nodelay(true);
    });
    Ok(axum::serve(listener, app).await?)
}
