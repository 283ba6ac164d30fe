//! Preconditions and ranges, by RFC 9110, sections 13 and 14.

use std::fs::Metadata;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use wf_comm::Result;

use crate::{Headers, Method, RequestHead, Status};

/// The ETag and Last-Modified of one version of a file.
pub(super) struct Validators {
    pub(super) size: u64,
    etag: String,
    /// In whole seconds, and never in the future.
    modified: SystemTime,
}

/// The part of a file that a response contains.
pub(super) enum Selection {
    Full,
    Partial(Range<u64>),
    NoBody(Status),
}

impl Validators {
    /// Reproducible builds assign every version the same mtime, so both validators
    /// also depend on the ctime, which no program can set.
    pub(super) fn new(metadata: &Metadata) -> Self {
        let size = metadata.len();
        let mtime = (metadata.mtime(), metadata.mtime_nsec());
        let ctime = (metadata.ctime(), metadata.ctime_nsec());
        let mut hasher = DefaultHasher::new();
        (metadata.ino(), mtime, ctime).hash(&mut hasher);
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let seconds = u64::try_from(mtime.0.max(ctime.0)).unwrap_or(0).min(now);
        Self {
            size,
            etag: format!("\"{:x}-{size:x}\"", hasher.finish()),
            modified: UNIX_EPOCH + Duration::from_secs(seconds),
        }
    }

    pub(super) fn append_headers(&self, headers: &mut Headers) -> Result<()> {
        headers.append("ETag", &self.etag)?;
        Ok(headers.append("Last-Modified", httpdate::fmt_http_date(self.modified))?)
    }

    pub(super) fn select_response(&self, request: &RequestHead) -> Selection {
        let headers = request.headers();
        let parse_date = |name| httpdate::parse_http_date(headers.get(name)?).ok();
        let is_current = |name| Some(self.modified <= parse_date(name)?);
        if self
            .is_listed(headers, "if-match", false)
            .or_else(|| is_current("if-unmodified-since"))
            == Some(false)
        {
            return Selection::NoBody(Status::PRECONDITION_FAILED);
        }
        if self
            .is_listed(headers, "if-none-match", true)
            .or_else(|| is_current("if-modified-since"))
            == Some(true)
        {
            return Selection::NoBody(Status::NOT_MODIFIED);
        }
        let is_unchanged = |version: &[u8]| {
            version == self.etag.as_bytes() || parse_date("if-range") == Some(self.modified)
        };
        let range = headers.get("range").filter(|_| {
            *request.method() == Method::GET
                && headers.get_bytes("if-range").is_none_or(is_unchanged)
        });
        match range.and_then(|range| parse_range(range, self.size)) {
            None => Selection::Full,
            Some(range) if range.is_empty() => Selection::NoBody(Status::RANGE_NOT_SATISFIABLE),
            Some(range) => Selection::Partial(range),
        }
    }

    /// Whether the header `name` lists this version, if there is such a header.
    fn is_listed(&self, headers: &Headers, name: &str, allows_weak: bool) -> Option<bool> {
        let lines = headers.contains(name).then(|| headers.get_all(name))?;
        let mut etags =
            lines.flat_map(|line| line.split(|&byte| byte == b',').map(<[u8]>::trim_ascii));
        Some(etags.any(|etag| {
            let strong = etag
                .strip_prefix(b"W/")
                .filter(|_| allows_weak)
                .unwrap_or(etag);
            etag == b"*" || strong == self.etag.as_bytes()
        }))
    }
}

/// The one range of bytes that `text` requests; empty if it lies past the end.
/// Anything else, several ranges included, is ignored, as RFC 9110 allows.
fn parse_range(text: &str, size: u64) -> Option<Range<u64>> {
    let (unit, range) = text.split_once('=')?;
    let (first, last) = range.trim().split_once('-')?;
    let parse_number = |digits: &str| {
        let is_valid = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
        is_valid.then(|| digits.parse().unwrap_or(u64::MAX))
    };
    match (first, last) {
        _ if !unit.eq_ignore_ascii_case("bytes") || size == 0 => None,
        ("", count) => Some(size.saturating_sub(parse_number(count)?)..size),
        (first, "") => Some(parse_number(first)?..size),
        (first, last) => {
            let (first, last) = (parse_number(first)?, parse_number(last)?);
            (first <= last).then(|| first..last.min(size - 1) + 1)
        }
    }
}
