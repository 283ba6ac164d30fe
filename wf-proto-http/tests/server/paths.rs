//! The router, static files and the reverse proxy agree on the resource that a target names.

use std::fs;

use wf_comm::Running;
use wf_proto_http::{Files, Next, Request, Response, ReverseProxy, Router, Status};

use crate::support::{HttpConnection, call_router, connect, format_head, serve};

/// Equivalent encodings of `/private/s.txt`.
const EQUIVALENT_TARGETS: [&str; 9] = [
    "/private/s.txt",
    "//private/s.txt",
    "/private//s.txt",
    "/%70rivate/s.txt",
    "/./private/s.txt",
    "/%2e/private/s.txt",
    "/%2E//.//%70%72%69%76%61%74%65/s.txt?a=/../b",
    "http://test//private/s.txt",
    "http://test/%70rivate/s.txt",
];

/// Targets that some origins resolve to `/private/s.txt`, and others do not.
const AMBIGUOUS_TARGETS: [&str; 13] = [
    "/private%2Fs.txt",
    "/private%2fs.txt",
    "/%2Fprivate/s.txt",
    "/.%2Fprivate/s.txt",
    "/private\\s.txt",
    "/private%5cs.txt",
    "/private;a=b/s.txt",
    "/;a%2Fb/private/s.txt",
    "/.;a/private%2Fs.txt",
    "/private%00/s.txt",
    "/private#/s.txt",
    "/public/../private/s.txt",
    "/public/.%2E;/private/s.txt",
];

fn build_guarded_router() -> Router {
    Router::new().layer(async |_: Request, _: Next<'_>| Status::UNAUTHORIZED)
}

/// Serves `router` with a fallback that proxies to an origin, which echoes the target.
fn serve_with_proxy(router: Router) -> (Running, Running) {
    let origin = serve(async |request: Request| request.target().to_owned());
    let proxy = ReverseProxy::new(format!("http://{}", origin.address())).unwrap();
    let router = router.mount("/", async move |request| proxy.forward(request).await);
    (router.server().start("127.0.0.1:0").unwrap(), origin)
}

#[track_caller]
fn assert_statuses(server: &Running, targets: &[&str], expected: u16) {
    for target in targets {
        assert_eq!(connect(server).get(target).status, expected, "{target}");
    }
}

#[test]
fn no_encoding_of_a_path_bypasses_a_guard_beside_static_files() {
    let directory = tempfile::tempdir().unwrap();
    for name in ["private", "café", "@me", "a b", "50%"] {
        fs::create_dir(directory.path().join(name)).unwrap();
        fs::write(directory.path().join(name).join("s.txt"), "secret").unwrap();
    }
    let router = ["/private", "/café", "/@me", "/a%20b", "/50%"]
        .into_iter()
        .fold(Router::new(), |router, prefix| {
            router.nest(prefix, build_guarded_router())
        })
        .files("/", Files::new(directory.path()).unwrap());
    let server = router.server().start("127.0.0.1:0").unwrap();
    assert_statuses(&server, &EQUIVALENT_TARGETS, 401);
    assert_statuses(&server, &AMBIGUOUS_TARGETS, 400);
    let other_targets = [
        "/café/s.txt",
        "/caf%C3%A9/s.txt",
        "/caf%c3%a9/s.txt",
        "/%40me/s.txt",
        "/%61%20b/s.txt",
        "/50%25/s.txt",
        "/50%/s.txt",
    ];
    assert_statuses(&server, &other_targets, 401);
    // A path is decoded exactly once.
    let double_encoded = ["/%2570rivate/s.txt", "/%%370rivate/s.txt"];
    assert_statuses(&server, &double_encoded, 404);
}

#[test]
fn no_encoding_of_a_path_bypasses_a_guard_beside_a_proxy() {
    let users = Router::new()
        .nest("/keys", build_guarded_router())
        .mount("/", async |_| "profile");
    let router = Router::new()
        .nest("/private", build_guarded_router())
        .nest("/users/{name}", users);
    let (server, _origin) = serve_with_proxy(router);
    assert_statuses(&server, &EQUIVALENT_TARGETS, 401);
    assert_statuses(&server, &AMBIGUOUS_TARGETS, 400);
    assert_statuses(&server, &["/users/al/keys;a", "/users/al%2Fkeys/1"], 400);
    assert_statuses(&server, &["/users/al%2Fbo/1"], 200);
}

#[test]
fn an_origin_receives_the_original_target_with_one_leading_slash() {
    let (server, _origin) = serve_with_proxy(Router::new().nest("/private", Router::new()));
    for target in ["/@scope%2fname", "/a;v=1/b//%7e/./c?d=%2e%2e/../", "/%252e"] {
        assert_eq!(
            connect(&server).get(target).status_and_text(),
            (200, target)
        );
    }
    // A URL parser would read `host` as the authority, and `/private` as the path.
    for (target, expected) in [
        ("//host/private", "/host/private"),
        ("/\\host/private", "/%5Chost/private"),
        ("///\\host/private", "/%5Chost/private"),
    ] {
        assert_eq!(
            connect(&server).get(target).status_and_text(),
            (200, expected)
        );
    }
}

#[test]
fn middleware_sees_the_normalized_path() {
    let router = Router::new().layer(async |request: Request, next: Next<'_>| {
        if request.path().starts_with("/private/") {
            return Response::new(Status::UNAUTHORIZED, "");
        }
        next.run(request).await
    });
    let (server, _origin) = serve_with_proxy(router);
    assert_statuses(&server, &EQUIVALENT_TARGETS, 401);
}

#[test]
fn a_normalized_path_does_not_outlive_its_target() {
    let server = serve(async |mut request: Request| {
        let first = request.path().to_owned();
        if request.query().is_some() {
            request.set_target("//replaced").unwrap();
        }
        format!("{first} {}", request.path())
    });
    let mut peer = connect(&server);
    let heads = ["GET //a", "GET //b", "GET //c?d"].map(|line| format_head(line, ""));
    peer.send(heads.concat());
    for expected in ["/a /a", "/b /b", "/c /replaced"] {
        assert_eq!(peer.read_response().text(), expected);
    }
}

#[test]
fn patterns_are_normalized_and_parameters_keep_their_data() {
    let get_name = async |request: Request| request.param::<String>("name");
    let router = Router::new()
        .get("/café/{{x}}/{name}", get_name)
        .get("/repos/{name}", get_name)
        .get("/repos/{name}/{other}", async |_| "two segments")
        .nest("/v1", Router::new().get("/fetch/{*name}", get_name));
    for (target, expected) in [
        ("/caf%c3%a9/%7Bx}/%25%34%31", "%41"),
        ("/repos/group%2Fname", "group/name"),
        ("/repos/a;b", "a;b"),
        ("//v1/./fetch/https://a.test//b%20c", "https://a.test//b c"),
    ] {
        let response = call_router(&router, &format!("GET {target}"), &[], "");
        assert_eq!(response.status_and_text(), (200, expected), "{target}");
    }
}
