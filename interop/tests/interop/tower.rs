//! Tests of an axum router on wf's server, and of conversions to and from the `http` crate's types.

use axum::extract::{Extension, Path, State};
use axum::routing::{get, post};
use http_body_util::{BodyExt, Full};
use wf_comm::{Bytes, Connection, Result, Running};
use wf_poller::block_on;
use wf_proto_http::{Body, Client, Headers, Request, Router, Server, Status, tower};

fn start_axum_server() -> (Running, String) {
    let app = axum::Router::new()
        .route(
            "/users/{id}",
            get(async |State(prefix): State<&str>, Path(id): Path<u32>| format!("{prefix} {id}")),
        )
        .route(
            "/sum",
            post(async |axum::Json(numbers): axum::Json<Vec<u32>>| {
                axum::Json(numbers.iter().sum::<u32>())
            }),
        )
        .route(
            "/peer",
            get(async |Extension(connection): Extension<Connection>| connection.peer().to_string()),
        )
        .route("/echo", post(async |body: axum::body::Body| body))
        .with_state("user");
    let server = Server::new(tower(app)).start("127.0.0.1:0").unwrap();
    let url = format!("http://{}", server.address());
    (server, url)
}

#[test]
fn an_axum_router_is_served() -> Result<()> {
    let ((_server, url), client) = (start_axum_server(), Client::new());
    block_on(async {
        assert_eq!(client.get(format!("{url}/users/7")).text().await?, "user 7");
        assert_eq!(
            client
                .head(format!("{url}/users/7"))
                .await?
                .header("content-length"),
            Some("6")
        );
        assert_eq!(
            client.get(format!("{url}/users/x")).await?.status,
            Status::BAD_REQUEST
        );
        assert_eq!(
            client.get(format!("{url}/sum")).await?.header("allow"),
            Some("POST")
        );
        assert!(
            client
                .get(format!("{url}/peer"))
                .text()
                .await?
                .starts_with("127.0.0.1:")
        );
        let sum = client
            .post(format!("{url}/sum"))
            .header("Content-Type", "application/json");
        assert_eq!(sum.body("[1, 2]").text().await?, "3");
        Ok(())
    })?
}

#[test]
fn bodies_and_trailers_stream_through_axum() -> Result<()> {
    let (_server, url) = start_axum_server();
    block_on(async {
        let (sender, body) = Body::channel();
        let mut echoed = Client::new()
            .post(format!("{url}/echo"))
            .body(body)
            .await?
            .body;
        for chunk in ["a", "b"] {
            sender.send(chunk).await?;
            assert_eq!(echoed.next().await?.unwrap(), chunk);
        }
        let mut trailers = Headers::new();
        trailers.append("Sum", "2")?;
        sender.finish_with(trailers.clone());
        assert_eq!(echoed.next().await?, None);
        assert_eq!(echoed.trailers(), Some(&trailers));
        Ok(())
    })?
}

#[test]
fn a_router_can_be_called_with_the_http_crates_types() -> Result<()> {
    let router = Router::new().put("/a", async |mut request: Request| -> Result<String> {
        let values = request.headers().get_all("x-a").count();
        Ok(format!(
            "{} {values} {}",
            request.target().to_owned(),
            request.text().await?
        ))
    });
    let request = http::Request::put("/a?b")
        .header("X-A", "1")
        .header("X-A", "2");
    let request = request.body(Full::new(Bytes::from("body"))).unwrap();
    block_on(async {
        let response = http::Response::try_from(router.call(request.try_into()?).await)?;
        assert_eq!(
            response.headers()["content-type"],
            "text/plain; charset=utf-8"
        );
        assert_eq!(
            response.into_body().collect().await?.to_bytes(),
            "/a?b 2 body"
        );
        Ok(())
    })?
}
