//! A server's reply to one command, packet by packet.
//!
//! Column definitions are compared, as bytes, with those of recent results, so a repeated query
//! parses and allocates none. MariaDB also omits a statement's columns if they equal those that it
//! sent last.

use alloc::vec::Vec;

use crate::wire::{Reader, WriteFields, status, to_string_lossy};
use crate::{Column, Columns, Done, ProtocolError, ServerError};

/// The number of cached column sets, and the size limit of each.
const MAX_CACHED_SETS: usize = 32;
const MAX_CACHED_SET_BYTES: usize = 16 << 10;
/// The size limit of one result's column definitions.
const MAX_DEFINITION_BYTES: usize = 16 << 20;

/// Values of `enum_session_state_type`.
const TRACK_SCHEMA: u8 = 1;
const TRACK_STATE_CHANGE: u8 = 2;
const TRACK_TRANSACTION_CHARACTERISTICS: u8 = 4;

/// The kind of reply that a command has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expect {
    /// Results with rows as text, or just an OK.
    Text,
    /// Results with binary rows.
    Binary,
    /// The description of a statement.
    Prepared,
}

/// The meaning of one packet of a reply.
#[derive(Debug, PartialEq)]
pub enum Event {
    /// The packet only updated the decoder's state.
    Consumed,
    /// Rows with these columns follow.
    Columns(Columns),
    /// The payload is a row.
    Row,
    /// The end of one result.
    Done(Done),
    /// The statement is prepared.
    Prepared {
        /// The statement id.
        id: u32,
        /// The parameter count.
        params: u16,
    },
    /// An error, which ends the reply.
    Error(ServerError),
}

bitflags::bitflags! {
    /// What the server's session trackers reported in an OK packet.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct SessionReport: u8 {
        /// The default database changed.
        const DATABASE_CHANGED = 1;
        /// An explicit transaction began, which ends any earlier one.
        const TRANSACTION_STARTED = 1 << 1;
        /// No explicit transaction is open any more. MySQL also reports this, wrongly,
        /// after `CREATE TEMPORARY TABLE`.
        const TRANSACTION_ENDED = 1 << 2;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Idle,
    Result,
    Columns {
        remaining: u16,
    },
    EndOfColumns,
    EndOfOmittedColumns,
    Rows,
    Prepared,
    /// `columns` is the number of trailing definitions to keep.
    Description {
        id: u32,
        params: u16,
        columns: u16,
        remaining: u32,
    },
}

/// Decodes the replies of one connection.
#[derive(Debug)]
pub struct ReplyDecoder {
    state: State,
    eof_packets: bool,
    omits_columns: bool,
    has_extended_metadata: bool,
    report: SessionReport,
    /// The columns of the running statement that the server assumes the client has cached.
    cached_columns: Columns,
    /// Whether `cached_columns` changed since the last `take_new_columns`.
    has_new_columns: bool,
    /// Flags for the end of this result, from the EOF that followed its columns.
    implied_flags: u16,
    binary: bool,
    definitions: Vec<u8>,
    /// The most recently used first.
    recent_columns: Vec<(Vec<u8>, Columns)>,
}

impl ReplyDecoder {
    /// Creates a decoder. `eof_packets` is false if `CLIENT_DEPRECATE_EOF` was negotiated.
    pub fn new(eof_packets: bool) -> Self {
        Self {
            state: State::Idle,
            eof_packets,
            omits_columns: false,
            has_extended_metadata: false,
            report: SessionReport::empty(),
            cached_columns: Columns::default(),
            has_new_columns: false,
            implied_flags: 0,
            binary: false,
            definitions: Vec::new(),
            recent_columns: Vec::new(),
        }
    }

    /// Sets whether MariaDB's `CACHE_METADATA` was negotiated. If so, store each statement's
    /// columns from [`take_new_columns`](Self::take_new_columns), and pass them to
    /// [`set_cached_columns`](Self::set_cached_columns) before it is executed.
    #[must_use]
    pub fn omitting_columns(self, omits_columns: bool) -> Self {
        Self {
            omits_columns,
            ..self
        }
    }

    /// Sets whether MariaDB's `EXTENDED_METADATA` was negotiated, which identifies JSON columns.
    #[must_use]
    pub fn with_extended_metadata(self, has_extended_metadata: bool) -> Self {
        Self {
            has_extended_metadata,
            ..self
        }
    }

    /// Returns and clears what the session trackers have reported since the last call.
    #[inline]
    pub fn take_session_report(&mut self) -> SessionReport {
        core::mem::take(&mut self.report)
    }

    /// Returns whether rows end in an EOF packet, which cannot report a change of session state.
    pub fn has_eof_packets(&self) -> bool {
        self.eof_packets
    }

