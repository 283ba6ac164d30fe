//! The load-balancing policies.

use alloc::sync::Arc;
use core::fmt;

type SelectIndex = dyn Fn(&[u8]) -> usize + Send + Sync;

/// The algorithm that distributes calls over the primary members.
#[derive(Clone, Default)]
#[non_exhaustive]
pub enum Policy {
    /// [`ConsistentHash`](Self::ConsistentHash) for calls with a shard key if there are several
    /// primary members, and [`SmoothWeighted`](Self::SmoothWeighted) otherwise.
    #[default]
    Auto,
    /// Selects each member with nonzero weight in order. Ignores keys and other weight values.
    RoundRobin,
    /// Selects randomly, in proportion to weight.
    WeightedRandom,
    /// Selects in proportion to weight, with each member's selections evenly interleaved.
    SmoothWeighted,
    /// Hashes the call's key like nginx's `hash ... consistent`. A call without a key is routed
    /// randomly by weight.
    ConsistentHash,
    /// Samples two members by weight, and selects the one with fewer in-flight calls per unit of
    /// weight.
    LeastLoaded,
    /// See [`Policy::manual`].
    Manual(Arc<SelectIndex>),
}

impl Policy {
    /// Selects the primary member at index `select_index(key)`, modulo the primary count. Failover
    /// uses consistent hashing. `select_index` must not block or access upstreams.
    pub fn manual(select_index: impl Fn(&[u8]) -> usize + Send + Sync + 'static) -> Self {
        Self::Manual(Arc::new(select_index))
    }

    /// Returns whether the policy routes by both affinity keys and shard keys.
    #[inline]
    pub(crate) fn routes_by_any_key(&self) -> bool {
        matches!(self, Self::ConsistentHash | Self::Manual(_))
    }

    #[inline]
    pub(crate) fn routes_by_shard_key(&self) -> bool {
        self.routes_by_any_key() || matches!(self, Self::Auto)
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Auto => "Auto",
            Self::RoundRobin => "RoundRobin",
            Self::WeightedRandom => "WeightedRandom",
            Self::SmoothWeighted => "SmoothWeighted",
            Self::ConsistentHash => "ConsistentHash",
            Self::LeastLoaded => "LeastLoaded",
            Self::Manual(_) => "Manual",
        })
    }
}
