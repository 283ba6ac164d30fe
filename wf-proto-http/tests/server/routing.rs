//! Which handler gets a request, and with which parameters.

use std::sync::atomic::{AtomicUsize, Ordering};

use wf_comm::Result;
use wf_proto_http::{Method, Request, Router};

use crate::support::{HttpConnection, RawResponse, call_router, connect, format_head};

fn send_request<S>(router: &Router<S>, request_line: &str) -> RawResponse {
    call_router(router, request_line, &[], "")
}

fn build_shop_router() -> Router {
    Router::new()
        .get("/items", async |_| "list")
        .post("/items", async |_| "add")
        .get("/items/new", async |_| "form")
        .get("/items/{id}", async |request| {
            request.param::<u32>("id").map(|id| format!("item {id}"))
        })
        .get("/tags/{tag}/{*path}", async |request| -> Result<String> {
            Ok([request.param::<String>("tag")?, request.param("path")?].join("|"))
        })
        .route("PURGE".parse().unwrap(), "/cache", async |request| {
            request.param::<String>("none")
        })
}

#[test]
fn the_path_and_the_method_choose_the_handler() {
    let router = build_shop_router();
    for (request_line, text) in [
        ("GET /items?page=2", "list"),
        ("POST /items", "add"),
        ("HEAD /items", "list"),
        ("GET /items/new", "form"),
        ("GET /items/7", "item 7"),
        ("GET http://shop.test/items/8?a=/b", "item 8"),
        ("GET /tags/a%20b%2Fc%0A/d/%C3%A9+", "a b/c\n|d/é+"),
    ] {
        assert_eq!(
            send_request(&router, request_line).status_and_text(),
            (200, text),
            "{request_line}"
        );
    }
}

#[test]
fn an_unknown_path_gets_404_and_an_unknown_method_405() {
    let router = build_shop_router();
    for request_line in [
        "GET /",
        "GET /items/",
        "GET /items/7/8",
        "OPTIONS *",
        "CONNECT a:1",
    ] {
        assert_eq!(
            send_request(&router, request_line).status,
            404,
            "{request_line}"
        );
    }
    for (request_line, status) in [("DELETE /items", 405), ("OPTIONS /items", 204)] {
        let response = send_request(&router, request_line);
        assert_eq!(
            (response.status, response.header("allow")),
            (status, Some("GET, HEAD, OPTIONS, POST"))
        );
    }
    assert_eq!(
        send_request(&router, "HEAD /cache").header("allow"),
        Some("OPTIONS, PURGE")
    );
}

#[test]
fn an_invalid_parameter_returns_400_and_an_undeclared_one_500() {
    let router = build_shop_router();
    assert_eq!(
        send_request(&router, "GET /items/x").status_and_text(),
        (400, "invalid path: id: invalid digit found in string\n")
    );
    assert_eq!(send_request(&router, "GET /tags/%FF/a").status, 400);
    assert_eq!(send_request(&router, "PURGE /cache").status, 500);
}

#[test]
fn handlers_share_the_state() {
    async fn increment(count: &AtomicUsize, _: Request) {
        count.fetch_add(1, Ordering::Relaxed);
    }
    let router = Router::with_state::<AtomicUsize>(AtomicUsize::new(0))
        .post("/", increment)
        .get("/", async |count, _| {
            count.load(Ordering::Relaxed).to_string()
        });
    assert_eq!(
        [
            send_request(&router, "POST /").status,
            send_request(&router, "POST /").status
        ],
        [204; 2]
    );
    assert_eq!(send_request(&router, "GET /").text(), "2");
}

#[test]
fn nested_routers_see_their_own_paths_and_all_parameters() {
    let describe_request = async |request: Request| -> Result<String> {
        Ok([
            &request.param::<String>("user")?,
            request.subpath(),
            request.path(),
        ]
        .join(" "))
    };
    let inner = Router::new()
        .get("/", describe_request)
        .mount("/raw/", describe_request)
        .nest("/shop", build_shop_router());
    let router = Router::new()
        .nest("/users/{user}", inner)
        .get("/users/me", async |_| "me")
        .mount("/", async |request| format!("no {}", request.subpath()));
    for (request_line, text) in [
        ("GET /users/al", "al / /users/al"),
        ("GET /users/al/", "al / /users/al/"),
        ("PUT /users/al/raw/a//b/", "al /a/b/ /users/al/raw/a/b/"),
        ("GET /users/al/shop/items/3", "item 3"),
        ("GET /users/me", "me"),
        ("GET /other", "no /other"),
    ] {
        assert_eq!(
            send_request(&router, request_line).status_and_text(),
            (200, text),
            "{request_line}"
        );
    }
    assert_eq!(send_request(&router, "GET /users/al/rawhide").status, 404);
}

#[test]
fn parameters_do_not_leak_into_the_next_request() {
    let router = build_shop_router().get("/plain", async |request| {
        request.param::<u32>("id").is_err().to_string()
    });
    let server = router.server().start("127.0.0.1:0").unwrap();
    let mut peer = connect(&server);
    peer.send(format_head("GET /items/1", "") + &format_head("GET /plain", ""));
    assert_eq!(
        [peer.read_response().text(), peer.read_response().text()],
        ["item 1", "true"]
    );
}

#[test]
fn a_test_sees_the_content_type_that_would_be_sent() {
    let request = Request::new(Method::GET, "/items").unwrap();
    let response = wf_poller::block_on(build_shop_router().call(request)).unwrap();
    assert_eq!(
        response.header("Content-Type"),
        Some("text/plain; charset=utf-8")
    );
}

#[test]
fn adding_an_invalid_route_panics() {
    for (pattern, reason) in [
        ("/items", "GET /items has two handlers"),
        ("/items/{name}", "/items/{id}"),
        ("items", "must start with /"),
        ("/{*a}/b", "cannot add the route"),
    ] {
        let error = wf_poller::raw::catch_panic(|| build_shop_router().get(pattern, async |_| ()))
            .unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }
}
