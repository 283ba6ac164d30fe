//! A handler's request and reply.

use std::borrow::Cow;
use std::sync::Arc;

use serde::Deserialize;
use wf_comm::{Connection, Error, ErrorKind};

use crate::codec::LoginRequest;
use crate::{Done, ProtocolError, ResultSet, RowStream, ServerError, Value, ValueError};

/// A query, or one execution of a prepared statement. `COM_INIT_DB` is passed as the query ``USE
/// `name` ``.
#[derive(Debug)]
pub struct Request {
    pub(super) sql: Arc<Sql>,
    /// `None` for a query.
    pub(super) params: Option<Vec<Value<'static>>>,
    pub(super) client: Arc<LoginRequest>,
    pub(super) connection: Connection,
}

#[derive(Debug)]
pub(super) struct Sql {
    text: String,
    /// The bytes, if they are not UTF-8.
    raw: Option<Vec<u8>>,
}

impl Sql {
    pub(super) fn new(bytes: &[u8]) -> Arc<Self> {
        let text = String::from_utf8_lossy(bytes);
        let raw = matches!(text, Cow::Owned(_)).then(|| bytes.into());
        Arc::new(Self {
            text: text.into(),
            raw,
        })
    }

    pub(super) fn bytes(&self) -> &[u8] {
        self.raw.as_deref().unwrap_or(self.text.as_bytes())
    }
}

impl Request {
    /// Returns the SQL, with invalid UTF-8 replaced.
    pub fn sql(&self) -> &str {
        &self.sql.text
    }

    /// The SQL exactly as it was received. Some drivers put raw bytes in string literals.
    pub fn sql_bytes(&self) -> &[u8] {
        self.sql.bytes()
    }

    /// The values for a prepared statement's placeholders.
    pub fn params(&self) -> &[Value<'static>] {
        self.params.as_deref().unwrap_or_default()
    }

    /// The parameter at `index`, as a `T`.
    pub fn param<'a, T: Deserialize<'a>>(&'a self, index: usize) -> Result<T, ValueError> {
        let missing_param_error = || ValueError::new(format_args!("there is no parameter {index}"));
        self.params()
            .get(index)
            .ok_or_else(missing_param_error)?
            .get()
    }

    /// Whether it runs a prepared statement.
    pub fn is_prepared(&self) -> bool {
        self.params.is_some()
    }

    /// Whether the client allows this SQL to hold several statements.
    pub fn allows_multi(&self) -> bool {
        self.client.multi_statements && !self.is_prepared()
    }

    /// The user that has logged in.
    pub fn user(&self) -> &str {
        &self.client.user
    }

    /// The database that the client named when it logged in, or an empty string.
    pub fn login_database(&self) -> &str {
        &self.client.database
    }

    /// The connection that it was received on.
    pub fn connection(&self) -> &Connection {
        &self.connection
    }
}

/// A handler's reply. It converts from a [`ResultSet`] or several, a [`Done`], a [`RowStream`], an
/// error, or a `Result` of those.
///
/// A [`ServerError`] is sent to the client unchanged, and any other error as error 1105.
#[derive(Debug)]
pub struct Reply(pub(super) Content);

#[derive(Debug)]
pub(super) enum Content {
    Sets(Vec<ResultSet>),
    Stream(RowStream),
    Error(ServerError),
}

macro_rules! replies {
    ($($type:ty => $content:expr;)+) => {$(
        impl From<$type> for Reply {
            fn from(value: $type) -> Self {
                Self($content(value))
            }
        }
    )+};
}

replies! {
    Vec<ResultSet> => Content::Sets;
    ResultSet => |set| Content::Sets(vec![set]);
    Done => |done: Done| Content::Sets(vec![done.into()]);
    RowStream => Content::Stream;
    ServerError => Content::Error;
    ValueError => |error| Content::Error(ServerError::unknown(error));
    Error => |error| Content::Error(to_server_error(&error));
}

impl<T: Into<Reply>, E: Into<Reply>> From<Result<T, E>> for Reply {
    fn from(result: Result<T, E>) -> Self {
        result.map_or_else(E::into, T::into)
    }
}

pub(super) fn to_server_error(error: &Error) -> ServerError {
    match (error.find::<ServerError>(), error.find::<ProtocolError>()) {
        (Some(error), _) => error.clone(),
        (_, Some(ProtocolError::TooLarge { .. })) => {
            ServerError::new(1153, "08S01", error.to_string())
        }
        // A panic's message is only logged.
        _ if error.kind() == ErrorKind::Panicked => ServerError::unknown("internal error"),
        _ => ServerError::unknown(error),
    }
}
