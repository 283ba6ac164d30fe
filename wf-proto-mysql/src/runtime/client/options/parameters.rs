//! The scheme and query parameters of a URL, under the names that each driver gives them.

use wf_comm::Result;
use wf_uri::{Url, percent, query};

use super::url::{ESCAPING_HINT, invalid_url};
use crate::codec::TlsMode;

const PARAMETER_NAMES: &str = "user, password, socket, ssl_mode, ssl_ca, ssl_cert, ssl_key, charset, \
    collation, time_zone, server_public_key, allow_public_key_retrieval, allow_cleartext_on_socket, \
    always_reset, statement_cache and max_result_bytes";

bitflags::bitflags! {
    /// The TLS requirements in a URL. Drivers spread them over several parameters.
    #[derive(Clone, Copy, Default)]
    struct TlsRequests: u8 {
        const DISABLE = 1;
        const PREFER = 1 << 1;
        const REQUIRE = 1 << 2;
        /// Verify, unless another parameter skips that.
        const VERIFY_BY_DEFAULT = 1 << 3;
        const VERIFY = 1 << 4;
        const SKIP_VERIFY = 1 << 5;
    }
}

#[derive(Default)]
pub(super) struct Parameters {
    pub(super) user: String,
    pub(super) password: Vec<u8>,
    pub(super) socket: Option<String>,
    tls: TlsRequests,
    pub(super) ssl_ca: Option<String>,
    pub(super) ssl_cert: Option<String>,
    pub(super) ssl_key: Option<String>,
    pub(super) server_public_key: Option<String>,
    pub(super) allow_public_key_retrieval: bool,
    pub(super) allow_cleartext_on_socket: bool,
    pub(super) always_reset: bool,
    pub(super) init_statements: Vec<String>,
    pub(super) statement_cache: usize,
    pub(super) max_result_bytes: usize,
}

impl Parameters {
    pub(super) fn parse(url: &Url) -> Result<Self> {
        // SQLAlchemy appends the name of a driver, as in `mysql+pymysql`.
        let tls = match url.scheme().split('+').next() {
            Some("mysql" | "mysql2") => TlsRequests::empty(),
            // MariaDB's Connector/J verifies for `useSsl=true`, and MySQL's does not.
            Some("mariadb") => TlsRequests::VERIFY_BY_DEFAULT,
            Some("mysqls") => TlsRequests::REQUIRE | TlsRequests::VERIFY,
            _ => return Err(invalid_url("the scheme must be mysql, mysqls or mariadb")),
        };
        let mut parameters = Self {
            user: url.username().unwrap_or_default().into(),
            password: percent::decode_bytes(url.as_uri().password().unwrap_or_default()).into(),
            tls,
            statement_cache: 128,
            max_result_bytes: 256 << 20,
            ..Self::default()
        };
        let query = url.query().unwrap_or_default();
        // Up to an `@`, the query may be the rest of a password with an unescaped `?`.
        let secret_count = query
            .rfind('@')
            .map_or(0, |end| query[..end].split('&').count());
        for (index, (name, value)) in query::pairs(query).enumerate() {
            match parameters.set(&name, &value) {
                Err(_) if index < secret_count => {
                    return Err(invalid_url(format_args!(
                        "parameter {} is invalid; {ESCAPING_HINT}",
                        index + 1
                    )));
                }
                result => result?,
            }
        }
        Ok(parameters)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let invalid_value =
            |expected: &str| invalid_url(format_args!("`{name}` must be {expected}"));
        let parse_number = || value.parse().map_err(|_| invalid_value("a number"));
        let parse_flag = || parse_bool(value).ok_or_else(|| invalid_value("true or false"));
        let path = || Some(value.to_owned());
        match &*normalize_name(name) {
            "user" | "username" => self.user = value.into(),
            "password" => self.password = value.into(),
            "socket" | "unixsocket" | "socketpath" | "localsocket" => self.socket = path(),
            "sslmode" | "ssl" | "tls" => {
                self.tls |= parse_tls_mode(value).ok_or_else(|| {
                    invalid_value(
                        "disabled, preferred, skip_verify, required, verify_ca or verify_identity",
                    )
                })?;
            }
            "usessl" => {
                self.tls |= if parse_flag()? {
                    TlsRequests::REQUIRE
                } else {
                    TlsRequests::DISABLE
                }
            }
            "ssldisabled" => {
                if parse_flag()? {
                    self.tls |= TlsRequests::DISABLE;
                }
            }
            "requiressl" => {
                if parse_flag()? {
                    self.tls |= TlsRequests::REQUIRE | TlsRequests::VERIFY_BY_DEFAULT;
                }
            }
            "verifyservercertificate" | "verifyca" | "sslverifycert" => {
                self.tls |= if parse_flag()? {
                    TlsRequests::VERIFY
                } else {
                    TlsRequests::SKIP_VERIFY
                };
            }
            // The name is verified whenever the chain is.
            "verifyidentity" | "sslverifyidentity" | "sslcheckhostname" => {
                if parse_flag()? {
                    self.tls |= TlsRequests::VERIFY;
                }
            }
            "sslca" | "serversslcert" => {
                self.ssl_ca = path();
                self.tls |= TlsRequests::REQUIRE | TlsRequests::VERIFY;
            }
            "sslcert" => self.ssl_cert = path(),
            "sslkey" => self.ssl_key = path(),
            "useunicode" => parse_flag()?
                .then_some(())
                .ok_or_else(|| invalid_value("true"))?,
            // Go's driver takes a list, of which only the first entry is used here.
            "charset" | "characterencoding"
                if is_utf8(value.split(',').next().unwrap_or_default()) => {}
            // In mysql2, `charset` may name a collation.
            "charset" | "characterencoding" | "collation" | "connectioncollation" => {
                let collation = parse_collation(value)
                    .ok_or_else(|| invalid_value("utf8mb4 or one of its collations"))?;
                self.init_statements
                    .push(format!("SET NAMES utf8mb4 COLLATE {collation}"));
            }
            "timezone" if value == "local" => {}
            "timezone" => {
                let zone = parse_time_zone(value)
                    .ok_or_else(|| invalid_value("a time zone, such as +00:00"))?;
                self.init_statements
                    .push(format!("SET time_zone = '{zone}'"));
            }
            "serverpublickey" | "serverrsapublickeyfile" => self.server_public_key = path(),
            "allowpublickeyretrieval" => self.allow_public_key_retrieval = parse_flag()?,
            "allowcleartextonsocket" => self.allow_cleartext_on_socket = parse_flag()?,
            "alwaysreset" | "resetconnection" => self.always_reset = parse_flag()?,
            "statementcache"
            | "statementcachecapacity"
            | "stmtcachesize"
            | "prepstmtcachesize"
            | "maxpreparedstatements" => {
                self.statement_cache = parse_number()?;
            }
            "maxresultbytes" => self.max_result_bytes = parse_number()?,
            _ => {
                return Err(invalid_url(format_args!(
                    "unknown parameter `{name}`; the valid ones are {PARAMETER_NAMES}; \
                     timeouts and pool limits are in `ClientSettings`"
                )));
            }
        }
        Ok(())
    }

