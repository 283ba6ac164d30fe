//! Discovery from DNS A, AAAA and SRV records.
//!
//! Member lists are sorted, so the order of records has no effect. A nonexistent name is a
//! discovery error, which leaves the previous list in use. If the lookup of one SRV target or of
//! one address family fails, its previous addresses are retained.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use wf_comm::{Error, Result};
use wf_dns::{Answer, Data, LookupError, Name, Resolver, Srv, Type};
use wf_poller::{Instant, sleep_until, spawn};

use super::discover::Discover;
use super::endpoint::parse_endpoint;
use crate::Member;
use crate::member::RingWeight;
use crate::policy::greatest_common_divisor;

const MIN_REFRESH_INTERVAL: Duration = Duration::from_secs(1);
const MAX_REFRESH_INTERVAL: Duration = Duration::from_secs(30);
const MAX_CONCURRENT_LOOKUPS: usize = 64;
/// A multiple of every address count up to 16, so that those divide a target's weight exactly.
const WEIGHT_SCALE: u64 = 720_720;

/// A discovery source that queries DNS, and repeats the query when the TTL expires. The interval
/// is clamped to between 1 s and 30 s.
#[derive(Debug)]
#[must_use]
pub struct Dns {
    name: String,
    /// `None` for SRV records, which include the port.
    port: Option<u16>,
    resolver: Option<Resolver>,
    refresh_at: Instant,
    addresses: AddressHistory,
}

/// The addresses of each host in the previous member list and in the list being built.
#[derive(Debug, Default)]
struct AddressHistory {
    previous: HashMap<String, Vec<IpAddr>>,
    current: HashMap<String, Vec<IpAddr>>,
}

impl AddressHistory {
    /// Records and returns the addresses of `host`: those in `answer`, plus the previous ones of
    /// each family whose query failed. `answer` is `None` if both queries failed.
    fn update_host(&mut self, host: &str, answer: Option<&Answer>) -> Vec<IpAddr> {
        let host = host.to_ascii_lowercase();
        let mut ips: Vec<_> = answer.into_iter().flat_map(Answer::ips).collect();
        if answer.is_none_or(Answer::is_partial) {
            let resolved_family = ips.first().map(IpAddr::is_ipv6);
            let previous = self.previous.get(&host).into_iter().flatten();
            ips.extend(previous.filter(|ip| Some(ip.is_ipv6()) != resolved_family));
        }
        self.current.insert(host, ips.clone());
        ips
    }
}

impl Dns {
    /// Discovers one member at `port` for each A and AAAA record of `host`.
    pub fn addresses(host: impl Into<String>, port: u16) -> Self {
        Self {
            port: Some(port),
            ..Self::srv(host)
        }
    }

    /// Discovers one member for each address of each SRV target of `name`. A target's weight is
    /// divided among its addresses. Targets with the lowest priority value are the primaries, and
    /// the others are backups in order of priority (RFC 2782).
    pub fn srv(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            port: None,
            resolver: None,
            refresh_at: Instant::ORIGIN,
            addresses: AddressHistory::default(),
        }
    }

    /// Sets the resolver. Default: the runtime's.
    pub fn resolver(mut self, resolver: Resolver) -> Self {
        self.resolver = Some(resolver);
        self
    }
}

impl Discover for Dns {
    async fn next(&mut self) -> Result<Vec<Member>> {
        sleep_until(self.refresh_at).await;
        let resolver = self.resolver.get_or_insert_with(Resolver::current);
        let history = &mut self.addresses;
        history.current.clear();
        let (mut members, ttl): (Vec<Member>, _) = if let Some(port) = self.port {
            let answer = resolver.lookup_ip(&self.name).await?;
            let ips = history.update_host(&self.name, Some(&answer));
            let members = ips.into_iter().map(|ip| SocketAddr::new(ip, port).into());
            (members.collect(), answer.ttl())
        } else {
            let (targets, ttl) = resolve_srv_targets(resolver, &self.name, history).await?;
            (build_srv_members(&targets), ttl)
        };
        history.previous = std::mem::take(&mut history.current);
        // The last member with a given address takes effect, so sort the preferred one last.
        members.sort_by_cached_key(|member| {
            let tier = Reverse((member.backup, member.backup_tier));
            (member.address.clone(), tier, member.weight)
        });
        self.refresh_at = Instant::now() + ttl.clamp(MIN_REFRESH_INTERVAL, MAX_REFRESH_INTERVAL);
        Ok(members)
    }
}

