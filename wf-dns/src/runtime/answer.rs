//! The result and error types of a lookup.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use wf_poller::{Error, ErrorKind};

use crate::{Name, NameServer, Rcode, Record, Type};

/// The records that a lookup found. There is at least one. TTLs are relative to the time at which
/// the lookup returned.
#[derive(Clone, Debug)]
pub struct Answer {
    pub(super) records: Arc<[Record]>,
    /// The time that the records had spent in the cache.
    pub(super) age: Duration,
    pub(super) ttl: Duration,
    pub(super) partial: bool,
}

impl Answer {
    /// Iterates over the CNAME chain and the requested records, each with its remaining TTL.
    pub fn records(&self) -> impl Iterator<Item = Record> {
        let age = self.age.as_secs().try_into().unwrap_or(u32::MAX);
        self.records.iter().map(move |record| Record {
            ttl: record.ttl.saturating_sub(age),
            ..record.clone()
        })
    }

    /// Iterates over the addresses in the records, IPv4 first.
    #[inline]
    pub fn ips(&self) -> impl Iterator<Item = IpAddr> {
        self.records.iter().filter_map(Record::ip)
    }

    /// Returns the canonical name, after applying search domains and CNAME records.
    pub fn name(&self) -> &Name {
        &self.records[self.records.len() - 1].name
    }

    /// Returns the remaining TTL. A lookup after it expires sends a new query.
    pub fn ttl(&self) -> Duration {
        self.ttl
    }

    /// Returns whether one address family is missing because its query failed or is still pending.
    pub fn is_partial(&self) -> bool {
        self.partial
    }
}

/// The reason that a lookup returned no records. Extract it from an [`Error`] with [`Error::find`].
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LookupError {
    /// The name does not exist (NXDOMAIN).
    #[error("the name {name} does not exist (NXDOMAIN)")]
    NoName {
        /// The requested name.
        name: String,
    },
    /// The name has no record of the requested type.
    #[error("the name {name} has no {} record", kind.map_or("address".into(), |kind| kind.to_string()))]
    NoData {
        /// The requested name.
        name: String,
        /// The record type, or `None` for a lookup of both address families.
        kind: Option<Type>,
    },
    /// Every server that responded returned an error code.
    #[error("the name server {server} returned {rcode} for {name}")]
    Refused {
        /// The requested name.
        name: String,
        /// The last server that responded.
        server: NameServer,
        /// That server's response code.
        rcode: Rcode,
    },
    /// No server returned a valid response.
    #[error("no name server responded for {name}: {cause}")]
    NoReply {
        /// The requested name.
        name: String,
        /// The error of the last query.
        #[source]
        cause: Error,
    },
    /// No name server is configured.
    #[error("no name server is configured to resolve {name} (`resolv_conf`)")]
    NoServer {
        /// The requested name.
        name: String,
    },
    /// The number of concurrent lookups has reached `max_lookups`.
    #[error("{limit} DNS lookups are already in progress (`max_lookups`)")]
    Overloaded {
        /// The value of `max_lookups`.
        limit: usize,
    },
}

impl From<LookupError> for Error {
    fn from(error: LookupError) -> Self {
        let kind = match &error {
            LookupError::NoReply { cause, .. } => cause.kind(),
            LookupError::Overloaded { .. } => ErrorKind::Overloaded,
            _ => ErrorKind::Unavailable,
        };
        Self::new(kind, error)
    }
}
