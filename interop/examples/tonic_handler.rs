//! A wf handler that calls a gRPC service through tonic, which requires tokio.
//!
//! It starts both servers on loopback, sends one HTTP request, and prints the response.

use std::time::Duration;

use tonic::service::interceptor::InterceptedService;
use tonic::{Request, Response, Status};
use wf::{Error, Task, http};
use wf_interop::grpc;

/// Sets each call's timeout to the time remaining until wf's deadline. Pass it to a generated
/// client as `GreeterClient::with_interceptor(channel, pass_deadline)`.
fn pass_deadline(mut request: Request<()>) -> Result<Request<()>, Status> {
    if let Some(remaining) = wf::deadline::remaining() {
        request.set_timeout(remaining);
    }
    Ok(request)
}

async fn greet(request: Request<String>) -> Result<Response<String>, Status> {
    let timeout = request.metadata().get("grpc-timeout");
    let timeout = timeout.and_then(|value| value.to_str().ok());
    let (name, timeout) = (request.get_ref(), timeout.unwrap_or("none"));
    Ok(format!("hello {name}, grpc-timeout: {timeout}").into())
}

fn main() -> wf::Result<()> {
    let channel = wf::tokio::run(async { grpc::start(greet) }).wait()??;
    let channel = InterceptedService::new(channel, pass_deadline);
    let server = http::Server::new(async move |request: http::Request| {
        let name = request.path().trim_start_matches('/').to_owned();
        let call = wf::tokio::run(grpc::call(channel.clone(), Request::new(name)));
        let response = call.timeout(Duration::from_secs(30)).await?;
        response.map_err(Error::other)
    });
    let server = server.start("127.0.0.1:0")?;
    let url = format!("http://{}/Ada", server.address());
    println!("{}", http::Client::new().get(url).text().wait()?);
    Ok(())
}
