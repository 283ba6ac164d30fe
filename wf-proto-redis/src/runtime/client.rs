//! The client's public interface.
//!
//! A plain command for one server goes directly to the pool. Every other call goes through the
//! [`Router`].

use std::fmt;
use std::sync::Arc;

use wf_comm::client::Load;
use wf_comm::{ClientSettings, Result};
use wf_poller::Instant;

use super::batch::Shape;
use super::call::Call;
use super::connection::Connection;
use super::request::Request;
use super::router::Router;
use super::scan::Scan;
use super::script::Script;
use super::servers::Servers;
use super::subscription::Subscription;
use super::topic::Topic;
use crate::spec::{Effect, Keys, Scope, Spec};
use crate::table::find_spec;
use crate::{Arg, Command, FromValue, Limits, Value};

/// A Redis client. Clones share its connections, and it works from any thread.
///
/// The commands of all tasks on a poller share one connection and one write. It connects on first
/// use, and reconnects as needed.
#[derive(Clone)]
pub struct Client {
    router: Arc<Router>,
}

/// The Redis-specific options of [`Client::with_options`].
#[derive(Clone, Debug, Default)]
pub struct ClientOptions {
    /// The limits on one reply.
    pub limits: Limits,
}

impl Client {
    /// Creates a client for a URL or other [`Servers`], with the default settings.
    pub fn new(servers: impl Into<Servers>) -> Result<Self> {
        Self::with_settings(servers, ClientSettings::default())
    }

    /// Creates a client with `settings`. An option in the URL overrides its setting.
    pub fn with_settings(servers: impl Into<Servers>, settings: ClientSettings) -> Result<Self> {
        Self::with_options(servers, ClientOptions::default(), settings)
    }

    /// As [`with_settings`](Self::with_settings), with Redis-specific `options`.
    pub fn with_options(
        servers: impl Into<Servers>,
        options: ClientOptions,
        settings: ClientSettings,
    ) -> Result<Self> {
        let router = Arc::new(Router::new(servers.into(), options.limits, settings)?);
        Ok(Self { router })
    }

    /// Sends any command.
    ///
    /// A blocking command has a dedicated connection. A command that only affects its connection,
    /// such as SELECT, MULTI, WATCH or WAIT, is rejected: use [`pin`](Self::pin).
    #[inline]
    pub fn call<T: FromValue>(&self, command: Command) -> Call<T> {
        match find_spec(&command) {
            Some(spec) => self.call_with_spec(command, spec),
            None => self.call_unlisted(command),
        }
    }

    #[inline(always)]
    pub(crate) fn call_with_spec<T>(&self, mut command: Command, spec: Spec) -> Call<T> {
        let backend = &self.router.backend;
        let has_one_target =
            matches!(spec.keys, Keys::None | Keys::At(_)) && spec.scope == Scope::OneNode;
        if spec.effect == Effect::Plain
            && backend.topology.is_none()
            && (has_one_target || !backend.is_sharded())
        {
            command.idempotent |= spec.is_read_only;
            Call::direct(backend.pool.call(Request::Single(command, spec.keys)))
        } else {
            self.execute(vec![command], Shape::Single)
        }
    }

    fn call_unlisted<T>(&self, command: Command) -> Call<T> {
        match self.router.catalog.find_cached_spec(&command) {
            Some(spec) if !self.router.backend.is_sharded() => self.call_with_spec(command, spec),
            _ => self.execute(vec![command], Shape::Single),
        }
    }

    fn execute<T>(&self, commands: Vec<Command>, shape: Shape) -> Call<T> {
        let router = self.router.clone();
        Call::routed(async move { router.execute(commands, shape).await })
    }

    /// Sends `commands` together, and converts their replies to a tuple or a vector.
    ///
    /// They run in order on one connection, possibly interleaved with other callers' commands.
    /// Across several servers, only commands with the same hash tag keep their order, and after a
    /// redirect only those with a key in common.
    pub fn pipeline<T: FromValue>(&self, commands: impl IntoIterator<Item = Command>) -> Call<T> {
        self.execute(commands.into_iter().collect(), Shape::Pipeline)
    }

