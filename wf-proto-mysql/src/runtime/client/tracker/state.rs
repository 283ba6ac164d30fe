//! The states that a `SessionTracker` moves through.

use wf_poller::Instant;

/// Who may use the session.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// Logged in, and running the commands that precede the first checkout.
    Starting,
    /// Between checkouts.
    Idle,
    CheckedOut,
    /// It cannot be cleaned, so its connection must close.
    Poisoned,
}

/// What the session may hold, ordered by the cost of removing it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SessionState {
    /// Nothing, as the server has confirmed.
    Clean,
    /// The outcome of earlier statements, and what a trigger or a view did unreported. It is
    /// cleaned up before a checkout that could observe that, and periodically.
    Used,
    /// Possibly a lock or a role from a stored function. The cleanup query runs on release.
    Unverified,
    /// Variables, temporary tables or the like. It is reset when it is released.
    Modified,
    /// Its connection closes when it is released.
    Unusable,
}

/// How a session can be returned to the state of a new one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CleanupMethod {
    /// The server lacks `CLIENT_SESSION_TRACK` and may not implement SQL, so only a statement that
    /// uses tables or routines leads to a cleanup query. A new connection replaces a reset.
    Unsupported,
    /// By a new connection, because a reset would lose what `init_connect` set, or cannot be verified.
    Reconnect,
    Reset,
}

/// Whether the server reports every change of variables and temporary tables.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reporting {
    Complete,
    /// The trackers are off, or rows end in an EOF packet, which cannot carry a report.
    Partial,
}

/// Whether a column default or a trigger could advance a sequence. No server reports that, and
/// only a reset clears `LASTVAL()`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sequences {
    /// The server is not MariaDB.
    Unsupported,
    Unknown,
    Searching {
        since: Instant,
    },
    Absent {
        until: Instant,
    },
    Present,
}
