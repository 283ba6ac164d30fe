//! The statements that one client has prepared, bounded in count and in bytes.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::config::MySql;
use super::message::Sql;
use crate::codec::{Bindings, sql};
use crate::{ServerError, Value};

#[derive(Default)]
pub(super) struct StatementTable {
    by_id: BTreeMap<u32, Statement>,
    last_id: u32,
    /// The total size of SQL and long data.
    bytes: usize,
}

struct Statement {
    sql: Arc<Sql>,
    bindings: Bindings,
    long_data_bytes: usize,
    /// Long data has no reply, so its error is deferred until the execution.
    deferred_error: Option<ServerError>,
}

/// The overhead counted for each chunk of long data.
const CHUNK_OVERHEAD: usize = 64;

impl StatementTable {
    /// Returns the statement's id and its parameter count.
    pub(super) fn prepare(
        &mut self,
        text: &[u8],
        limits: &MySql,
    ) -> Result<(u32, u16), ServerError> {
        if self.by_id.len() >= limits.max_statements
            || self.bytes + text.len() > limits.max_packet_bytes
        {
            let message = "this connection holds too many prepared statements (`max_statements`, `max_packet_bytes`)";
            return Err(ServerError::new(1461, "42000", message));
        }
        let params = u16::try_from(sql::count_placeholders(text)).map_err(|_| {
            ServerError::new(1390, "HY000", "the statement has too many placeholders")
        })?;
        loop {
            self.last_id = self.last_id.wrapping_add(1).max(1);
            if !self.by_id.contains_key(&self.last_id) {
                break;
            }
        }
        let statement = Statement {
            sql: Sql::new(text),
            bindings: Bindings::new(params),
            long_data_bytes: 0,
            deferred_error: None,
        };
        self.bytes += text.len();
        self.by_id.insert(self.last_id, statement);
        Ok((self.last_id, params))
    }

    pub(super) fn append(&mut self, id: u32, param: u16, data: &[u8], limits: &MySql) {
        let Some(statement) = self.by_id.get_mut(&id) else {
            return;
        };
        let bytes = CHUNK_OVERHEAD + data.len();
        if self.bytes + bytes > limits.max_packet_bytes {
            statement.deferred_error = Some(ServerError::unknown(
                "the long data is over the limit (`max_packet_bytes`)",
            ));
        } else if let Err(error) = statement.bindings.append(param, data) {
            statement.deferred_error = Some(invalid_params_error(error));
        } else {
            statement.long_data_bytes += bytes;
            self.bytes += bytes;
        }
    }

    pub(super) fn execute(
        &mut self,
        id: u32,
        params: &[u8],
    ) -> Result<(Arc<Sql>, Vec<Value<'static>>), ServerError> {
        let statement = self.release_long_data(id)?;
        let params = statement
            .bindings
            .decode(params)
            .map_err(invalid_params_error);
        statement.deferred_error.take().map_or(Ok(()), Err)?;
        Ok((statement.sql.clone(), params?))
    }

    pub(super) fn reset(&mut self, id: u32) -> Result<(), ServerError> {
        let statement = self.release_long_data(id)?;
        statement.bindings.reset();
        statement.deferred_error = None;
        Ok(())
    }

    pub(super) fn close(&mut self, id: u32) {
        if let Some(statement) = self.by_id.remove(&id) {
            self.bytes -= statement.sql.bytes().len() + statement.long_data_bytes;
        }
    }

    /// Returns the statement, and removes its long data from the byte count.
    fn release_long_data(&mut self, id: u32) -> Result<&mut Statement, ServerError> {
        let unknown_statement_error = || {
            ServerError::new(
                1243,
                "HY000",
                format!("there is no prepared statement {id}"),
            )
        };
        let statement = self
            .by_id
            .get_mut(&id)
            .ok_or_else(unknown_statement_error)?;
        self.bytes -= std::mem::take(&mut statement.long_data_bytes);
        Ok(statement)
    }
}

fn invalid_params_error(error: crate::ProtocolError) -> ServerError {
    ServerError::new(1210, "HY000", format!("invalid parameters: {error}"))
}
