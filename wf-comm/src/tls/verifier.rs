//! Server certificate verifiers.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, SignatureScheme};

use super::error::is_webpki_error;
use super::{Roots, crypto_provider};
use crate::{Error, ErrorKind, Result};

/// The standard webpki verification, with one exception. `openssl req -x509` marks a self-signed
/// certificate as a CA, which webpki rejects as a leaf. Such a leaf is accepted if it is itself one
/// of the trusted roots.
#[derive(Debug)]
pub(super) struct RootsVerifier {
    webpki: Arc<WebPkiServerVerifier>,
    root_certificates: Arc<[CertificateDer<'static>]>,
}

impl RootsVerifier {
    pub(super) fn new(roots: &Roots) -> Result<Self> {
        let builder =
            WebPkiServerVerifier::builder_with_provider(roots.store.clone(), crypto_provider());
        Ok(Self {
            webpki: builder
                .build()
                .map_err(|error| Error::new(ErrorKind::Tls, error))?,
            root_certificates: roots.certificates.clone(),
        })
    }
}

impl ServerCertVerifier for RootsVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self
            .webpki
            .verify_server_cert(leaf, issuers, name, ocsp, now)
        {
            // webpki checks the validity period before the CA flag. A test asserts that order.
            Err(error)
                if is_webpki_error(&error, &webpki::Error::CaUsedAsEndEntity)
                    && self.root_certificates.contains(leaf) =>
            {
                rustls::client::verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            result => result,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.webpki.verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.webpki.verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.webpki.supported_verify_schemes()
    }
}

/// Accepts any certificate, and verifies only that its key signed the handshake.
#[derive(Debug)]
pub(super) struct SignatureOnlyVerifier(WebPkiSupportedAlgorithms);

impl SignatureOnlyVerifier {
    pub(super) fn new() -> Self {
        Self(crypto_provider().signature_verification_algorithms)
    }
}

/// Returns the public key of `leaf`. Unlike webpki's end-entity parser, its trust anchor parser
/// accepts X.509 v1 certificates, which database servers commonly have.
fn parse_public_key(
    leaf: &CertificateDer<'_>,
) -> Result<SubjectPublicKeyInfoDer<'static>, CertificateError> {
    let anchor = webpki::anchor_from_trusted_cert(leaf).or(Err(CertificateError::BadEncoding))?;
    Ok(webpki::spki_for_anchor(&anchor))
}

impl ServerCertVerifier for SignatureOnlyVerifier {
    fn verify_server_cert(
        &self,
        _leaf: &CertificateDer<'_>,
        _issuers: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let spki = parse_public_key(leaf)?;
        let key = webpki::RawPublicKeyEntity::try_from(&spki);
        let key = key.or(Err(CertificateError::BadEncoding))?;
        // A TLS 1.2 ECDSA scheme does not fix the curve, so it maps to several algorithms.
        let is_valid = (self.0.mapping.iter())
            .filter(|(scheme, _)| *scheme == signature.scheme)
            .flat_map(|(_, algorithms)| *algorithms)
            .any(|&algorithm| {
                key.verify_signature(algorithm, message, signature.signature())
                    .is_ok()
            });
        if !is_valid {
            return Err(CertificateError::BadSignature.into());
        }
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature_with_raw_key(message, &parse_public_key(leaf)?, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
