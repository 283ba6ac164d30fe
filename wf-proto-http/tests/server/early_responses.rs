//! The reverse proxy forwards a response that the origin sends before the upload is complete.

use std::io::Write;
use std::net::Shutdown;
use std::thread;

use wf_proto_http::ReverseProxy;
use wf_testkit::MockServer;

use crate::support::{HttpConnection, connect, serve};

const RESPONSE: &str =
    "HTTP/1.1 413 Too Large\r\nConnection: close\r\nContent-Length: 9\r\n\r\ntoo large";

#[test]
fn a_413_reaches_the_client_although_the_origin_resets_the_upload() {
    let origin = MockServer::bind();
    let proxy = ReverseProxy::new(format!("http://{}", origin.address())).unwrap();
    let server = serve(async move |request| proxy.forward(request).await);
    for upload_bytes in [2_000, 200_000, 8_000_000] {
        let upload = vec![0; upload_bytes];
        for attempt in 0..100 {
            let mut client = connect(&server);
            client.send_head("POST /", &format!("Content-Length: {upload_bytes}\r\n"));
            let mut stream = client.stream().try_clone().unwrap();
            let response = thread::scope(|scope| {
                // The write fails if the connection closes first.
                scope.spawn(|| stream.write_all(&upload));
                let mut connection = origin.accept();
                connection.read_fields();
                connection.send(RESPONSE);
                connection.reset();
                let response = client.read_response();
                // This unblocks the writing thread. It fails if the proxy has already closed.
                let _ = client.stream().shutdown(Shutdown::Both);
                response
            });
            assert_eq!(
                response.status_and_text(),
                (413, "too large"),
                "attempt {attempt} with {upload_bytes} bytes"
            );
        }
    }
}
