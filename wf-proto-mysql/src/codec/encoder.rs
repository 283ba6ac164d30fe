//! A server's replies, with EOF packets, which every client supports.
//!
//! The last packet of a result indicates whether another follows, so it is deferred until that is
//! known.

use alloc::vec::Vec;

use super::Framer;
use crate::wire::{WriteFields, status};
use crate::{Column, ColumnType, Columns, Done, ResultSet, ServerError, ValueError};

/// The status flags that persist after a statement.
const PERSISTENT_FLAGS: u16 =
    status::IN_TRANSACTION | status::AUTOCOMMIT | status::NO_BACKSLASH_ESCAPES;
const ER_LOCK_DEADLOCK: u16 = 1213;

/// Writes the replies of one connection.
#[derive(Debug)]
pub struct ReplyEncoder {
    status: u16,
    /// The columns of the result whose rows are being written.
    open_columns: Option<Columns>,
    /// The deferred end of the last result, and whether that result had columns.
    deferred_end: Option<(Done, bool)>,
}

impl Default for ReplyEncoder {
    fn default() -> Self {
        Self {
            status: status::AUTOCOMMIT,
            open_columns: None,
            deferred_end: None,
        }
    }
}

impl ReplyEncoder {
    /// Writes a result, or the next rows of one, as `binary` rows or as text.
    pub fn result(
        &mut self,
        set: &ResultSet,
        binary: bool,
        framer: &mut Framer,
        out: &mut Vec<u8>,
    ) -> Result<(), ValueError> {
        self.write_deferred_end(status::MORE_RESULTS, framer, out);
        let columns = set.columns();
        if let Some(open_columns) = &self.open_columns {
            if **open_columns != **columns {
                return Err(ValueError::new("the columns changed within a result"));
            }
        } else if !columns.is_empty() {
            framer.write(out, |out| out.write_varint(columns.len() as u64));
            let out_params = set
                .done()
                .map_or(0, |done| done.status & status::OUT_PARAMS);
            write_columns(columns.iter(), self.status | out_params, framer, out);
            self.open_columns = Some(columns.clone());
        }
        let mut converted = Vec::new();
        for row in set.rows() {
            let payload = row.payload(binary, &mut converted)?;
            framer.write(out, |out| out.extend_from_slice(payload));
        }
        self.deferred_end = set
            .done()
            .map(|done| (done.clone(), self.open_columns.take().is_some()));
        Ok(())
    }

    /// Ends a reply, as a plain OK if it has no results. An unfinished result gets an error, so
    /// that a client cannot mistake it for a complete one.
    pub fn finish(&mut self, framer: &mut Framer, out: &mut Vec<u8>) {
        if self.open_columns.is_some() {
            let error = ServerError::unknown("the result was truncated");
            return self.error(&error, framer, out);
        }
        let status = self.status;
        self.deferred_end.get_or_insert_with(|| {
            (
                Done {
                    status,
                    ..Done::default()
                },
                false,
            )
        });
        self.write_deferred_end(0, framer, out);
    }

    /// Ends a reply with an error.
    pub fn error(&mut self, error: &ServerError, framer: &mut Framer, out: &mut Vec<u8>) {
        self.write_deferred_end(status::MORE_RESULTS, framer, out);
        self.open_columns = None;
        if error.code == ER_LOCK_DEADLOCK {
            self.status &= !status::IN_TRANSACTION;
        }
        let state = error.state.as_deref().filter(|state| state.len() == 5);
        framer.write(out, |out| {
            out.push(0xff);
            out.extend(error.code.to_le_bytes());
            out.push(b'#');
            out.extend(
                state
                    .unwrap_or("HY000")
                    .bytes()
                    .chain(error.message.bytes()),
            );
        });
    }

    /// Writes the response to [`Command::Prepare`](super::Command::Prepare). Columns are described
    /// only when the statement is executed, as they are for a procedure.
    pub fn prepared(&self, id: u32, params: u16, framer: &mut Framer, out: &mut Vec<u8>) {
        framer.write(out, |out| {
            out.push(0);
            out.extend(id.to_le_bytes());
            out.extend([0, 0]);
            out.extend(params.to_le_bytes());
            out.extend([0, 0, 0]);
        });
        if params > 0 {
            let param = Column::new("?", ColumnType::VAR_STRING);
            write_columns(
                core::iter::repeat_n(&param, params.into()),
                self.status,
                framer,
                out,
            );
        }
    }

    /// Writes the response to [`Command::MultiStatements`](super::Command::MultiStatements).
    pub fn option_set(&self, framer: &mut Framer, out: &mut Vec<u8>) {
        write_eof(0, self.status, framer, out);
    }

    /// Whether the last result reported an open transaction.
    pub fn has_transaction(&self) -> bool {
        self.status & status::IN_TRANSACTION != 0
    }

    fn write_deferred_end(&mut self, extra_flags: u16, framer: &mut Framer, out: &mut Vec<u8>) {
        let Some((done, had_columns)) = self.deferred_end.take() else {
            return;
        };
        self.status = done.status & PERSISTENT_FLAGS;
        let flags = done.status & (PERSISTENT_FLAGS | status::OUT_PARAMS) | extra_flags;
        if had_columns {
            return write_eof(done.warnings, flags, framer, out);
        }
        framer.write(out, |out| {
            out.push(0);
            out.write_varint(done.affected_rows);
            out.write_varint(done.last_insert_id);
            out.extend(flags.to_le_bytes());
            out.extend(done.warnings.to_le_bytes());
            if !done.info.is_empty() {
                out.write_length_prefixed(done.info.as_bytes());
            }
        });
    }
}

fn write_columns<'a>(
    columns: impl Iterator<Item = &'a Column>,
    status: u16,
    framer: &mut Framer,
    out: &mut Vec<u8>,
) {
    for column in columns {
        framer.write(out, |out| column.encode(out));
    }
    write_eof(0, status, framer, out);
}

fn write_eof(warnings: u16, status: u16, framer: &mut Framer, out: &mut Vec<u8>) {
    let ([a, b], [c, d]) = (warnings.to_le_bytes(), status.to_le_bytes());
    framer.write(out, |out| out.extend([0xfe, a, b, c, d]));
}
