//! An actix-web server with one worker.

use std::net::SocketAddr;
use std::time::Duration;

use actix_web::http::header::{CONTENT_TYPE, HeaderValue};
use actix_web::{App, HttpResponse, HttpServer, rt, web};

use crate::Result;

pub(crate) fn serve_fixed_body(address: SocketAddr, body: &'static str) -> Result {
    let handler = move || async move {
        HttpResponse::Ok()
            .insert_header((
                CONTENT_TYPE,
                const { HeaderValue::from_static("text/plain") },
            ))
            .body(body)
    };
    let server = HttpServer::new(move || App::new().route("/", web::get().to(handler)))
        .workers(1)
        .tcp_nodelay(true)
        // The default keep-alive timeout of 5 s would close idle connections during a measurement.
        .keep_alive(Duration::from_secs(600))
        .bind(address)?;
    Ok(rt::System::new().block_on(async { server.run().await })?)
}