    /// Sets the `columns` to use if the next reply omits its own.
    #[inline]
    pub fn set_cached_columns(&mut self, columns: &Columns) {
        self.cached_columns.clone_from(columns);
    }

    /// After a reply, returns the columns that it contained, if a later reply may omit them.
    #[inline]
    pub fn take_new_columns(&mut self) -> Option<Columns> {
        core::mem::take(&mut self.has_new_columns).then(|| self.cached_columns.clone())
    }

    /// Prepares for the `reply` to a command that has been sent.
    #[inline]
    pub fn expect(&mut self, reply: Expect) {
        self.binary = reply != Expect::Text;
        self.implied_flags = 0;
        self.state = if reply == Expect::Prepared {
            State::Prepared
        } else {
            State::Result
        };
    }

    /// Whether the last reply has ended.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.state == State::Idle
    }

    /// Handles the next `payload`.
    #[inline]
    pub fn handle(&mut self, payload: &[u8]) -> Result<Event, ProtocolError> {
        match (self.state, payload) {
            (State::Rows, [..=0xfd, ..]) => Ok(Event::Row),
            _ => self.handle_other(payload),
        }
    }

    fn handle_other(&mut self, payload: &[u8]) -> Result<Event, ProtocolError> {
        let mut rest = Reader(payload);
        let first = rest.read_u8()?;
        let (state, event) = match (self.state, first) {
            (_, 0xff) => (State::Idle, Event::Error(decode_error(payload)?)),
            // A row starts this way only if its first value has 16 MiB.
            (State::Rows, _) if payload.len() >= 0xff_ffff => (State::Rows, Event::Row),
            (State::Rows | State::Result, 0xfe) if self.eof_packets || payload.len() == 5 => {
                let (warnings, status) = (rest.read_u16()?, rest.read_u16()?);
                let status = status | core::mem::take(&mut self.implied_flags);
                end_result(Done {
                    warnings,
                    status,
                    ..Done::default()
                })
            }
            (State::Rows, _) | (State::Result, 0 | 0xfe) => {
                end_result(decode_ok(rest, &mut self.report)?)
            }
            (State::Result, 0xfb) => return Err(ProtocolError::LocalInfile),
            (State::Result, _) => self.begin_result(Reader(payload))?,
            (State::Columns { remaining }, _) => {
                self.append_definition(payload)?;
                match remaining - 1 {
                    0 if self.eof_packets => (State::EndOfColumns, Event::Consumed),
                    0 => (State::Rows, Event::Columns(self.finish_columns()?)),
                    remaining => (State::Columns { remaining }, Event::Consumed),
                }
            }
            (State::EndOfColumns, 0xfe) => {
                // An OK packet follows output parameters, but MySQL's last EOF does not indicate
                // that.
                let flags = rest.read_u16().and_then(|_| rest.read_u16())?;
                if flags & status::OUT_PARAMS != 0 {
                    self.implied_flags = status::OUT_PARAMS | status::MORE_RESULTS;
                }
                (State::Rows, Event::Columns(self.finish_columns()?))
            }
            (State::EndOfOmittedColumns, 0xfe) => {
                (State::Rows, Event::Columns(self.cached_columns.clone()))
            }
            (State::Prepared, 0) => {
                let (id, columns, params) = (rest.read_u32()?, rest.read_u16()?, rest.read_u16()?);
                let count_packets =
                    |count| u32::from(count) + u32::from(count > 0 && self.eof_packets);
                // Otherwise each execution describes its columns again, so these are skipped.
                let kept_count = if self.omits_columns { columns } else { 0 };
                self.definitions.clear();
                advance_description(
                    id,
                    params,
                    kept_count,
                    count_packets(columns) + count_packets(params),
                )
            }
            (
                State::Description {
                    id,
                    params,
                    columns,
                    remaining,
                },
                _,
            ) => {
                let from_last = remaining - u32::from(self.eof_packets);
                if (1..=columns.into()).contains(&from_last) {
                    self.append_definition(payload)?;
                }
                if remaining == 1 && columns > 0 {
                    self.finish_columns()?;
                }
                advance_description(id, params, columns, remaining - 1)
            }
            _ => return Err(ProtocolError::Malformed("reply")),
        };
        self.state = state;
        Ok(event)
    }

    fn begin_result(&mut self, mut packet: Reader<'_>) -> Result<(State, Event), ProtocolError> {
        let count = u16::try_from(packet.read_varint()?).ok();
        let remaining = count.filter(|&count| count > 0);
        let remaining = remaining.ok_or(ProtocolError::Malformed("column count"))?;
        if !self.omits_columns || packet.read_u8()? != 0 {
            self.definitions.clear();
            Ok((State::Columns { remaining }, Event::Consumed))
        } else if !self.binary || self.cached_columns.len() != usize::from(remaining) {
            Err(ProtocolError::Malformed("count of omitted columns"))
        } else if self.eof_packets {
            Ok((State::EndOfOmittedColumns, Event::Consumed))
        } else {
            Ok((State::Rows, Event::Columns(self.cached_columns.clone())))
        }
    }

    fn append_definition(&mut self, column: &[u8]) -> Result<(), ProtocolError> {
        let limit = MAX_DEFINITION_BYTES;
        if self.definitions.len() + column.len() > limit {
            return Err(ProtocolError::TooLarge { limit });
        }
        self.definitions.write_length_prefixed(column);
        Ok(())
    }

    /// Returns the columns whose definitions have just been received.
    fn finish_columns(&mut self) -> Result<Columns, ProtocolError> {
        let columns = self.lookup_or_parse_columns()?;
        if self.omits_columns && self.binary {
            self.cached_columns = columns.clone();
            self.has_new_columns = true;
        }
        Ok(columns)
    }

    fn lookup_or_parse_columns(&mut self) -> Result<Columns, ProtocolError> {
        let is_match = |(bytes, columns): &(Vec<u8>, Columns)| {
            *bytes == self.definitions && columns.is_binary() == self.binary
        };
        if let Some(index) = self.recent_columns.iter().position(is_match) {
            self.recent_columns[..=index].rotate_right(1);
            return Ok(self.recent_columns[0].1.clone());
        }
        let definitions = core::mem::take(&mut self.definitions);
        let (mut rest, mut columns) = (Reader(&definitions), Vec::new());
        while !rest.0.is_empty() {
            columns.push(Column::decode(
                Reader(rest.read_length_prefixed()?),
                self.has_extended_metadata,
            )?);
        }
        let columns = Columns::new(columns, self.binary);
        if definitions.len() <= MAX_CACHED_SET_BYTES {
            self.recent_columns.truncate(MAX_CACHED_SETS - 1);
            self.recent_columns
                .insert(0, (definitions, columns.clone()));
        }
        Ok(columns)
    }
}

