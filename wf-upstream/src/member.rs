//! The description of one server of an upstream.

use alloc::string::{String, ToString};
use core::fmt::Display;
use core::net::SocketAddr;

#[cfg(feature = "runtime")]
use crate::overrides::{Overrides, SettingsOverride};

/// A server and its role in an upstream. Converts from a string or a `SocketAddr`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub struct Member {
    /// `host`, `host:port`, `[::1]:port`, `tls://host:port` or `unix:/path`.
    /// If the port is omitted, each call's port is used.
    pub address: String,
    /// The relative share of calls. 0 drains the member. Default: 1.
    pub weight: u16,
    /// Whether the member receives calls only when primary members are unavailable.
    pub backup: bool,
    /// The failover group. Calls fail over within a group before they leave it.
    pub group: Option<u32>,
    /// The rank among backups. A higher tier is used only if all lower tiers are unavailable.
    pub(crate) backup_tier: u16,
    pub(crate) ring_weight: RingWeight,
    #[cfg(feature = "runtime")]
    pub(crate) overrides: Overrides,
}

/// A member's weight on the consistent-hash ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RingWeight {
    SameAsWeight,
    Fixed(u16),
    /// The member exists, but its address is unresolved, so its ring points are unknown.
    #[cfg(feature = "runtime")]
    Unresolved,
}

impl Member {
    /// Creates an ungrouped primary member with weight 1.
    pub fn new(address: impl Display) -> Self {
        Self {
            address: address.to_string().trim().into(),
            weight: 1,
            backup: false,
            group: None,
            backup_tier: 0,
            ring_weight: RingWeight::SameAsWeight,
            #[cfg(feature = "runtime")]
            overrides: Overrides::default(),
        }
    }

    /// Sets the weight.
    pub fn weight(self, weight: u16) -> Self {
        Self { weight, ..self }
    }

    /// Sets the weight on the hash ring, so that changes to [`weight`](Self::weight) move no keys.
    ///
    /// A discovery source reports an unhealthy member with its usual ring weight and a `weight`
    /// of 0. Such a member is a placeholder: it receives no calls and `Upstream::members` omits
    /// it, but it still owns its shard keys, so calls with those keys stay in its group or fail.
    pub fn ring_weight(mut self, weight: u16) -> Self {
        self.ring_weight = RingWeight::Fixed(weight);
        self
    }

    /// Marks the member as a backup.
    pub fn backup(mut self) -> Self {
        self.backup = true;
        self
    }

    /// Assigns the member to `group`.
    pub fn group(mut self, group: u32) -> Self {
        self.group = Some(group);
        self
    }

    pub(crate) fn effective_ring_weight(&self) -> u16 {
        match self.ring_weight {
            RingWeight::Fixed(weight) => weight,
            _ => self.weight,
        }
    }
}

#[cfg(feature = "runtime")]
impl Member {
    /// Overrides the upstream's [`max_fails`](crate::Builder::max_fails).
    pub fn max_fails(mut self, count: u32) -> Self {
        self.overrides.max_fails = Some(count);
        self
    }

    /// Sets the name to verify in the member's certificate. Default: the upstream's
    /// [`server_name`](crate::Builder::server_name).
    pub fn server_name(mut self, name: impl Into<String>) -> Self {
        self.overrides.server_name = Some(name.into());
        self
    }

    /// Overrides each client's settings, such as `max_connections`, the timeouts or `tls`, for its
    /// connections to this member. No other member shares those connections.
    pub fn settings(
        mut self,
        apply: impl Fn(&mut wf_comm::ClientSettings) + Send + Sync + 'static,
    ) -> Self {
        self.overrides.settings = Some(SettingsOverride::new(apply));
        self
    }

    /// Returns whether the member is listed only to retain the ownership of its shard keys.
    pub(crate) fn is_placeholder(&self) -> bool {
        self.weight == 0 && self.ring_weight != RingWeight::SameAsWeight
    }
}

macro_rules! impl_from_address {
    ($($address:ty),*) => {$(
        impl From<$address> for Member {
            fn from(address: $address) -> Self {
                Self::new(address)
            }
        }
    )*};
}

impl_from_address!(&str, String, &String, SocketAddr, &SocketAddr);
