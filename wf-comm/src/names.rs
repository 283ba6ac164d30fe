//! Name resolution and routing for clients.
//!
//! [`NameService::route`] runs for every attempt and may select one member of an upstream.
//! [`NameService::resolve`] runs only when a connection is opened.

use std::any::Any;
use std::fmt::Debug;
use std::net::{SocketAddr, ToSocketAddrs};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};

use wf_poller::Handle;
use wf_poller::raw::Extension;

use crate::{ClientSettings, Error, ErrorKind, Result, Target};

/// A boxed future of a fallible result.
pub type Pending<T> = Pin<Box<dyn Future<Output = Result<T>> + Send>>;

/// Routes calls to upstream members, and resolves host names to addresses.
#[doc(alias = "resolver")]
pub trait NameService: Debug + Send + Sync + 'static {
    /// Selects the destination of one attempt. By default, the target is used unchanged.
    fn route(&self, _query: &Query<'_>) -> Routing {
        Routing::Direct
    }

    /// Returns whether `host` names an upstream. Only this process can route such a name, so a
    /// forward proxy cannot reach it.
    fn is_upstream(&self, _host: &str) -> bool {
        false
    }

    /// Returns whether calls to `host` are routed by their [`RoutingKey::Shard`], in which case one
    /// request must not contain keys of several shards.
    fn is_sharded(&self, _host: &str) -> bool {
        false
    }

    /// Returns the addresses of `host`, which is not an IP address, in order of preference.
    fn resolve(&self, host: &str, port: u16) -> Pending<Vec<SocketAddr>>;

    /// Called with the outcome of each connect to a resolved address, and with a failure when an
    /// established connection to one times out.
    fn report_outcome(&self, _address: SocketAddr, _outcome: Outcome) {}
}

/// The input of [`NameService::route`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Query<'a> {
    /// The server that the caller addressed.
    pub target: Target<'a>,
    /// The key by which a hashing policy routes the call.
    pub key: RoutingKey<'a>,
    /// The members on which this call has already failed, oldest first.
    pub tried: &'a [Arc<dyn Member>],
}

impl<'a> Query<'a> {
    /// Creates a query.
    pub fn new(target: Target<'a>, key: RoutingKey<'a>, tried: &'a [Arc<dyn Member>]) -> Self {
        Self { target, key, tried }
    }
}

/// The key by which a request is routed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RoutingKey<'a> {
    /// No key: any member can serve the request.
    #[default]
    None,
    /// A preference, such as a path for a cache. Another member can serve the request too.
    Affinity(&'a [u8]),
    /// The key of stored data, which only its own shard can serve.
    Shard(&'a [u8]),
}

/// The result of [`NameService::route`].
pub enum Routing {
    /// The target is an ordinary host, not an upstream.
    Direct,
    /// The selected member, or the reason why none is available.
    Ready(Result<Route>),
    /// The member is selected asynchronously.
    Pending(Pending<Route>),
}

impl Debug for Routing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Direct => f.write_str("Direct"),
            Self::Ready(route) => route.fmt(f),
            Self::Pending(_) => f.write_str("Pending"),
        }
    }
}

/// One server of an upstream.
pub trait Member: Any + Debug + Send + Sync {
    /// Returns this member's target, given the `requested` target of the call.
    fn resolve_target<'a>(&'a self, requested: Target<'a>) -> Target<'a>;

    /// Applies this member's overrides to a client's settings when its pool is created.
    fn apply_overrides(&self, _settings: &mut ClientSettings) {}

    /// Identifies the overrides that [`apply_overrides`](Self::apply_overrides) applies; 0 means
    /// none. Calls share connections only if their members' ids are equal.
    fn overrides_id(&self) -> u64 {
        0
    }

    /// Called exactly once with the outcome of the attempt that was routed with `token`.
    fn report(&self, token: u64, outcome: Outcome);

    /// Called with the status and latency of each attempt while metrics are enabled.
    fn record_latency(&self, _status: &str, _latency: std::time::Duration) {}
}

