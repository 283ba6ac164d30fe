//! The declarative settings of an upstream.

use std::time::Duration;

#[cfg(feature = "serde")]
use wf_poller::settings::values;

use super::RetryBudget;
use super::address_breakers::DEFAULT_RECOVERY_TIME;
#[cfg(feature = "serde")]
use super::serde_impl;
use crate::{Member, Policy};

/// The settings of an upstream, for [`Builder::settings`](super::Builder::settings). The builder
/// methods of the same names document the details.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(default, deny_unknown_fields))]
pub struct UpstreamSettings {
    /// The load-balancing policy. Default: [`Policy::Auto`].
    pub policy: Policy,
    /// The static members. Default: none.
    #[cfg_attr(
        feature = "serde",
        serde(deserialize_with = "serde_impl::deserialize_members")
    )]
    pub members: Vec<Member>,
    /// The DNS records from which to discover more members. Default: `None`.
    pub discover: Option<DnsRecords>,
    /// Whether a call may fail over to a primary member other than the selected one. Default:
    /// `true`.
    pub try_another: bool,
    /// The number of consecutive failures that ejects a member. Default: 5.
    #[cfg_attr(
        feature = "serde",
        serde(deserialize_with = "values::deserialize_nonzero")
    )]
    pub max_fails: u32,
    /// The time that a member stays ejected before one call probes it. Default: 30 s.
    #[cfg_attr(feature = "serde", serde(with = "values::duration"))]
    pub recovery: Duration,
    /// Whether a call fails immediately when every eligible member is ejected. Default: `false`.
    pub fail_fast: bool,
    /// The retry budget that all callers share.
    pub retry_budget: RetryBudget,
    /// The name to verify in members' certificates. Default: the upstream's name.
    #[cfg_attr(
        feature = "serde",
        serde(deserialize_with = "serde_impl::deserialize_server_name")
    )]
    pub server_name: Option<String>,
    /// Whether every member, including discovered ones, is reached over TLS. Default: `false`.
    pub tls: bool,
}

/// The records that list an upstream's members; see [`Dns`](super::Dns).
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(
    feature = "serde",
    serde(rename_all = "lowercase", deny_unknown_fields)
)]
pub enum DnsRecords {
    /// The A and AAAA records of a host.
    Addresses {
        /// The host.
        #[cfg_attr(
            feature = "serde",
            serde(deserialize_with = "serde_impl::deserialize_domain")
        )]
        host: String,
        /// The port of every member.
        #[cfg_attr(
            feature = "serde",
            serde(deserialize_with = "values::deserialize_nonzero")
        )]
        port: u16,
    },
    /// The SRV records of a name.
    #[cfg_attr(
        feature = "serde",
        serde(deserialize_with = "serde_impl::deserialize_domain")
    )]
    Srv(String),
}

impl Default for UpstreamSettings {
    fn default() -> Self {
        Self {
            policy: Policy::default(),
            members: Vec::new(),
            discover: None,
            try_another: true,
            max_fails: 5,
            recovery: DEFAULT_RECOVERY_TIME,
            fail_fast: false,
            retry_budget: RetryBudget::default(),
            server_name: None,
            tls: false,
        }
    }
}
