//! Builds the request that follows a redirect (RFC 9110, section 15.4).

use wf_comm::Result;
use wf_uri::percent::{self, EncodeSet};

use super::error::ClientError;
use super::prepared::PreparedRequest;
use super::url::{check_url, get_origin, is_https};
use crate::runtime::{Body, Response};
use crate::{Headers, Method};

/// The headers that are sent to another origin. Any other header may contain a credential.
/// Without the preconditions and the idempotency key, a write could be applied incorrectly.
const CROSS_ORIGIN_HEADERS: &[&str] = &[
    "accept",
    "accept-charset",
    "accept-encoding",
    "accept-language",
    "cache-control",
    "connection",
    "idempotency-key",
    "if-match",
    "if-modified-since",
    "if-none-match",
    "if-range",
    "if-unmodified-since",
    "last-event-id",
    "pragma",
    "range",
    "sec-websocket-key",
    "sec-websocket-version",
    "upgrade",
    "user-agent",
];
/// The headers that describe a body. They are sent, to any origin, unless the method becomes GET.
const BODY_HEADERS: &[&str] = &[
    "content-digest",
    "content-encoding",
    "content-language",
    "content-md5",
    "content-range",
    "content-type",
    "digest",
    "expect",
];

/// The next request, or `None` if `response` is to be returned to the caller.
pub(super) fn build_next_request(
    request: &PreparedRequest,
    response: &Response,
) -> Result<Option<PreparedRequest>> {
    let method = request.head.method();
    let becomes_get = match response.status.as_u16() {
        301 | 302 => *method == Method::POST,
        303 => *method != Method::HEAD,
        307 | 308 => false,
        _ => return Ok(None),
    };
    let body = if becomes_get {
        Some(Body::empty())
    } else {
        request.body.lock().as_ref().and_then(Body::try_clone)
    };
    let (Some(body), Some(location @ [_, ..])) = (body, response.headers.get_bytes("location"))
    else {
        return Ok(None);
    };
    let url = request.url.join(&escape_non_utf8(location));
    let url = url.map_err(|error| ClientError::Location(ClientError::Url(error).into()))?;
    let url = check_url(url).map_err(ClientError::Location)?;
    if is_https(&request.url) && !is_https(&url) && body.length() != Some(0) {
        return Ok(None);
    }

    let mut head = request.head.clone();
    if becomes_get {
        head.set_method(Method::GET);
    }
    head.set_target(url.path_and_query())?;
    let is_same_origin = get_origin(&url) == get_origin(&request.url);
    let mut headers = Headers::new();
    for (name, value) in request.head.headers().iter() {
        let is_listed_in =
            |names: &[&str]| names.iter().any(|other| name.eq_ignore_ascii_case(other));
        let is_kept = if is_listed_in(BODY_HEADERS) {
            !becomes_get
        } else if is_listed_in(&["content-location"]) {
            // It describes the body, but it is a URL of the first origin.
            !becomes_get && is_same_origin
        } else {
            is_same_origin || is_listed_in(CROSS_ORIGIN_HEADERS)
        };
        if is_kept {
            headers.append(name, value)?;
        }
    }
    *head.headers_mut() = headers;
    Ok(Some(PreparedRequest {
        idempotent: request.idempotent,
        key: request.key.clone(),
        ..PreparedRequest::new(head, url, body)
    }))
}

/// Percent-encodes invalid UTF-8, so that a path in a legacy encoding keeps its bytes.
fn escape_non_utf8(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        percent::encode_into(&mut text, chunk.invalid(), EncodeSet::Form);
    }
    text
}
