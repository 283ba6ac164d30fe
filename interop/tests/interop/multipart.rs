//! Tests of multipart uploads, which multer parses.

use wf_comm::Result;
use wf_poller::block_on;
use wf_proto_http::{Body, Client, Request, Router};

const CONTENT_TYPE: &str = "Multipart/Form-Data; boundary=\"cut\"";
const UPLOAD: &str = "--cut\r\nContent-Disposition: form-data; name=\"title\"\r\n\r\nHé\r\n\
    --cut\r\nContent-Disposition: form-data; name=\"skipped\"\r\n\r\nunread\r\n\
    --cut\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a.txt\"\r\n\
    Content-Type: text/plain\r\n\r\n--cu\r\n-\r\n--cut--\r\n";

async fn describe_parts(mut request: Request) -> Result<String> {
    let mut parts = match request.query() {
        Some(limit) => request.multipart_up_to(limit.parse().unwrap())?,
        None => request.multipart()?,
    };
    let mut text = String::new();
    while let Some(mut part) = parts.next().await? {
        if part.name() == Some("title") {
            text += &part.text().await?;
        } else if let (Some(name), Some(kind)) = (part.file_name(), part.content_type()) {
            text += &format!(" {name} {kind} ");
            while let Some(chunk) = part.next().await? {
                text += str::from_utf8(&chunk).unwrap();
            }
        }
    }
    Ok(text)
}

fn post(target: &str, content_type: &str, body: impl Into<Body>) -> (u16, String) {
    let server = Router::new()
        .post("/", describe_parts)
        .serve_locally()
        .unwrap();
    let fetch = Client::new()
        .post(server.url(target))
        .header("Content-Type", content_type);
    let response = block_on(fetch.body(body)).unwrap().unwrap();
    (
        response.status.as_u16(),
        block_on(response.text()).unwrap().unwrap(),
    )
}

fn create_bytewise_body() -> Body {
    let (sender, body) = Body::channel();
    let write = async move {
        for byte in UPLOAD.as_bytes().chunks(1) {
            sender.send(byte).await?;
            wf_poller::yield_now().await;
        }
        sender.finish();
        Result::<()>::Ok(())
    };
    wf_poller::spawn(write).detach();
    body
}

#[test]
fn parts_are_read_in_order_at_any_chunk_size() {
    for body in [UPLOAD.into(), create_bytewise_body()] {
        assert_eq!(
            post("/", CONTENT_TYPE, body),
            (200, "Hé a.txt text/plain --cu\r\n-".into())
        );
    }
}

#[test]
fn invalid_upload_returns_the_matching_error_status() {
    assert_eq!(post("/", "text/plain", UPLOAD).0, 415);
    assert_eq!(post("/", "multipart/form-data", UPLOAD).0, 415);
    assert_eq!(post("/", CONTENT_TYPE, &UPLOAD[..UPLOAD.len() - 9]).0, 400);
    assert_eq!(post("/?100", CONTENT_TYPE, UPLOAD).0, 413);
    assert_eq!(post("/?100", CONTENT_TYPE, create_bytewise_body()).0, 413);
}
