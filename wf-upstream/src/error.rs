//! The error type of this crate.

use alloc::string::String;

/// The reason that an upstream rejected an update or could not route a call.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum UpstreamError {
    /// The name is not a valid URL host.
    #[error("{0:?} is not a valid upstream name: expected a host name without a scheme or port")]
    BadName(String),
    /// An upstream with this name is already registered.
    #[error("an upstream named {0:?} already exists")]
    Duplicate(String),
    /// No member has this address.
    #[error("the upstream has no member {0:?}")]
    NoSuchMember(String),
    /// The member count exceeds the limit.
    #[error("an upstream can have at most {limit} members")]
    TooManyMembers {
        /// The maximum member count.
        limit: usize,
    },
    /// The total weight on the hash ring exceeds the limit.
    #[error("the total weight {total} exceeds the hash ring limit of {limit}")]
    RingWeightExceeded {
        /// The sum of the weights.
        total: u64,
        /// The maximum total weight.
        limit: u64,
    },
    /// The member list is empty.
    #[error("the upstream has no members")]
    Empty,
    /// Discovery has not returned the required members. Holds the cause.
    #[error("the upstream's members are unknown because discovery failed: {0}")]
    Undiscovered(String),
    /// Every eligible member is disabled, is reported unhealthy by discovery, or has weight 0.
    #[error(
        "every eligible member is disabled, is reported unhealthy by discovery, or has weight 0"
    )]
    Drained,
    /// Every eligible member is ejected, and `fail_fast` is set.
    #[error("every eligible member is ejected (`fail_fast`)")]
    Ejected,
    /// The retry budget is exhausted.
    #[error("the upstream's retry budget is exhausted (`retry_budget`)")]
    RetryBudgetExhausted,
}

#[cfg(feature = "runtime")]
impl From<UpstreamError> for wf_poller::Error {
    fn from(error: UpstreamError) -> Self {
        use UpstreamError::*;
        use wf_poller::ErrorKind;
        let kind = match error {
            BadName(_) | Duplicate(_) | NoSuchMember(_) => ErrorKind::InvalidInput,
            TooManyMembers { .. } | RingWeightExceeded { .. } => ErrorKind::TooLarge,
            Empty | Undiscovered(_) | Drained | Ejected => ErrorKind::Unavailable,
            RetryBudgetExhausted => ErrorKind::Overloaded,
        };
        Self::new(kind, error)
    }
}
