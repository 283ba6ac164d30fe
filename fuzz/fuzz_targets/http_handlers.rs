//! Fuzzes the consumers of a decoded request head: the router, CORS, ranges and preconditions, and
//! the WebSocket handshake.
#![no_main]

#[allow(dead_code, reason = "only the parsers are used")]
#[path = "../../wf-proto-http/src/runtime/files/conditions.rs"]
mod conditions;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use conditions::{Selection, Validators};
use wf_fuzz::{poll_once, run_with_linear_memory};
use wf_proto_http::codec::{RequestDecoder, Step};
use wf_proto_http::middleware::Cors;
use wf_proto_http::{Headers, IntoResponse, Limits, Method, Request, RequestHead, Router, Status};
use wf_uri::percent;

const ALLOWED_ORIGIN: &str = "https://app.example";
const FILE_SIZE: u64 = 1000;

static ROUTER: LazyLock<Router> = LazyLock::new(|| {
    let inner = Router::new().get("/{name}", async |request: Request| {
        let name = request.param::<String>("name")?;
        assert_eq!(
            name,
            percent::decode(request.path().rsplit('/').next().unwrap())
        );
        request
            .query_as::<BTreeMap<String, Vec<String>>>()
            .map(|_| name)
    });
    let mount_handler = async |request: Request| {
        let (path, rest) = (request.path(), request.subpath());
        assert!(rest.starts_with('/') && (path.ends_with(rest) || rest == "/"));
        Status::NO_CONTENT
    };
    let router = Router::new()
        .nest("/users/{id}", inner)
        .mount("/static", mount_handler);
    router.layer(Cors::new([ALLOWED_ORIGIN]).with_credentials().middleware())
});

static FILE_VALIDATORS: LazyLock<Validators> = LazyLock::new(|| {
    let mut file = Validators::new(&std::fs::metadata(std::env::current_exe().unwrap()).unwrap());
    file.size = FILE_SIZE;
    file
});

libfuzzer_sys::fuzz_target!(
    init: drop((LazyLock::force(&ROUTER), wf_poller::Handle::current())),
    |wire: &[u8]| run_with_linear_memory(wire, 256, || check_input(wire))
);

fn check_input(wire: &[u8]) {
    let mut decoder = RequestDecoder::new(Limits::default());
    let Ok(Step::Done { value, .. }) = decoder.decode(wire) else {
        return;
    };
    let head = value.into_owned();
    let mut request = Request::new(Method::GET, "/").unwrap();
    request.clone_from(&head);
    check_range(head);
    check_websocket_handshake(&request);

    let is_allowed_origin = (request.header("origin"))
        .is_some_and(|origin| origin.eq_ignore_ascii_case(ALLOWED_ORIGIN));
    let response = poll_once(ROUTER.call(request)).unwrap();
    assert!(response.status.as_u16() < 500);
    assert_eq!(
        response.headers.contains("access-control-allow-origin"),
        is_allowed_origin
    );
}

/// Asserts that a selected range is within the file, and that its canonical `Range` header selects
/// the same range.
fn check_range(mut head: RequestHead) {
    let Selection::Partial(part) = FILE_VALIDATORS.select_response(&head) else {
        return;
    };
    assert!(part.start < part.end && part.end <= FILE_SIZE);
    let canonical = format!("bytes={}-{}", part.start, part.end - 1);
    head.headers_mut().insert("Range", canonical).unwrap();
    assert!(
        matches!(FILE_VALIDATORS.select_response(&head), Selection::Partial(reselected) if reselected == part)
    );
}

/// Asserts that only a complete, same-origin WebSocket handshake is accepted.
fn check_websocket_handshake(request: &Request) {
    let response = request.websocket(async |_| Ok(())).into_response();
    if response.status != Status::SWITCHING_PROTOCOLS {
        return assert!((400..500).contains(&response.status.as_u16()));
    }
    let get_lowercase_header = |name| Some(request.headers().get_bytes(name)?.to_ascii_lowercase());
    assert_eq!(*request.method(), Method::GET);
    assert_eq!(
        get_lowercase_header("sec-websocket-version").unwrap(),
        b"13"
    );
    assert_eq!(get_lowercase_header("sec-websocket-key").unwrap().len(), 24);
    assert!(
        get_lowercase_header("origin")
            .is_none_or(|origin| origin.ends_with(&get_lowercase_header("host").unwrap()))
    );
    assert_eq!(response.header("sec-websocket-accept").unwrap().len(), 28);
}
