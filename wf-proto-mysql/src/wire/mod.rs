//! The field encodings and protocol constants that both `data` and `codec` use.

mod fields;

pub(crate) use fields::{Reader, WriteFields, to_string_lossy};

/// The flags in [`Done::status`](crate::Done::status).
pub mod status {
    /// A transaction is open.
    pub const IN_TRANSACTION: u16 = 1;
    /// Each statement outside a transaction commits itself.
    pub const AUTOCOMMIT: u16 = 2;
    /// Another result follows.
    pub const MORE_RESULTS: u16 = 8;
    /// A backslash in a string is an ordinary character.
    pub const NO_BACKSLASH_ESCAPES: u16 = 0x200;
    /// The result holds a procedure's output parameters.
    pub const OUT_PARAMS: u16 = 0x1000;
    /// The statement changed state that persists for the session.
    pub const STATE_CHANGED: u16 = 0x4000;
}

/// `utf8mb4_general_ci`, which every server with utf8mb4 has.
pub(crate) const UTF8MB4: u8 = 45;
