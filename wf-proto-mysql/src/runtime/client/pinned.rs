//! A pinned connection, and a transaction on one.

use std::ops::{Deref, DerefMut};

use serde::de::DeserializeOwned;
use wf_comm::Result;

use super::checkout::Checkout;
use super::query::{Executor, Fetch, Query, define_query_shorthands};
use super::request::{Request, RequestKind, Response, TransactionRole};
use crate::codec::ServerInfo;
use crate::data::{Done, Params};

/// One connection of a pool, whose statements share variables, temporary tables
/// and locks. It is never replaced: once it has closed, its queries fail.
///
/// Dropping it rolls back and cleans the session in the background.
#[derive(Debug)]
pub struct Connection(pub(super) Checkout);

impl Connection {
    /// As [`Client::query`](super::Client::query). It waits until an earlier
    /// stream has been read or dropped.
    pub fn query(&mut self, sql: impl AsRef<[u8]>, params: impl Params) -> Query<'_> {
        Query::new(
            Executor::Pinned(&mut self.0),
            Request::from_sql(sql.as_ref(), &params),
        )
    }

    define_query_shorthands!(self, &mut Self, '_);

    /// Begins a transaction. A preceding `SET TRANSACTION` selects its isolation level.
    pub async fn begin(mut self) -> Result<Transaction> {
        // This is set first, so that a drop before the reply rolls back.
        self.0.role = TransactionRole::Statement;
        self.execute("BEGIN", ()).await?;
        Ok(Transaction(self))
    }

    /// Returns the server's version, the connection id and the login path.
    pub async fn server(&mut self) -> Result<ServerInfo> {
        match self.0.call(Request::new(RequestKind::Empty), false).await? {
            Response::Info(info) => Ok(*info),
            _ => unreachable!("an empty request during a checkout returns `ServerInfo`"),
        }
    }
}

/// A transaction, with the queries of a [`Connection`]. Dropping it rolls back.
///
/// If the server ends it, as after a deadlock or a statement that commits, later statements
/// and the commit fail instead of taking effect one by one.
#[derive(Debug)]
#[must_use = "a transaction rolls back unless it is committed"]
pub struct Transaction(Connection);

impl Transaction {
    /// Commits, and returns the connection to the pool.
    pub async fn commit(self) -> Result<()> {
        let Self(Connection(mut checkout)) = self;
        checkout.finish("COMMIT").await
    }

    /// Rolls back, and returns the connection to the pool. It fails with
    /// [`TransactionCommitted`](crate::ClientError::TransactionCommitted) if one of the
    /// transaction's statements committed, and with
    /// [`TransactionInDoubt`](crate::ClientError::TransactionInDoubt) if one may have.
    pub async fn rollback(self) -> Result<()> {
        let Self(Connection(mut checkout)) = self;
        checkout.role = TransactionRole::Rollback;
        checkout.finish("ROLLBACK").await
    }
}

impl Deref for Transaction {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.0
    }
}

impl DerefMut for Transaction {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.0
    }
}
