//! The messages between a caller and a connection.

use std::sync::{Arc, OnceLock};

use serde::de::DeserializeOwned;
use wf_comm::{Endpoint, Error, Result};

use super::collector::{Collector, CollectorFactory};
use crate::codec::{ServerInfo, encode_params};
use crate::data::{Done, Params, ResultSet};
use crate::runtime::error::ClientError;
use crate::runtime::rows::RowStream;

#[derive(Clone)]
pub(super) struct Request {
    /// The SQL, followed by the encoded parameters.
    bytes: Vec<u8>,
    sql_length: usize,
    pub(super) param_count: usize,
    pub(super) kind: RequestKind,
    pub(super) scope: Scope,
    pub(super) allows_multi: bool,
    pub(super) is_streamed: bool,
    pub(super) is_idempotent: bool,
    pub(super) collector_factory: Option<CollectorFactory>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RequestKind {
    Text,
    Prepared,
    /// Sends no statement. It starts or ends a pinned checkout, and returns the `ServerInfo`.
    Empty,
}

/// Where a pinned connection stores the error that closed it.
pub(super) type CloseError = Arc<OnceLock<Error>>;

/// The server on which `KILL QUERY` must run. A connection id is meaningless on any other.
pub(super) struct CancelTarget {
    pub(super) endpoint: Endpoint,
    /// The row that the server returned for `InternalCommand::Identify`.
    pub(super) identity: Vec<u8>,
}

/// The checkout that a request belongs to.
#[derive(Clone)]
pub(super) enum Scope {
    /// A checkout for this request alone.
    Pool,
    Cancel(Arc<CancelTarget>),
    Pinned {
        close_error: CloseError,
        role: TransactionRole,
        ends_checkout: bool,
    },
}

/// How a request relates to a `Transaction`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TransactionRole {
    None,
    /// It is rejected if the transaction has ended.
    Statement,
    /// It always runs, and fails if the transaction was committed.
    Rollback,
}

pub(super) enum Response {
    Sets(Vec<ResultSet>),
    /// The decoded first rows of the first result, and its remaining rows.
    Collected(Box<dyn Collector>, Box<ResultSet>),
    Stream(Box<RowStream>),
    Info(Box<ServerInfo>),
    /// An SQL error, which does not count against the server's health.
    Failed(Error),
    /// The session could not be cleaned for this request, which was not sent and needs another
    /// connection. This one closes, and a new one is always clean, so the retries end.
    NotSent(Box<Request>),
}

impl Request {
    #[inline]
    pub(super) fn new(kind: RequestKind) -> Self {
        Self {
            bytes: Vec::new(),
            sql_length: 0,
            param_count: 0,
            kind,
            scope: Scope::Pool,
            allows_multi: false,
            is_streamed: false,
            is_idempotent: false,
            collector_factory: None,
        }
    }

    #[inline]
    pub(super) fn from_sql(sql: &[u8], params: &impl Params) -> Self {
        let param_count = params.count();
        let mut bytes = Vec::with_capacity(sql.len() + 16 * param_count);
        bytes.extend_from_slice(sql);
        encode_params(params, &mut bytes);
        let kind = if param_count == 0 {
            RequestKind::Text
        } else {
            RequestKind::Prepared
        };
        Self {
            bytes,
            sql_length: sql.len(),
            param_count,
            ..Self::new(kind)
        }
    }

    #[inline]
    pub(super) fn sql(&self) -> &[u8] {
        &self.bytes[..self.sql_length]
    }

    #[inline]
    pub(super) fn encoded_params(&self) -> &[u8] {
        &self.bytes[self.sql_length..]
    }

    #[inline]
    pub(super) fn is_pinned(&self) -> bool {
        matches!(self.scope, Scope::Pinned { .. })
    }
}

impl Response {
    #[inline]
    pub(super) fn into_sets(self) -> Result<Vec<ResultSet>> {
        match self {
            Self::Sets(sets) => Ok(sets),
            Self::Failed(error) => Err(error),
            Self::NotSent(_) => Err(Error::other(
                "the MySQL session could not be cleaned (not sent)",
            )),
            Self::Collected(..) | Self::Stream(_) | Self::Info(_) => Ok(Vec::new()),
        }
    }

    /// Returns the first result that has columns.
    #[inline]
    pub(super) fn into_rows(self) -> Result<ResultSet> {
        let first = self
            .into_sets()?
            .into_iter()
            .find(|set| !set.columns().is_empty());
        Ok(first.unwrap_or_else(|| Done::default().into()))
    }

    #[inline]
    pub(super) fn into_row<T: DeserializeOwned>(self) -> Result<Option<T>> {
        let set = self.into_rows()?;
        match set.len() {
            0 | 1 => Ok(set.rows().next().map(|row| row.decode()).transpose()?),
            row_count => Err(ClientError::RowCount(row_count).into()),
        }
    }
}
