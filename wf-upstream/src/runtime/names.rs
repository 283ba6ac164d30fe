//! The registry of upstreams and custom routers, by name.
//!
//! Each poller has its own copy, whose lock is contended only while a name is added or removed. A
//! bit filter rejects most other hosts without any write.

use std::borrow::Cow;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use wf_comm::names::{DefaultNameService, NameService, Outcome, Pending, Query, Routing};
use wf_comm::{Result, Transport};
use wf_dns::Resolver;
use wf_poller::raw::Extension;
use wf_poller::raw::sync::Mutex;
use wf_poller::{Handle, Poller, RuntimeError};

use super::Upstream;
use super::address_breakers::AddressBreakers;
use super::endpoint::parse_endpoint;
use super::local_upstream::LocalUpstream;
use crate::UpstreamError;

const FILTER_WORDS: usize = 64;

/// Returns the current runtime's [`Names`], for
/// [`ClientSettings::names`](wf_comm::ClientSettings::names).
#[doc(alias = "name_service")]
pub fn names() -> Arc<dyn NameService> {
    Names::current().into()
}

/// A name service that routes registered names to upstreams or custom routers, and passes every
/// other host to a resolver. Clones share one registry.
///
/// A runtime's default instance uses its [`Resolver`]. To use another, such as
/// `Names::new(Getaddrinfo)`, pass it to [`wf_poller::Builder::with`].
#[derive(Clone)]
#[doc(alias = "UpstreamRegistry")]
pub struct Names(Arc<Registry>);

