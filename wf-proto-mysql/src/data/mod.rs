//! Values, columns, rows and results, shared by the client and the server.

mod bit;
mod buffered;
pub(crate) mod cell;
mod cells;
mod column;
mod de;
pub(crate) mod encoding;
mod params;
mod result;
mod row;
mod row_decoder;
mod time;
mod value;

pub use column::{Column, Columns};
pub use encoding::ColumnType;
pub use params::{Params, ToValue};
pub use result::{Done, ResultSet};
pub use row::{ColumnIndex, Row};
pub(crate) use row_decoder::RowDecoder;
pub use time::{Date, DateTime, Time};
pub use value::Value;
