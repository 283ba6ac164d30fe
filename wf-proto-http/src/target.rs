//! The forms of a request target.

use crate::Method;
use crate::syntax::is_authority;

/// Whether `target` has one of the forms that RFC 9112, 3.2 allows for `method`.
#[inline]
pub(crate) fn is_target_form(method: &Method, target: &[u8]) -> bool {
    match (method, target) {
        (&Method::CONNECT, _) => is_host_and_port(target),
        (_, [b'/', ..]) | (&Method::OPTIONS, b"*") => true,
        _ => is_absolute(target),
    }
}

fn is_host_and_port(target: &[u8]) -> bool {
    let digits = target
        .iter()
        .rev()
        .take_while(|b| b.is_ascii_digit())
        .count();
    digits > 0 && target[..target.len() - digits].ends_with(b":") && is_authority(target, 0)
}

/// Userinfo is rejected, as RFC 9110, 4.2.4 advises.
fn is_absolute(target: &[u8]) -> bool {
    let in_scheme = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
    let (scheme, rest) = target.split_at(target.iter().take_while(in_scheme).count());
    let authority = rest
        .strip_prefix(b"://")
        .and_then(|rest| rest.split(|b| b"/?#".contains(b)).next());
    scheme.first().is_some_and(u8::is_ascii_alphabetic)
        && authority.is_some_and(|authority| is_authority(authority, 0))
}