    /// Runs `commands` between MULTI and EXEC, and converts their replies to a tuple or a vector.
    /// For optimistic locking, start with [`watch`](Self::watch).
    pub fn transaction<T: FromValue>(
        &self,
        commands: impl IntoIterator<Item = Command>,
    ) -> Call<T> {
        self.execute(commands.into_iter().collect(), Shape::Transaction)
    }

    /// Runs `script` by its digest, or by its source if the server has not cached it.
    pub fn eval<T: FromValue>(
        &self,
        script: &Script,
        keys: impl IntoIterator<Item: Arg>,
        args: impl IntoIterator<Item: Arg>,
    ) -> Call<T> {
        let keys: Vec<_> = keys.into_iter().collect();
        let by_digest = Command::new("EVALSHA").arg(script.digest());
        let by_digest = by_digest.arg(keys.len()).args(keys).args(args);
        let (client, source) = (self.clone(), script.source.clone());
        Call::routed(async move {
            let attempts = async {
                match client.call::<Value>(by_digest.clone()).await {
                    Err(error)
                        if error.find().map(crate::ServerError::code) == Some("NOSCRIPT") =>
                    {
                        let by_source = Command::new("EVAL").arg(&*source);
                        client.call(by_source.args(by_digest.argv().skip(2))).await
                    }
                    result => result,
                }
            };
            client
                .router
                .backend
                .with_timeout(Instant::now_cached(), None, attempts)
                .await
        })
    }

    /// Acquires a dedicated connection to the server of `key`. With one server, `key` is ignored.
    #[doc(alias = "acquire")]
    pub fn pin<K: AsRef<[u8]>>(
        &self,
        key: K,
    ) -> impl Future<Output = Result<Connection>> + Send + use<K> {
        Connection::open(self.router.clone(), key.as_ref().into())
    }

    /// Acquires a dedicated connection and watches `keys` on it, so that its next
    /// [`transaction`](Connection::transaction) runs only if none of them has changed.
    pub fn watch<K: IntoIterator<Item: Arg>>(
        &self,
        keys: K,
    ) -> impl Future<Output = Result<Connection>> + Send + use<K> {
        let open =
            Connection::open_with::<()>(self.router.clone(), Command::new("WATCH").args(keys));
        async move { Ok(open.await?.0) }
    }

    /// Scans the keys that match the glob `pattern`, on every primary of a cluster.
    pub fn scan<T: FromValue>(&self, pattern: impl Arg) -> Scan<T> {
        Scan::new(self.router.clone(), Command::new("SCAN"), pattern)
    }

    /// Scans the fields of the hash `key` that match `pattern`, each with its value.
    pub fn hscan<K: FromValue, V: FromValue>(
        &self,
        key: impl Arg,
        pattern: impl Arg,
    ) -> Scan<(K, V)> {
        Scan::new(self.router.clone(), Command::new("HSCAN").arg(key), pattern)
    }

    /// Scans the members of the set `key` that match `pattern`.
    pub fn sscan<T: FromValue>(&self, key: impl Arg, pattern: impl Arg) -> Scan<T> {
        Scan::new(self.router.clone(), Command::new("SSCAN").arg(key), pattern)
    }

    /// Scans the members of the sorted set `key` that match `pattern`, each with its score.
    pub fn zscan<T: FromValue>(&self, key: impl Arg, pattern: impl Arg) -> Scan<(T, f64)> {
        Scan::new(self.router.clone(), Command::new("ZSCAN").arg(key), pattern)
    }

    /// Subscribes to channels. Completes when the server has confirmed them.
    pub fn subscribe<N: IntoIterator<Item: AsRef<[u8]>>>(
        &self,
        names: N,
    ) -> impl Future<Output = Result<Subscription>> + Send + use<N> {
        Subscription::open(self.router.clone(), Topic::collect(Topic::Channel, names))
    }

    /// Subscribes to the channels that match glob patterns.
    pub fn psubscribe<N: IntoIterator<Item: AsRef<[u8]>>>(
        &self,
        names: N,
    ) -> impl Future<Output = Result<Subscription>> + Send + use<N> {
        Subscription::open(self.router.clone(), Topic::collect(Topic::Pattern, names))
    }

    /// Returns the number of connections, and of calls that wait for one.
    #[doc(alias = "pool_stats")]
    pub fn load(&self) -> Load {
        self.router.backend.pool.load()
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Client({})",
            self.router.backend.pool.protocol().endpoint
        )
    }
}
