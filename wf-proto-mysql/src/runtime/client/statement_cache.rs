//! The LRU cache of the statements that one connection has prepared.

use foldhash::fast::RandomState;
use lru::LruCache;
use wf_comm::Output;

use crate::codec::sql::{self, StatementEffects};
use crate::codec::{Command, Framer};
use crate::data::{Column, Columns};

/// The limit on cached SQL text and columns, whatever the statement count.
const MAX_BYTES: usize = 1 << 20;

pub(super) struct StatementCache {
    by_sql: LruCache<Box<[u8]>, PreparedStatement, RandomState>,
    byte_count: usize,
    /// Whether the next eviction closes every statement.
    is_invalid: bool,
}

pub(super) struct PreparedStatement {
    pub(super) id: u32,
    pub(super) param_count: usize,
    pub(super) effects: StatementEffects,
    /// Empty unless the server may omit them from a result.
    pub(super) columns: Columns,
}

impl StatementCache {
    pub(super) fn new() -> Self {
        Self {
            by_sql: LruCache::unbounded_with_hasher(RandomState::default()),
            byte_count: 0,
            is_invalid: false,
        }
    }

    #[inline]
    pub(super) fn get(&mut self, sql: &[u8]) -> Option<&PreparedStatement> {
        self.by_sql.get(sql)
    }

    pub(super) fn insert(&mut self, sql: &[u8], id: u32, param_count: u16) {
        let statement = PreparedStatement {
            id,
            param_count: param_count.into(),
            effects: sql::analyze_effects(sql),
            columns: Columns::default(),
        };
        self.byte_count += sql.len();
        self.by_sql.put(sql.into(), statement);
    }

    /// Stores the `columns` of the statement that was last prepared or executed.
    #[cold]
    pub(super) fn set_last_columns(&mut self, columns: Columns) {
        if let Some((_, statement)) = self.by_sql.iter_mut().next() {
            self.byte_count =
                self.byte_count + estimate_size(&columns) - estimate_size(&statement.columns);
            statement.columns = columns;
        }
    }

    /// Makes the next [`evict`](Self::evict) close every statement.
    pub(super) fn invalidate(&mut self) {
        self.is_invalid = true;
    }

    /// Writes `COM_STMT_CLOSE` until at most `capacity` statements remain. Returns whether it wrote any.
    #[inline]
    pub(super) fn evict(
        &mut self,
        capacity: usize,
        framer: &mut Framer,
        output: &mut Output,
    ) -> bool {
        let capacity = if std::mem::take(&mut self.is_invalid) {
            0
        } else {
            capacity
        };
        let initial_count = self.by_sql.len();
        while (self.by_sql.len() > capacity || self.byte_count > MAX_BYTES)
            && let Some((sql, statement)) = self.by_sql.pop_lru()
        {
            self.byte_count -= sql.len() + estimate_size(&statement.columns);
            Command::Close(statement.id).encode(framer, output.buffer());
        }
        self.by_sql.len() < initial_count
    }
}

fn estimate_size(columns: &Columns) -> usize {
    columns.len() * size_of::<Column>()
}
