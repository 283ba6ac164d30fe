//! TLS configuration and handshake errors.

use rustls::CertificateError;

use crate::{Error, ErrorKind};

/// A TLS configuration or handshake error.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TlsError {
    /// The PEM input is malformed.
    #[error("the PEM text is malformed: {0}")]
    Pem(#[source] rustls::pki_types::pem::Error),
    /// The PEM input contains no certificate.
    #[error("no PEM certificate found")]
    NoCertificate,
    /// The PEM input contains no unencrypted private key.
    #[error("no PEM private key found (an encrypted key must be decrypted first)")]
    NoKey,
    /// The private key does not match the leaf certificate.
    #[error("the private key does not match the first certificate")]
    KeyMismatch,
    /// The leaf certificate of an [`Identity`](super::Identity) is not X.509 v3.
    #[error(
        "the first certificate is not X.509 v3; reissue it with a subjectAltName extension, \
         for example with `openssl x509 -req -extfile FILE`"
    )]
    UnsupportedCertificateVersion,
    /// The leaf certificate of an [`Identity`](super::Identity) cannot be parsed.
    #[error("the first certificate is invalid: {0}")]
    InvalidIdentity(CertificateError),
    /// The system root store is missing or empty.
    #[error("the system has no trusted root certificates; install some, or set `ClientTls::roots`")]
    NoSystemRoots,
    /// The host is neither a valid DNS name nor an IP address.
    #[error("{0:?} is not a valid TLS server name")]
    BadName(String),
    /// The peer's certificate chain does not end at a trusted root.
    #[error("the peer's certificate is not trusted: it is self-signed, or its issuer is unknown")]
    Untrusted,
    /// Any other rustls error, such as an expired certificate or a name mismatch.
    #[error("{0}")]
    Rustls(#[source] rustls::Error),
}

impl TlsError {
    /// Converts an error from loading a local certificate, which rustls attributes to the peer.
    pub(super) fn from_identity_error(error: rustls::Error) -> Self {
        if is_webpki_error(&error, &webpki::Error::UnsupportedCertVersion) {
            return Self::UnsupportedCertificateVersion;
        }
        match error {
            rustls::Error::InvalidCertificate(cause) => Self::InvalidIdentity(cause),
            error => error.into(),
        }
    }
}

impl From<rustls::Error> for TlsError {
    fn from(error: rustls::Error) -> Self {
        match error {
            rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer) => Self::Untrusted,
            rustls::Error::InconsistentKeys(_) => Self::KeyMismatch,
            error if is_webpki_error(&error, &webpki::Error::CaUsedAsEndEntity) => Self::Untrusted,
            error => Self::Rustls(error),
        }
    }
}

impl From<TlsError> for Error {
    fn from(error: TlsError) -> Self {
        Self::new(ErrorKind::Tls, error)
    }
}

/// Returns whether `error` wraps the webpki error `expected`.
pub(super) fn is_webpki_error(error: &rustls::Error, expected: &webpki::Error) -> bool {
    let rustls::Error::InvalidCertificate(CertificateError::Other(other)) = error else {
        return false;
    };
    other.0.downcast_ref() == Some(expected)
}

pub(super) fn convert_error(error: rustls::Error) -> Error {
    TlsError::from(error).into()
}
