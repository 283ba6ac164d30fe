//! Requests through a forward proxy: absolute targets for http, and a tunnel for https and for
//! upgrades.
//!
//! The proxy's credentials are sent only to the proxy, and no byte of an https request is sent
//! before the TLS handshake.

use std::sync::Arc;

use wf_comm::{Endpoint, ProxyConfig, Result, Target, Wire};
use wf_uri::Url;

use super::error::ClientError;
use super::prepared::PreparedRequest;
use super::url::{get_host_header, is_https};
use crate::codec::{Connection, Framing, ResponseDecoder, Step, encode_request};
use crate::runtime::failure::from_peer;
use crate::{Method, RequestHead};

pub(super) const PROXY_AUTHORIZATION: &str = "Proxy-Authorization";

/// Returns `proxy` as configured for `request`. A proxy removes the Upgrade header, so an upgrade
/// needs a tunnel too (RFC 6455, section 4.1).
pub(super) fn adapt_proxy(proxy: Arc<ProxyConfig>, request: &PreparedRequest) -> Arc<ProxyConfig> {
    let headers = request.head.headers();
    let credentials = headers.get(PROXY_AUTHORIZATION);
    if headers.contains("upgrade") || credentials.is_some() && is_https(&request.url) {
        Arc::new(proxy.to_tunnel(credentials))
    } else {
        proxy
    }
}

/// Adapts `head`, a request for `url`, to the proxy of `server`, if it has one.
pub(super) fn adapt_head(head: &mut RequestHead, url: &Url, server: Target<'_>) -> Result<()> {
    let Some(proxy) = server.proxy else {
        return Ok(());
    };
    if server.is_tunnelled() {
        head.headers_mut().remove(PROXY_AUTHORIZATION);
        return Ok(());
    }
    head.set_target(&format!("http://{}{}", get_host_header(url), head.target()))?;
    add_credentials(head, proxy)
}

fn add_credentials(head: &mut RequestHead, proxy: &ProxyConfig) -> Result<()> {
    if let Some(credentials) = proxy.credentials() {
        head.headers_mut()
            .insert(PROXY_AUTHORIZATION, credentials)?;
    }
    Ok(())
}

/// The CONNECT that opens a connection.
pub(super) struct Handshake {
    /// Taken when the request is written.
    origin: Option<Endpoint>,
    pub(super) tls: bool,
}

impl Handshake {
    pub(super) fn for_target(target: Target<'_>) -> Option<Box<Self>> {
        target.is_tunnelled().then(|| {
            let (origin, tls) = (Some(target.into()), target.tls);
            Box::new(Self { origin, tls })
        })
    }

    /// Returns whether the tunnel is open.
    #[cold]
    pub(super) fn advance(
        &mut self,
        decoder: &mut ResponseDecoder,
        wire: &mut Wire,
    ) -> Result<bool> {
        if let Some(origin) = self.origin.take() {
            let mut target = origin.target();
            let proxy = target.proxy.take();
            let authority = target.to_string();
            let mut head = RequestHead::new(Method::CONNECT, &authority)?;
            proxy.map_or(Ok(()), |proxy| add_credentials(&mut head, proxy))?;
            let out = wire.output.buffer();
            encode_request(out, &head, Framing::Empty, Connection::Unstated, &authority)?;
        }
        loop {
            let step = decoder.decode(&wire.input, &Method::CONNECT);
            let (status, used) = match step.map_err(from_peer)? {
                Step::Done { value, used } => (value.status(), used),
                Step::NeedMore => return Ok(false),
            };
            wire.input.consume(used);
            if status.is_success() {
                return Ok(true);
            } else if !status.is_informational() {
                return Err(ClientError::Tunnel(status).into());
            }
        }
    }
}
