//! The borrowed view of a reference. Its layout describes its text, which is valid by RFC 3986
//! unless it is the view of a `Url`.

use alloc::string::String;
use core::fmt;
use core::net::{Ipv4Addr, Ipv6Addr};

use crate::error::{Component, ErrorKind, UriError};
use crate::normalize::push_normalized;
use crate::parse::{self, Layout, Strict};
use crate::path;

/// A URI or a relative reference, exactly as RFC 3986 defines them.
///
/// Parsing allocates nothing. Components are returned as written: not decoded, and empty where they
/// are present but empty. Equality compares the text; see [`normalize`](Self::normalize).
/// `Debug` and `Display` hide the password.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Uri<'a> {
    pub(crate) text: &'a str,
    pub(crate) layout: Layout,
}

/// The host of a [`Uri`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Host<'a> {
    /// A registered name as written, which may be empty.
    Name(&'a str),
    /// Four decimal numbers without leading zeros. Other spellings are names.
    Ipv4(Ipv4Addr),
    /// An IPv6 literal.
    Ipv6(Ipv6Addr),
    /// An IPvFuture literal, such as `v1.x`, without its brackets.
    Future(&'a str),
}

impl<'a> Uri<'a> {
    /// Parses a URI, which must have a scheme.
    pub fn parse(text: &'a str) -> Result<Self, UriError> {
        match parse::scheme_end(text) {
            0 => Err(UriError::MISSING_SCHEME),
            scheme_end => Self::parse_after_scheme(text, scheme_end),
        }
    }

    /// Parses a URI or a relative reference, such as `../a?b`.
    pub fn parse_reference(text: &'a str) -> Result<Self, UriError> {
        let scheme_end = parse::scheme_end(text);
        // A colon in the first segment can only end a scheme, so that scheme is malformed.
        if scheme_end == 0
            && let Some(offset) = text.find([':', '/', '?', '#'])
            && text[offset..].starts_with(':')
        {
            return Err(UriError::new(
                ErrorKind::InvalidCharacter,
                Component::Path,
                offset,
            ));
        }
        Self::parse_after_scheme(text, scheme_end)
    }

    fn parse_after_scheme(text: &'a str, scheme_end: usize) -> Result<Self, UriError> {
        let layout = parse::parse_after_scheme(text, scheme_end, &mut Strict)?;
        Ok(Self { text, layout })
    }

    /// The complete text, including any password.
    #[inline]
    pub fn as_str(&self) -> &'a str {
        self.text
    }

    /// The scheme, without its colon.
    #[inline]
    pub fn scheme(&self) -> Option<&'a str> {
        Some(&self.text[..self.layout.scheme_end.checked_sub(1)?])
    }

    /// The text between `//` and the path, including any password.
    #[inline]
    pub fn authority(&self) -> Option<&'a str> {
        self.text
            .get(self.layout.scheme_end + 2..self.layout.path_start)
    }

    /// The text before the authority's `@`, including any password.
    #[inline]
    pub fn userinfo(&self) -> Option<&'a str> {
        self.text
            .get(self.layout.scheme_end + 2..self.layout.host_start.checked_sub(1)?)
    }

    /// The userinfo up to its first colon.
    pub fn username(&self) -> Option<&'a str> {
        self.userinfo()?.split(':').next()
    }

    /// The userinfo after its first colon.
    pub fn password(&self) -> Option<&'a str> {
        Some(self.userinfo()?.split_once(':')?.1)
    }

    /// The host as written, brackets included.
    #[inline]
    pub fn host_str(&self) -> Option<&'a str> {
        let layout = &self.layout;
        layout
            .has_authority()
            .then(|| &self.text[layout.host_start..layout.host_end])
    }

    /// The host, as an address where it is one.
    pub fn host(&self) -> Option<Host<'a>> {
        let host = self.host_str()?;
        Some(match strip_brackets(host) {
            Some(literal) => literal.parse().map_or(Host::Future(literal), Host::Ipv6),
            None => host.parse().map_or(Host::Name(host), Host::Ipv4),
        })
    }

    /// The port's digits. The RFC allows any number of them, or none.
    #[inline]
    pub fn port(&self) -> Option<&'a str> {
        self.text
            .get(self.layout.host_end + 1..self.layout.path_start)
    }

    /// The path, which may be empty.
    #[inline]
    pub fn path(&self) -> &'a str {
        &self.text[self.layout.path_start..self.layout.path_end]
    }

    /// The query, without its `?`.
    #[inline]
    pub fn query(&self) -> Option<&'a str> {
        self.text
            .get(self.layout.path_end + 1..self.layout.query_end)
    }

    /// The fragment, without its `#`.
    #[inline]
    pub fn fragment(&self) -> Option<&'a str> {
        self.text.get(self.layout.query_end + 1..)
    }

    /// The normal form, which equivalent URIs share. It is valid, and normalizes to itself.
    ///
    /// The scheme and host are lower-cased. Escapes of unreserved characters are decoded, and the
    /// others upper-cased. Dot segments are removed, except from a relative path. An empty path
    /// after an authority becomes `/`. A port's leading zeros are removed, and so is a port that is
    /// empty or the default of `http`, `https`, `ws`, `wss` or `ftp`.
    pub fn normalize(&self) -> String {
        let layout = &self.layout;
        let mut out = String::with_capacity(self.text.len() + 1);
        out.push_str(&self.text[..layout.scheme_end]);
        out.make_ascii_lowercase();
        let default_port = match out.as_str() {
            "http:" | "ws:" => "80",
            "https:" | "wss:" => "443",
            "ftp:" => "21",
            _ => "",
        };
        push_normalized(
            &mut out,
            &self.text[layout.scheme_end..layout.host_start],
            false,
        );
        push_normalized(
            &mut out,
            &self.text[layout.host_start..layout.host_end],
            true,
        );
        if let Some(digits) = self.port().filter(|digits| !digits.is_empty()) {
            let last = digits.len() - 1;
            let port = &digits[digits.find(|digit| digit != '0').unwrap_or(last)..];
            if port != default_port {
                out.extend([":", port]);
            }
        }

        let path_start = out.len();
        let path = self.path();
        push_normalized(&mut out, path, false);
        if layout.has_scheme() || path.starts_with('/') {
            path::normalize_in_place(&mut out, path_start, layout.has_authority());
        }
        if layout.has_authority() && path.is_empty() {
            out.push('/');
        }
        push_normalized(&mut out, &self.text[layout.path_end..], false);
        out
    }

    /// Resolves `reference` against this URI (RFC 3986, section 5.2, in its strict form). Fails if
    /// neither has a scheme.
    ///
    /// ```
    /// # use wf_uri::Uri;
    /// let base = Uri::parse("http://a/b/c?q")?;
    /// assert_eq!(base.resolve(&Uri::parse_reference("../d#e")?)?, "http://a/d#e");
    /// # Ok::<(), wf_uri::UriError>(())
    /// ```
    pub fn resolve(&self, reference: &Uri<'_>) -> Result<String, UriError> {
        if !self.layout.has_scheme() && !reference.layout.has_scheme() {
            return Err(UriError::MISSING_SCHEME);
        }
        Ok(self.build_target(reference).0)
    }

    /// The length of the path through its last slash.
    #[inline]
    fn directory_length(&self) -> usize {
        let slash = self.path().bytes().rposition(|byte| byte == b'/');
        slash.map_or(0, |slash| slash + 1)
    }

    /// The target is a prefix of the base followed by the reference, without dot segments. It
    /// always parses into the components that it was built from.
    #[inline]
    pub(crate) fn build_target(&self, reference: &Uri<'_>) -> (String, Layout) {
        let (base, relative) = (self.layout, reference.layout);
        let has_own_authority = relative.has_scheme() || relative.has_authority();
        let (head, tail) = reference.text.split_at(relative.path_end);
        let prefix_length = match reference.text.as_bytes().first() {
            _ if relative.has_scheme() => 0,
            _ if has_own_authority => base.scheme_end,
            None | Some(b'#') => base.query_end,
            Some(b'?') => base.path_end,
            Some(b'/') => base.path_start,
            Some(_) => base.path_start + self.directory_length(),
        };
        let mut layout = base;
        if has_own_authority {
            layout.scheme_end = prefix_length + relative.scheme_end;
            layout.host_start = prefix_length + relative.host_start;
            layout.host_end = prefix_length + relative.host_end;
            layout.path_start = prefix_length + relative.path_start;
        }

        let mut out = String::with_capacity(prefix_length + reference.text.len() + 1);
        out.push_str(&self.text[..prefix_length]);
        if !head.is_empty() {
            if !has_own_authority
                && base.has_authority()
                && prefix_length == base.path_start
                && !head.starts_with('/')
            {
                out.push('/');
            }
            out.push_str(head);
            path::normalize_in_place(&mut out, layout.path_start, layout.has_authority());
            layout.path_end = out.len();
        }
        layout.query_end = out.len() + relative.query_end - relative.path_end;
        out.push_str(tail);
        (out, layout)
    }
}

#[inline]
pub(crate) fn strip_brackets(host: &str) -> Option<&str> {
    host.strip_prefix('[')?.strip_suffix(']')
}

impl fmt::Display for Uri<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A userinfo without a colon is often a token, as in `redis://secret@host`.
        let token = self.userinfo().filter(|text| !text.is_empty());
        let Some(password) = self.password().or(token) else {
            return f.pad(self.text);
        };
        let (head, tail) = self.text.split_at(self.layout.host_start - 1);
        f.pad(&[&head[..head.len() - password.len()], "***", tail].concat())
    }
}

impl fmt::Debug for Uri<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}
