//! Client TLS settings.

use std::fmt;
use std::net::Ipv4Addr;
use std::sync::{Arc, OnceLock};

use rustls::ClientConfig;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::ServerName;
use rustls::sign::SingleCertAndKey;

use super::error::convert_error;
use super::verifier::{RootsVerifier, SignatureOnlyVerifier};
use super::{Identity, Roots, Session, TlsError, crypto_provider, to_alpn_list};
use crate::Result;

/// A client's trusted roots, client certificate and ALPN protocols. The default trusts the system
/// roots. Clones share the session resumption cache.
#[derive(Clone, Default)]
#[must_use]
pub struct ClientTls {
    pub(super) roots: Option<Roots>,
    pub(super) identity: Option<Identity>,
    pub(super) alpn: Vec<Vec<u8>>,
    configs: Arc<CachedConfigs>,
}

/// The rustls configurations, built on first use. Each has its own resumption cache, so a verified
/// connection never resumes an unverified session.
#[derive(Default)]
struct CachedConfigs {
    verified: OnceLock<Arc<ClientConfig>>,
    unverified: OnceLock<Arc<ClientConfig>>,
}

impl ClientTls {
    /// Trusts only `roots`.
    pub fn roots(self, roots: Roots) -> Self {
        self.modify(|tls| tls.roots = Some(roots))
    }

    /// Presents `identity` to a server that requests a client certificate (mutual TLS).
    pub fn identity(self, identity: Identity) -> Self {
        self.modify(|tls| tls.identity = Some(identity))
    }

    /// Offers `protocols` by ALPN, in order of preference.
    pub fn alpn(self, protocols: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        self.modify(|tls| tls.alpn = to_alpn_list(protocols))
    }

    /// Applies `change` and discards the cached or user-supplied rustls configuration.
    fn modify(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self.configs = Arc::default();
        self
    }

    /// Builds and caches the rustls configuration, so that [`open`](Self::open) does not block.
    pub(crate) async fn prepare(&self) -> Result<()> {
        if self.configs.verified.get().is_some() {
            return Ok(());
        }
        let roots = match &self.roots {
            Some(roots) => roots,
            None => load_system_roots().await?,
        };
        let config = self.build_config(Arc::new(RootsVerifier::new(roots)?))?;
        self.configs.verified.get_or_init(|| Arc::new(config));
        Ok(())
    }

    fn build_config(&self, verifier: Arc<dyn ServerCertVerifier>) -> Result<ClientConfig> {
        let builder = ClientConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()
            .map_err(convert_error)?
            .dangerous()
            .with_custom_certificate_verifier(verifier);
        let mut config = match &self.identity {
            Some(Identity { key, .. }) => {
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key.clone())))
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = self.alpn.clone();
        Ok(config)
    }

    /// Starts a handshake with the server called `name`.
    pub(crate) fn open(&self, name: &str) -> Result<Session> {
        let config = self.configs.verified.get().ok_or(crate::Fault::NoTls)?;
        let name = ServerName::try_from(name).map_err(|_| TlsError::BadName(name.into()))?;
        start_handshake(config, name)
    }

    /// Starts a handshake that accepts any server certificate and verifies only the handshake
    /// signatures. This is opportunistic TLS: it protects against passive eavesdropping only, so it
    /// is for connections that would otherwise be plaintext.
    pub(crate) fn open_unverified(&self, name: &str) -> Result<Session> {
        let config = match self.configs.unverified.get() {
            Some(config) => config,
            None => {
                let config = self.build_config(Arc::new(SignatureOnlyVerifier::new()))?;
                self.configs.unverified.get_or_init(|| Arc::new(config))
            }
        };
        // A Unix socket path is not a valid name. With an IP address, rustls sends no SNI.
        let name = ServerName::try_from(name).unwrap_or(Ipv4Addr::UNSPECIFIED.into());
        start_handshake(config, name)
    }
}

fn start_handshake(config: &Arc<ClientConfig>, name: ServerName<'_>) -> Result<Session> {
    let connection = rustls::ClientConnection::new(config.clone(), name.to_owned());
    Ok(Session::new(connection.map_err(convert_error)?.into()))
}

/// Returns the system roots, which are read on the blocking pool and cached for the process.
async fn load_system_roots() -> Result<&'static Roots> {
    static SYSTEM_ROOTS: OnceLock<Roots> = OnceLock::new();
    if let Some(roots) = SYSTEM_ROOTS.get() {
        return Ok(roots);
    }
    let load = || match SYSTEM_ROOTS.get() {
        Some(roots) => Ok(roots),
        None => Roots::system().map(|roots| SYSTEM_ROOTS.get_or_init(|| roots)),
    };
    wf_exec::blocking(load).await?
}

impl fmt::Debug for ClientTls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientTls")
            .field("roots", &self.roots)
            .field("identity", &self.identity)
            .finish_non_exhaustive()
    }
}

/// Wraps a rustls configuration. The builder methods discard it.
impl From<Arc<ClientConfig>> for ClientTls {
    fn from(config: Arc<ClientConfig>) -> Self {
        Self {
            configs: Arc::new(CachedConfigs {
                verified: config.into(),
                unverified: OnceLock::new(),
            }),
            ..Self::default()
        }
    }
}