/// The effect of an attempt on its server's health.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The server responded.
    Success,
    /// The attempt failed or timed out, or the response is classified as a failure.
    Failure,
    /// No effect: the call was cancelled, or reached a local limit.
    Neutral,
}

/// The member selected for one attempt. Dropping it reports the outcome, which is neutral unless
/// [`finish`](Self::finish) sets another.
#[derive(Debug)]
pub struct Route {
    pub(crate) member: Arc<dyn Member>,
    pub(crate) has_alternative: bool,
    token: u64,
    outcome: Outcome,
}

impl Route {
    /// Creates a route to `member`. If `has_alternative`, a slow connect is abandoned early enough
    /// to try another member.
    #[inline]
    pub fn new(member: Arc<dyn Member>, token: u64, has_alternative: bool) -> Self {
        Self {
            member,
            has_alternative,
            token,
            outcome: Outcome::Neutral,
        }
    }

    /// Returns the selected member.
    pub fn member(&self) -> &Arc<dyn Member> {
        &self.member
    }

    /// Reports `outcome` to the member.
    #[inline]
    pub fn finish(mut self, outcome: Outcome) {
        self.outcome = outcome;
    }
}

impl Drop for Route {
    #[inline]
    fn drop(&mut self) {
        self.member.report(self.token, self.outcome);
    }
}

/// Resolves with the C library's `getaddrinfo`, on the handler pool.
#[derive(Clone, Copy, Debug, Default)]
pub struct Getaddrinfo;

impl NameService for Getaddrinfo {
    fn resolve(&self, host: &str, port: u16) -> Pending<Vec<SocketAddr>> {
        let name = (host.to_owned(), port);
        Box::pin(async move {
            let addresses = wf_exec::blocking(move || name.to_socket_addrs()).await?;
            let addresses = addresses.map_err(|error| Error::new(ErrorKind::Unavailable, error))?;
            Ok(addresses.collect())
        })
    }
}

/// The name service of a runtime's clients whose settings specify none.
///
/// It delegates to the runtime's upstream registry once there is one, else to the runtime's
/// resolver if one was configured, and else to [`Getaddrinfo`]. A client that was created earlier
/// sees a later registry too.
#[derive(Debug, Default)]
pub struct DefaultNameService {
    registry: OnceLock<Arc<dyn NameService>>,
    resolver: OnceLock<Arc<dyn NameService>>,
}

struct DefaultNameServiceSlot(Arc<DefaultNameService>);

impl Extension for DefaultNameServiceSlot {}

impl DefaultNameService {
    /// Returns the instance of `runtime`.
    pub fn get(runtime: &Handle) -> &Arc<Self> {
        let slot = runtime.extension(|| DefaultNameServiceSlot(Arc::default()));
        &slot.0
    }

    /// Sets the upstream registry, unless one is set already.
    pub fn set_registry(&self, create_registry: impl FnOnce() -> Arc<dyn NameService>) {
        self.registry.get_or_init(create_registry);
    }

    /// Sets the resolver, unless one is set already.
    pub fn set_resolver(&self, resolver: Arc<dyn NameService>) {
        self.resolver.get_or_init(|| resolver);
    }

    #[inline]
    fn get_delegate(&self) -> &dyn NameService {
        let delegate = self.registry.get().or_else(|| self.resolver.get());
        delegate.map_or(&Getaddrinfo, |service| &**service)
    }
}

impl NameService for DefaultNameService {
    fn route(&self, query: &Query<'_>) -> Routing {
        self.get_delegate().route(query)
    }

    fn is_upstream(&self, host: &str) -> bool {
        self.get_delegate().is_upstream(host)
    }

    fn is_sharded(&self, host: &str) -> bool {
        self.get_delegate().is_sharded(host)
    }

    fn resolve(&self, host: &str, port: u16) -> Pending<Vec<SocketAddr>> {
        self.get_delegate().resolve(host, port)
    }

    fn report_outcome(&self, address: SocketAddr, outcome: Outcome) {
        self.get_delegate().report_outcome(address, outcome);
    }
}
