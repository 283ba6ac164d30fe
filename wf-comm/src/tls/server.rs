//! Server TLS settings.

use std::sync::{Arc, Mutex, PoisonError, RwLock};

use rustls::ServerConfig;
use rustls::pki_types::ServerName;
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;

use super::error::convert_error;
use super::{Identity, Roots, Session, crypto_provider, to_alpn_list};
use crate::{Error, ErrorKind, Result};

/// A server's certificates, trusted client roots and ALPN protocols.
///
/// Clones share them, so keep a clone to [`reload`](Self::reload) them while the server runs.
#[derive(Clone, Debug)]
#[must_use]
pub struct ServerTls {
    identities: Arc<Replaceable<[Identity]>>,
    policy: Arc<Replaceable<ClientPolicy>>,
    custom_config: Option<Arc<ServerConfig>>,
}

/// The requirements that a client must meet in the handshake.
#[derive(Clone, Debug, Default)]
pub(super) struct ClientPolicy {
    pub(super) roots: Option<Roots>,
    pub(super) alpn: Vec<Vec<u8>>,
}

impl ClientPolicy {
    fn is_equivalent_to(&self, other: &Self) -> bool {
        let [roots, other_roots] =
            [self, other].map(|policy| policy.roots.as_ref().map(|roots| &roots.store.roots));
        roots == other_roots && self.alpn == other.alpn
    }
}

/// A shared value that can be replaced while handshakes use the previous one.
#[derive(Debug)]
struct Replaceable<T: ?Sized>(RwLock<Arc<T>>);

impl<T: ?Sized> Replaceable<T> {
    fn new(value: Arc<T>) -> Arc<Self> {
        Arc::new(Self(RwLock::new(value)))
    }

    fn get(&self) -> Arc<T> {
        let value = self.0.read().unwrap_or_else(PoisonError::into_inner);
        value.clone()
    }

    fn set(&self, value: Arc<T>) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = value;
    }
}

impl ServerTls {
    /// Serves `identity`.
    pub fn new(identity: Identity) -> Self {
        Self::by_name([identity])
    }

    /// Serves the first of `identities` that is valid for the client's SNI name, or the first
    /// identity if none matches.
    pub fn by_name(identities: impl IntoIterator<Item = Identity>) -> Self {
        Self {
            identities: Replaceable::new(identities.into_iter().collect()),
            policy: Replaceable::new(Arc::default()),
            custom_config: None,
        }
    }

    /// Rejects clients without a certificate that chains to `roots` (mutual TLS).
    pub fn client_roots(self, roots: Roots) -> Self {
        self.modify_policy(|policy| policy.roots = Some(roots))
    }

    /// Accepts `protocols` by ALPN, in order of preference, instead of the protocol's default list.
    pub fn alpn(self, protocols: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        self.modify_policy(|policy| policy.alpn = to_alpn_list(protocols))
    }

    /// Applies `change` to a copy of the policy, so that earlier clones are unaffected.
    fn modify_policy(mut self, change: impl FnOnce(&mut ClientPolicy)) -> Self {
        let mut policy = self.policy();
        change(Arc::make_mut(&mut policy));
        self.policy = Replaceable::new(policy);
        self
    }

    pub(super) fn policy(&self) -> Arc<ClientPolicy> {
        self.policy.get()
    }

    /// Returns the identities that are currently served.
    pub fn identities(&self) -> Vec<Identity> {
        self.identities.get().to_vec()
    }

    /// Serves `identities` in subsequent handshakes.
    pub fn replace(&self, identities: impl IntoIterator<Item = Identity>) {
        self.identities.set(identities.into_iter().collect());
    }

    /// Uses the identities, client roots and ALPN protocols of `other` in subsequent handshakes.
    /// If the client roots or ALPN protocols differ, earlier sessions can no longer be resumed.
    pub fn replace_from(&self, other: &Self) {
        self.identities.set(other.identities.get());
        self.replace_policy(other.policy());
    }

