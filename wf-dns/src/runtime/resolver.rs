//! The resolver, which serves lookups from the cache and coalesces misses.
//!
//! Each lookup and each reload of the configuration files runs in one detached task without an
//! inherited deadline, so cancelling one caller does not affect the others. A drop guard wakes the
//! waiters regardless of how the task ends.

use std::borrow::Cow;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use wf_comm::Fault;
use wf_comm::names::{DefaultNameService, Getaddrinfo, NameService, Pending};
use wf_exec::HandlerPool;
use wf_poller::raw::sync::Mutex;
use wf_poller::raw::{Extension, Latch, run_until_cancelled, run_until_deadline};
use wf_poller::{Handle, Instant, Result, RuntimeError, sleep_until};

use super::answer::{Answer, LookupError};
use super::cache::{Cache, CacheKey, LookupResult, Miss, PendingLookup};
use super::files::ConfigFiles;
use super::lookup::{Lookup, NameServers};
use super::settings::ResolverSettings;
use crate::name_server::has_zone_id;
use crate::{Name, Record, Type};

/// An asynchronous, caching stub resolver that is compatible with the C library.
///
/// Clones share the cache and connections. It can be used from any thread or executor, and runs its
/// tasks on the runtime that is current at its first lookup.
#[derive(Clone)]
pub struct Resolver(Arc<Shared>);

struct Shared {
    settings: ResolverSettings,
    cache: Cache,
    /// The time of the next check of the files, in nanoseconds. It guards no other memory.
    reload_at: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    runtime: Option<Handle>,
    /// A dedicated thread for file I/O, because all of the runtime's handler threads may be
    /// blocked.
    file_thread: Option<HandlerPool>,
    files: ConfigFiles,
    servers: Option<Arc<NameServers>>,
    pending_reload: Option<Arc<Latch<Result<()>>>>,
}

impl Resolver {
    /// Creates a resolver. It reads no file and opens no socket until the first lookup.
    pub fn new(settings: ResolverSettings) -> Self {
        Self(Arc::new(Shared {
            cache: Cache::new(&settings),
            settings,
            reload_at: AtomicU64::new(0),
            state: Mutex::default(),
        }))
    }

    /// Returns the current runtime's resolver. It uses the system's configuration unless another
    /// was passed to [`Builder::with`](wf_poller::Builder::with).
    pub fn current() -> Self {
        let system = || Self::new(ResolverSettings::default());
        Handle::with_current(|runtime| runtime.extension(system).clone())
    }

    /// Returns the IPv4 and IPv6 addresses of `host`. An IP address literal resolves to itself.
    ///
    /// # Errors
    ///
    /// A [`LookupError`], which includes the expiry of the caller's deadline, or a
    /// [`TextError`](crate::TextError) if `host` is invalid.
    #[inline]
    pub async fn lookup_ip(&self, host: &str) -> Result<Answer> {
        let now = Instant::now_cached();
        match self.lookup_cached((host, None), now) {
            Some(result) => result,
            None => Box::pin(self.lookup_uncached(host, None, now)).await,
        }
    }

    /// Returns the records of type `kind` for `name`. The errors are those of
    /// [`lookup_ip`](Self::lookup_ip).
    #[inline]
    pub async fn lookup(&self, name: &str, kind: Type) -> Result<Answer> {
        let now = Instant::now_cached();
        match self.lookup_cached((name, Some(kind)), now) {
            Some(result) => result,
            None => Box::pin(self.lookup_uncached(name, Some(kind), now)).await,
        }
    }

    /// Removes all cached answers.
    pub fn clear_cache(&self) {
        self.0.cache.clear();
    }

    #[inline]
    fn lookup_cached(&self, key: CacheKey<'_>, now: Instant) -> Option<Result<Answer>> {
        let (result, refresh) = self.0.cache.get(key, now)?;
        if refresh || self.is_reload_due(now) {
            self.start_background_refresh(key, refresh, now);
        }
        Some(result)
    }

    #[cold]
    fn start_background_refresh(&self, key: CacheKey<'_>, refresh: bool, now: Instant) {
        self.reload_if_due(now);
        if refresh && let Miss::Start(pending) = self.0.cache.join_or_start(key, Instant::NEVER) {
            self.spawn_lookup(pending);
        }
    }

    async fn lookup_uncached(
        &self,
        text: &str,
        kind: Option<Type>,
        now: Instant,
    ) -> Result<Answer> {
        if let (Ok(ip), None) = (text.parse::<IpAddr>(), kind) {
            let ttl = self.0.settings.max_ttl;
            let seconds = ttl.as_secs().try_into().unwrap_or(u32::MAX);
            let records = [Record::new(Name::reverse(ip), seconds, ip)].into();
            return Ok(Answer {
                records,
                age: Duration::ZERO,
                ttl,
                partial: false,
            });
        }
        // Validate the name first, which bounds the size of cache keys.
        text.parse::<Name>()?;
        let mut name = Cow::Borrowed(text);
        if text.bytes().any(|byte| byte.is_ascii_uppercase()) {
            name.to_mut().make_ascii_lowercase();
            if let Some(result) = self.lookup_cached((&name, kind), now) {
                return result;
            }
        }
        let answer = async {
            // A reload can clear the cache, so it must finish before the lookup starts.
            self.reload_if_due(now).wait().await?;
            let pending = match self
                .0
                .cache
                .join_or_start((&name, kind), Instant::now_cached())
            {
                Miss::Ready(result) => return result,
                Miss::Join(pending) => pending,
                Miss::Start(pending) => {
                    self.spawn_lookup(pending.clone());
                    pending
                }
            };
            pending.result.wait().await
        };
        run_until_deadline(answer).await.unwrap_or_else(|| {
            let (name, cause) = (text.into(), Fault::Deadline.into());
            Err(LookupError::NoReply { name, cause }.into())
        })
    }

