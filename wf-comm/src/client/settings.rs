//! The limits and timeouts of a client.

use std::sync::Arc;
use std::time::Duration;

use crate::names::NameService;
use crate::tls::ClientTls;

/// The settings of any protocol's client. An error names the setting whose limit was reached.
#[derive(Clone, Debug)]
pub struct ClientSettings {
    /// The maximum number of connections to one server, across all pollers. Further calls queue in
    /// order. If calls share connections, pinned and exclusive connections are counted separately
    /// against the same limit. Default: 0, which selects the protocol's own limit, 1,024 for most.
    pub max_connections: usize,
    /// The number of connections kept open to a server after its first call. It stops applying
    /// after twice `max_age` without a call. Default: 0.
    pub min_connections: usize,
    /// The maximum number of servers with idle connections. Default: 4,096.
    pub max_servers: usize,
    /// The maximum number of retries of a call, where a retry is safe. Default: 2.
    pub retries: u32,
    /// The timeout of a call that inherits no deadline. It restarts whenever a streamed request
    /// makes progress. Default: 30 s.
    pub timeout: Duration,
    /// The timeout for acquiring a connection from a full pool. Default: only the deadline applies.
    pub wait_timeout: Option<Duration>,
    /// The timeout for name resolution, and separately for connecting. Default: 10 s.
    pub connect_timeout: Duration,
    /// The timeout of the TLS handshake. Default: 10 s.
    pub tls_timeout: Duration,
    /// The timeout of the protocol's own handshake. Default: 10 s.
    pub login_timeout: Duration,
    /// The write timeout: the longest time that the server may accept no bytes. Default: 60 s.
    pub send_timeout: Duration,
    /// The read timeout while a response is pending. Default: only the deadline applies.
    pub response_timeout: Option<Duration>,
    /// The timeout for a complete response, from its first byte. Default: only the deadline
    /// applies.
    pub receive_timeout: Option<Duration>,
    /// The read timeout within a streamed body. Default: 60 s.
    pub stream_timeout: Duration,
    /// The read timeout while the response to a cancelled call is pending. When it expires, the
    /// connection is replaced. Default: 2 s.
    pub drain_timeout: Duration,
    /// The idle timeout of a pooled connection. Default: 30 s.
    #[doc(alias = "idle_timeout")]
    pub keep_alive: Duration,
    /// The age at which a connection stops accepting calls, so that load follows DNS changes. Up to
    /// 20% of random jitter is subtracted. Default: 30 min.
    pub max_age: Duration,
    /// The trusted roots and client identity for TLS targets. Default: the system's roots.
    pub tls: ClientTls,
    /// The service that routes upstream names and resolves hosts. Default: the runtime's upstream
    /// registry and resolver; see [`DefaultNameService`](crate::names::DefaultNameService).
    #[doc(alias = "name_service")]
    pub names: Option<Arc<dyn NameService>>,
}

impl Default for ClientSettings {
    fn default() -> Self {
        Self {
            max_connections: 0,
            min_connections: 0,
            max_servers: 4096,
            retries: 2,
            timeout: Duration::from_secs(30),
            wait_timeout: None,
            connect_timeout: Duration::from_secs(10),
            tls_timeout: Duration::from_secs(10),
            login_timeout: Duration::from_secs(10),
            send_timeout: Duration::from_secs(60),
            response_timeout: None,
            receive_timeout: None,
            stream_timeout: Duration::from_secs(60),
            drain_timeout: Duration::from_secs(2),
            keep_alive: Duration::from_secs(30),
            max_age: Duration::from_secs(30 * 60),
            tls: ClientTls::default(),
            names: None,
        }
    }
}

impl ClientSettings {
    pub(super) fn name_service(&self) -> &dyn NameService {
        self.names.as_deref().unwrap_or(&crate::names::Getaddrinfo)
    }
}

/// The serde representation. It is a remote definition, so that fields can be validated together.
#[cfg(feature = "serde")]
mod serde_impl {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
    use wf_poller::settings::values::{deserialize_nonzero, duration, limit, optional_limit};

    use super::*;

    #[derive(Serialize, Deserialize)]
    #[serde(remote = "ClientSettings", default = "ClientSettings::default")]
    #[serde(deny_unknown_fields, expecting = "a table of client settings")]
    struct SettingsDef {
        max_connections: usize,
        min_connections: usize,
        #[serde(deserialize_with = "deserialize_nonzero")]
        max_servers: usize,
        retries: u32,
        #[serde(with = "limit")]
        timeout: Duration,
        #[serde(with = "optional_limit")]
        wait_timeout: Option<Duration>,
        #[serde(with = "limit")]
        connect_timeout: Duration,
        #[serde(with = "limit")]
        tls_timeout: Duration,
        #[serde(with = "limit")]
        login_timeout: Duration,
        #[serde(with = "limit")]
        send_timeout: Duration,
        #[serde(with = "optional_limit")]
        response_timeout: Option<Duration>,
        #[serde(with = "optional_limit")]
        receive_timeout: Option<Duration>,
        #[serde(with = "limit")]
        stream_timeout: Duration,
        #[serde(with = "duration")]
        drain_timeout: Duration,
        #[serde(with = "duration")]
        keep_alive: Duration,
        #[serde(with = "duration")]
        max_age: Duration,
        tls: ClientTls,
        #[serde(skip)]
        names: Option<Arc<dyn NameService>>,
    }

    /// Reads a table with any of the fields except `names`.
    impl<'de> Deserialize<'de> for ClientSettings {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            let settings = SettingsDef::deserialize(deserializer)?;
            let (min, max) = (settings.min_connections, settings.max_connections);
            if (1..min).contains(&max) {
                return Err(de::Error::custom(format!(
                    "`min_connections` is above `max_connections`: {min} > {max}"
                )));
            }
            Ok(settings)
        }
    }

    impl Serialize for ClientSettings {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            SettingsDef::serialize(self, serializer)
        }
    }
}