type Router = dyn Fn(&Query<'_>) -> Routing + Send + Sync;
type Shard = foldhash::HashMap<Box<str>, Entry>;

enum Entry {
    Upstream(Box<CachePadded<LocalUpstream>>),
    Custom(Arc<Router>),
}

struct Registry {
    /// One bit per name hash. It only decides whether to lock a shard, so accesses are relaxed.
    filter: [AtomicU64; FILTER_WORDS],
    /// The per-thread copies. The count is a power of two.
    shards: Box<[CachePadded<Mutex<Shard>>]>,
    /// Serializes the addition and removal of names.
    update_lock: Mutex<()>,
    /// `None` after the runtime has shut down.
    resolver: Mutex<Option<Arc<dyn NameService>>>,
    address_breakers: Arc<AddressBreakers>,
}

impl Names {
    /// Creates an empty registry that resolves hosts with `resolver`.
    pub fn new(resolver: impl NameService) -> Self {
        let cpu_count = std::thread::available_parallelism().map_or(1, usize::from);
        let shards = (cpu_count * 2).next_power_of_two().max(8);
        Self(Arc::new(Registry {
            filter: std::array::from_fn(|_| AtomicU64::new(0)),
            shards: (0..shards).map(|_| CachePadded::default()).collect(),
            update_lock: Mutex::new(()),
            resolver: Mutex::new(Some(Arc::new(resolver))),
            address_breakers: Arc::default(),
        }))
    }

    /// Returns the current runtime's registry, which clients use unless their settings specify
    /// another.
    pub fn current() -> Self {
        Handle::with_current(|runtime| {
            let names = runtime.extension(|| Self::new(Resolver::current()));
            names.set_as_default(runtime);
            names.clone()
        })
    }

    fn set_as_default(&self, runtime: &Handle) {
        DefaultNameService::get(runtime).set_registry(|| self.clone().into());
    }

    /// Returns whether `name` is registered as an upstream or a custom router.
    pub fn contains(&self, name: &str) -> bool {
        self.0.is_upstream(name)
    }

    /// Returns the upstream registered as `name`.
    pub fn upstream(&self, name: &str) -> Option<Upstream> {
        match self.0.local_shard().lock().get(&*to_lowercase(name))? {
            Entry::Upstream(local) => Some(local.upstream.clone()),
            Entry::Custom(_) => None,
        }
    }

    /// Registers `route` as the router for every attempt of a call to `name`. It must not block,
    /// but it can return [`Routing::Pending`].
    pub fn register(
        &self,
        name: &str,
        route: impl Fn(&Query<'_>) -> Routing + Send + Sync + 'static,
    ) -> Result<()> {
        let route: Arc<Router> = Arc::new(route);
        self.add_entry(&to_lowercase(name), || Entry::Custom(route.clone()))
    }

    /// Unregisters `name`, and returns whether it was registered. An upstream's health checks and
    /// discovery stop. In-flight calls complete.
    pub fn remove(&self, name: &str) -> bool {
        let (registry, name) = (&*self.0, to_lowercase(name));
        let update_lock = registry.update_lock.lock();
        let removed = registry
            .shards
            .iter()
            .filter_map(|shard| shard.lock().remove(&*name));
        let removed: Vec<_> = removed.collect();
        let mut filter = [0; FILTER_WORDS];
        for (word, bit) in registry
            .local_shard()
            .lock()
            .keys()
            .map(|name| filter_bit(name))
        {
            filter[word] |= bit;
        }
        registry
            .filter
            .iter()
            .zip(filter)
            .for_each(|(word, bits)| word.store(bits, Relaxed));
        drop(update_lock);
        if let Some(Entry::Upstream(local)) = removed.first() {
            local.upstream.stop_tasks();
        }
        !removed.is_empty()
    }

    pub(super) fn add_upstream(&self, upstream: &Upstream) -> Result<()> {
        self.add_entry(upstream.name(), || {
            Entry::Upstream(Box::new(LocalUpstream::new(upstream.clone()).into()))
        })
    }

    fn add_entry(&self, name: &str, entry: impl Fn() -> Entry) -> Result<()> {
        if !parse_endpoint(name)
            .is_ok_and(|parsed| parsed.target().host == name && !name.contains('/'))
        {
            return Err(UpstreamError::BadName(name.into()).into());
        }
        let _guard = self.0.update_lock.lock();
        if self.contains(name) {
            return Err(UpstreamError::Duplicate(name.into()).into());
        }
        for shard in &self.0.shards {
            shard.lock().insert(name.into(), entry());
        }
        let (word, bit) = filter_bit(name);
        self.0.filter[word].fetch_or(bit, Relaxed);
        Ok(())
    }
}

impl From<Names> for Arc<dyn NameService> {
    fn from(names: Names) -> Self {
        names.0
    }
}

impl Extension for Names {
    fn on_start(&self, runtime: &Handle) {
        self.set_as_default(runtime);
    }

    fn shut_down(&self) {
        // Break reference cycles: a resolver or router may own a client, which refers to the
        // runtime that owns this registry.
        let _resolver = self.0.resolver.lock().take();
        for shard in &self.0.shards {
            let entries = std::mem::take(&mut *shard.lock());
            for entry in entries.into_values() {
                if let Entry::Upstream(local) = entry {
                    local.upstream.stop_tasks();
                }
            }
        }
    }
}

impl Registry {
    fn resolver(&self) -> Option<Arc<dyn NameService>> {
        self.resolver.lock().clone()
    }

    #[inline]
    fn may_contain(&self, name: &str) -> bool {
        let (word, bit) = filter_bit(name);
        self.filter[word].load(Relaxed) & bit != 0
    }

    /// Returns the calling thread's shard. Pollers are assigned ascending indexes from the first
    /// shard, and other threads descending indexes from the last.
    #[inline]
    fn local_shard(&self) -> &Mutex<Shard> {
        static NEXT_THREAD_INDEX: AtomicUsize = AtomicUsize::new(usize::MAX);
        thread_local! {
            static SHARD_INDEX: usize = match Poller::current() {
                Some(_) => Handle::with_current(Handle::local_poller_index),
                None => NEXT_THREAD_INDEX.fetch_sub(1, Relaxed),
            };
        }
        &self.shards[SHARD_INDEX.with(|index| index & (self.shards.len() - 1))]
    }

    #[inline(never)]
    fn route_by_name(&self, query: &Query<'_>) -> Routing {
        let mut shard = self.local_shard().lock();
        let name = query.target.host;
        let entry = match shard.get_mut(name) {
            Some(entry) => Some(entry),
            None => shard.get_mut(&*to_lowercase(name)),
        };
        match entry.filter(|_| query.target.transport != Transport::Unix) {
            None => Routing::Direct,
            Some(Entry::Upstream(local)) => local.route(query),
            Some(Entry::Custom(route)) => {
                let route = route.clone();
                drop(shard);
                route(query)
            }
        }
    }
}

impl NameService for Registry {
    fn route(&self, query: &Query<'_>) -> Routing {
        if self.may_contain(query.target.host) {
            self.route_by_name(query)
        } else {
            Routing::Direct
        }
    }

    fn is_upstream(&self, host: &str) -> bool {
        self.may_contain(host) && self.local_shard().lock().contains_key(&*to_lowercase(host))
    }

    fn is_sharded(&self, host: &str) -> bool {
        self.may_contain(host)
            && match self.local_shard().lock().get_mut(&*to_lowercase(host)) {
                Some(Entry::Upstream(local)) => local.is_sharded(),
                _ => false,
            }
    }

    fn resolve(&self, host: &str, port: u16) -> Pending<Vec<SocketAddr>> {
        let lookup = self.resolver().map(|resolver| resolver.resolve(host, port));
        let address_breakers = self.address_breakers.clone();
        Box::pin(async move {
            let mut resolved = lookup.ok_or(RuntimeError::Dropped)?.await?;
            address_breakers.sort_failed_last(&mut resolved);
            Ok(resolved)
        })
    }

    fn report_outcome(&self, address: SocketAddr, outcome: Outcome) {
        self.address_breakers.record_outcome(address, outcome);
        if let Some(resolver) = self.resolver() {
            resolver.report_outcome(address, outcome);
        }
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Names")
            .field("resolver", &self.resolver())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

fn to_lowercase(name: &str) -> Cow<'_, str> {
    if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
        name.to_ascii_lowercase().into()
    } else {
        name.into()
    }
}

/// Returns the filter word index and bit mask of `name`, from a case-insensitive hash of its length
/// and three of its bytes.
#[inline]
fn filter_bit(name: &str) -> (usize, u64) {
    let (bytes, length) = (name.as_bytes(), name.len());
    let byte_at = |index: usize| bytes.get(index).map_or(0, |byte| byte | 0x20);
    let sample = [
        length as u8,
        byte_at(0),
        byte_at(length / 2),
        byte_at(length.wrapping_sub(1)),
    ];
    let hash = u32::from_le_bytes(sample).wrapping_mul(0x9e37_79b1) >> 20;
    (hash as usize / 64 % FILTER_WORDS, 1 << (hash % 64))
}
