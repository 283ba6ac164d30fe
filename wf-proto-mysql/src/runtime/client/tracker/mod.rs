//! Tracks a session's state, and queues the commands that clear it before the next checkout.
//!
//! The inputs are the server's session trackers and status flags, and the SQL text. The text is
//! recorded before it is sent, so a cancelled statement is included. None of these shows a role, or
//! a lock that stored code takes, so the server is queried: after a reset, after a checkout that
//! may have run such code, before one that could observe the result, and periodically. Plain reads
//! and writes on the pool cause only the periodic query.

mod command;
mod state;
mod transaction;

use std::collections::VecDeque;
use std::time::Duration;

use wf_poller::Instant;

pub(super) use self::command::InternalCommand;
pub(super) use self::transaction::TransactionState;

use self::command::Baseline;
use self::state::{CleanupMethod, Phase, Reporting, Sequences, SessionState};
use crate::codec::sql::StatementEffects as Effects;
use crate::codec::{Command, ServerInfo, SessionReport, status};
use crate::error::ServerError;

/// How long a lock that a trigger or a view took may outlast its checkout.
const CLEANUP_INTERVAL: Duration = Duration::from_secs(1);
/// A search that found no sequence stays valid for this multiple of its duration, since it reads
/// every table definition that the account can see.
const SEQUENCE_SEARCH_TTL_FACTOR: u32 = 1000;

/// A statement with one of these effects can see what an earlier checkout left.
const OBSERVES_SESSION: Effects = Effects::CHANGES_STATE
    .union(Effects::READS_HISTORY)
    .union(Effects::READS_SEQUENCE)
    .union(Effects::CALLS_ROUTINE);
/// A statement with one of these effects may run a routine, a trigger or a view.
const RUNS_STORED_CODE: Effects = Effects::CALLS_ROUTINE
    .union(Effects::READS_TABLES)
    .union(Effects::WRITES_TABLES);

const ER_LOCK_DEADLOCK: u16 = 1213;
const READ_ONLY_ERRORS: [u16; 2] = [1290, 1836];

pub(super) struct SessionTracker {
    phase: Phase,
    state: SessionState,
    transaction: TransactionState,
    cleanup: CleanupMethod,
    reporting: Reporting,
    sequences: Sequences,
    /// The server's last status flags.
    status: u16,
    /// The effects of the last statement, and of all since the last reset.
    last_effects: Effects,
    effects_since_reset: Effects,
    cleanup_at: Option<Instant>,
    queue: VecDeque<InternalCommand>,
    baseline: Baseline,
    init_count: usize,
}

impl SessionTracker {
    pub(super) fn new(init_count: usize) -> Self {
        Self {
            phase: Phase::Starting,
            state: SessionState::Clean,
            transaction: TransactionState::None,
            cleanup: CleanupMethod::Unsupported,
            reporting: Reporting::Partial,
            sequences: Sequences::Unsupported,
            status: status::AUTOCOMMIT,
            last_effects: Effects::empty(),
            effects_since_reset: Effects::empty(),
            cleanup_at: None,
            queue: VecDeque::new(),
            baseline: Baseline::new(),
            init_count,
        }
    }

    pub(super) fn on_login(&mut self, server: &ServerInfo, has_eof_packets: bool) {
        if !server.tracks_sessions {
            return self.queue_configuration();
        }
        self.cleanup = CleanupMethod::Reconnect;
        if !has_eof_packets {
            self.reporting = Reporting::Complete;
        }
        if server.version.contains("MariaDB") {
            self.sequences = Sequences::Unknown;
        }
        self.queue_configuration();
        self.queue
            .extend([InternalCommand::ReadBaseline, InternalCommand::Identify]);
    }

    /// Starts the checkout, if necessary, for a statement with `effects`. Returns false if internal
    /// commands must run first, or if the session is poisoned.
    #[inline]
    pub(super) fn check_out(&mut self, effects: Effects, is_pinned: bool, now: Instant) -> bool {
        if self.phase == Phase::CheckedOut {
            return true;
        }
        let effects = self.adjust_effects(effects);
        if is_pinned || effects.intersects(OBSERVES_SESSION) {
            self.clear_earlier_state(effects, now);
        }
        if self.phase == Phase::Poisoned || !self.queue.is_empty() {
            return false;
        }
        self.phase = Phase::CheckedOut;
        true
    }

