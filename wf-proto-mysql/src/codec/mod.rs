//! The protocol as state machines without I/O.
//!
//! A [`Framer`] converts between a byte stream and packets. A client passes the packets to
//! [`ClientLogin`], and then to a [`ReplyDecoder`] for each [`Command`] that it writes. A server
//! uses [`ServerLogin`], [`Command::decode`] and [`ReplyEncoder`].

mod auth;
mod client_login;
mod command;
mod encoder;
mod packet;
mod reply;
mod server_login;
pub mod sql;

pub use auth::Proof;
pub use client_login::{
    ClientLogin, Credentials, Encrypt, LoginPath, LoginPolicy, LoginStep, ServerInfo, TlsMode,
};
pub use command::{Bindings, Command, encode_params};
pub use encoder::ReplyEncoder;
pub use packet::{Framer, MAX_PACKET};
pub use reply::{Event, Expect, ReplyDecoder, SessionReport};
pub use server_login::{LoginRequest, ServerLogin, ServerStep};

pub use crate::wire::status;

/// The capability flags of the handshake.
mod capability {
    pub(super) const LONG_PASSWORD: u32 = 1;
    pub(super) const LONG_FLAG: u32 = 1 << 2;
    pub(super) const CONNECT_WITH_DB: u32 = 1 << 3;
    pub(super) const PROTOCOL_41: u32 = 1 << 9;
    pub(super) const SSL: u32 = 1 << 11;
    pub(super) const TRANSACTIONS: u32 = 1 << 13;
    pub(super) const SECURE_CONNECTION: u32 = 1 << 15;
    pub(super) const MULTI_STATEMENTS: u32 = 1 << 16;
    pub(super) const MULTI_RESULTS: u32 = 1 << 17;
    pub(super) const PS_MULTI_RESULTS: u32 = 1 << 18;
    pub(super) const PLUGIN_AUTH: u32 = 1 << 19;
    pub(super) const LONG_AUTH_DATA: u32 = 1 << 21;
    pub(super) const SESSION_TRACK: u32 = 1 << 23;
    pub(super) const DEPRECATE_EOF: u32 = 1 << 24;
    /// One of MariaDB's extended flags, which are valid only if `LONG_PASSWORD` is not set.
    pub(super) const CACHE_METADATA: u32 = 1 << 4;
    /// Another of MariaDB's flags: column definitions name their format, such as `json`.
    pub(super) const EXTENDED_METADATA: u32 = 1 << 3;

    /// The flags that both the client and the server set.
    pub(super) const COMMON: u32 = LONG_PASSWORD
        | LONG_FLAG
        | PROTOCOL_41
        | TRANSACTIONS
        | SECURE_CONNECTION
        | MULTI_RESULTS
        | PS_MULTI_RESULTS
        | PLUGIN_AUTH
        | LONG_AUTH_DATA;
}
