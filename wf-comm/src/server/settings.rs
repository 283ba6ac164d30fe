//! The limits and timeouts of a server.

use std::time::Duration;

#[cfg(feature = "serde")]
use wf_poller::settings::values;

/// The settings of a server of any protocol.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(default, deny_unknown_fields))]
pub struct ServerSettings {
    /// The maximum number of open connections. At the limit, a new connection evicts the
    /// longest-idle one, or waits in the listen backlog if none is idle. Default: 65,536.
    #[cfg_attr(
        feature = "serde",
        serde(deserialize_with = "values::deserialize_nonzero")
    )]
    pub max_connections: usize,
    /// The maximum number of concurrent handlers. Further requests are rejected, in HTTP with
    /// status 503. Default: 16,384.
    #[cfg_attr(
        feature = "serde",
        serde(deserialize_with = "values::deserialize_nonzero")
    )]
    pub max_in_flight: usize,
    /// The TLS handshake timeout. Default: 10 s.
    #[cfg_attr(feature = "serde", serde(with = "values::limit"))]
    pub tls_timeout: Duration,
    /// The timeout for receiving a request head or a small message, measured from its first byte,
    /// and for the first byte on a new connection. Default: 30 s.
    #[cfg_attr(feature = "serde", serde(with = "values::limit"))]
    pub receive_timeout: Duration,
    /// The read timeout within a body or a large message. Default: 30 s.
    #[cfg_attr(feature = "serde", serde(with = "values::limit"))]
    pub stream_timeout: Duration,
    /// The minimum receive rate of a body or a large message, in bytes per second. The transfer
    /// fails when it lags this rate by `stream_timeout`. Zero disables the check. Default: 128.
    pub min_receive_rate: u32,
    /// The write timeout: the maximum time for which a peer may accept no output. Default: 60 s.
    #[cfg_attr(feature = "serde", serde(with = "values::limit"))]
    pub send_timeout: Duration,
    /// The idle timeout of a connection. Default: 75 s.
    #[cfg_attr(feature = "serde", serde(with = "values::limit"))]
    #[doc(alias = "idle_timeout")]
    pub keep_alive: Duration,
    /// Whether a handler is cancelled when its peer closes the connection or shuts down its write
    /// side. Default: `false`, so it runs to completion.
    pub cancel_on_close: bool,
    /// The time for which a stopping server keeps accepting connections while it reports that it is
    /// not ready, so that a load balancer can remove it first. Default: zero.
    #[cfg_attr(feature = "serde", serde(with = "values::duration"))]
    pub stop_delay: Duration,
    /// The time after `stop_delay` for which requests, streams and long-lived sessions may continue
    /// before they are aborted. Default: 25 s.
    #[cfg_attr(feature = "serde", serde(with = "values::duration"))]
    pub stop_timeout: Duration,
}

impl Default for ServerSettings {
    fn default() -> Self {
        Self {
            max_connections: 65_536,
            max_in_flight: 16_384,
            tls_timeout: Duration::from_secs(10),
            receive_timeout: Duration::from_secs(30),
            stream_timeout: Duration::from_secs(30),
            min_receive_rate: 128,
            send_timeout: Duration::from_secs(60),
            keep_alive: Duration::from_secs(75),
            cancel_on_close: false,
            stop_delay: Duration::ZERO,
            stop_timeout: Duration::from_secs(25),
        }
    }
}
