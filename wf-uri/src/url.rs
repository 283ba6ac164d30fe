//! The owned URL that clients use.
//!
//! Its text is visible ASCII. It is a valid URI, except that the path and query may contain any
//! visible ASCII. Its scheme and host are in lower case, a port fits in 16 bits, and the path
//! after an authority starts with `/`.

use alloc::borrow::Cow;
use alloc::string::String;
use core::fmt;
use core::hash::{Hash, Hasher};
use core::str::FromStr;

use crate::error::UriError;
use crate::parse::Layout;
use crate::repair::repair;
use crate::uri::{Uri, strip_brackets};
use crate::{path, percent};

/// An absolute URL, parsed leniently and stored as visible ASCII.
///
/// `Debug` and `Display` write the password, or a userinfo without one, as `***`.
/// [`as_str`](Self::as_str) returns the full text.
#[derive(Clone, PartialEq, Eq)]
pub struct Url {
    text: String,
    layout: Layout,
}

impl Url {
    /// Parses a URL, and corrects what is unambiguous:
    ///
    /// - Surrounding white space and an empty port are dropped.
    /// - The scheme and host are lower-cased, and an empty path after a host becomes `/`.
    /// - Existing escapes are kept. Spaces, control characters and non-ASCII are escaped.
    /// - In the path and query, visible ASCII stays as it is, as curl sends it, even `[]{}^|` and
    ///   a lone `%`. In the userinfo and fragment, what RFC 3986 does not allow is escaped.
    /// - With the feature `idna`, an international host name is converted to Punycode.
    ///
    /// Dot segments and default ports stay. In a password, `/`, `?` and `#` must come escaped,
    /// since each of them ends the authority.
    ///
    /// `host:80/x` and `user:password@host` are taken to lack a scheme. [`Uri`] reads such text
    /// as the RFC does.
    pub fn parse(text: &str) -> Result<Self, UriError> {
        let (text, layout) = repair(text, true)?;
        Self::new(text.into_owned(), layout)
    }

    /// Resolves `reference`, such as a redirect's `Location`, against this URL. The reference is
    /// corrected as in [`parse`](Self::parse). Credentials carry over only if it has no scheme and
    /// no authority of its own.
    pub fn join(&self, reference: &str) -> Result<Self, UriError> {
        let (text, layout) = repair(reference, false)?;
        let keeps_origin = self.layout.has_authority() && layout.path_start == 0;
        let (text, layout) = self.as_uri().build_target(&Uri {
            text: &text,
            layout,
        });
        if keeps_origin {
            Ok(Self { text, layout })
        } else {
            Self::new(text, layout)
        }
    }

    /// Resolves the `.` and `..` segments of the path, as by [`path::remove_dot_segments`].
    #[inline]
    pub fn remove_dot_segments(&mut self) {
        if let Cow::Owned(mut resolved) = path::remove_dot_segments(self.path()) {
            let layout = &mut self.layout;
            path::normalize_in_place(&mut resolved, 0, layout.has_authority());
            self.text
                .replace_range(layout.path_start..layout.path_end, &resolved);
            let query_length = layout.query_end - layout.path_end;
            layout.path_end = layout.path_start + resolved.len();
            layout.query_end = layout.path_end + query_length;
        }
    }

    #[inline]
    fn new(mut text: String, layout: Layout) -> Result<Self, UriError> {
        text[..layout.scheme_end].make_ascii_lowercase();
        text[layout.host_start..layout.host_end].make_ascii_lowercase();
        let url = Self { text, layout };
        if !layout.has_authority() && url.is_bare_authority() {
            return Err(UriError::MISSING_SCHEME);
        }
        Ok(url)
    }

    /// Whether what parsed as a scheme and a path is rather `host:port` or `user:password@host`.
    #[cold]
    fn is_bare_authority(&self) -> bool {
        let path = self.path();
        let first = path.split('/').next().unwrap_or(path);
        let is_port = first.bytes().all(|byte| byte.is_ascii_digit());
        !first.is_empty() && (is_port || self.text.contains('@') && self.scheme() != "mailto")
    }

    /// The complete text, including any password.
    #[inline]
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The borrowed view, for undecoded userinfo, a typed host or normalization.
    #[inline]
    pub fn as_uri(&self) -> Uri<'_> {
        Uri {
            text: &self.text,
            layout: self.layout,
        }
    }

    /// The scheme, in lower case.
    #[inline]
    pub fn scheme(&self) -> &str {
        &self.text[..self.layout.scheme_end - 1]
    }

    /// The user name, unless it is empty, decoded as by [`percent::decode`].
    pub fn username(&self) -> Option<Cow<'_, str>> {
        let name = self.as_uri().username()?;
        (!name.is_empty()).then(|| percent::decode(name))
    }

    /// The password, which may be empty, decoded as by [`percent::decode`].
    pub fn password(&self) -> Option<Cow<'_, str>> {
        self.as_uri().password().map(percent::decode)
    }

    /// The host, unless it is empty, in lower case. An IPv6 address has no brackets.
    #[inline]
    pub fn host(&self) -> Option<&str> {
        let host = self.as_uri().host_str()?;
        (!host.is_empty()).then(|| strip_brackets(host).unwrap_or(host))
    }

    /// The port, if one is written.
    #[inline]
    pub fn port(&self) -> Option<u16> {
        self.as_uri().port()?.parse().ok()
    }

    /// The host and any port, as for a `Host` header: with brackets, without userinfo.
    #[inline]
    pub fn host_port(&self) -> &str {
        &self.text[self.layout.host_start..self.layout.path_start]
    }

    /// The path, not decoded. After a host it is at least `/`.
    #[inline]
    pub fn path(&self) -> &str {
        self.as_uri().path()
    }

    /// The query, not decoded, without its `?`.
    #[inline]
    pub fn query(&self) -> Option<&str> {
        self.as_uri().query()
    }

    /// The fragment, not decoded, without its `#`.
    #[inline]
    pub fn fragment(&self) -> Option<&str> {
        self.as_uri().fragment()
    }

    /// The path and any query, as for an HTTP request line.
    #[inline]
    pub fn path_and_query(&self) -> &str {
        &self.text[self.layout.path_start..self.layout.query_end]
    }
}

impl FromStr for Url {
    type Err = UriError;

    fn from_str(text: &str) -> Result<Self, UriError> {
        Self::parse(text)
    }
}

impl Hash for Url {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.as_uri(), f)
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.as_uri(), f)
    }
}