    pub(super) fn resolve_tls_mode(&self) -> Result<TlsMode> {
        let has_requests = |requests| self.tls.contains(requests);
        if has_requests(TlsRequests::DISABLE | TlsRequests::REQUIRE) {
            Err(invalid_url(
                "the TLS options conflict: one disables TLS, and the scheme or another requires it",
            ))
        } else if has_requests(TlsRequests::VERIFY | TlsRequests::SKIP_VERIFY) {
            Err(invalid_url(
                "the TLS options conflict: one skips verification, and the scheme or another requires it",
            ))
        } else if has_requests(TlsRequests::DISABLE) {
            Ok(TlsMode::Disabled)
        } else if has_requests(TlsRequests::VERIFY)
            || has_requests(TlsRequests::REQUIRE | TlsRequests::VERIFY_BY_DEFAULT)
                && !has_requests(TlsRequests::SKIP_VERIFY)
        {
            Ok(TlsMode::Verified)
        } else if has_requests(TlsRequests::REQUIRE) {
            Ok(TlsMode::Unverified)
        } else if self.server_public_key.is_some() && !has_requests(TlsRequests::PREFER) {
            // Unverified TLS would send the password to a peer that does not hold that key.
            Ok(TlsMode::Disabled)
        } else {
            Ok(TlsMode::Preferred)
        }
    }
}

fn normalize_name(name: &str) -> String {
    name.replace(['_', '-', ' '], "").to_ascii_lowercase()
}

fn parse_bool(value: &str) -> Option<bool> {
    match &*normalize_name(value) {
        "true" | "1" | "yes" | "on" | "" => Some(true),
        "false" | "0" | "no" | "off" => Some(false),
        _ => None,
    }
}

fn parse_tls_mode(value: &str) -> Option<TlsRequests> {
    let verified = TlsRequests::REQUIRE | TlsRequests::VERIFY;
    Some(match &*normalize_name(value) {
        "disabled" | "disable" => TlsRequests::DISABLE,
        "preferred" | "prefer" => TlsRequests::PREFER,
        "skipverify" | "trust" | r#"{"rejectunauthorized":false}"# => {
            TlsRequests::REQUIRE | TlsRequests::SKIP_VERIFY
        }
        "required" | "require" | "verifyca" | "verifyidentity" | "verifyfull" => verified,
        "{}" | r#"{"rejectunauthorized":true}"# => verified,
        _ if parse_bool(value)? => verified,
        _ => TlsRequests::DISABLE,
    })
}

fn is_utf8(charset: &str) -> bool {
    matches!(&*normalize_name(charset), "utf8mb4" | "utf8mb3" | "utf8")
}

/// Returns the `utf8mb4` collation that corresponds to `value`, as a safe SQL identifier.
fn parse_collation(value: &str) -> Option<String> {
    let (charset, suffix) = value.split_once('_')?;
    let is_identifier = suffix
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    (is_utf8(charset) && is_identifier).then(|| format!("utf8mb4_{}", suffix.to_ascii_lowercase()))
}

/// Returns `value` as text that is safe inside an SQL string.
fn parse_time_zone(value: &str) -> Option<String> {
    // Go's driver takes an SQL literal, and an unescaped `+` in a query decodes to a space.
    let zone = value.trim_matches('\'').replace(' ', "+");
    let is_safe = zone
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"+-:/_".contains(&byte));
    match &*zone {
        // A server recognizes `UTC` only if its time zone tables are loaded.
        "Z" | "UTC" => Some("+00:00".into()),
        _ => (is_safe && !zone.is_empty()).then_some(zone),
    }
}
