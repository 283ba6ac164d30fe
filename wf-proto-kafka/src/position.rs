//! A position in a partition's log.

use wf_comm::Result;

use crate::error::invalid;

/// A position in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// The oldest retained record.
    Earliest,
    /// The end of the log: the next record to be written.
    Latest,
    /// The record with this offset.
    Offset(i64),
    /// The first record at or after this time, in milliseconds since the Unix epoch, or else the
    /// end of the log.
    Time(i64),
}

impl Position {
    pub(crate) fn validate(self) -> Result<()> {
        match self {
            Self::Offset(..0) | Self::Time(..0) => Err(invalid(format!("{self:?}"), "is negative")),
            _ => Ok(()),
        }
    }
}
