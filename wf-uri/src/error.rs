//! Parse errors. An error contains no byte of the input, so it cannot leak a password.

use core::fmt;

/// A URI parse error: its cause, its component and its offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad {component} at byte {offset}: {kind}")]
#[non_exhaustive]
pub struct UriError {
    /// The cause.
    pub kind: ErrorKind,
    /// The invalid component.
    pub component: Component,
    /// The byte offset in the original input.
    pub offset: usize,
}

impl UriError {
    pub(crate) const MISSING_SCHEME: Self =
        Self::new(ErrorKind::MissingScheme, Component::Scheme, 0);

    pub(crate) const fn new(kind: ErrorKind, component: Component, offset: usize) -> Self {
        Self {
            kind,
            component,
            offset,
        }
    }
}

/// The cause of a [`UriError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ErrorKind {
    /// There is no scheme where one is needed.
    #[error("the scheme is missing; start with one, such as `http://`")]
    MissingScheme,
    /// A byte that its component does not allow.
    #[error("this character is not allowed")]
    InvalidCharacter,
    /// A `%` that starts no escape.
    #[error("`%` must be followed by two hexadecimal digits")]
    InvalidEscape,
    /// Square brackets that are not closed, or that contain no valid address.
    #[error("expected an IPv6 address between `[` and `]`")]
    InvalidIpLiteral,
    /// An international host name in a [`Uri`](crate::Uri), or without the feature `idna`.
    #[error(
        "the name is not ASCII; write it in its `xn--` (Punycode) form, or enable the feature `idna`"
    )]
    NonAsciiHost,
    /// An international host name that has no Punycode form.
    #[error("the name is not a valid international domain name")]
    InvalidDomainName,
    /// A [`Url`](crate::Url) with a port and no host.
    #[error("a port needs a host before it")]
    MissingHost,
    /// A port with anything but digits.
    #[error("the port must be a number")]
    InvalidPort,
    /// A [`Url`](crate::Url) whose port does not fit in 16 bits.
    #[error("the port is over 65535")]
    PortOutOfRange,
    /// A [`Url`](crate::Url) with an invalid host or port and a later `@`, which suggests an
    /// unescaped password.
    #[error("not a host and port; in a password, write `/` as %2F, `?` as %3F and `#` as %23")]
    UnescapedPassword,
    /// A segment that [`path::confine`](crate::path::confine) rejects.
    #[error("the segment is not a plain file name")]
    UnsafeSegment,
}

/// A part of a URI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Component {
    /// Before the first `:`.
    Scheme,
    /// The user name and password.
    Userinfo,
    /// A name or an address.
    Host,
    /// After the host's `:`.
    Port,
    /// After the scheme and authority.
    Path,
    /// After the first `?`.
    Query,
    /// After the first `#`.
    Fragment,
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Scheme => "scheme",
            Self::Userinfo => "userinfo",
            Self::Host => "host",
            Self::Port => "port",
            Self::Path => "path",
            Self::Query => "query",
            Self::Fragment => "fragment",
        })
    }
}
