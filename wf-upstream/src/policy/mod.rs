//! Member selection, without clocks, locks or I/O.
//!
//! A [`Balancer`] is immutable, so threads share it and each has its own [`Cursor`]. The first
//! selection takes constant time. If that member is unusable, the failover order is: the primaries
//! of its group, the backups of its group, the policy's further selections (each followed by its
//! group), and the remaining backups.

mod alias;
mod balancer;
mod kind;
mod ring;
mod smooth;

pub use balancer::{Balancer, Call, Cursor};
pub use kind::Policy;
#[cfg(feature = "runtime")]
pub(crate) use smooth::greatest_common_divisor;
