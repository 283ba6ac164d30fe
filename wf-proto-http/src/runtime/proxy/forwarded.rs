//! The headers that describe the client to an origin, and which peers may send them.

use std::fmt::{self, Write};
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use wf_comm::{Connection, Error, ErrorKind, Result};

use crate::Headers;
use crate::headers::{Field, Tag};
use crate::syntax::{alphanumeric_and, eq_lowercase};

const FORWARDED_FOR: &str = "X-Forwarded-For";
const FORWARDED_PROTO: &str = "X-Forwarded-Proto";

/// Besides `X-Forwarded-*`, the headers from which frameworks take the client's
/// address, or the original scheme, host or path.
const FORWARDING_HEADERS: [&str; 17] = [
    "cf-connecting-ip",
    "client-ip",
    "fastly-client-ip",
    "forwarded",
    "forwarded-for",
    "front-end-https",
    "true-client-ip",
    "x-client-ip",
    "x-cluster-client-ip",
    "x-envoy-external-address",
    "x-original-forwarded-for",
    "x-original-host",
    "x-original-uri",
    "x-original-url",
    "x-real-ip",
    "x-rewrite-url",
    "x-url-scheme",
];

/// An entry of [`ReverseProxy::trusted_proxies`](super::ReverseProxy::trusted_proxies):
/// an IP address, a CIDR network, or `unix` for every peer on a Unix socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TrustedProxy(Peers);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Peers {
    Network(IpNet),
    Unix,
}

impl TrustedProxy {
    fn contains(&self, peer: Option<IpAddr>) -> bool {
        match self.0 {
            Peers::Network(network) => peer.is_some_and(|address| network.contains(&address)),
            Peers::Unix => peer.is_none(),
        }
    }
}

impl FromStr for TrustedProxy {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("unix") {
            Ok(Self(Peers::Unix))
        } else if let Ok(address) = text.parse::<IpAddr>() {
            Ok(Self(Peers::Network(address.to_canonical().into())))
        } else if let Ok(network) = text.parse() {
            Ok(Self(Peers::Network(network)))
        } else {
            let message = format!(
                "invalid trusted proxy {text:?}: expected an IP address, a CIDR network such as \"10.0.0.0/8\", or \"unix\""
            );
            Err(Error::new(ErrorKind::InvalidInput, message))
        }
    }
}

/// Removes the forwarding headers that an untrusted peer sent, and adds this hop's.
/// Headers that the handler added are kept.
#[inline]
pub(super) fn set_forwarding_headers(
    headers: &mut Headers,
    connection: &Connection,
    trusted_proxies: &[TrustedProxy],
) -> Result<()> {
    let peer = connection.peer().ip().map(|peer| peer.ip().to_canonical());
    let needs_filtering = may_need_filtering(headers);
    if needs_filtering {
        remove_untrusted(
            headers,
            trusted_proxies.iter().any(|proxy| proxy.contains(peer)),
        );
    }

    let mut address = heapless::Vec::<u8, 48>::new();
    let written = match peer {
        // `Display` would double the cost of this function.
        Some(IpAddr::V4(peer)) => write_ipv4(&mut address, peer.octets()),
        Some(peer) => write!(address, "{peer}"),
        None => address.write_str("unix:"),
    };
    written.expect("an address has at most 45 characters");
    if needs_filtering && headers.contains(FORWARDED_FOR) {
        let earlier = headers.get_all(FORWARDED_FOR).filter(|v| !v.is_empty());
        let chain = earlier.chain([&address[..]]).collect::<Vec<_>>();
        headers.insert(FORWARDED_FOR, chain.join(&b", "[..]))?;
    } else {
        headers.append(FORWARDED_FOR, address)?;
    }
    if !(needs_filtering && headers.contains(FORWARDED_PROTO)) {
        let scheme = connection.tls().map_or("http", |_| "https");
        headers.append(FORWARDED_PROTO, scheme)?;
    }
    Ok(())
}

/// Returns `false` only if no header is a forwarding header, `Proxy` or an alias. It costs one
/// table lookup for each header.
#[inline]
fn may_need_filtering(headers: &Headers) -> bool {
    let view = headers.view();
    view.fields.iter().any(|field| {
        // Any received name may be an alias of a header that the program added.
        field.tag.intersects(Tag::ADDED)
            || !field.tag.intersects(Tag::FRAMING) && may_be_reserved(field.name(view.bytes))
    })
}

