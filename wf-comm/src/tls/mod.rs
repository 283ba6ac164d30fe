//! TLS for every protocol, through rustls.
//!
//! By default a client verifies the certificate chain and the server name, sends SNI, and resumes
//! sessions. Both sides send `close_notify` on a graceful close.

mod client;
mod error;
mod pem;
#[cfg(feature = "serde")]
mod serde_impl;
mod server;
mod session;
mod verifier;

use std::sync::Arc;

pub use client::ClientTls;
pub use error::TlsError;
pub use pem::{Identity, Roots};
pub use rustls;
pub(crate) use server::Acceptor;
pub use server::ServerTls;
pub(crate) use session::Session;
pub use session::TlsInfo;

/// Returns the aws-lc provider. Passing it explicitly avoids installing a process-wide default.
fn crypto_provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

fn to_alpn_list(protocols: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<Vec<u8>> {
    let owned = protocols.into_iter().map(|name| name.as_ref().to_vec());
    owned.collect()
}
