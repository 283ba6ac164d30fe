//! The state of a `Transaction`, as the server reports it.

use crate::codec::sql::StatementEffects;
use crate::codec::{SessionReport, status};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TransactionState {
    /// The checkout has no `Transaction`, or its server does not report one.
    None,
    Open,
    /// The server rolled it back, as after a deadlock.
    RolledBack,
    /// A statement that may commit ended it. The server does not report how.
    Committed,
    /// A statement that may commit deadlocked. The server does not report whether it committed first.
    InDoubt,
}

impl TransactionState {
    /// Returns the state after a statement of the transaction with these `effects`, given the
    /// server's status `flags` and `report`.
    #[inline]
    pub(super) fn advance(
        self,
        effects: StatementEffects,
        flags: u16,
        report: SessionReport,
    ) -> Self {
        let is_open = flags & status::IN_TRANSACTION != 0;
        // Without autocommit, a procedure's next statement after a `COMMIT` opens a transaction.
        let was_replaced = report.contains(SessionReport::TRANSACTION_STARTED)
            || report.contains(SessionReport::TRANSACTION_ENDED)
                && flags & status::AUTOCOMMIT == 0
                && effects.contains(StatementEffects::MAY_COMMIT | StatementEffects::CALLS_ROUTINE);
        match self {
            Self::None if is_open => Self::Open,
            Self::Open if is_open && !was_replaced => Self::Open,
            Self::Open if effects.contains(StatementEffects::MAY_COMMIT) => Self::Committed,
            Self::Open => Self::RolledBack,
            state => state,
        }
    }

    #[inline]
    pub(crate) fn has_ended(self) -> bool {
        matches!(self, Self::RolledBack | Self::Committed | Self::InDoubt)
    }
}