fn end_result(done: Done) -> (State, Event) {
    let has_more_results = done.status & status::MORE_RESULTS != 0;
    (
        if has_more_results {
            State::Result
        } else {
            State::Idle
        },
        Event::Done(done),
    )
}

fn advance_description(id: u32, params: u16, columns: u16, remaining: u32) -> (State, Event) {
    match remaining {
        0 => (State::Idle, Event::Prepared { id, params }),
        _ => (
            State::Description {
                id,
                params,
                columns,
                remaining,
            },
            Event::Consumed,
        ),
    }
}

fn decode_ok(mut rest: Reader<'_>, report: &mut SessionReport) -> Result<Done, ProtocolError> {
    let mut done = Done {
        affected_rows: rest.read_varint()?,
        last_insert_id: rest.read_varint()?,
        status: rest.read_u16()?,
        warnings: rest.read_u16()?,
        ..Done::default()
    };
    if rest.0.is_empty() {
        return Ok(done);
    }
    // MySQL and MariaDB prefix this string with its length. Servers that follow the manual do not.
    let remainder = rest.0;
    done.info = to_string_lossy(rest.read_length_prefixed().unwrap_or(remainder));
    if done.status & status::STATE_CHANGED != 0 {
        let mut changes = Reader(rest.read_length_prefixed()?);
        let mut is_persistent = false;
        while let Ok(kind) = changes.read_u8() {
            // Variables, the database, or other state. The rest describe transactions.
            is_persistent |= kind <= TRACK_STATE_CHANGE;
            let Ok(data) = changes.read_length_prefixed() else {
                break;
            };
            *report |= match kind {
                TRACK_SCHEMA => SessionReport::DATABASE_CHANGED,
                // The data is the SQL that would start an equivalent transaction.
                TRACK_TRANSACTION_CHARACTERISTICS
                    if memchr::memmem::find(data, b"START").is_some() =>
                {
                    SessionReport::TRANSACTION_STARTED
                }
                TRACK_TRANSACTION_CHARACTERISTICS => SessionReport::TRANSACTION_ENDED,
                _ => SessionReport::empty(),
            };
        }
        if !is_persistent {
            done.status &= !status::STATE_CHANGED;
        }
    }
    Ok(done)
}

pub(super) fn decode_error(payload: &[u8]) -> Result<ServerError, ProtocolError> {
    let mut rest = Reader(payload);
    let code = rest.read_u8().and_then(|_| rest.read_u16())?;
    let (state, message) = match rest.0.split_first_chunk::<6>() {
        Some(([b'#', state @ ..], message)) => (Some(to_string_lossy(state)), message),
        _ => (None, rest.0),
    };
    Ok(ServerError {
        code,
        state,
        message: to_string_lossy(message),
    })
}