/// Compares only the first letter and the length of `name`, which an alias preserves.
#[inline]
fn may_be_reserved(name: &[u8]) -> bool {
    /// Indexed by the low 5 bits of the first letter. Bit N is set for a reserved name of N bytes.
    static LENGTH_MASKS: [u32; 32] = {
        const fn add_names(masks: &mut [u32; 32], mut names: &[&str]) {
            while let [name, rest @ ..] = names {
                masks[name.as_bytes()[0] as usize % 32] |= 1 << name.len();
                names = rest;
            }
        }
        let mut masks = [0; 32];
        add_names(&mut masks, &FORWARDING_HEADERS);
        add_names(
            &mut masks,
            &["proxy", "content-length", "transfer-encoding"],
        );
        masks[b'x' as usize % 32] |= u32::MAX << "x-forwarded".len();
        masks
    };
    name.first().is_some_and(|&letter| {
        LENGTH_MASKS[usize::from(letter) % 32] & 1 << name.len().min(31) != 0
    })
}

#[inline(never)]
fn remove_untrusted(headers: &mut Headers, is_peer_trusted: bool) {
    // CGI exposes `Proxy` as the variable `HTTP_PROXY`, and no proxy sends it.
    remove_received(headers, |name| {
        name.eq_ignore_ascii_case(b"proxy") || !is_peer_trusted && is_forwarding_header(name)
    });
    remove_aliases(headers);
}

/// Removes received headers such as `X_Real_IP`, which CGI, WSGI and PHP cannot
/// distinguish from a forwarding or framing header, or from one that this program added.
#[inline]
pub(super) fn remove_aliases(headers: &mut Headers) {
    let view = headers.view();
    let mut names = view.fields.iter().map(|field| field.name(view.bytes));
    if names.any(has_unusual_separator) {
        remove_aliases_slow(headers);
    }
}

#[cold]
fn remove_aliases_slow(headers: &mut Headers) {
    let view = headers.view();
    let added: Vec<_> = view
        .tagged(Tag::ADDED)
        .map(|field| fold_name(field.name(view.bytes)))
        .collect();
    remove_received(headers, |name| {
        let folded = fold_name(name);
        let is_reserved =
            is_forwarding_header(&folded) || Tag::from_name(&folded).intersects(Tag::FRAMING);
        has_unusual_separator(name) && (is_reserved || added.contains(&folded))
    });
}

/// Removes the received headers whose name satisfies `should_remove`.
#[inline]
fn remove_received(headers: &mut Headers, should_remove: impl Fn(&[u8]) -> bool) {
    let view = headers.view();
    let is_kept = |field: Field, bytes: &[u8]| {
        field.tag.intersects(Tag::ADDED) || !should_remove(field.name(bytes))
    };
    if !view.fields.iter().all(|&field| is_kept(field, view.bytes)) {
        headers.0.acquire().retain(is_kept);
    }
}

#[inline]
fn is_forwarding_header(name: &[u8]) -> bool {
    let prefix = name.first_chunk::<11>();
    prefix.is_some_and(|prefix| eq_lowercase(prefix, b"x-forwarded"))
        || FORWARDING_HEADERS
            .iter()
            .any(|known| name.eq_ignore_ascii_case(known.as_bytes()))
}

#[inline]
fn has_unusual_separator(name: &[u8]) -> bool {
    static IS_USUAL: [bool; 256] = alphanumeric_and(b"-");
    !name.iter().all(|&byte| IS_USUAL[usize::from(byte)])
}

/// Returns `name` in lower case, with `-` for every separator.
fn fold_name(name: &[u8]) -> Vec<u8> {
    let fold = |byte: &u8| match byte.to_ascii_lowercase() {
        byte @ (b'a'..=b'z' | b'0'..=b'9') => byte,
        _ => b'-',
    };
    name.iter().map(fold).collect()
}

fn write_ipv4(output: &mut impl Write, octets: [u8; 4]) -> fmt::Result {
    for (octet, dot) in octets.into_iter().zip([".", ".", ".", ""]) {
        output.write_str(itoa::Buffer::new().format(octet))?;
        output.write_str(dot)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_prefilter_matches_every_reserved_name_and_no_common_header() {
        let long_name = format!("x-forwarded-{}", "a".repeat(40));
        let other_names = [
            "proxy",
            "content-length",
            "transfer-encoding",
            "x-forwarded",
            &long_name,
        ];
        for name in FORWARDING_HEADERS.into_iter().chain(other_names) {
            let alias = name.to_uppercase().replace('-', "_");
            assert!(may_be_reserved(name.as_bytes()), "{name}");
            assert!(may_be_reserved(alias.as_bytes()), "{alias}");
        }
        for name in [
            "Host",
            "Accept",
            "User-Agent",
            "Cookie",
            "Content-Type",
            "Cache-Control",
        ] {
            assert!(!may_be_reserved(name.as_bytes()), "{name}");
        }
    }
}
