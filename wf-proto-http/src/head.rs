//! Owned heads. Every setter validates its input, so no value can inject a line break.

use core::fmt;

use crate::headers::Storage;
use crate::target::is_target_form;
use crate::{Headers, HttpError, Method, Status};

/// The protocol version of a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Version {
    /// HTTP/1.0.
    Http10,
    /// HTTP/1.1.
    #[default]
    Http11,
}

impl Version {
    /// The version as it is written on the wire.
    #[inline]
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Http10 => "HTTP/1.0",
            Self::Http11 => "HTTP/1.1",
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A request without its body.
#[derive(Clone)]
pub struct RequestHead {
    method: Method,
    version: Version,
    headers: Headers,
    /// Empty while the target is in the block of `headers`, as it is when received.
    own_target: Storage,
}

impl RequestHead {
    /// An HTTP/1.1 request with no headers. See [`set_target`](Self::set_target) for `target`.
    pub fn new(method: Method, target: &str) -> Result<Self, HttpError> {
        let mut head = Self::received(method, Version::Http11, Headers::new());
        head.set_target(target)?;
        Ok(head)
    }

    #[inline]
    pub(crate) fn received(method: Method, version: Version, headers: Headers) -> Self {
        Self {
            method,
            version,
            headers,
            own_target: Storage::EMPTY,
        }
    }

    /// Sets the fields as [`received`](Self::received) does, which is cheaper than a move.
    #[inline(always)]
    pub(crate) fn replace(&mut self, method: Method, version: Version, headers: Headers) {
        self.method = method;
        self.version = version;
        self.headers = headers;
        self.own_target = Storage::EMPTY;
    }

    /// The method.
    #[inline]
    pub fn method(&self) -> &Method {
        &self.method
    }

    /// Replaces the method, and leaves the target as it is.
    #[inline]
    pub fn set_method(&mut self, method: Method) {
        self.method = method;
    }

    /// The target as it was sent, usually a path and query, with no percent-decoding.
    /// If it is not UTF-8, its non-ASCII bytes are percent-encoded.
    #[inline]
    pub fn target(&self) -> &str {
        let block = self.own_target.get().or(self.headers.0.get());
        block.map_or("", |block| block.target_text(&block.bytes))
    }

    /// The exact bytes of the target.
    #[inline]
    pub fn target_bytes(&self) -> &[u8] {
        let block = self.own_target.get().or(self.headers.0.get());
        block.map_or(&[], |block| &block.bytes[block.target.clone()])
    }

    /// Replaces the target: `/path?query`, an absolute URL, `*` for OPTIONS or `host:port` for
    /// CONNECT. Spaces and control characters must already be percent-encoded.
    pub fn set_target(&mut self, target: &str) -> Result<(), HttpError> {
        self.set_target_bytes(target.as_bytes())
    }

    /// As [`set_target`](Self::set_target), for a target that need not be UTF-8.
    pub fn set_target_bytes(&mut self, target: &[u8]) -> Result<(), HttpError> {
        let has_invalid_byte = target.iter().fold(false, |is_invalid, &byte| {
            is_invalid | (byte <= b' ') | (byte == 0x7f)
        });
        if has_invalid_byte || !is_target_form(&self.method, target) {
            return Err(HttpError::InvalidTarget);
        }
        self.own_target = Storage::of_target(target);
        Ok(())
    }

    /// The version.
    #[inline]
    pub fn version(&self) -> Version {
        self.version
    }

    /// Replaces the version.
    #[inline]
    pub fn set_version(&mut self, version: Version) {
        self.version = version;
    }

    /// The headers.
    #[inline]
    pub fn headers(&self) -> &Headers {
        &self.headers
    }

    /// The headers, to edit, take or replace.
    #[inline]
    pub fn headers_mut(&mut self) -> &mut Headers {
        // The caller may replace the headers' block, so the target is copied out first.
        if self.own_target.get().is_none() {
            self.own_target = Storage::of_target(self.target_bytes());
        }
        &mut self.headers
    }

    /// Returns the headers for in-place modification. The caller must not move or replace them,
    /// because their buffer may also store the request target.
    #[cfg(feature = "runtime")]
    #[inline]
    pub(crate) fn headers_in_place(&mut self) -> &mut Headers {
        &mut self.headers
    }
}

impl PartialEq for RequestHead {
    fn eq(&self, other: &Self) -> bool {
        self.method == other.method
            && self.version == other.version
            && self.target_bytes() == other.target_bytes()
            && self.headers == other.headers
    }
}

impl Eq for RequestHead {}

impl fmt::Debug for RequestHead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestHead")
            .field("method", &self.method)
            .field("target", &self.target())
            .field("version", &self.version)
            .field("headers", &self.headers)
            .finish()
    }
}

/// A response without its body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResponseHead {
    /// The status.
    pub status: Status,
    /// The version.
    pub version: Version,
    /// The headers.
    pub headers: Headers,
}

impl ResponseHead {
    /// An HTTP/1.1 response with no headers.
    #[inline]
    pub const fn new(status: Status) -> Self {
        Self {
            status,
            version: Version::Http11,
            headers: Headers::new(),
        }
    }
}
