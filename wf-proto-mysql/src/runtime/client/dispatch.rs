//! Validates a request against the state of its session, and selects the command that runs it.

use super::job::Job;
use super::peer::Peer;
use super::request::{Request, RequestKind, Scope, TransactionRole};
use super::statement_cache::StatementCache;
use super::tracker::{SessionTracker, TransactionState};
use crate::codec::sql::{self, StatementEffects};
use crate::codec::{Command, Expect, ReplyDecoder};
use crate::runtime::error::ClientError;

/// Rejects a statement of a transaction that has ended, and a kill that reached another server.
#[inline]
pub(super) fn validate_scope(
    request: &Request,
    tracker: &SessionTracker,
    server: &Peer,
) -> Result<(), ClientError> {
    match &request.scope {
        Scope::Pinned {
            role: TransactionRole::Statement,
            ..
        } if tracker.transaction_state().has_ended() => Err(ClientError::TransactionEnded),
        Scope::Cancel(target) if target.identity != server.identity => {
            Err(ClientError::OtherServer)
        }
        _ => Ok(()),
    }
}

/// Returns the next command for `request`, the kind of its reply, and the statement's effects.
/// For a cached statement, it also passes the cached columns to `decoder`.
#[inline]
pub(super) fn select_command<'a>(
    request: &'a Request,
    statements: &mut StatementCache,
    decoder: &mut ReplyDecoder,
) -> Result<(Command<'a>, Expect, StatementEffects), ClientError> {
    let text = request.sql();
    let (command, reply, effects) = if request.kind == RequestKind::Text {
        (
            Command::Query(text),
            Expect::Text,
            sql::analyze_effects(text),
        )
    } else if request.allows_multi {
        return Err(ClientError::MultiPrepared);
    } else if let Some(statement) = statements.get(text) {
        if statement.param_count != request.param_count {
            return Err(ClientError::Params {
                expected: statement.param_count,
                given: request.param_count,
            });
        }
        decoder.set_cached_columns(&statement.columns);
        let command = Command::Execute(statement.id, request.encoded_params());
        (command, Expect::Binary, statement.effects)
    } else {
        (
            Command::Prepare(text),
            Expect::Prepared,
            sql::analyze_effects(text),
        )
    };
    if effects.contains(StatementEffects::ENDS_LOCKED) && !request.is_pinned() {
        return Err(ClientError::LockOnPool);
    }
    Ok((command, reply, effects))
}

/// Returns the error of a finished `job` that left a transaction open, or could not roll one back.
#[inline]
pub(super) fn find_transaction_error(job: &Job, tracker: &SessionTracker) -> Option<ClientError> {
    if !job.is_pinned && tracker.has_transaction() {
        return Some(ClientError::TransactionLeftOpen);
    }
    match (job.role, tracker.transaction_state()) {
        (TransactionRole::Rollback, TransactionState::Committed) => {
            Some(ClientError::TransactionCommitted)
        }
        (TransactionRole::Rollback, TransactionState::InDoubt) => {
            Some(ClientError::TransactionInDoubt)
        }
        _ => None,
    }
}
