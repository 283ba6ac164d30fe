//! The HTTP codec and its message types.

mod codec;
