//! The syntaxes of a connection string.

use std::borrow::Cow;
use std::fmt;

use wf_comm::{Error, Result};
use wf_uri::{Url, percent, query};

use crate::runtime::error::ClientError;

pub(super) const ESCAPING_HINT: &str =
    "in a password, write / ? # as %2F %3F %23, and after the host write @ as %40";

/// Parses a URL, a JDBC URL, or a DSN of Go's driver.
pub(super) fn parse_connection_string(text: &str) -> Result<Url> {
    let text = text.trim();
    let text = text.strip_prefix("jdbc:").unwrap_or(text);
    let text = convert_go_dsn(text).map_or(Cow::Borrowed(text), Cow::Owned);
    let url = Url::parse(&text).map_err(|_| {
        invalid_url(format_args!(
            "write mysql://user:password@host:port/database; {ESCAPING_HINT}"
        ))
    })?;
    // What follows the host would be a part of the password, so the error must not quote it.
    if url.path().contains('@') || url.fragment().is_some() {
        return Err(invalid_url(ESCAPING_HINT));
    }
    Ok(url)
}

/// Converts `user:password@tcp(host:port)/database?query`, or `unix(path)`, to a URL.
fn convert_go_dsn(text: &str) -> Option<String> {
    // A bare DSN has no escaping in its account. After a scheme, as in migration tools, it has.
    let escaped_dsn = text.strip_prefix("mysql://");
    let (authority, path_and_query) = escaped_dsn.unwrap_or(text).rsplit_once(")/")?;
    let (account, address) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = account.split_once(':').unwrap_or((account, ""));
    let [user, password] = [user, password].map(|part| match escaped_dsn {
        Some(_) => percent::decode(part),
        None => Cow::Borrowed(part),
    });
    let mut pairs = vec![("user", &*user), ("password", &*password)];
    let host = match address.split_once('(')? {
        ("tcp" | "tcp4" | "tcp6", host) => host,
        ("unix", path) => {
            pairs.push(("socket", path));
            "localhost"
        }
        _ => return None,
    };
    let separator = if path_and_query.contains('?') {
        '&'
    } else {
        '?'
    };
    Some(format!(
        "mysql://{host}/{path_and_query}{separator}{}",
        query::encode(pairs)
    ))
}

pub(super) fn invalid_url(reason: impl fmt::Display) -> Error {
    ClientError::Url(reason.to_string()).into()
}
