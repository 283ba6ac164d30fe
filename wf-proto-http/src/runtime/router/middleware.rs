//! Built-in middleware, for [`Router::layer`](crate::Router::layer).

use wf_comm::Result;
use wf_poller::Instant;

use super::Next;
pub use super::cors::Cors;
use crate::{Request, Response};

const REQUEST_ID: &str = "X-Request-Id";

/// Logs each request through `tracing`, at the level INFO and with the target `wf::access`, when
/// its response's head is ready. The query is omitted, since it may contain secrets.
pub async fn access_log(request: Request, next: Next<'_>) -> Response {
    if !tracing::enabled!(target: "wf::access", tracing::Level::INFO) {
        return next.run(request).await;
    }
    let (method, path) = (request.method().clone(), request.path().to_owned());
    let (peer, started_at) = (request.connection().peer().clone(), Instant::now());
    let response = next.run(request).await;
    tracing::info!(
        target: "wf::access",
        %peer,
        %method,
        path,
        status = response.status.as_u16(),
        bytes = response.body.length(),
        elapsed = ?started_at.elapsed(),
        id = response.header(REQUEST_ID),
    );
    response
}

/// Sets the same `X-Request-Id` on the request and response: the client's, if
/// that is up to 128 letters, digits and `-_.=`, and otherwise a random one.
/// Add it after [`access_log`], which then logs the id.
pub async fn request_id(mut request: Request, next: Next<'_>) -> Result<Response> {
    let is_id_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.=".contains(&byte);
    let id = match request.header(REQUEST_ID) {
        Some(id) if (1..=128).contains(&id.len()) && id.bytes().all(is_id_byte) => id.to_owned(),
        _ => format!("{:032x}", fastrand::u128(..)),
    };
    request.headers_mut().insert(REQUEST_ID, &id)?;
    let mut response = next.run(request).await;
    response.headers.insert(REQUEST_ID, id)?;
    Ok(response)
}
