//! The commands that the client issues itself, and their SQL.

use std::sync::LazyLock;

use crate::codec::Command;
use crate::wire::Reader;

/// What a checkout can change and `COM_RESET_CONNECTION` does not restore, and the variables that a
/// login may set differently from a reset. Each server skips the other's executable comment.
///
/// It includes MariaDB's count of `CREATE SEQUENCE` statements, since a new sequence invalidates
/// the result of `FindSequences`.
const FINGERPRINT: &str = "HEX(CONCAT_WS(',', CURRENT_USER(), QUOTE(DATABASE()), @@time_zone, @@sql_mode, \
    @@init_connect /*!80000 , CURRENT_ROLE() */ /*M! , QUOTE(CURRENT_ROLE()), @@max_statement_time, \
    (SELECT variable_value FROM information_schema.global_status WHERE variable_name = 'COM_CREATE_SEQUENCE') */))";

static READ_BASELINE: LazyLock<String> =
    LazyLock::new(|| format!("SELECT {FINGERPRINT}, LENGTH(@@init_connect) > 0"));

/// A query that starts with this and returns no row sets `FOUND_ROWS()` to 0. The derived table
/// is there because MariaDB keeps its warnings until a statement uses a table.
const SELECT_IF: &str = "SELECT 1 FROM (SELECT 1) t WHERE";

/// A command that the client issues itself, between the callers' statements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum InternalCommand {
    Reset,
    /// Sets the character set and autocommit, and enables the server's session trackers.
    Configure,
    /// The fallback for a server or proxy that rejects the trackers.
    ConfigureWithoutTrackers,
    /// The user's `init` statement at this index.
    Init(usize),
    /// Reads the fingerprint of a new session, and whether `init_connect` is set.
    ReadBaseline,
    /// Reads what identifies the server, for `KILL QUERY`.
    Identify,
    /// The fallback for a server without `UUID_SHORT()`.
    IdentifyWithoutStartTime,
    /// Returns a row if the session's fingerprint differs from the baseline.
    Verify,
    /// Clears the insert id, the warnings and `FOUND_ROWS()`, and releases user-level locks.
    /// Returns a row if there was a lock, or if the fingerprint differs.
    Cleanup,
    /// Returns a row if the account can see a sequence.
    FindSequences,
    Rollback,
    /// Fetches the status flags, which an error packet lacks.
    ReadStatus,
    /// The same for MariaDB after a statement that may have started a new transaction. It
    /// withholds the trackers' reports of a failed statement until a tracker fires again.
    FlushTrackers,
    SetMultiStatements(bool),
}

/// The queries that compare a session with its state after the login.
pub(super) struct Baseline {
    verify_sql: String,
    cleanup_sql: String,
}

impl Baseline {
    pub(super) fn new() -> Self {
        Self {
            verify_sql: String::new(),
            cleanup_sql: format!("{SELECT_IF} LAST_INSERT_ID(0) + RELEASE_ALL_LOCKS() > 0"),
        }
    }

    /// Stores the fingerprint in `row`, and returns whether `init_connect` is set.
    /// Returns `None` if `row` is malformed.
    pub(super) fn record(&mut self, row: &[u8]) -> Option<bool> {
        let mut row = Reader(row);
        let fingerprint = row
            .read_length_prefixed()
            .ok()
            .filter(|digits| digits.iter().all(u8::is_ascii_hexdigit))?;
        let differs = format!(
            "NOT ({FINGERPRINT} <=> '{}')",
            str::from_utf8(fingerprint).ok()?
        );
        self.verify_sql = format!("{SELECT_IF} {differs}");
        self.cleanup_sql = format!("{} OR {differs}", self.cleanup_sql);
        Some(row.read_length_prefixed() == Ok(b"1"))
    }
}

impl InternalCommand {
    pub(super) fn to_command<'a>(
        self,
        baseline: &'a Baseline,
        init_statements: &'a [String],
    ) -> Command<'a> {
        let sql = match self {
            Self::Reset => return Command::ResetSession,
            Self::ReadStatus => return Command::Ping,
            Self::SetMultiStatements(is_enabled) => return Command::MultiStatements(is_enabled),
            // A reset restores the server's defaults, and a server may ignore the login's character set.
            Self::Configure => {
                "SET NAMES utf8mb4, autocommit = 1, session_track_state_change = 1, \
                 session_track_schema = 1, session_track_transaction_info = 'CHARACTERISTICS'"
            }
            Self::ConfigureWithoutTrackers => "SET NAMES utf8mb4, autocommit = 1",
            Self::Init(index) => &init_statements[index],
            Self::ReadBaseline => &READ_BASELINE,
            // These bits of a short UUID are the start time. A restart reuses connection ids.
            Self::Identify => "SELECT @@hostname, @@port, @@server_id, UUID_SHORT() >> 24",
            Self::IdentifyWithoutStartTime => "SELECT @@hostname, @@port, @@server_id",
            Self::Verify => &baseline.verify_sql,
            Self::Cleanup => &baseline.cleanup_sql,
            Self::FindSequences => {
                "SELECT 1 FROM information_schema.tables WHERE table_type = 'SEQUENCE' LIMIT 1"
            }
            Self::Rollback => "ROLLBACK",
            Self::FlushTrackers => "SET session_track_state_change = 1",
        };
        Command::Query(sql.as_bytes())
    }
}
