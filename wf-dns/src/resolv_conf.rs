//! The `resolv.conf(5)` parser, which is compatible with glibc. It never fails: invalid entries are
//! skipped.

use alloc::vec::Vec;
use core::time::Duration;

use crate::{Name, NameServer, TextError};

/// glibc's limits.
const MAX_SERVERS: usize = 3;
const MAX_NDOTS: u32 = 15;
const MAX_TIMEOUT: u32 = 30;
const MAX_ATTEMPTS: u32 = 5;
/// glibc has no limit on search domains. This value is several times the Kubernetes limit.
const MAX_DOMAINS: usize = 256;

/// The name servers, search domains and options of a resolver.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResolvConf {
    /// The name servers, in query order. The parser keeps the first three.
    pub servers: Vec<NameServer>,
    /// The domains to append to a name without a trailing dot.
    pub search: Vec<Name>,
    /// The minimum dot count at which a name is queried unmodified before the search domains.
    /// Default: 1.
    pub ndots: u32,
    /// The timeout of one query to one server. Default: 5 s.
    pub timeout: Duration,
    /// The number of passes over `servers`. Default: 2.
    pub attempts: u32,
    /// Whether the first server is chosen round-robin for each lookup.
    pub rotate: bool,
    /// Whether to use TCP instead of UDP.
    pub use_vc: bool,
    /// Whether address lookups omit the AAAA query.
    pub no_aaaa: bool,
    /// Whether a name without a dot is queried only with a search domain appended.
    pub no_tld_query: bool,
    /// The line number and error of each invalid server or domain.
    pub skipped: Vec<(usize, TextError)>,
}

impl Default for ResolvConf {
    fn default() -> Self {
        Self {
            servers: Vec::new(),
            search: Vec::new(),
            ndots: 1,
            timeout: Duration::from_secs(5),
            attempts: 2,
            rotate: false,
            use_vc: false,
            no_aaaa: false,
            no_tld_query: false,
            skipped: Vec::new(),
        }
    }
}

impl ResolvConf {
    /// Parses the contents of a `resolv.conf` file.
    pub fn parse(text: &str) -> Self {
        let mut conf = Self::default();
        conf.apply(text);
        conf
    }

    /// Parses `text` as if it were appended to the file.
    pub fn apply(&mut self, text: &str) {
        for (number, line) in (1..).zip(split_lines(text)) {
            let line = line.split(';').next().unwrap_or_default();
            // A `#` within a word is part of a server address, not a comment.
            let tokens = line.split_whitespace();
            let mut tokens = tokens.take_while(|token| !token.starts_with('#'));
            let keyword = tokens.next().unwrap_or_default().to_ascii_lowercase();
            match keyword.as_str() {
                "nameserver" => match parse_server(tokens.next().unwrap_or_default()) {
                    Ok(server) if self.servers.len() < MAX_SERVERS => self.servers.push(server),
                    Ok(_) => {}
                    Err(error) => self.record_skipped(number, error),
                },
                "domain" => self.set_search(number, tokens.take(1)),
                "search" => self.set_search(number, tokens.take(MAX_DOMAINS)),
                "options" => tokens.for_each(|token| self.set_option(&token.to_ascii_lowercase())),
                _ => {}
            }
        }
    }

    fn record_skipped(&mut self, line: usize, error: TextError) {
        if self.skipped.len() < MAX_DOMAINS {
            self.skipped.push((line, error));
        }
    }

    /// Replaces the search list with `tokens`, unless that is empty.
    fn set_search<'a>(&mut self, line: usize, tokens: impl Iterator<Item = &'a str>) {
        for (index, token) in tokens.enumerate() {
            if index == 0 {
                self.search.clear();
            }
            // glibc strips a leading dot, and treats an empty remainder as the root.
            let token = token
                .strip_prefix('.')
                .filter(|remainder| !remainder.is_empty())
                .unwrap_or(token);
            match token.parse() {
                Ok(domain) => self.search.push(domain),
                Err(error) => self.record_skipped(line, error),
            }
        }
    }

    fn set_option(&mut self, token: &str) {
        match token
            .split_once(':')
            .map(|(name, value)| (name, parse_leading_integer(value)))
        {
            Some(("ndots", value)) => self.ndots = value.min(MAX_NDOTS.into()) as u32 & MAX_NDOTS,
            Some(("attempts", value)) => self.attempts = value.clamp(1, MAX_ATTEMPTS.into()) as u32,
            Some(("timeout", value)) => {
                self.timeout = Duration::from_secs(value.clamp(1, MAX_TIMEOUT.into()) as u64);
            }
            _ => match token {
                "rotate" => self.rotate = true,
                "use-vc" => self.use_vc = true,
                "no-aaaa" => self.no_aaaa = true,
                "no-tld-query" | "no_tld_query" => self.no_tld_query = true,
                _ => {}
            },
        }
    }
}

/// Parses a server address. The text after `#` is a port, a TLS server name or a comment.
fn parse_server(token: &str) -> Result<NameServer, TextError> {
    let without_comment = token.split('#').next().unwrap_or_default();
    token.parse().or_else(|_| without_comment.parse())
}

/// Parses the leading integer of `text`, or returns 0, like atoi(3).
fn parse_leading_integer(text: &str) -> i64 {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text).chars();
    let append = |sum: i64, digit: u32| sum.saturating_mul(10).saturating_add(digit.into());
    let value = digits.map_while(|c| c.to_digit(10)).fold(0, append);
    if text.starts_with('-') { -value } else { value }
}

/// Splits `text` at LF, CRLF or CR, and strips byte-order marks.
pub(crate) fn split_lines(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.lines().flat_map(|line| line.split('\r'));
    lines.map(|line| line.trim_start_matches('\u{FEFF}'))
}
