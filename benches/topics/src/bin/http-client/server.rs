//! The HTTP and HTTPS server for the client benchmarks.

use wf_comm::server::Running;
use wf_comm::tls::{Identity, ServerTls};
use wf_proto_http::{Body, Request, Response, Server, Status};
use wf_testkit::tls::Certificate;

use crate::{CHUNK_BYTES, get_body};

/// Starts both servers. The returned string has the format `HTTP_ADDRESS HTTPS_ADDRESS
/// CERTIFICATE_PEM`.
pub(crate) fn serve() -> ([Running; 2], String) {
    let certificate = Certificate::self_signed(&["127.0.0.1"]);
    let (chain, key) = (certificate.chain_pem, certificate.key_pem);
    let tls = ServerTls::new(Identity::from_pem(chain.as_bytes(), key.as_bytes()).unwrap());
    let servers = [
        Server::new(handle_request),
        Server::new(handle_request).tls(tls),
    ];
    let [plain, secure] = servers.map(|server| server.start("127.0.0.1:0").unwrap());
    let startup_info = format!("{} {} {chain}", plain.address(), secure.address());
    ([plain, secure], startup_info)
}

/// Handles a request whose path has the format `/ACTION/SIZE`.
async fn handle_request(mut request: Request) -> wf_poller::Result<Response> {
    let (action, size) = request.path()[1..].split_once('/').unwrap();
    let payload = get_body(size.parse().unwrap());
    let response = Response::new(Status::OK, payload);
    match action {
        "get" => Ok(response),
        "close" => response.with_header("Connection", "close"),
        "headers" => (0..40).try_fold(response, |response, number| {
            let name = format!("X-Service-Field-{number}");
            response.with_header(&name, "max-age=31536000; includeSubDomains")
        }),
        "chunks" => {
            let chunks = payload.chunks(CHUNK_BYTES).map(|chunk| Ok(chunk.into()));
            let body = Body::from_stream(futures_util::stream::iter(chunks));
            Ok(Response::new(Status::OK, body))
        }
        _ => {
            let (mut upload, mut expected) = (request.body(), payload);
            while let Some(chunk) = upload.next().await? {
                expected = expected
                    .strip_prefix(&chunk[..])
                    .expect("the request body differs from the expected bytes");
            }
            assert!(expected.is_empty(), "the request body is truncated");
            Ok(Response::new(Status::OK, Body::empty()))
        }
    }
}
