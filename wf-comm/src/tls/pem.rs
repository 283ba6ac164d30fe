//! Loads certificates and private keys from PEM, as written by openssl and certbot.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::RootCertStore;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use super::error::convert_error;
use super::{TlsError, crypto_provider};
use crate::{Error, ErrorKind, Result};

/// A certificate chain and its private key.
#[derive(Clone)]
pub struct Identity {
    pub(super) key: Arc<CertifiedKey>,
    /// The paths of the chain and the key, if they were loaded from files.
    pub(super) paths: Option<(PathBuf, PathBuf)>,
}

impl Identity {
    /// Parses `chain`, leaf first, and a PKCS #8, PKCS #1 or SEC 1 `key`. PEM text that contains
    /// both can be passed for both parameters.
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self> {
        let chain = parse_certificates(chain)?;
        let key =
            PrivateKeyDer::from_pem_slice(&normalize_pem(key)).map_err(|error| match error {
                pem::Error::NoItemsFound => TlsError::NoKey,
                // A legacy encrypted key has RFC 1421 headers, which the parser rejects.
                _ if key.windows(9).any(|window| window == b"ENCRYPTED") => TlsError::NoKey,
                error => TlsError::Pem(error),
            })?;
        let key = CertifiedKey::from_der(chain, key, &crypto_provider());
        Ok(Self {
            key: Arc::new(key.map_err(TlsError::from_identity_error)?),
            paths: None,
        })
    }

    /// Loads the PEM files `chain` and `key`, such as certbot's `fullchain.pem` and `privkey.pem`.
    pub fn from_files(chain: impl AsRef<Path>, key: impl AsRef<Path>) -> Result<Self> {
        let (chain, key) = (chain.as_ref(), key.as_ref());
        let operation = || format!("loading {} and {}", chain.display(), key.display());
        let identity = Self::from_pem(&read_file(chain)?, &read_file(key)?);
        Ok(Self {
            paths: Some((chain.into(), key.into())),
            ..identity.map_err(|error| error.context(operation()))?
        })
    }

    /// Rereads the files, or returns a clone if the identity was not loaded from files.
    pub(super) fn reload(&self) -> Result<Self> {
        match &self.paths {
            Some((chain, key)) => Self::from_files(chain, key),
            None => Ok(self.clone()),
        }
    }
}

/// Trusted certificates: CA certificates, or a server's own self-signed certificate.
#[derive(Clone)]
pub struct Roots {
    pub(super) store: Arc<RootCertStore>,
    /// The complete certificates, of which `store` retains only the trust anchors.
    pub(super) certificates: Arc<[CertificateDer<'static>]>,
    pub(super) path: Option<PathBuf>,
}

impl Roots {
    /// Parses every certificate in `pem`.
    pub fn from_pem(pem: &[u8]) -> Result<Self> {
        let certificates = parse_certificates(pem)?;
        let mut store = RootCertStore::empty();
        for certificate in &certificates {
            store.add(certificate.clone()).map_err(convert_error)?;
        }
        Ok(Self {
            store: Arc::new(store),
            certificates: certificates.into(),
            path: None,
        })
    }

    /// Loads every certificate in the PEM file at `path`.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let add_path = |error: Error| error.context(format!("loading {}", path.display()));
        Ok(Self {
            path: Some(path.into()),
            ..Self::from_pem(&read_file(path)?).map_err(add_path)?
        })
    }

    /// Loads the system roots, or those in `SSL_CERT_FILE` and `SSL_CERT_DIR` if either variable
    /// is set. This blocks on file I/O.
    pub fn system() -> Result<Self> {
        let loaded = rustls_native_certs::load_native_certs();
        let mut certificates = loaded.certs;
        // The library skips a file that it cannot load, which would surface as an untrusted peer.
        let variable = std::env::var_os("SSL_CERT_FILE").filter(|value| !value.is_empty());
        if let Some(path) = variable.map(PathBuf::from) {
            let pem = read_file(&path).map_err(|error| error.context("SSL_CERT_FILE"))?;
            let add_path =
                |error| Error::from(error).context(format!("SSL_CERT_FILE={}", path.display()));
            certificates.extend(parse_certificates(&pem).map_err(add_path)?);
            certificates.sort_unstable_by(|a, b| a.cmp(b));
            certificates.dedup();
        }
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(certificates.iter().cloned());
        if store.is_empty() {
            return Err(match loaded.errors.first() {
                Some(cause) => Error::from(TlsError::NoSystemRoots).context(cause),
                None => TlsError::NoSystemRoots.into(),
            });
        }
        Ok(Self {
            store: Arc::new(store),
            certificates: certificates.into(),
            path: None,
        })
    }

    /// Rereads the file, or returns a clone if the roots were not loaded from a file.
    pub(super) fn reload(&self) -> Result<Self> {
        match &self.path {
            Some(path) => Self::from_file(path),
            None => Ok(self.clone()),
        }
    }
}

/// Shows only the file paths, so that settings can be logged without exposing the key.
impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity")
            .field("files", &self.paths)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Roots {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Roots")
            .field("file", &self.path)
            .field("count", &self.store.len())
            .finish()
    }
}

fn parse_certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&normalize_pem(pem)).collect();
    let certificates = parsed.map_err(TlsError::Pem)?;
    if certificates.is_empty() {
        return Err(TlsError::NoCertificate);
    }
    Ok(certificates)
}

/// Strips byte-order marks and whitespace from both ends of each line. Editors and configuration
/// files add them, and the parser would silently skip such a block.
fn normalize_pem(pem: &[u8]) -> Vec<u8> {
    let text = String::from_utf8_lossy(pem);
    let is_padding = |c: char| c.is_whitespace() || c == '\u{feff}';
    let lines: Vec<_> = text
        .split(['\n', '\r'])
        .map(|line| line.trim_matches(is_padding))
        .collect();
    lines.join("\n").into()
}

fn read_file(path: &Path) -> Result<Vec<u8>> {
    // The I/O error includes `path`, which would write a private key to the log.
    if path.to_string_lossy().contains("-----BEGIN") {
        let message = "expected a file path, but the value is PEM text";
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    std::fs::read(path)
        .map_err(|error| Error::from(error).context(format!("reading {}", path.display())))
}