    fn replace_policy(&self, policy: Arc<ClientPolicy>) {
        if !self.policy().is_equivalent_to(&policy) {
            self.policy.set(policy);
        }
    }

    /// Rereads the identities and client roots that were loaded from files. If any file fails to
    /// load, nothing changes. This blocks, so a task must call it through `blocking`.
    pub fn reload(&self) -> Result<()> {
        let identities = self.identities.get();
        let identities: Result<Vec<_>> = identities.iter().map(Identity::reload).collect();
        let mut policy = Arc::unwrap_or_clone(self.policy());
        policy.roots = policy.roots.as_ref().map(Roots::reload).transpose()?;
        self.replace(identities?);
        self.replace_policy(Arc::new(policy));
        Ok(())
    }

    fn build_config(
        &self,
        policy: &ClientPolicy,
        default_alpn: &[&str],
    ) -> Result<Arc<ServerConfig>> {
        if let Some(config) = &self.custom_config {
            return Ok(config.clone());
        }
        let verifier = match &policy.roots {
            Some(Roots { store, .. }) => {
                WebPkiClientVerifier::builder_with_provider(store.clone(), crypto_provider())
                    .build()
                    .map_err(|error| Error::new(ErrorKind::Tls, error))?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let mut config = ServerConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()
            .map_err(convert_error)?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(self.identities.clone());
        config.ticketer = rustls::crypto::aws_lc_rs::Ticketer::new().map_err(convert_error)?;
        config.alpn_protocols = if policy.alpn.is_empty() {
            to_alpn_list(default_alpn)
        } else {
            policy.alpn.clone()
        };
        Ok(Arc::new(config))
    }
}

/// Wraps a rustls configuration. The other methods have no effect on it.
impl From<Arc<ServerConfig>> for ServerTls {
    fn from(config: Arc<ServerConfig>) -> Self {
        Self {
            custom_config: Some(config),
            ..Self::by_name([])
        }
    }
}

impl ResolvesServerCert for Replaceable<[Identity]> {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let identities = self.get();
        let verify_name = |identity: &Identity| {
            let name = ServerName::try_from(hello.server_name()?).ok()?;
            let leaf = ParsedCertificate::try_from(identity.key.cert.first()?).ok()?;
            rustls::client::verify_server_name(&leaf, &name).ok()
        };
        let mut candidates = identities.iter().filter(|_| identities.len() > 1);
        let selected = candidates.find(|identity| verify_name(identity).is_some());
        Some(selected.or(identities.first())?.key.clone())
    }
}

/// Creates the server-side TLS sessions of one server.
#[derive(Debug)]
pub(crate) struct Acceptor {
    tls: ServerTls,
    default_alpn: &'static [&'static str],
    cached: Mutex<CachedConfig>,
}

/// A rustls configuration and the policy that it was built from.
#[derive(Debug)]
struct CachedConfig {
    policy: Arc<ClientPolicy>,
    config: Arc<ServerConfig>,
}

impl Acceptor {
    pub(crate) fn new(tls: ServerTls, default_alpn: &'static [&'static str]) -> Result<Self> {
        let policy = tls.policy();
        let config = tls.build_config(&policy, default_alpn)?;
        Ok(Self {
            tls,
            default_alpn,
            cached: Mutex::new(CachedConfig { policy, config }),
        })
    }

    pub(crate) fn open(&self) -> Result<Session> {
        let connection = rustls::ServerConnection::new(self.current_config()?);
        Ok(Session::new(connection.map_err(convert_error)?.into()))
    }

    /// Returns the configuration, rebuilt if the policy was replaced. Resumption skips client
    /// verification, so a rebuild also discards the session cache and the ticket keys.
    fn current_config(&self) -> Result<Arc<ServerConfig>> {
        let mut cached = self.cached.lock().unwrap_or_else(PoisonError::into_inner);
        let policy = self.tls.policy();
        if !Arc::ptr_eq(&cached.policy, &policy) {
            let config = self.tls.build_config(&policy, self.default_alpn)?;
            *cached = CachedConfig { policy, config };
        }
        Ok(cached.config.clone())
    }
}
