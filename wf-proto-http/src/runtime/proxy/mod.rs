//! Handlers that forward requests.
//!
//! Hop-by-hop headers are removed, and bodies are streamed in both directions. A
//! proxy follows no redirect, decodes no body, and reads no proxy variables.

mod connector;
mod forward;
mod forwarded;
mod reverse;

use wf_comm::{ClientSettings, Connection, Result};
use wf_uri::Url;

use super::client::affinity;
use super::client::protocol::{PreparedRequest, Protocol, parse_url};
use super::request::split_target;
use super::{Body, Rejection, Response};
use crate::{Headers, Method, RequestHead, Status, Version};

pub use forward::ForwardProxy;
pub use forwarded::TrustedProxy;
pub use reverse::ReverseProxy;

/// Each open stream or tunnel holds a connection, so a proxy needs more than a client.
const MAX_CONNECTIONS: usize = 16 * 1024;

fn with_default_max_connections(mut settings: ClientSettings) -> ClientSettings {
    if settings.max_connections == 0 {
        settings.max_connections = MAX_CONNECTIONS;
    }
    settings
}

/// Moves an absolute target's authority into Host (RFC 9112, section 3.2.2), and
/// returns the origin's URL. The path and query keep their bytes, which may be signed.
fn take_absolute_target(head: &mut RequestHead) -> Result<Url> {
    let (origin, rest) = split_target(head);
    let url = parse_url(&head.target()[..origin.len()]);
    let url = url.map_err(|error| Rejection::new(Status::BAD_REQUEST, error))?;
    let rest = &rest[..memchr::memchr(b'#', rest).unwrap_or(rest.len())];
    let target = [b"/", rest.strip_prefix(b"/").unwrap_or(rest)].concat();
    head.headers_mut().insert("Host", url.host_port())?;
    head.set_target_bytes(&target)?;
    Ok(url)
}

/// Removes the hop-by-hop headers of a request, except for an upgrade.
#[inline]
fn strip_request(head: &mut RequestHead, body: &Body) -> Result<()> {
    let may_upgrade = head.version() > Version::Http10 && body.length() == Some(0);
    head.set_version(Version::Http11);
    let headers = head.headers_in_place();
    // After a switch to h2c, later requests would bypass the handler.
    let is_upgrade = may_upgrade
        && headers.has_token("connection", "upgrade")
        && !headers.has_token("upgrade", "h2c");
    strip_hop_by_hop(headers, is_upgrade)?;
    if !body.is_streamed() {
        headers.remove("expect");
    }
    Ok(())
}

#[inline]
fn strip_hop_by_hop(headers: &mut Headers, is_upgrade: bool) -> Result<()> {
    let protocols = is_upgrade.then(|| headers.get_all("upgrade").collect::<Vec<_>>().join(&b','));
    headers.remove_hop_by_hop();
    if let Some(protocols) = protocols.filter(|protocols| !protocols.is_empty()) {
        headers.append("Connection", "upgrade")?;
        headers.append("Upgrade", protocols)?;
    }
    Ok(())
}

/// Sends a stripped request, and returns the stripped response. The
/// body of a 101 is the connection itself, which the server then joins to its own.
#[inline]
fn relay(
    client: &wf_comm::Client<Protocol>,
    request: PreparedRequest,
    downstream: &Connection,
) -> impl Future<Output = Result<Response>> + Send + use<> {
    let is_head = *request.head.method() == Method::HEAD;
    let call = affinity::forward(client, request, downstream);
    async move {
        let mut response = call.await?;
        let is_upgrade = response.status == Status::SWITCHING_PROTOCOLS;
        strip_hop_by_hop(&mut response.headers, is_upgrade)?;
        if is_head && !response.headers.contains("content-length") {
            // An empty body would be declared as of length zero.
            response.body = Body::channel().1;
        }
        Ok(response)
    }
}