    #[cold]
    fn clear_earlier_state(&mut self, effects: Effects, now: Instant) {
        let earlier = self.effects_since_reset;
        let may_have_advanced = earlier.intersects(
            Effects::WRITES_TABLES | Effects::CALLS_ROUTINE | Effects::ADVANCES_SEQUENCE,
        );
        if (earlier | effects).intersects(Effects::ADVANCES_SEQUENCE | Effects::READS_SEQUENCE) {
            self.sequences = Sequences::Present;
        }
        if matches!(self.sequences, Sequences::Absent { until } if until <= now) {
            self.sequences = Sequences::Unknown;
        }
        match self.sequences {
            _ if self.cleanup == CleanupMethod::Unsupported => {
                if !earlier.intersects(RUNS_STORED_CODE) {
                    return;
                }
                if effects.intersects(Effects::CHANGES_STATE | Effects::READS_HISTORY) {
                    self.reset();
                } else if self.state != SessionState::Clean {
                    self.queue_cleanup();
                }
            }
            _ if self.reporting == Reporting::Partial && earlier.intersects(RUNS_STORED_CODE) => {
                self.reset()
            }
            Sequences::Present if may_have_advanced => self.reset(),
            Sequences::Unknown if may_have_advanced => {
                self.sequences = Sequences::Searching { since: now };
                self.queue.push_back(InternalCommand::FindSequences);
            }
            _ if self.state != SessionState::Clean => self.queue_cleanup(),
            _ => {}
        }
    }

    /// Outside MariaDB, `NEXTVAL` and `LASTVAL` can only be stored functions.
    #[inline]
    fn adjust_effects(&self, effects: Effects) -> Effects {
        let sequence_effects = Effects::ADVANCES_SEQUENCE | Effects::READS_SEQUENCE;
        if effects.intersects(sequence_effects) && self.sequences == Sequences::Unsupported {
            effects.difference(sequence_effects) | Effects::CALLS_ROUTINE
        } else {
            effects
        }
    }

    #[inline]
    pub(super) fn on_statement_sent(&mut self, effects: Effects, is_pinned: bool) {
        let effects = self.adjust_effects(effects);
        self.last_effects = effects;
        self.effects_since_reset |= effects;
        self.escalate_state(if effects.contains(Effects::CHANGES_STATE) {
            SessionState::Modified
        } else if is_pinned || effects.contains(Effects::CALLS_ROUTINE) {
            SessionState::Unverified
        } else {
            SessionState::Used
        });
    }

    /// Records the status `flags` and the `report` that end one result of a caller's statement.
    #[inline]
    pub(super) fn on_statement_done(
        &mut self,
        flags: u16,
        report: SessionReport,
        in_transaction: bool,
    ) {
        if flags & status::STATE_CHANGED != 0 || (flags ^ self.status) & status::AUTOCOMMIT != 0 {
            self.escalate_state(SessionState::Modified);
        }
        self.status = flags;
        if in_transaction {
            self.transaction = self.transaction.advance(self.last_effects, flags, report);
        }
    }

    /// `was_executed` is false if the statement failed while it was being prepared.
    pub(super) fn on_statement_failed(
        &mut self,
        error: &ServerError,
        was_executed: bool,
        in_transaction: bool,
    ) {
        if !was_executed {
            self.last_effects = Effects::empty();
        } else if error.code == ER_LOCK_DEADLOCK
            && self.last_effects.contains(Effects::MAY_COMMIT)
            && self.transaction == TransactionState::Open
        {
            self.transaction = TransactionState::InDoubt;
        }
        let is_connection_error = error
            .state
            .as_deref()
            .is_some_and(|state| state.starts_with("08"));
        // After a failover the old primary is read-only, and a new connection finds the new one.
        self.escalate_state(
            if READ_ONLY_ERRORS.contains(&error.code) || is_connection_error {
                SessionState::Unusable
            } else if self.cleanup != CleanupMethod::Unsupported
                && self.last_effects.intersects(RUNS_STORED_CODE)
            {
                // An error packet carries no report, and stored code can raise any error code.
                SessionState::Modified
            } else {
                SessionState::Used
            },
        );
        if in_transaction {
            let needs_flush = self.sequences != Sequences::Unsupported
                && self.reporting == Reporting::Complete
                && self.last_effects.contains(Effects::MAY_COMMIT);
            self.queue.push_back(if needs_flush {
                InternalCommand::FlushTrackers
            } else {
                InternalCommand::ReadStatus
            });
        }
    }

    /// Ends the checkout, and queues what makes the session reusable.
    #[inline]
    pub(super) fn release(&mut self, always_reset: bool, now: Instant) {
        if self.phase == Phase::Poisoned {
            return;
        }
        self.phase = Phase::Idle;
        self.transaction = TransactionState::None;
        if always_reset {
            self.escalate_state(SessionState::Modified);
        }
        match self.state {
            SessionState::Unusable => self.phase = Phase::Poisoned,
            SessionState::Modified => self.reset(),
            SessionState::Clean | SessionState::Used | SessionState::Unverified => {
                if self.has_transaction() {
                    self.queue.push_back(InternalCommand::Rollback);
                }
                match self.state {
                    _ if self.cleanup == CleanupMethod::Unsupported
                        && !self.effects_since_reset.contains(Effects::CALLS_ROUTINE) => {}
                    SessionState::Unverified => self.queue_cleanup(),
                    SessionState::Used if self.cleanup_at.is_none() => {
                        self.cleanup_at = Some(now + CLEANUP_INTERVAL)
                    }
                    _ => {}
                }
            }
        }
    }