    fn spawn_lookup(&self, pending: Arc<PendingLookup>) {
        let guard = LookupGuard(self.clone(), pending);
        self.spawn_detached(async move {
            let LookupGuard(Resolver(shared), pending) = &guard;
            let publish = |result: LookupResult, is_final| {
                shared
                    .cache
                    .store_result(pending, &result, is_final, Instant::now());
                pending.result.set(result.to_answer(Duration::ZERO));
            };
            let Some(servers) = shared.state.lock().servers.clone() else {
                return;
            };
            let lookup = Lookup {
                key: pending.key(),
                settings: &shared.settings,
                servers: &servers,
                on_partial_result: &|result| publish(result, false),
            };
            publish(lookup.run().await, true);
        });
    }

    fn spawn_detached(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut state = self.0.state.lock();
        let runtime = state.runtime.get_or_insert_with(Handle::current).clone();
        drop(state);
        wf_poller::observe::apart(|| runtime.spawn(task)).detach_daemon();
    }

    #[inline]
    fn is_reload_due(&self, now: Instant) -> bool {
        to_nanos(now) >= self.0.reload_at.load(Ordering::Relaxed)
    }

    /// Starts a reload of the files if one is due, and returns the reload in progress, if any.
    fn reload_if_due(&self, now: Instant) -> PendingReload {
        let mut state = self.0.state.lock();
        if state.pending_reload.is_some() || state.servers.is_some() && !self.is_reload_due(now) {
            return PendingReload(state.pending_reload.clone());
        }
        let next = to_nanos(now + self.0.settings.reload_interval);
        self.0.reload_at.store(next, Ordering::Relaxed);
        let latch = state
            .pending_reload
            .insert(Arc::new(Latch::default()))
            .clone();
        drop(state);
        let guard = ReloadGuard(self.clone(), latch.clone());
        self.spawn_detached(async move {
            let result = guard.0.reload_files().await;
            guard.finish_reload(result);
        });
        PendingReload(Some(latch))
    }

    async fn reload_files(&self) -> Result<()> {
        let shared = self.0.clone();
        let read = {
            let mut state = self.0.state.lock();
            let mut files = state.files.clone();
            let file_thread = state.file_thread.get_or_insert_with(|| HandlerPool::new(1));
            file_thread.run(move || {
                files.refresh(&shared.settings);
                files
            })
        };
        let (setting, limit) = ("timeout", self.0.settings.timeout);
        let read = run_until_cancelled(sleep_until(Instant::now() + limit), read).await;
        let mut state = self.0.state.lock();
        let files = match read.unwrap_or_else(|| Err(Fault::TimedOut { setting, limit }.into())) {
            Ok(files) => files,
            // Keep the previous configuration if the reload fails.
            Err(_) if state.servers.is_some() => return Ok(()),
            Err(error) => return Err(error),
        };
        if state.servers.is_none() || !files.has_same_contents(&state.files) {
            state.servers = Some(Arc::new(NameServers::new(files.clone(), &self.0.settings)));
            self.clear_cache();
        }
        state.files = files;
        Ok(())
    }
}

#[inline]
fn to_nanos(instant: Instant) -> u64 {
    (instant - Instant::ORIGIN).as_nanos() as u64
}

/// The reload of the files that is in progress, if any.
struct PendingReload(Option<Arc<Latch<Result<()>>>>);

impl PendingReload {
    async fn wait(self) -> Result<()> {
        match self.0 {
            Some(latch) => latch.wait().await,
            None => Ok(()),
        }
    }
}

struct ReloadGuard(Resolver, Arc<Latch<Result<()>>>);

impl ReloadGuard {
    fn finish_reload(&self, result: Result<()>) {
        let is_same_reload = |latch: &mut Arc<_>| Arc::ptr_eq(latch, &self.1);
        self.0.0.state.lock().pending_reload.take_if(is_same_reload);
        self.1.set(result);
    }
}

impl Drop for ReloadGuard {
    fn drop(&mut self) {
        self.finish_reload(Err(RuntimeError::Dropped.into()));
    }
}

struct LookupGuard(Resolver, Arc<PendingLookup>);

impl Drop for LookupGuard {
    fn drop(&mut self) {
        self.0.0.cache.finish_lookup(&self.1);
        if !self.1.result.is_set() {
            self.1.result.set(Err(RuntimeError::Dropped.into()));
        }
    }
}

impl NameService for Resolver {
    fn resolve(&self, host: &str, port: u16) -> Pending<Vec<SocketAddr>> {
        if has_zone_id(host) {
            // For an IP address literal, `getaddrinfo` only converts the zone id and sends no
            // query.
            return Getaddrinfo.resolve(host, port);
        }
        let (resolver, host) = (self.clone(), host.to_owned());
        Box::pin(async move {
            let answer = resolver.lookup_ip(&host).await?;
            Ok(answer.ips().map(|ip| (ip, port).into()).collect())
        })
    }
}

impl Extension for Resolver {
    fn on_start(&self, runtime: &Handle) {
        DefaultNameService::get(runtime).set_resolver(Arc::new(self.clone()));
    }

    fn shut_down(&self) {
        // Break the reference cycle: the resolver's connections refer to the runtime that owns it.
        let _state = std::mem::take(&mut *self.0.state.lock());
    }
}

impl fmt::Debug for Resolver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resolver").finish_non_exhaustive()
    }
}
