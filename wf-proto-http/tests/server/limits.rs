//! The server's limits, tested at each boundary.

use wf_proto_http::Request;
use wf_testkit::TestRuntime;

use crate::support::{HttpConnection, TestRuntimeExt, connect, echo, format_head, serve};

#[test]
fn a_stream_of_events_has_a_heartbeat_every_15_seconds() {
    let runtime = TestRuntime::paused(1);
    let server = serve(async |request: Request| {
        request.events(async |_events| std::future::pending().await)
    });
    let mut peer = connect(&server);
    peer.send_head("GET /", "").read_head();
    for _ in 0..2 {
        runtime.advance_without_output(15, &peer);
        assert_eq!(peer.read_chunk().unwrap(), b":\n");
    }
}

#[test]
fn an_idle_stream_is_closed_2_seconds_after_the_peer_half_closes() {
    let runtime = TestRuntime::paused(1);
    let server = serve(async |request: Request| {
        request.events(async |_events| std::future::pending().await)
    });
    let mut peer = connect(&server);
    peer.send_head("GET /", "").read_head();
    runtime.advance_without_output(2, peer.half_close());
    wf_testkit::wait_until("the connection closes", || server.connections() == 0);
}

#[test]
fn a_head_may_fill_the_default_limits() {
    let server = serve(echo);
    let create_padded_head = |size: usize| {
        let unpadded_len = format_head("GET /", "A: \r\n").len();
        format_head(
            "GET /",
            &format!("A: {}\r\n", "a".repeat(size - unpadded_len)),
        )
    };
    // Host is one of the fields.
    let create_head_with_fields =
        |count: usize| format_head("GET /", &"A: a\r\n".repeat(count - 1));
    for (at_limit, over_limit) in [
        (
            create_padded_head(64 << 10),
            create_padded_head((64 << 10) + 1),
        ),
        (create_head_with_fields(256), create_head_with_fields(257)),
    ] {
        let mut peer = connect(&server);
        assert_eq!(peer.send(at_limit).read_response().status, 200);
        assert_eq!(peer.send(over_limit).read_final_response().status, 431);
    }
}

#[test]
fn an_unread_body_of_256_kib_is_skipped_and_a_larger_one_closes() {
    let server = serve(async |_: Request| "early");
    let mut peer = connect(&server);
    let length = |size: usize| format!("Content-Length: {size}\r\n");
    assert_eq!(
        peer.send_head("POST /", &length(256 << 10))
            .read_response()
            .text(),
        "early"
    );
    peer.send(vec![0; 256 << 10]);
    peer.send_head("POST /", &length((256 << 10) + 1));
    assert_eq!(peer.read_final_response().text(), "early");
}

#[cfg(feature = "multipart")]
mod uploads {
    use wf_comm::Result;
    use wf_proto_http::{Body, Method, Rejection, Request};

    /// Returns the part count or the error status for `upload`, sent in chunks of `chunk_len` bytes.
    fn count_parts(
        boundary: &str,
        upload: &str,
        chunk_len: usize,
        limit: u64,
    ) -> Result<usize, u16> {
        let (sender, body) = Body::channel();
        let chunks: Vec<_> = upload
            .as_bytes()
            .chunks(chunk_len)
            .map(<[u8]>::to_vec)
            .collect();
        let _writer = wf_poller::spawn(async move {
            for chunk in chunks {
                sender.send(chunk).await?;
            }
            sender.finish();
            Result::<()>::Ok(())
        });
        let count = async {
            let content_type = format!("multipart/form-data; boundary={boundary}");
            let request =
                Request::new(Method::POST, "/")?.with_header("Content-Type", content_type)?;
            let (mut parts, mut count) = (request.with_body(body).multipart_up_to(limit)?, 0);
            while parts.next().await?.is_some() {
                count += 1;
            }
            Result::Ok(count)
        };
        let status = |error: wf_comm::Error| error.find::<Rejection>().unwrap().status.as_u16();
        wf_poller::block_on(count).unwrap().map_err(status)
    }

    /// A part with 50,000 bytes of content, whose head has `size` from its boundary on.
    fn format_part(boundary: &str, size: usize) -> String {
        let padding = "a".repeat(size - boundary.len() - "--\r\nA: \r\n\r\n".len());
        format!("--{boundary}\r\nA: {padding}\r\n\r\n{:50000}\r\n", "")
    }

    #[test]
    fn the_head_of_a_part_may_have_8_kib_and_never_over_40() {
        let upload = |size| format_part("b", size).repeat(3) + "--b--";
        for chunk_len in [100, usize::MAX] {
            assert_eq!(
                count_parts("b", &upload(8 << 10), chunk_len, u64::MAX),
                Ok(3)
            );
            assert_eq!(
                count_parts("b", &upload((40 << 10) + 1), chunk_len, u64::MAX),
                Err(413)
            );
        }
        assert_eq!(
            count_parts("b", &upload((8 << 10) + 1), 1, u64::MAX),
            Err(413)
        );
        let preamble = " ".repeat(41 << 10) + &upload(20);
        assert_eq!(count_parts("b", &preamble, 1000, u64::MAX), Err(413));
    }

    #[test]
    fn the_head_of_a_part_may_have_32_fields() {
        for (count, result) in [(32, Ok(1)), (33, Err(400))] {
            let upload = format!("--b\r\n{}\r\n\r\n--b--", "A: a\r\n".repeat(count));
            assert_eq!(count_parts("b", &upload, 1000, u64::MAX), result);
        }
    }

    #[test]
    fn an_upload_may_fill_its_limit_and_a_boundary_have_256_bytes() {
        for (size, result) in [(256, Ok(1)), (257, Err(400))] {
            let boundary = "b".repeat(size);
            let upload = format_part(&boundary, 300) + &format!("--{boundary}--");
            assert_eq!(count_parts(&boundary, &upload, 1000, u64::MAX), result);
        }
        let upload = format_part("b", 20) + "--b--";
        assert_eq!(count_parts("b", &upload, 1000, upload.len() as u64), Ok(1));
        for truncated_len in [0, 10, 100, upload.len() - 1] {
            assert_eq!(
                count_parts("b", &upload[..truncated_len], 1000, u64::MAX),
                Err(400)
            );
        }
        assert_eq!(
            count_parts("b", &upload, 1000, upload.len() as u64 - 1),
            Err(413)
        );
    }
}
