//! One lookup: static names first, and then the search over the network.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use wf_comm::names::{Getaddrinfo, NameService};
use wf_comm::{ClientSettings, Fault};
use wf_poller::raw::sync::Mutex;
use wf_poller::raw::{Either, run_until_cancelled, select};
use wf_poller::{Error, Instant, sleep_until};

use super::answer::LookupError;
use super::cache::{CacheKey, LookupResult, Quality};
use super::client::Client;
use super::files::ConfigFiles;
use super::settings::ResolverSettings;
use crate::search::{Failover, Search};
use crate::{Name, Record, Type};

type Outcome = crate::search::Outcome<Error>;

/// The time for which an unresponsive server is queried last.
const DEPRIORITIZE_DURATION: Duration = Duration::from_secs(30);
/// The TTL in seconds of an answer that is not from a name server, and the maximum TTL of an
/// incomplete answer.
const SHORT_TTL: u32 = 5;

/// The client and per-server state for one version of the configuration files.
pub(super) struct NameServers {
    pub(super) files: ConfigFiles,
    client: Client,
    /// Whether address lookups use the C library instead of `client`.
    uses_getaddrinfo: bool,
    /// The counter that selects the first server if `rotate` is set.
    rotation: AtomicUsize,
    deprioritized_until: Mutex<Vec<Instant>>,
}

impl NameServers {
    pub(super) fn new(files: ConfigFiles, settings: &ResolverSettings) -> Self {
        let conf = files.conf();
        Self {
            client: Client::with_settings(ClientSettings {
                timeout: conf.timeout,
                retries: 0,
                max_connections: settings.max_connections,
                tls: settings.tls.clone(),
                ..ClientSettings::default()
            }),
            // A random start prevents every short-lived process from querying the first server.
            rotation: AtomicUsize::new(getrandom::u32().unwrap_or(0) as usize),
            deprioritized_until: Mutex::new(vec![Instant::ORIGIN; conf.servers.len()]),
            files,
            uses_getaddrinfo: cfg!(target_os = "macos") && settings.uses_system_resolv_conf(),
        }
    }

    fn server_order(&self) -> Vec<usize> {
        let (conf, now) = (self.files.conf(), Instant::now_cached());
        let mut order = Vec::from_iter(0..conf.servers.len());
        if conf.rotate {
            order.rotate_left(self.rotation.fetch_add(1, Ordering::Relaxed) % conf.servers.len());
        }
        let deprioritized_until = self.deprioritized_until.lock();
        order.sort_by_key(|&server| now < deprioritized_until[server]);
        order
    }

    async fn query_name(&self, name: &Name, kind: Type, order: Vec<usize>) -> Outcome {
        let conf = self.files.conf();
        let mut failover = Failover::new(name.clone(), kind, order, conf.attempts);
        loop {
            let server = failover.server();
            let reply = self.client.call(&conf.servers[server], failover.query());
            let reply = reply.await;
            self.deprioritized_until.lock()[server] = match reply {
                Ok(_) => Instant::ORIGIN,
                Err(_) => Instant::now_cached() + DEPRIORITIZE_DURATION,
            };
            if let ControlFlow::Break(outcome) = failover.handle(reply) {
                return outcome;
            }
        }
    }
}

pub(super) struct Lookup<'a> {
    pub(super) key: CacheKey<'a>,
    pub(super) settings: &'a ResolverSettings,
    pub(super) servers: &'a NameServers,
    /// Receives the addresses of one family while the other family's query is still pending.
    pub(super) on_partial_result: &'a (dyn Fn(LookupResult) + Sync),
}

