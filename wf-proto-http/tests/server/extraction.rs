//! Queries, forms and JSON as typed values.

use wf_proto_http::{Json, Router};

use crate::support::call_router;

#[derive(serde::Deserialize, serde::Serialize)]
struct Search {
    text: String,
    page: Option<u8>,
    #[serde(default)]
    tag: Vec<String>,
}

const EXPECTED_JSON: &str = r#"{"text":"a é","page":2,"tag":["x","y"]}"#;

fn build_router() -> Router {
    Router::new()
        .get("/", async |request| request.query_as::<Search>().map(Json))
        .post("/", async |mut request| {
            request.form::<Search>().await.map(Json)
        })
        .put("/", async |mut request| {
            request.json::<Vec<Search>>().await.map(Json)
        })
        .patch("/", async |mut request| request.bytes_up_to(3).await)
}

#[test]
fn a_query_or_a_form_is_decoded() {
    const FIELDS: &str = "tag=x&text=a+%C3%A9&page=2&tag=y&other&unread=caf%E9";
    let declared = [(
        "Content-Type",
        "Application/X-WWW-Form-Urlencoded ; charset=UTF-8",
    )];
    assert_eq!(
        call_router(&build_router(), &format!("GET /?{FIELDS}"), &[], "").text(),
        EXPECTED_JSON
    );
    assert_eq!(
        call_router(&build_router(), "POST /", &declared, FIELDS).text(),
        EXPECTED_JSON
    );
    assert_eq!(
        call_router(&build_router(), "POST /", &[], "text=&page=").status,
        200
    );
}

#[test]
fn a_400_names_the_bad_field() {
    for (request_line, body, reason) in [
        ("GET /?text=a&page=300", "", "invalid query: page: "),
        ("GET /", "", "invalid query: missing field `text`"),
        (
            "GET /?page=1&text=%ff",
            "",
            "invalid query: text: it is not UTF-8",
        ),
        (
            "POST /",
            "text=caf%E9",
            "invalid form: text: it is not UTF-8",
        ),
        ("POST /", "text=a&page=x", "invalid form: page: "),
        (
            "PUT /",
            r#"[{"text":"a","tag":["b",1]}]"#,
            "invalid JSON: [0].tag[1]: invalid type",
        ),
        ("PUT /", "[] x", "invalid JSON: trailing characters"),
        ("PUT /", "", "invalid JSON: EOF"),
    ] {
        let response = call_router(&build_router(), request_line, &[], body);
        assert_eq!(response.status, 400);
        assert!(response.text().starts_with(reason), "{}", response.text());
    }
}

#[test]
fn a_body_of_the_wrong_type_gets_415() {
    let status = |request_line, headers: &[_]| {
        call_router(&build_router(), request_line, headers, "[]").status
    };
    let (plain, page) = (
        ("Content-Type", "text/plain"),
        ("Origin", "https://other.test"),
    );
    assert_eq!(status("POST /", &[plain]), 415);
    assert_eq!(status("PUT /", &[plain]), 200);
    assert_eq!(
        [status("PUT /", &[plain, page]), status("PUT /", &[page])],
        [415; 2]
    );
    assert_eq!(
        status("PUT /", &[("Content-Type", "application/ld+json"), page]),
        200
    );
}

#[test]
fn a_body_over_a_custom_limit_returns_413() {
    assert_eq!(
        call_router(&build_router(), "PATCH /", &[], "abc").status,
        200
    );
    assert_eq!(
        call_router(&build_router(), "PATCH /", &[], "abcd").status,
        413
    );
}

#[test]
fn the_host_of_an_absolute_target_overrides_the_header() {
    let router = Router::new().get("/", async |request| request.host().map(str::to_owned));
    for (request_line, host) in [("GET /?http://c", "a"), ("GET http://b:81?x", "b:81")] {
        assert_eq!(
            call_router(&router, request_line, &[("Host", "a")], "").text(),
            host
        );
    }
}

#[test]
fn json_may_start_with_a_byte_order_mark() {
    let body = "\u{feff}[{\"text\":\"a\"}]";
    assert_eq!(call_router(&build_router(), "PUT /", &[], body).status, 200);
    let error = call_router(&build_router(), "PUT /", &[], "\u{feff}[{\"text\":1}]");
    assert!(error.text().starts_with("invalid JSON: [0].text"));

    let response = wf_proto_http::Response::new(wf_proto_http::Status::OK, body);
    let parsed = wf_poller::block_on(response.json::<Vec<Search>>()).unwrap();
    assert_eq!(parsed.unwrap()[0].text, "a");
}