    /// Records the successful end of `command`, with the last `row` that it returned.
    pub(super) fn on_internal_done(
        &mut self,
        command: InternalCommand,
        row: Option<&[u8]>,
        flags: u16,
        report: SessionReport,
        now: Instant,
    ) {
        use InternalCommand::*;
        match (command, row) {
            (ReadStatus | FlushTrackers, _) => {
                return self.on_statement_done(
                    flags,
                    report,
                    self.transaction == TransactionState::Open,
                );
            }
            (SetMultiStatements(_), _) => return,
            (ReadBaseline, Some(row)) => {
                if let Some(has_init_connect) = self.baseline.record(row) {
                    self.queue.push_back(Verify);
                    if !has_init_connect {
                        self.cleanup = CleanupMethod::Reset;
                    }
                }
            }
            (Verify, Some(_)) => self.on_verification_failed(),
            (Cleanup, Some(_)) => self.reset(),
            (FindSequences, Some(_)) => self.sequences = Sequences::Present,
            (FindSequences, None) => {
                if let Sequences::Searching { since } = self.sequences {
                    let ttl = (now - since) * SEQUENCE_SEARCH_TTL_FACTOR;
                    self.sequences = Sequences::Absent {
                        until: now + ttl.max(CLEANUP_INTERVAL),
                    };
                }
                // The search may leave warnings.
                self.escalate_state(SessionState::Used);
            }
            _ => {}
        }
        self.status = flags;
        if self.has_transaction() {
            self.phase = Phase::Poisoned;
        }
    }

    /// Falls back from a `command` that the server rejected. Returns false if there is no fallback.
    pub(super) fn recover_from_error(&mut self, command: InternalCommand) -> bool {
        use InternalCommand::*;
        match command {
            Configure => {
                self.reporting = Reporting::Partial;
                self.queue.push_front(ConfigureWithoutTrackers);
            }
            Identify => self.queue.push_front(IdentifyWithoutStartTime),
            ReadBaseline | IdentifyWithoutStartTime => {}
            Verify => self.on_verification_failed(),
            // `RELEASE_ALL_LOCKS` needs MySQL 5.7 or MariaDB 10.5.2.
            Cleanup => self.reset(),
            FindSequences => self.sequences = Sequences::Present,
            Reset => self.phase = Phase::Poisoned,
            ConfigureWithoutTrackers
            | Init(_)
            | Rollback
            | ReadStatus
            | FlushTrackers
            | SetMultiStatements(_) => return false,
        }
        true
    }

    fn on_verification_failed(&mut self) {
        if self.phase == Phase::Starting {
            // A session that differs from itself, as behind a multiplexing proxy, has no baseline.
            self.baseline = Baseline::new();
            self.cleanup = CleanupMethod::Reconnect;
        } else {
            self.phase = Phase::Poisoned;
        }
    }

    #[inline]
    fn escalate_state(&mut self, state: SessionState) {
        self.state = self.state.max(state);
    }

    fn queue_cleanup(&mut self) {
        self.state = SessionState::Clean;
        self.cleanup_at = None;
        self.queue.push_back(InternalCommand::Cleanup);
    }

    fn reset(&mut self) {
        if self.cleanup != CleanupMethod::Reset {
            self.phase = Phase::Poisoned;
            return;
        }
        self.state = SessionState::Clean;
        self.cleanup_at = None;
        self.effects_since_reset = Effects::empty();
        self.queue.push_back(InternalCommand::Reset);
        self.queue_configuration();
        self.queue.push_back(InternalCommand::Verify);
    }

    fn queue_configuration(&mut self) {
        if self.cleanup != CleanupMethod::Unsupported {
            self.queue.push_back(InternalCommand::Configure);
        }
        self.queue
            .extend((0..self.init_count).map(InternalCommand::Init));
    }

    pub(super) fn queue_command(&mut self, command: InternalCommand) {
        self.queue.push_back(command);
    }

    /// Returns the next internal command that is queued or due at `now`.
    #[inline]
    pub(super) fn next_command(&mut self, now: Instant) -> Option<InternalCommand> {
        if self.queue.is_empty() {
            if self.phase == Phase::Starting {
                self.phase = Phase::Idle;
            } else if self
                .cleanup_deadline()
                .is_some_and(|deadline| deadline <= now)
            {
                self.queue_cleanup();
            }
        }
        self.queue.pop_front()
    }

    pub(super) fn build_command<'a>(
        &'a self,
        command: InternalCommand,
        init_statements: &'a [String],
    ) -> Command<'a> {
        command.to_command(&self.baseline, init_statements)
    }

    /// Returns when the periodic cleanup is due. It never runs during a checkout, which may hold locks.
    #[inline]
    pub(super) fn cleanup_deadline(&self) -> Option<Instant> {
        self.cleanup_at.filter(|_| self.phase == Phase::Idle)
    }

    #[inline]
    pub(super) fn has_transaction(&self) -> bool {
        self.status & status::IN_TRANSACTION != 0
    }

    #[inline]
    pub(super) fn transaction_state(&self) -> TransactionState {
        self.transaction
    }

    #[inline]
    pub(super) fn is_poisoned(&self) -> bool {
        self.phase == Phase::Poisoned
    }
}