impl Lookup<'_> {
    pub(super) async fn run(&self) -> LookupResult {
        let (text, kind) = self.key;
        let conf = self.servers.files.conf();
        let mut search = match Search::new(text, conf) {
            Ok(search) => search,
            Err(error) => return self.build_failure(error.into()),
        };
        if let Ok(name) = text.parse()
            && let Some(outcome) = lookup_static(&name, kind, self.servers.files.hosts().get(&name))
        {
            return self.build_result(outcome, Quality::Complete);
        }
        let uses_getaddrinfo = kind.is_none() && self.servers.uses_getaddrinfo;
        if conf.servers.is_empty() && !uses_getaddrinfo {
            return self.build_failure(LookupError::NoServer { name: text.into() }.into());
        }
        let search_future = async {
            if uses_getaddrinfo {
                return self.query_getaddrinfo(text).await;
            }
            let mut max_quality = Quality::Complete;
            loop {
                let (name, order) = (search.name(), self.servers.server_order());
                let (outcome, quality) = match kind.or(conf.no_aaaa.then_some(Type::A)) {
                    Some(kind) => (
                        self.servers.query_name(name, kind, order).await,
                        Quality::Complete,
                    ),
                    None => {
                        self.query_both_families(name, order, max_quality.min(Quality::Partial))
                            .await
                    }
                };
                if matches!(outcome, Outcome::Refused(..)) {
                    max_quality = Quality::Fallback;
                }
                if let ControlFlow::Break(outcome) = search.handle(outcome) {
                    return self.build_result(outcome, quality.min(max_quality));
                }
            }
        };
        let (setting, limit) = ("timeout", self.settings.timeout);
        // Queries do not inherit this timeout as a deadline, so that the error names the setting.
        let result = run_until_cancelled(sleep_until(Instant::now() + limit), search_future).await;
        result.unwrap_or_else(|| {
            let timed_out = Outcome::NoReply(Fault::TimedOut { setting, limit }.into());
            self.build_result(timed_out, Quality::Failure)
        })
    }

    /// Resolves `host` with the C library, which reports no TTL.
    async fn query_getaddrinfo(&self, host: &str) -> LookupResult {
        let (name, mut addresses) = match (host.parse::<Name>(), Getaddrinfo.resolve(host, 0).await)
        {
            (Ok(name), Ok(addresses)) => (name, addresses),
            (Err(error), _) => return self.build_failure(error.into()),
            (_, Err(error)) => return self.build_failure(error),
        };
        addresses.sort_by_key(SocketAddr::is_ipv6);
        let to_record = |address: &SocketAddr| Record::new(name.clone(), SHORT_TTL, address.ip());
        let outcome = if addresses.is_empty() {
            Outcome::NoData(SHORT_TTL)
        } else {
            Outcome::Found(addresses.iter().map(to_record).collect())
        };
        self.build_result(outcome, Quality::Complete)
    }

    /// Queries A and AAAA for the same `name`, so that the families never come from different
    /// candidates. `partial_quality` applies if only one family resolves.
    async fn query_both_families(
        &self,
        name: &Name,
        order: Vec<usize>,
        partial_quality: Quality,
    ) -> (Outcome, Quality) {
        let mut v4 = pin!(self.servers.query_name(name, Type::A, order.clone()));
        let mut v6 = pin!(self.servers.query_name(name, Type::AAAA, order));
        let (v4, v6) = match select(&mut v4, &mut v6).await {
            // After NXDOMAIN for A, wait at most `ipv6_wait` for AAAA.
            Either::Left(first_outcome @ Outcome::NoName(_)) => {
                match run_until_cancelled(sleep_until(Instant::now() + self.settings.ipv6_wait), v6)
                    .await
                {
                    Some(second_outcome) => (first_outcome, second_outcome),
                    None => return (first_outcome, Quality::Complete),
                }
            }
            Either::Left(first_outcome) => {
                self.await_second_family(
                    first_outcome,
                    v6,
                    self.settings.ipv6_wait,
                    partial_quality,
                )
                .await
            }
            Either::Right(first_outcome) => {
                let (v6, v4) = self
                    .await_second_family(
                        first_outcome,
                        v4,
                        self.settings.ipv4_wait,
                        partial_quality,
                    )
                    .await;
                (v4, v6)
            }
        };
        let outcome = match (v4, v6) {
            (found @ Outcome::Found(_), Outcome::Refused(..) | Outcome::NoReply(_))
            | (Outcome::Refused(..) | Outcome::NoReply(_), found @ Outcome::Found(_)) => {
                return (found, partial_quality);
            }
            // Some servers drop or reject AAAA queries, which must not end the search.
            (negative @ Outcome::NoName(_), Outcome::Refused(..) | Outcome::NoReply(_)) => negative,
            (Outcome::NoData(_), Outcome::NoReply(_)) => Outcome::NoData(0),
            (v4, v6) => v4.merge(v6),
        };
        (outcome, Quality::Complete)
    }

    /// Waits for the second family. If it takes longer than `wait`, publishes the first family as a
    /// partial result.
    async fn await_second_family(
        &self,
        first_outcome: Outcome,
        mut second_outcome: impl Future<Output = Outcome> + Unpin,
        wait: Duration,
        partial_quality: Quality,
    ) -> (Outcome, Outcome) {
        let started_at = Instant::now();
        if matches!(first_outcome, Outcome::Found(_)) {
            match run_until_cancelled(sleep_until(started_at + wait), &mut second_outcome).await {
                Some(second_outcome) => return (first_outcome, second_outcome),
                None => (self.on_partial_result)(
                    self.build_result(first_outcome.clone(), partial_quality),
                ),
            }
        }
        let second_outcome = second_outcome.await;
        let elapsed_seconds = started_at
            .elapsed()
            .as_secs()
            .try_into()
            .unwrap_or(u32::MAX);
        (
            map_ttls(first_outcome, |ttl| ttl.saturating_sub(elapsed_seconds)),
            second_outcome,
        )
    }

    /// Converts `outcome` to a cacheable result. `quality` applies only to found records.
    fn build_result(&self, outcome: Outcome, quality: Quality) -> LookupResult {
        let (settings, name, kind) = (self.settings, self.key.0.to_owned(), self.key.1);
        let negative = |error: LookupError, seconds: u32| LookupResult {
            result: Err(error.into()),
            ttl: Duration::from_secs(seconds.into()).min(settings.max_negative_ttl),
            quality: Quality::Complete,
        };
        let outcome = match quality {
            Quality::Complete => outcome,
            _ => map_ttls(outcome, |ttl| ttl.min(SHORT_TTL)),
        };
        match outcome {
            Outcome::Found(mut records) => {
                let mut shortest_ttl = settings.max_ttl;
                for record in &mut records {
                    let ttl = Duration::from_secs(record.ttl.into());
                    let ttl = ttl.max(settings.min_ttl).min(settings.max_ttl);
                    record.ttl = ttl.as_secs().try_into().unwrap_or(u32::MAX);
                    shortest_ttl = shortest_ttl.min(ttl);
                }
                LookupResult {
                    result: Ok(records.into()),
                    ttl: shortest_ttl,
                    quality,
                }
            }
            Outcome::NoName(seconds) => negative(LookupError::NoName { name }, seconds),
            Outcome::NoData(seconds) => negative(LookupError::NoData { name, kind }, seconds),
            Outcome::Refused(server, rcode) => {
                let server = self.servers.files.conf().servers[server].clone();
                let error = LookupError::Refused {
                    name,
                    server,
                    rcode,
                };
                self.build_failure(error.into())
            }
            Outcome::NoReply(cause) => {
                self.build_failure(LookupError::NoReply { name, cause }.into())
            }
        }
    }

    fn build_failure(&self, error: Error) -> LookupResult {
        LookupResult {
            result: Err(error),
            ttl: self.settings.failure_ttl,
            quality: Quality::Failure,
        }
    }
}

