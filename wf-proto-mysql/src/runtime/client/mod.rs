//! The MySQL client.

mod cancel;
mod checkout;
mod collector;
mod config;
mod dispatch;
mod job;
mod login;
mod options;
mod peer;
mod pinned;
mod protocol;
mod query;
mod request;
mod session;
mod statement_cache;
mod tracker;

use std::sync::Arc;

use serde::de::DeserializeOwned;
use wf_comm::client::Load;
use wf_comm::{ClientSettings, Result};
use wf_poller::Handle;

pub use options::ClientOptions;
pub use pinned::{Connection, Transaction};
pub use query::{Fetch, Query};

use self::cancel::QueryCanceller;
use self::checkout::Checkout;
use self::config::{KillQuery, SessionConfig};
use self::protocol::Protocol;
use self::query::{Executor, define_query_shorthands};
use self::request::Request;
use crate::data::{Done, Params};

/// A pool of connections to one database. Clones share it, and its queries work on
/// any thread or executor. Nothing connects until the first query.
#[derive(Clone, Debug)]
pub struct Client(wf_comm::Client<Protocol>);

impl Client {
    /// Creates a client with the default settings and a limit of 64 connections. The format of
    /// `url` is described at [`ClientOptions`].
    pub fn new(url: impl AsRef<str>) -> Result<Self> {
        Self::with_settings(url, ClientSettings::default())
    }

    /// Creates a client with custom limits, timeouts or TLS `settings`.
    pub fn with_settings(url: impl AsRef<str>, settings: ClientSettings) -> Result<Self> {
        Ok(Self::with_options(url.as_ref().parse()?, settings))
    }

    /// Creates a client from `options`, which can hold what a URL cannot express.
    pub fn with_options(options: ClientOptions, mut settings: ClientSettings) -> Self {
        if let Some(roots) = options.roots.clone() {
            settings.tls = settings.tls.roots(roots);
        }
        if let Some(identity) = options.identity.clone() {
            settings.tls = settings.tls.identity(identity);
        }
        settings.names.get_or_insert_with(wf_upstream::names);
        let build_protocol = |options, kill_query| {
            Protocol(Arc::new(SessionConfig {
                options,
                runtime: Handle::current(),
                drain_timeout: settings.drain_timeout,
                kill_query,
            }))
        };
        let canceller = QueryCanceller::new(build_protocol(options.clone(), None), &settings);
        let kill_query: KillQuery =
            Box::new(move |target, connection_id| canceller.kill_query(target, connection_id));
        Self(wf_comm::Client::new(
            build_protocol(options, Some(kill_query)),
            settings,
        ))
    }

    /// Starts a query. With parameters, each `?` takes one and the statement is
    /// prepared; with `()` it is sent as text.
    #[inline]
    pub fn query(&self, sql: impl AsRef<[u8]>, params: impl Params) -> Query<'static> {
        Query::new(
            Executor::Pool(self.0.to_local()),
            Request::from_sql(sql.as_ref(), &params),
        )
    }

    define_query_shorthands!(self, &Self, 'static);

    /// Checks out one connection, for statements that share session state.
    #[doc(alias = "acquire")]
    pub fn pin(&self) -> impl Future<Output = Result<Connection>> + Send + use<> {
        let checkout = Checkout::acquire(self.0.clone());
        async move { checkout.await.map(Connection) }
    }

    /// Begins a transaction, on a connection of its own.
    pub fn begin(&self) -> impl Future<Output = Result<Transaction>> + Send + use<> {
        let connection = self.pin();
        async move { connection.await?.begin().await }
    }

    /// Returns the number of connections, and of queries that wait for one.
    #[doc(alias = "pool_stats")]
    pub fn load(&self) -> Load {
        self.0.load()
    }
}
