//! The parts of an `http` or `https` URL that a request needs.

use wf_comm::{Result, Target};
use wf_uri::Url;

use super::error::ClientError;

/// Parses an `http` or `https` URL.
pub(crate) fn parse_url(text: &str) -> Result<Url> {
    check_url(Url::parse(text).map_err(ClientError::Url)?)
}

pub(super) fn check_url(url: Url) -> Result<Url> {
    match (url.scheme(), url.host()) {
        ("http" | "https", Some(_)) => Ok(url),
        ("http" | "https", None) => Err(ClientError::NoHost.into()),
        (scheme, _) => Err(ClientError::Scheme(scheme.into()).into()),
    }
}

#[inline]
pub(super) fn is_https(url: &Url) -> bool {
    url.scheme() == "https"
}

#[inline]
fn get_default_port(url: &Url) -> u16 {
    if is_https(url) { 443 } else { 80 }
}

/// The origin of an `http` or `https` URL.
#[inline]
pub(crate) fn get_origin(url: &Url) -> Target<'_> {
    Target {
        host: url.host().unwrap_or_default(),
        port: url.port().unwrap_or(get_default_port(url)),
        tls: is_https(url),
        ..Target::default()
    }
}

/// The value of the Host header. It omits a default port, as request signatures expect.
#[inline]
pub(super) fn get_host_header(url: &Url) -> &str {
    let authority = url.host_port();
    if url.port() == Some(get_default_port(url)) {
        return authority
            .rsplit_once(':')
            .map_or(authority, |(host, _)| host);
    }
    authority
}

/// `url` without its userinfo, query and fragment, which may contain secrets.
pub(super) fn redact_url(url: &Url) -> String {
    format!("{}://{}{}", url.scheme(), url.host_port(), url.path())
}
