//! RESP2 and RESP3, without I/O.
//!
//! ```
//! use wf_proto_redis::Value;
//! use wf_proto_redis::codec::{Decoder, Version, encode};
//!
//! let mut wire = Vec::new();
//! encode(&Value::from(vec!["a", "b"]), Version::Resp2, &mut wire);
//! let value = Decoder::default().decode(&mut &wire[..])?;
//! assert_eq!(value, Some(vec!["a", "b"].into()));
//! # Ok::<(), wf_proto_redis::RespError>(())
//! ```

mod decode;
mod encode;
mod inline;
mod limits;
mod source;

pub use decode::Decoder;
pub use encode::{Sink, Version, encode};
pub(crate) use encode::{format_double, write_header};
pub use limits::Limits;
pub use source::Source;
