//! WebSocket settings.

use std::time::Duration;

/// The settings of either end of a WebSocket.
#[derive(Clone, Debug)]
pub struct WebSocketSettings {
    /// The maximum size of a received message, summed over its fragments. Default: 16 MiB.
    pub max_message_bytes: usize,
    /// The idle time after which a pending `next` pings the peer, and also the timeout for the
    /// pong. Default: 30 s.
    pub ping_interval: Duration,
    /// The subprotocols that this end supports, in order of preference. Default: none.
    pub protocols: Vec<String>,
    /// On a server, the allowed origins in addition to its own, or `*` for all. A browser sends its
    /// cookies from any page, so other origins are rejected with status 403.
    pub origins: Vec<String>,
}

impl Default for WebSocketSettings {
    fn default() -> Self {
        Self {
            max_message_bytes: 16 << 20,
            ping_interval: Duration::from_secs(30),
            protocols: Vec::new(),
            origins: Vec::new(),
        }
    }
}
