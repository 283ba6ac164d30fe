//! WebSocket (RFC 6455) for servers and clients, over an [`Upgraded`](super::Upgraded) stream.

mod error;
mod handshake;
mod message;
mod protocol;
mod reader;
mod settings;
mod socket;
mod splitter;

pub use error::WebSocketError;
pub use message::Message;
pub use settings::WebSocketSettings;
pub use socket::{WebSocket, WebSocketSender};
