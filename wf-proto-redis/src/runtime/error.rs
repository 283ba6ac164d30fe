//! The client's own errors, and the conversions of this crate's errors to [`Error`].

use wf_comm::{CommError, Delivery, Error, ErrorKind, Fault};

use crate::{ConvertError, RespError, ServerError, Value};

/// A failure that the Redis client itself detects. Get it with [`Error::find`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    /// A URL is invalid. It is not quoted, since it may contain a password.
    #[error("invalid Redis URL: {0}; the format is redis://[[user:]password@]host[:port][/db]")]
    Url(String),
    /// The command does not have exactly one reply.
    #[error(
        "{0} does not have exactly one reply, so it cannot be sent as a call; use `Client::subscribe`"
    )]
    NotACall(String),
    /// The command would escape its transaction, or have no effect in it.
    #[error("{0} cannot be part of a transaction")]
    NotInTransaction(String),
    /// The command concerns only its connection, which no other call would use.
    #[error(
        "{command} applies to one connection, so it has no effect as a pooled call; {alternative}"
    )]
    NeedsConnection {
        /// The command's name.
        command: String,
        /// What to use instead.
        alternative: &'static str,
    },
    /// The command concerns every server, but would reach only one.
    #[error("{command} would reach only one of the servers; {alternative}")]
    NeedsAllServers {
        /// The command's name.
        command: String,
        /// What to use instead.
        alternative: &'static str,
    },
    /// The server rejected MULTI, and then ran the transaction's commands individually.
    #[error("the server rejected MULTI, so the commands ran outside a transaction: {0}")]
    NotAtomic(#[source] ServerError),
    /// The keys of one command or transaction may be on different servers.
    #[error("the keys may be on different shards; use one hash tag, as in {{user1}}:name")]
    CrossShard,
    /// The keys of a command that cannot be split are in different slots of a cluster.
    #[error(
        "the keys of {0} are in different slots (CROSSSLOT); use one hash tag, as in {{user1}}:name"
    )]
    CrossSlot(String),
    /// The keys of a command determine its shard, and the ACL denies COMMAND INFO.
    #[error("cannot find the keys of {0} to select its shard; add +command|info to the user's ACL")]
    UnknownKeys(String),
    /// [`Client::scan`](super::Client::scan) was called for a sharded upstream.
    #[error("a sharded upstream cannot be scanned; scan each of its members")]
    ScanOfShards,
    /// A redirect names a server that the cluster does not list, so it was not followed.
    #[error("redirected to {0}, which the cluster's slot map does not list")]
    UnlistedNode(String),
    /// No server has the slot.
    #[error("no node of the cluster serves slot {0}")]
    UnservedSlot(u16),
    /// The sentinel does not monitor a primary with this name.
    #[error("the sentinel monitors no primary named {0:?}")]
    UnknownPrimary(String),
    /// The server is a replica, or the sentinels no longer report it as the primary.
    #[error("the server is not a primary")]
    NotPrimary,
    /// A failover replaced the server during the call, or since its connection was pinned.
    #[error("a failover has replaced the server")]
    NodeReplaced,
    /// The deadline passed before the slot map, the primary's address or an upstream's member
    /// list was known.
    #[error("timed out querying the topology (not sent)")]
    DiscoveryTimedOut,
    /// A subscription's queue overflowed while a change of topics awaited its confirmation.
    #[error("the subscription's queue overflowed before the server confirmed a change of topics")]
    SlowReader,
}

impl From<ClientError> for Error {
    fn from(error: ClientError) -> Self {
        use ClientError::*;
        let kind = match error {
            Url(_)
            | NotACall(_)
            | NotInTransaction(_)
            | NeedsConnection { .. }
            | NeedsAllServers { .. }
            | CrossShard
            | CrossSlot(_)
            | UnknownKeys(_)
            | ScanOfShards => ErrorKind::InvalidInput,
            NotAtomic(_) => ErrorKind::Other,
            UnlistedNode(_) => ErrorKind::Protocol,
            UnservedSlot(_) | UnknownPrimary(_) | NotPrimary | NodeReplaced => {
                ErrorKind::Unavailable
            }
            DiscoveryTimedOut => ErrorKind::TimedOut,
            SlowReader => ErrorKind::Overloaded,
        };
        Self::new(kind, error)
    }
}

pub(super) fn create_url_error(reason: impl ToString) -> Error {
    ClientError::Url(reason.to_string()).into()
}

/// Converts the `error` of one part of a call, which must not report that nothing was sent.
pub(super) fn mark_partly_run(error: Error) -> Error {
    #[derive(Debug, thiserror::Error)]
    #[error("{0}; the other parts of the call may have run")]
    struct PartlyRun(#[source] Error);

    if error.find::<CommError>().is_some() {
        set_delivery(Delivery::MayHaveRun, error)
    } else {
        Error::new(error.kind(), PartlyRun(error))
    }
}

/// Replaces the delivery in `error`, which is from an auxiliary call, with the caller's `delivery`.
pub(super) fn set_delivery(delivery: Delivery, error: Error) -> Error {
    let Some(mut details) = error.find::<CommError>().cloned() else {
        return error;
    };
    details.delivery = delivery;
    details.into()
}

/// Substitutes `cause` where `error` attributes the client's own deadline to the caller.
pub(super) fn replace_deadline_cause(cause: Error, error: Error) -> Error {
    match error.find::<CommError>().cloned() {
        Some(mut details) if details.cause.find() == Some(&Fault::Deadline) => {
            details.cause = cause;
            details.into()
        }
        _ => error,
    }
}

impl From<RespError> for Error {
    fn from(error: RespError) -> Self {
        match error {
            RespError::TooLarge { .. } => Self::new(ErrorKind::TooLarge, error),
            _ => Self::new(ErrorKind::Protocol, error),
        }
    }
}

impl From<ServerError> for Error {
    fn from(error: ServerError) -> Self {
        Self::new(ErrorKind::Other, error)
    }
}

impl From<ConvertError> for Error {
    fn from(error: ConvertError) -> Self {
        match error {
            ConvertError::Server(error) => error.into(),
            _ => Self::new(ErrorKind::InvalidInput, error),
        }
    }
}

/// Converts to an error reply. The text of an internal error is logged, and not sent to the peer.
impl From<Error> for Value {
    fn from(error: Error) -> Self {
        if let Some(reply) = error.find::<ServerError>() {
            return reply.clone().into();
        }
        tracing::warn!(%error, "a Redis handler failed");
        Self::error(match error.kind() {
            ErrorKind::Overloaded => "BUSY the server is overloaded",
            ErrorKind::TimedOut => "ERR timed out",
            _ => "ERR internal error",
        })
    }
}
