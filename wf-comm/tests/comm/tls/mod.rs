//! TLS, with generated certificates.

mod handshake;
mod programs;
mod upgrade;

use std::net::TcpStream;
use std::sync::Arc;

use wf_comm::Running;
use wf_comm::framed::{Client, Framed, Request, Server};
use wf_comm::tls::rustls::pki_types::pem::PemObject;
use wf_comm::tls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use wf_comm::tls::{ClientTls, Identity, Roots, ServerTls, rustls};
use wf_testkit::tls::rcgen::{BasicConstraints, CertificateParams, IsCa};
use wf_testkit::tls::{Certificate, CertificateAuthority, create_params};

use crate::support::*;

fn create_provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

fn mark_as_authority(mut params: CertificateParams) -> CertificateParams {
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

type TlsConnection<C> = MockConnection<rustls::StreamOwned<C, TcpStream>>;

/// Creates wf's TLS types from a test authority.
pub(crate) trait AuthorityExt {
    fn to_roots(&self) -> Roots;
    fn issue_identity(&self, name: &str) -> Identity;

    /// Returns client settings that trust only this authority.
    fn to_client_tls(&self) -> ClientTls {
        ClientTls::default().roots(self.to_roots())
    }
}

impl AuthorityExt for CertificateAuthority {
    fn to_roots(&self) -> Roots {
        Roots::from_pem(self.certificate_pem.as_bytes()).unwrap()
    }

    fn issue_identity(&self, name: &str) -> Identity {
        self.issue(&[name]).to_identity()
    }
}

trait CertificateExt {
    fn to_identity(&self) -> Identity;
}

impl CertificateExt for Certificate {
    fn to_identity(&self) -> Identity {
        Identity::from_pem(self.chain_pem.as_bytes(), self.key_pem.as_bytes()).unwrap()
    }
}

/// Wraps `connection` in a plain rustls client for `a.test`.
fn wrap_in_tls_client(
    authority: &CertificateAuthority,
    connection: MockConnection,
) -> TlsConnection<rustls::ClientConnection> {
    let mut roots = rustls::RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_slice(authority.certificate_pem.as_bytes()).unwrap())
        .unwrap();
    let config = rustls::ClientConfig::builder_with_provider(create_provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let client = rustls::ClientConnection::new(Arc::new(config), "a.test".try_into().unwrap());
    MockConnection::new(rustls::StreamOwned::new(
        client.unwrap(),
        connection.into_stream(),
    ))
}

/// Wraps `connection` in a plain rustls server for 127.0.0.1, and completes the handshake.
fn wrap_in_tls_server(
    authority: &CertificateAuthority,
    connection: MockConnection,
) -> TlsConnection<rustls::ServerConnection> {
    let Certificate {
        chain_pem: chain,
        key_pem: key,
    } = authority.issue(&["127.0.0.1"]);
    let chain = vec![CertificateDer::from_pem_slice(chain.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
    let config = rustls::ServerConfig::builder_with_provider(create_provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, key);
    let mut server = rustls::ServerConnection::new(Arc::new(config.unwrap())).unwrap();
    let mut stream = connection.into_stream();
    server.complete_io(&mut stream).unwrap();
    MockConnection::new(rustls::StreamOwned::new(server, stream))
}

/// Starts a server that responds to certain keywords with a handshake parameter, and echoes
/// anything else.
fn start_tls_server(tls: ServerTls) -> Running {
    let server = Server::with_protocol(
        Framed::new(TestCodec::PLAIN),
        async |request: Request<TestCodec>| {
            let tls = request.peer.tls()?;
            Some(match &request.message.value[..] {
                b"name" => create_message(tls.server_name.as_deref().unwrap_or("none")),
                b"alpn" => create_message(String::from_utf8_lossy(
                    tls.alpn.as_deref().unwrap_or(b"none"),
                )),
                b"resumed" => create_message(tls.resumed.to_string()),
                b"certificates" => create_message(tls.peer_certificates.len().to_string()),
                b"close" => {
                    request.peer.close();
                    create_message("closing")
                }
                _ => request.message,
            })
        },
    );
    server.tls(tls).start(ANY_PORT).unwrap()
}

/// Creates a client that resolves `name` to `server`.
fn create_tls_client(server: &Running, name: &str, tls: ClientTls) -> Client<TestCodec> {
    let address = server.address().ip().unwrap();
    let settings =
        client_settings!(tls: tls, names: MockNameService::resolving_to(&[address]).to_setting());
    create_client(
        TestCodec::PLAIN,
        format!("tls://{name}:{}", address.port()),
        settings,
    )
}
