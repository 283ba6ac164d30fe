//! Custom and built-in middleware.

use std::io::{Read, Seek};
use std::sync::Arc;

use wf_comm::Result;
use wf_proto_http::middleware::{Cors, access_log, request_id};
use wf_proto_http::{Next, Rejection, Request, Response, Router, Status};

use crate::support::{HttpConnection, call_router, connect};

struct User(String);

async fn log_in(mut request: Request, next: Next<'_>) -> Result<Response> {
    let name = request.header("user").map(String::from);
    request.attach(User("nobody".into()));
    request.attach(User(
        name.ok_or(Rejection::new(Status::UNAUTHORIZED, "who?"))?,
    ));
    Ok(next.run(request).await)
}

#[test]
fn middleware_runs_outermost_first_and_only_under_its_router() {
    let create_via_layer = |name: &'static str| {
        async move |request: Request, next: Next<'_>| {
            next.run(request).await.with_header("Via", name)
        }
    };
    let get_user_name =
        async |request: Request| request.attached::<User>().map(|user| user.0.clone());
    let private = Router::new().get("/me", get_user_name).layer(log_in);
    let router = Router::new()
        .layer(create_via_layer("outer"))
        .layer(create_via_layer("inner"))
        .nest("/private", private)
        .get("/", get_user_name);

    let response = call_router(&router, "GET /private/me", &[("User", "al")], "");
    assert_eq!(response.text(), "al");
    assert_eq!(response.headers, ["Via: inner", "Via: outer"]);
    assert_eq!(
        call_router(&router, "GET /private/other", &[], "").status,
        401
    );
    assert_eq!(
        call_router(&router, "GET /", &[("User", "al")], "").status,
        404
    );
    assert_eq!(call_router(&router, "GET /other", &[], "").headers.len(), 2);
}

#[test]
fn a_request_id_is_kept_if_valid_and_otherwise_generated() {
    let router = Router::new().layer(request_id).get("/", async |request| {
        request.header("x-request-id").map(String::from)
    });
    let id = |client_id: &str| {
        let response = call_router(&router, "GET /", &[("X-Request-Id", client_id)], "");
        assert_eq!(response.header("x-request-id"), Some(response.text()));
        response.text().to_owned()
    };
    assert_eq!(id("abc-1"), "abc-1");
    assert_eq!([id("a \"b\"").len(), id(&"a".repeat(129)).len()], [32; 2]);
    assert_ne!(id(""), id(""));
}

#[test]
fn the_access_log_has_a_line_for_each_request_without_its_query() {
    let router = Router::new()
        .layer(access_log)
        .layer(request_id)
        .get("/a", async |_| "abc");
    let file = Arc::new(tempfile::tempfile().unwrap());
    let logger = tracing_subscriber::fmt().with_writer(file.clone()).finish();
    tracing::subscriber::with_default(logger, || {
        call_router(
            &router,
            "GET /a?token=secret",
            &[("X-Request-Id", "r1")],
            "",
        );
        call_router(&router, "PUT /b", &[], "");
    });
    let mut log = String::new();
    (&*file).rewind().unwrap();
    (&*file).read_to_string(&mut log).unwrap();
    for part in [
        r#"method=GET path="/a" status=200 bytes=3"#,
        r#"id="r1""#,
        r#"method=PUT path="/b" status=404"#,
    ] {
        assert!(log.contains(part), "{log}");
    }
    assert!(!log.contains("secret"));
}

#[test]
fn cors_allows_only_the_listed_origins() {
    let cors = Cors::new(["https://App.test/"])
        .with_credentials()
        .expose("X-Total");
    let router = Router::new()
        .layer(cors.middleware())
        .put("/", async |_| "done");
    let send_preflight = |origin| {
        let request_headers = [
            ("Origin", origin),
            ("Access-Control-Request-Method", "PUT"),
            ("Access-Control-Request-Headers", "x-a,x-b"),
        ];
        call_router(&router, "OPTIONS /", &request_headers, "")
    };
    let response = send_preflight("https://app.test");
    assert_eq!(response.status, 204);
    for (name, value) in [
        ("origin", "https://app.test"),
        ("methods", "PUT"),
        ("headers", "x-a,x-b"),
        ("credentials", "true"),
    ] {
        assert_eq!(
            response.header(&format!("access-control-allow-{name}")),
            Some(value)
        );
    }
    let response = call_router(&router, "PUT /", &[("Origin", "https://app.test")], "");
    assert_eq!(
        response.header("access-control-expose-headers"),
        Some("X-Total")
    );

    for origin in ["https://app.test.other.test", "http://app.test", "null"] {
        assert_eq!(send_preflight(origin).status, 403);
        assert_eq!(
            call_router(&router, "PUT /", &[("Origin", origin)], "").headers,
            ["Vary: Origin"]
        );
    }
}

#[test]
fn cors_for_all_origins_never_allows_credentials() {
    let router = Router::new().layer(Cors::new(["*"]).middleware());
    assert_eq!(
        call_router(&router, "GET /", &[], "").headers,
        ["Access-Control-Allow-Origin: *"]
    );
    assert!(wf_poller::raw::catch_panic(|| Cors::new(["*"]).with_credentials()).is_err());
}

#[test]
#[should_panic = "credentials need a list"]
fn a_wildcard_with_a_trailing_slash_rejects_credentials() {
    let _ = Cors::new(["*/"]).with_credentials();
}

#[test]
fn max_age_is_truncated_to_seconds() {
    let (cors, max_age_under_a_minute) = (
        || Cors::new(["*"]),
        std::time::Duration::from_millis(59_999),
    );
    for (cors, seconds) in [
        (cors(), "600"),
        (cors().max_age(max_age_under_a_minute), "59"),
    ] {
        let request_headers = [
            ("Origin", "https://a.test"),
            ("Access-Control-Request-Method", "PUT"),
        ];
        let response = call_router(
            &Router::new().layer(cors.middleware()),
            "OPTIONS /",
            &request_headers,
            "",
        );
        assert_eq!(response.header("access-control-max-age"), Some(seconds));
    }
}

#[test]
fn middleware_receives_a_500_when_the_handler_panics() {
    let router = Router::new()
        .layer(request_id)
        .get("/", async |_| -> &str { panic!("secret") });
    let server = router.server().start("127.0.0.1:0").unwrap();
    let response = connect(&server).get("/");
    assert_eq!(
        response.status_and_text(),
        (500, "500 Internal Server Error\n")
    );
    assert!(response.header("x-request-id").is_some());
}