struct SrvTarget {
    record: Srv,
    /// Empty if the lookup failed and there are no previous addresses.
    ips: Vec<IpAddr>,
}

/// Returns the existing targets of `name` and the minimum TTL. Fails if no target resolves.
async fn resolve_srv_targets(
    resolver: &Resolver,
    name: &str,
    history: &mut AddressHistory,
) -> Result<(Vec<SrvTarget>, Duration)> {
    let answer = resolver.lookup(name, Type::SRV).await?;
    // The target "." indicates that the service is unavailable (RFC 2782).
    let records = answer.records().filter_map(|record| match record.data {
        Data::Srv(srv) if srv.target != Name::ROOT => Some(srv),
        _ => None,
    });
    let records: Vec<_> = records.collect();
    let (mut targets, mut ttl, mut errors) = (Vec::new(), answer.ttl(), Vec::new());
    for batch in records.chunks(MAX_CONCURRENT_LOOKUPS) {
        let lookups = batch.iter().map(|record| {
            let (resolver, host) = (resolver.clone(), record.target.to_string());
            spawn(async move { resolver.lookup_ip(&host).await }).abort_on_drop()
        });
        for (lookup, record) in lookups.collect::<Vec<_>>().into_iter().zip(batch) {
            let (result, host) = (lookup.await?, record.target.to_string());
            match &result {
                Ok(answer) => ttl = ttl.min(answer.ttl()),
                Err(error) if is_negative_answer(error) => {
                    errors.push(error.clone());
                    continue;
                }
                Err(error) => {
                    tracing::warn!(name, host, %error, "failed to resolve an SRV target");
                    errors.push(error.clone());
                    ttl = Duration::ZERO;
                }
            }
            targets.push(SrvTarget {
                record: record.clone(),
                ips: history.update_host(&host, result.as_ref().ok()),
            });
        }
    }
    let all_failed = errors.len() == records.len();
    match errors.pop() {
        Some(error) if all_failed => Err(error),
        _ => Ok((targets, ttl)),
    }
}

fn build_srv_members(targets: &[SrvTarget]) -> Vec<Member> {
    let priorities = BTreeSet::from_iter(targets.iter().map(|target| target.record.priority));
    let ranks: HashMap<u16, u16> = priorities.into_iter().zip(0..=u16::MAX).collect();
    // An SRV weight of 0 requests a minimal share of calls, not none.
    let target_weight = |target: &SrvTarget| u64::from(target.record.weight.max(1));
    let address_weight =
        |target: &SrvTarget| target_weight(target) * WEIGHT_SCALE / target.ips.len().max(1) as u64;
    // Some servers divide a total of 100 among the records. Reducing the weights keeps the ring
    // points of the remaining members unchanged when that rescales them.
    let ring_divisor = greatest_common_divisor(targets.iter().map(target_weight));
    let divisor = greatest_common_divisor(targets.iter().map(address_weight));
    let max_weight = targets.iter().map(address_weight).max().unwrap_or(0);
    let divisor = divisor.max(max_weight.div_ceil(u16::MAX.into()));

    let mut members = Vec::new();
    for target in targets {
        let Srv { priority, port, .. } = target.record;
        let rank = ranks[&priority];
        let mut add_member = |address: String, weight: u16, ring_weight| {
            members.push(Member {
                backup: rank > 0,
                backup_tier: rank.saturating_sub(1),
                ring_weight,
                ..Member::new(address).weight(weight)
            });
        };
        let weight = (address_weight(target) / divisor).max(1) as u16;
        let ring_weight = match (target_weight(target) / ring_divisor) as u16 {
            ring_weight if ring_weight == weight => RingWeight::SameAsWeight,
            ring_weight => RingWeight::Fixed(ring_weight),
        };
        for &ip in &target.ips {
            add_member(SocketAddr::new(ip, port).to_string(), weight, ring_weight);
        }
        if target.ips.is_empty() {
            let address = format!("{:#}:{port}", target.record.target);
            if parse_endpoint(&address).is_ok() {
                add_member(address, 0, RingWeight::Unresolved);
            }
        }
    }
    members
}

fn is_negative_answer(error: &Error) -> bool {
    matches!(
        error.find(),
        Some(LookupError::NoName { .. } | LookupError::NoData { .. })
    )
}
