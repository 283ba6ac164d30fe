//! A type-erased client of any protocol, and its configuration.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use wf::comm::client::Load;
use wf::tls::{ClientTls, Roots};
use wf::{BoxTask, ClientSettings, Result};

use crate::{Payload, get_pem};

/// The address and settings of a scenario's client.
#[derive(Debug)]
pub struct ClientConfig {
    /// The address of the server, or of a proxy in front of it.
    pub address: SocketAddr,
    /// The address of the server, for an auxiliary client that bypasses the proxy.
    pub server_address: SocketAddr,
    /// The default settings, with [`get_pem`] as the trust root.
    pub settings: ClientSettings,
}

impl ClientConfig {
    /// Returns a configuration that connects directly to `address`.
    pub fn new(address: SocketAddr) -> Self {
        let roots = Roots::from_pem(get_pem().as_bytes()).expect("invalid test certificate");
        let settings = ClientSettings {
            tls: ClientTls::default().roots(roots),
            ..ClientSettings::default()
        };
        Self {
            address,
            server_address: address,
            settings,
        }
    }
}

/// A scenario's client. It closes when this and all its calls have been dropped.
pub struct ScenarioClient {
    call: Box<dyn Fn(Payload) -> BoxTask<'static, String> + Send + Sync>,
    get_pool_stats: Box<dyn Fn() -> Load + Send + Sync>,
}

impl ScenarioClient {
    pub(crate) fn new<
        C: Send + Sync + 'static,
        F: Future<Output = Result<String>> + Send + 'static,
    >(
        client: C,
        get_pool_stats: fn(&C) -> Load,
        call: impl Fn(Arc<C>, Payload) -> F + Send + Sync + 'static,
    ) -> Self {
        let client = Arc::new(client);
        let stats_client = client.clone();
        Self {
            call: Box::new(move |payload| Box::pin(call(client.clone(), payload))),
            get_pool_stats: Box::new(move || get_pool_stats(&stats_client)),
        }
    }

    /// Sends `payload` and returns the response.
    pub fn call(&self, payload: &Payload) -> BoxTask<'static, String> {
        (self.call)(payload.clone())
    }

    /// Returns the pool statistics, or zeros if the client does not expose them.
    pub fn pool_stats(&self) -> Load {
        (self.get_pool_stats)()
    }
}

impl fmt::Debug for ScenarioClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ScenarioClient")
            .field(&self.pool_stats())
            .finish()
    }
}
