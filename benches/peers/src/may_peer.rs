//! A may_minihttp server with one worker. It has no `TCP_NODELAY` option and does not need one,
//! because it responds to each batch of requests with one send.

use std::io;
use std::net::SocketAddr;

use may_minihttp::{HttpServer, HttpService, Request, Response};

use crate::Result;

#[derive(Clone)]
struct Hello(&'static str);

impl HttpService for Hello {
    fn call(&mut self, _: Request, response: &mut Response) -> io::Result<()> {
        response.header("Content-Type: text/plain").body(self.0);
        Ok(())
    }
}

pub(crate) fn serve_fixed_body(address: SocketAddr, body: &'static str) -> Result {
    may::config().set_workers(1);
    let server = HttpServer(Hello(body)).start(address)?;
    server.join().map_err(|_| "the accept loop panicked".into())
}