fn map_ttls(mut outcome: Outcome, map_ttl: impl Fn(u32) -> u32) -> Outcome {
    if let Outcome::Found(records) = &mut outcome {
        records
            .iter_mut()
            .for_each(|record| record.ttl = map_ttl(record.ttl));
    }
    outcome
}

/// Returns the outcome for a name that requires no query: `localhost` and its subdomains (RFC 6761,
/// section 6.3), or a name that has `hosts_ips` in the hosts file.
fn lookup_static(name: &Name, kind: Option<Type>, hosts_ips: &[IpAddr]) -> Option<Outcome> {
    let last = name.labels().last();
    let is_localhost = last.is_some_and(|label| label.eq_ignore_ascii_case(b"localhost"));
    let mut ips = hosts_ips.to_vec();
    if is_localhost {
        ips.retain(IpAddr::is_loopback);
        if ips.is_empty() {
            ips = vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        }
    }
    ips.sort_by_key(IpAddr::is_ipv6);
    let records = ips
        .iter()
        .map(|&ip| Record::new(name.clone(), SHORT_TTL, ip));
    let is_requested = |record: &Record| kind.is_none_or(|kind| kind == record.kind());
    let records: Vec<_> = records.filter(is_requested).collect();
    if records.is_empty() {
        is_localhost.then_some(Outcome::NoData(SHORT_TTL))
    } else {
        Some(Outcome::Found(records))
    }
}

#[cfg(all(test, not(wf_loom)))]
mod tests {
    use super::*;

    #[test]
    fn address_lookups_use_getaddrinfo_only_with_the_macos_system_configuration() {
        let uses_getaddrinfo =
            |settings| NameServers::new(ConfigFiles::default(), &settings).uses_getaddrinfo;
        let is_macos = cfg!(target_os = "macos");
        assert_eq!(uses_getaddrinfo(ResolverSettings::default()), is_macos);
        assert!(!uses_getaddrinfo(ResolverSettings::with_files("a", "b")));
        assert!(!uses_getaddrinfo(ResolverSettings::with_servers([])));
    }

    #[test]
    fn a_getaddrinfo_result_is_cached_for_5_seconds() {
        let settings = ResolverSettings::with_servers([]);
        let mut servers = NameServers::new(ConfigFiles::default(), &settings);
        servers.uses_getaddrinfo = true;
        let lookup = Lookup {
            // Only the C library accepts this form of an IP address, and it sends no query.
            key: ("127.1", None),
            settings: &settings,
            servers: &servers,
            on_partial_result: &|_| {},
        };
        let result = wf_poller::block_on(lookup.run()).unwrap();
        let answer = result.to_answer(Duration::ZERO).unwrap();
        assert_eq!(Vec::from_iter(answer.ips()), [Ipv4Addr::LOCALHOST]);
        assert_eq!(answer.ttl(), Duration::from_secs(5));
    }
}
