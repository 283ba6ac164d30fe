//! Basic credentials, and the schemes that authenticate a connection instead of a request.

use base64::prelude::{BASE64_STANDARD, Engine};
use wf_uri::{Url, percent};

use crate::{Headers, Status};

/// After these, a server treats every request on the connection as the same user's (RFC 4559).
const CONNECTION_SCHEMES: [&[u8]; 4] = [b"ntlm", b"negotiate", b"nego2", b"kerberos"];
/// The base64 form of `NTLMSSP\0\x02`, which starts NTLM's challenge message.
const NTLM_CHALLENGE_PREFIX: &[u8] = b"TlRMTVNTUAAC";

/// The value of an authorization header for the credentials in `url`, if it has any.
#[inline]
pub(super) fn encode_url_credentials(url: &Url) -> Option<String> {
    let uri = url.as_uri();
    uri.userinfo().filter(|text| !text.is_empty())?;
    let [user, password] = [uri.username(), uri.password()]
        .map(|part| percent::decode_bytes(part.unwrap_or_default()));
    Some(encode_basic(&user, &password))
}

pub(super) fn encode_basic(user: &[u8], password: &[u8]) -> String {
    let pair = [user, b":", password].concat();
    format!("Basic {}", BASE64_STANDARD.encode(pair))
}

/// Whether a request with `headers` authenticates its connection.
#[inline]
pub(super) fn authenticates_connection(headers: &Headers) -> bool {
    let has_scheme = |name| headers.get_all(name).any(has_connection_scheme);
    has_scheme("authorization") || has_scheme("proxy-authorization")
}

/// Whether the authorization header `value` starts with one of `CONNECTION_SCHEMES`.
#[inline(never)]
fn has_connection_scheme(value: &[u8]) -> bool {
    let scheme = value
        .split(u8::is_ascii_whitespace)
        .next()
        .unwrap_or_default();
    CONNECTION_SCHEMES
        .iter()
        .any(|known| scheme.eq_ignore_ascii_case(known))
}

/// Whether a response is NTLM's challenge, which proves that the connection is not authenticated.
#[cold]
pub(super) fn is_ntlm_challenge(status: Status, headers: &Headers) -> bool {
    let mut challenges = headers.get_all("www-authenticate");
    status == Status::UNAUTHORIZED
        && challenges.any(|value| memchr::memmem::find(value, NTLM_CHALLENGE_PREFIX).is_some())
}
