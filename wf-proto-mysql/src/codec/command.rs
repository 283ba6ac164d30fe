//! Client commands, and the parameters of a prepared statement.

use alloc::borrow::Cow;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::Framer;
use crate::data::cell;
use crate::data::encoding::Encoding;
use crate::wire::Reader;
use crate::{ColumnType, Params, ProtocolError, Value};

const UNSIGNED: u8 = 0x80;

/// One command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Command<'a> {
    /// Ends the connection. It has no reply.
    Quit,
    /// Changes the default database.
    Use(&'a [u8]),
    /// Runs SQL text.
    Query(&'a [u8]),
    /// Requests an OK packet.
    Ping,
    /// Prepares SQL text.
    Prepare(&'a [u8]),
    /// Runs a statement with parameters, as [`encode_params`] writes them.
    Execute(u32, &'a [u8]),
    /// Appends to one parameter of a statement. It has no reply.
    LongData(u32, u16, &'a [u8]),
    /// Deallocates a statement. It has no reply.
    Close(u32),
    /// Discards a statement's long data.
    ResetStatement(u32),
    /// Allows or forbids several statements in one query.
    MultiStatements(bool),
    /// Rolls back, and clears the session's variables, locks, temporary tables and statements.
    ResetSession,
    /// Any other command, by its code.
    Other(u8),
}

impl<'a> Command<'a> {
    /// Decodes a `payload`.
    pub fn decode(payload: &'a [u8]) -> Result<Self, ProtocolError> {
        let mut rest = Reader(payload);
        Ok(match rest.read_u8()? {
            0x01 => Self::Quit,
            0x02 => Self::Use(rest.0),
            0x03 => Self::Query(rest.0),
            0x0e => Self::Ping,
            0x16 => Self::Prepare(rest.0),
            0x17 => Self::Execute(rest.read_u32()?, rest.take(5).map(|_| rest.0)?),
            0x18 => Self::LongData(rest.read_u32()?, rest.read_u16()?, rest.0),
            0x19 => Self::Close(rest.read_u32()?),
            0x1a => Self::ResetStatement(rest.read_u32()?),
            0x1b => Self::MultiStatements(rest.read_u16()? == 0),
            0x1f => Self::ResetSession,
            other => Self::Other(other),
        })
    }

    /// Appends the command to `out`, and restarts the sequence numbers.
    #[inline]
    pub fn encode(self, framer: &mut Framer, out: &mut Vec<u8>) {
        let (code, statement, fixed_fields, rest): (u8, _, &[u8], &[u8]) = match self {
            Self::Quit => (0x01, None, &[], &[]),
            Self::Use(name) => (0x02, None, &[], name),
            Self::Query(sql) => (0x03, None, &[], sql),
            Self::Ping => (0x0e, None, &[], &[]),
            Self::Prepare(sql) => (0x16, None, &[], sql),
            // No cursor, and one iteration.
            Self::Execute(id, params) => (0x17, Some(id), &[0, 1, 0, 0, 0], params),
            Self::LongData(id, param, data) => (0x18, Some(id), &param.to_le_bytes(), data),
            Self::Close(id) => (0x19, Some(id), &[], &[]),
            Self::ResetStatement(id) => (0x1a, Some(id), &[], &[]),
            Self::MultiStatements(is_enabled) => (0x1b, None, &[u8::from(!is_enabled), 0], &[]),
            Self::ResetSession => (0x1f, None, &[], &[]),
            Self::Other(code) => (code, None, &[], &[]),
        };
        framer.restart();
        framer.write(out, |out| {
            out.push(code);
            if let Some(id) = statement {
                out.extend_from_slice(&id.to_le_bytes());
            }
            out.extend_from_slice(fixed_fields);
            out.extend_from_slice(rest);
        });
    }
}

/// Appends `params` as [`Command::Execute`] carries them.
#[inline]
pub fn encode_params(params: &impl Params, out: &mut Vec<u8>) {
    let count = params.count();
    if count == 0 {
        return;
    }
    let null_bitmap = out.len();
    let types = null_bitmap + count.div_ceil(8) + 1;
    out.resize(types + 2 * count, 0);
    out[types - 1] = 1;
    for index in 0..count {
        let value = params.value(index);
        let kind = value.column_type();
        out[types + 2 * index] = kind.0;
        match value {
            Value::Null => out[null_bitmap + index / 8] |= 1 << (index % 8),
            Value::UInt(_) => out[types + 2 * index + 1] = UNSIGNED,
            _ => {}
        }
        cell::write_binary(&value, 8, out);
    }
}

/// A server's state for one statement's parameters between commands.
#[derive(Debug)]
pub struct Bindings {
    count: usize,
    /// The parameter types, which a client sends only when they change.
    types: Vec<u8>,
    long_data: BTreeMap<u16, Vec<u8>>,
}

impl Bindings {
    /// Creates the bindings of a statement with `count` parameters.
    pub fn new(count: u16) -> Self {
        Self {
            count: count.into(),
            types: Vec::new(),
            long_data: BTreeMap::new(),
        }
    }

    /// Handles [`Command::LongData`].
    pub fn append(&mut self, param: u16, data: &[u8]) -> Result<(), ProtocolError> {
        if usize::from(param) >= self.count {
            return Err(ProtocolError::Malformed("parameter number"));
        }
        self.long_data
            .entry(param)
            .or_default()
            .extend_from_slice(data);
        Ok(())
    }

    /// Discards the long data.
    pub fn reset(&mut self) {
        self.long_data.clear();
    }

    /// Decodes the parameters of [`Command::Execute`], and consumes the long data.
    pub fn decode(&mut self, params: &[u8]) -> Result<Vec<Value<'static>>, ProtocolError> {
        let mut long_data = core::mem::take(&mut self.long_data);
        if self.count == 0 {
            return Ok(Vec::new());
        }
        let mut rest = Reader(params);
        let null_bitmap = rest.take(self.count.div_ceil(8))?;
        if rest.read_u8()? != 0 {
            self.types = rest.take(2 * self.count)?.into();
        } else if self.types.is_empty() {
            return Err(ProtocolError::Malformed("parameters without types"));
        }
        let decode = |(index, &[kind, flags]): (usize, &[u8; 2])| {
            let is_blob = (ColumnType::TINY_BLOB.0..=ColumnType::BLOB.0).contains(&kind);
            let encoding =
                Encoding::from_column_type(ColumnType(kind), flags & UNSIGNED != 0, is_blob);
            Ok(match long_data.remove(&(index as u16)) {
                Some(data) if is_blob => Value::Bytes(Cow::Owned(data)),
                Some(data) => cell::to_text_or_bytes(&data).into_owned(),
                None if null_bitmap[index / 8] >> (index % 8) & 1 != 0 => Value::Null,
                None => cell::read_binary(encoding, &mut rest)?.into_owned(),
            })
        };
        self.types
            .as_chunks()
            .0
            .iter()
            .enumerate()
            .map(decode)
            .collect()
    }
}
