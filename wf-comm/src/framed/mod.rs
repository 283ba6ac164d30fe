//! A client and a server for any protocol with a message decoder and encoder.
//!
//! Implement [`Codec`] to use [`Server`], [`Client`] and [`connect`]. A protocol whose request and
//! response types differ implements it once for each side. [`Tlv`](crate::tlv::Tlv) is a complete
//! example.

mod client;
mod codec;
mod duplex;
mod handshake;
mod reader;
mod server;

pub use client::{Client, Pinned, Reply};
pub use codec::{Codec, Login, Matching};
pub use duplex::connect;
pub use server::{Framed, Peer, Request, Server};
