//! hyper servers: a fixed body over HTTP or HTTPS, and a reverse proxy.

use std::convert::Infallible;
use std::future::ready;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::http::uri::{Authority, Scheme};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, Uri};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::{Error, Result};

/// `pipeline_flush` makes hyper copy each body, which is faster only up to this size.
const MAX_COPIED_BODY_BYTES: usize = 4096;

pub(crate) async fn serve_fixed_body(
    address: SocketAddr,
    body: &'static str,
    identity: Option<(PathBuf, PathBuf)>,
) -> Result {
    let service = service_fn(move |_: Request<Incoming>| {
        let mut response = Response::new(Full::new(Bytes::from_static(body.as_bytes())));
        let text = const { HeaderValue::from_static("text/plain") };
        response.headers_mut().insert(CONTENT_TYPE, text);
        ready(Ok::<_, Infallible>(response))
    });
    let mut http = http1::Builder::new();
    http.pipeline_flush(body.len() <= MAX_COPIED_BODY_BYTES);
    // Separate accept loops keep the TLS state out of the future of a plaintext connection.
    let Some((cert, key)) = identity else {
        let serve = |stream| http.serve_connection(TokioIo::new(stream), service);
        return run_accept_loop(address, serve).await;
    };
    let tls = create_tls_acceptor(&cert, &key)?;
    run_accept_loop(address, |stream| {
        let (handshake, http) = (tls.accept(stream), http.clone());
        async move {
            let stream = TokioIo::new(handshake.await?);
            Ok::<_, Error>(http.serve_connection(stream, service).await?)
        }
    })
    .await
}

pub(crate) async fn serve_proxy(address: SocketAddr, upstream: Authority) -> Result {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let client = Client::builder(TokioExecutor::new()).build(connector);
    let service = service_fn(move |mut request: Request<Incoming>| {
        let mut target = std::mem::take(request.uri_mut()).into_parts();
        target.scheme = Some(Scheme::HTTP);
        target.authority = Some(upstream.clone());
        let call = Uri::from_parts(target).map(|uri| {
            *request.uri_mut() = uri;
            client.request(request)
        });
        async move { Ok::<_, Error>(call?.await?) }
    });
    let mut http = http1::Builder::new();
    http.pipeline_flush(true);
    let serve = |stream| http.serve_connection(TokioIo::new(stream), service.clone());
    run_accept_loop(address, serve).await
}

pub(crate) async fn run_accept_loop<F>(
    address: SocketAddr,
    serve: impl Fn(TcpStream) -> F,
) -> Result
where
    F: Future<Output: Send> + Send + 'static,
{
    let listener = TcpListener::bind(address).await?;
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        tokio::spawn(serve(stream));
    }
}

fn create_tls_acceptor(cert: &Path, key: &Path) -> Result<TlsAcceptor> {
    let chain = vec![CertificateDer::from_pem_file(cert)?];
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_file(key)?)?;
    Ok(Arc::new(config).into())
}
