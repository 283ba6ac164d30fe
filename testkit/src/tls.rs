//! Certificates generated at test time.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

pub use rcgen;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};

/// A certificate and its private key, in PEM.
#[derive(Clone, Debug)]
pub struct Certificate {
    /// The certificate, followed by any intermediates.
    pub chain_pem: String,
    /// The private key.
    pub key_pem: String,
}

impl Certificate {
    /// Generates a self-signed certificate for `names`, which are host names or IP addresses.
    pub fn self_signed(names: &[&str]) -> Self {
        Self::self_signed_with(&create_params(names))
    }

    /// Generates a self-signed certificate from `params`.
    pub fn self_signed_with(params: &CertificateParams) -> Self {
        let key = KeyPair::generate().unwrap();
        Self {
            chain_pem: params.self_signed(&key).unwrap().pem(),
            key_pem: key.serialize_pem(),
        }
    }

    /// Writes `NAME.pem` and `NAME.key` to `directory`, and returns their paths in that order.
    pub fn write_files(&self, directory: &Path, name: &str) -> (PathBuf, PathBuf) {
        let chain_path = directory.join(format!("{name}.pem"));
        let key_path = directory.join(format!("{name}.key"));
        std::fs::write(&chain_path, &self.chain_pem).unwrap();
        std::fs::write(&key_path, &self.key_pem).unwrap();
        (chain_path, key_path)
    }
}

/// A certificate authority with a unique subject name.
#[derive(Debug)]
pub struct CertificateAuthority {
    issuer: Issuer<'static, KeyPair>,
    /// The authority's own certificate.
    pub certificate_pem: String,
}

impl CertificateAuthority {
    /// Generates a root authority.
    pub fn root() -> Self {
        let (params, key) = (create_authority_params(), KeyPair::generate().unwrap());
        Self {
            certificate_pem: params.self_signed(&key).unwrap().pem(),
            issuer: Issuer::new(params, key),
        }
    }

    /// Generates an intermediate authority that this one signs.
    pub fn issue_intermediate(&self) -> Self {
        let (params, key) = (create_authority_params(), KeyPair::generate().unwrap());
        Self {
            certificate_pem: params.signed_by(&key, &self.issuer).unwrap().pem(),
            issuer: Issuer::new(params, key),
        }
    }

    /// Issues a certificate for `names`.
    pub fn issue(&self, names: &[&str]) -> Certificate {
        self.issue_with(&create_params(names))
    }

    /// Issues a certificate from `params`.
    pub fn issue_with(&self, params: &CertificateParams) -> Certificate {
        let key = KeyPair::generate().unwrap();
        Certificate {
            chain_pem: params.signed_by(&key, &self.issuer).unwrap().pem(),
            key_pem: key.serialize_pem(),
        }
    }
}

/// Returns parameters with `names` as subject alternative names and the first as common name.
pub fn create_params(names: &[&str]) -> CertificateParams {
    let alternative_names = Vec::from_iter(names.iter().map(ToString::to_string));
    let mut params = CertificateParams::new(alternative_names).unwrap();
    params.distinguished_name.push(DnType::CommonName, names[0]);
    params
}

fn create_authority_params() -> CertificateParams {
    static NEXT_INDEX: AtomicUsize = AtomicUsize::new(0);
    let index = NEXT_INDEX.fetch_add(1, Ordering::Relaxed);
    let mut params = create_params(&[&format!("authority{index}.test")]);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}
