//! The serde representations of policies and members.

use std::collections::HashSet;
use std::fmt;
use std::net::IpAddr;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};
use wf_comm::Transport;
use wf_poller::settings::values;

use super::endpoint::parse_endpoint;
use crate::{Member, Policy};

const POLICIES: [(&str, Policy); 6] = [
    ("auto", Policy::Auto),
    ("round_robin", Policy::RoundRobin),
    ("weighted_random", Policy::WeightedRandom),
    ("smooth_weighted", Policy::SmoothWeighted),
    ("consistent_hash", Policy::ConsistentHash),
    ("least_loaded", Policy::LeastLoaded),
];

/// Accepts a name such as `round_robin`, case-insensitively and with any or no separator.
impl<'de> Deserialize<'de> for Policy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let normalize = |name: &str| name.trim().replace(['_', '-', ' '], "").to_lowercase();
        let text = String::deserialize(deserializer)?;
        let mut policies = POLICIES.into_iter();
        let selected = policies.find(|(name, _)| normalize(name) == normalize(&text));
        selected.map(|(_, policy)| policy).ok_or_else(|| {
            let names = POLICIES.map(|(name, _)| name).join(", ");
            Error::custom(format!(
                "{text:?} is not a valid policy: expected one of {names}"
            ))
        })
    }
}

impl Serialize for Policy {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let kind = std::mem::discriminant::<Self>;
        match POLICIES
            .iter()
            .find(|(_, policy)| kind(policy) == kind(self))
        {
            Some((name, _)) => serializer.serialize_str(name),
            None => Err(ser::Error::custom("a manual policy cannot be serialized")),
        }
    }
}

/// The table form of a member.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct MemberDef {
    #[serde(deserialize_with = "deserialize_address")]
    address: String,
    weight: Option<u16>,
    #[serde(default)]
    backup: bool,
    group: Option<u32>,
    #[serde(default, deserialize_with = "deserialize_max_fails")]
    max_fails: Option<u32>,
    #[serde(default, deserialize_with = "deserialize_server_name")]
    server_name: Option<String>,
}

struct MemberVisitor;

impl<'de> Visitor<'de> for MemberVisitor {
    type Value = Member;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an address such as \"10.0.0.1:8080\", or a table with an `address`")
    }

    fn visit_str<E: Error>(self, address: &str) -> Result<Member, E> {
        check_address(address).map(|()| Member::new(address))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Member, A::Error> {
        let definition = MemberDef::deserialize(MapAccessDeserializer::new(map))?;
        let mut member = Member::new(definition.address);
        member.weight = definition.weight.unwrap_or(member.weight);
        member.backup = definition.backup;
        member.group = definition.group;
        member.overrides.max_fails = definition.max_fails;
        member.overrides.server_name = definition.server_name;
        Ok(member)
    }
}

/// Accepts an address, or a table with `address`, `weight`, `backup`, `group`, `max_fails` and
/// `server_name`.
impl<'de> Deserialize<'de> for Member {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(MemberVisitor)
    }
}

impl Serialize for Member {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let definition = MemberDef {
            address: self.address.clone(),
            weight: Some(self.weight),
            backup: self.backup,
            group: self.group,
            max_fails: self.overrides.max_fails,
            server_name: self.overrides.server_name.clone(),
        };
        definition.serialize(serializer)
    }
}

fn check_address<E: Error>(address: &str) -> Result<(), E> {
    let endpoint = parse_endpoint(address).map_err(E::custom)?;
    let target = endpoint.target();
    // Reject a bare port or a mistyped IP address, which would otherwise be resolved as a host
    // name.
    let last_label = target.host.rsplit('.').next().unwrap_or_default();
    if target.transport != Transport::Unix
        && last_label.parse::<u64>().is_ok()
        && target.host.parse::<IpAddr>().is_err()
    {
        return Err(E::invalid_value(Unexpected::Str(address), &MemberVisitor));
    }
    Ok(())
}

fn deserialize_address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let address = String::deserialize(deserializer)?;
    check_address(&address).map(|()| address)
}

/// Deserializes a member list, and rejects duplicates of an address within a group.
pub(super) fn deserialize_members<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<Member>, D::Error> {
    let (members, mut seen) = (Vec::<Member>::deserialize(deserializer)?, HashSet::new());
    let mut remaining = members.iter();
    match remaining
        .find(|member| !seen.insert((parse_endpoint(&member.address).ok(), member.group)))
    {
        Some(Member { address, .. }) => Err(Error::custom(format!("{address} is listed twice"))),
        None => Ok(members),
    }
}

pub(super) fn deserialize_domain<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<String, D::Error> {
    let name = values::deserialize_name(deserializer)?;
    if name.contains([':', '/']) || name.parse::<wf_dns::Name>().is_err() {
        Err(Error::invalid_value(Unexpected::Str(&name), &"a DNS name"))
    } else {
        Ok(name)
    }
}

pub(super) fn deserialize_server_name<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<String>, D::Error> {
    let name = Option::<String>::deserialize(deserializer)?.map(|name| name.trim().to_owned());
    match name.as_deref() {
        Some(name) if wf_comm::tls::rustls::pki_types::ServerName::try_from(name).is_err() => {
            Err(Error::invalid_value(Unexpected::Str(name), &"a host name"))
        }
        _ => Ok(name),
    }
}

fn deserialize_max_fails<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<u32>, D::Error> {
    let count = Option::<std::num::NonZeroU32>::deserialize(deserializer)?;
    Ok(count.map(u32::from))
}

/// Deserializes a finite, non-negative number.
pub(super) fn deserialize_ratio<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<f32, D::Error> {
    let ratio =
        Some(f32::deserialize(deserializer)?).filter(|ratio| (0.0..=f32::MAX).contains(ratio));
    ratio.ok_or_else(|| Error::custom("expected a finite number from 0 upwards"))
}
