//! The server and the client, on the communicator's public interface.

mod body;
mod client;
mod event_sender;
mod extensions;
mod failure;
#[cfg(feature = "files")]
mod files;
#[cfg(feature = "json")]
mod form;
#[cfg(feature = "http")]
mod http_crate;
#[cfg(feature = "json")]
mod json;
#[cfg(feature = "multipart")]
mod multipart;
mod observe;
mod origin;
mod parts;
mod path;
mod proxy;
mod request;
mod response;
mod router;
mod server_session;
mod text;
mod transfer;
mod upgrade;
#[cfg(feature = "websocket")]
mod websocket;

pub use body::{Body, BodySender};
pub use client::*;
pub use event_sender::EventSender;
pub use failure::Rejection;
#[cfg(feature = "files")]
pub use files::Files;
#[cfg(feature = "tower")]
pub use http_crate::tower;
#[cfg(feature = "json")]
pub use json::Json;
#[cfg(feature = "multipart")]
pub use multipart::{Multipart, Part};
pub use path::RequestPath;
pub use proxy::{ForwardProxy, ReverseProxy, TrustedProxy};
pub use request::Request;
pub use response::{IntoResponse, Response};
pub use router::{LocalServer, Next, Router, middleware};
pub use upgrade::Upgraded;
#[cfg(feature = "websocket")]
pub use websocket::{Message, WebSocket, WebSocketError, WebSocketSender, WebSocketSettings};

use crate::Limits;

/// An HTTP/1.1 server. Its handler takes a [`Request`] and returns anything that
/// is [`IntoResponse`].
///
/// ```
/// use wf_proto_http::{Client, Request, Server};
///
/// let server = Server::new(async |request: Request| format!("you asked for {}", request.path()))
///     .start("127.0.0.1:0")?;
///
/// let text = Client::new().get(format!("http://{}/menu", server.address())).text();
/// assert_eq!(wf_poller::block_on(text)??, "you asked for /menu");
/// # Ok::<(), wf_poller::Error>(())
/// ```
pub type Server<H> = wf_comm::Server<Http, H>;

/// HTTP's own limits, for [`Server::with_protocol`] and [`ClientOptions::http`].
#[derive(Clone, Copy, Debug)]
pub struct Http {
    /// The limits on heads, chunk lines and trailers.
    pub limits: Limits,
    /// The maximum size of a collected body; streaming has no limit. Default: 16 MiB.
    pub max_body_bytes: u64,
}

const DEFAULT_BODY_LIMIT: u64 = 16 << 20;

impl Default for Http {
    fn default() -> Self {
        Self {
            limits: Limits::default(),
            max_body_bytes: DEFAULT_BODY_LIMIT,
        }
    }
}
