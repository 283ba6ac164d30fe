//! Cases that call the decoders directly, so that system call overhead cannot mask repeated scans
//! of the same bytes.

use std::future::poll_fn;
use std::hint::black_box;
use std::net::Ipv4Addr;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use wf_comm::framed::Codec;
use wf_comm::{Bytes, Error, Input, Result};
use wf_proto_http::codec::{BodyDecoder, BodyStep, Framing, RequestDecoder, ResponseDecoder, Step};
use wf_proto_http::{Body, EventReader, Limits, Method, Request};
use wf_proto_mysql::codec::{Framer, MAX_PACKET, sql};
use wf_uri::{Uri, Url};

use super::{Case, ReadSize, case, repeat_to_size};

const INPUT_BYTES: usize = 20_000;

/// The cases that use no socket.
pub const DECODER_CASES: &[Case] = &[
    case!(decode_http_target, INPUT_BYTES, INPUT_BYTES),
    case!(decode_http_blank_lines, INPUT_BYTES, INPUT_BYTES),
    case!(decode_http_fields, INPUT_BYTES, INPUT_BYTES),
    case!(decode_http_tabs, INPUT_BYTES, INPUT_BYTES),
    case!(decode_http_reason, INPUT_BYTES, INPUT_BYTES),
    case!(decode_http_folds, INPUT_BYTES, INPUT_BYTES),
    case!(decode_http_chunks, INPUT_BYTES, INPUT_BYTES),
    case!(decode_http_extension, INPUT_BYTES, INPUT_BYTES),
    case!(decode_http_trailers, INPUT_BYTES, INPUT_BYTES),
    case!(decode_event_line, INPUT_BYTES, INPUT_BYTES),
    case!(decode_event_lines, INPUT_BYTES, INPUT_BYTES),
    case!(decode_upload_parts, INPUT_BYTES, INPUT_BYTES),
    case!(decode_upload_heads, INPUT_BYTES, INPUT_BYTES),
    case!(decode_upload_preamble, INPUT_BYTES, INPUT_BYTES),
    case!(decode_resp_array, INPUT_BYTES, INPUT_BYTES),
    case!(decode_resp_bulk, INPUT_BYTES, INPUT_BYTES),
    case!(decode_resp_line, INPUT_BYTES, INPUT_BYTES),
    case!(decode_resp_inline, INPUT_BYTES, INPUT_BYTES),
    case!(decode_mysql_packet, INPUT_BYTES, INPUT_BYTES),
    case!(decode_tlv, INPUT_BYTES, INPUT_BYTES),
    case!(decode_sql, INPUT_BYTES),
    case!(decode_dns_message, 6000),
    case!(decode_hosts, INPUT_BYTES),
    case!(decode_resolv_conf, INPUT_BYTES),
    case!(decode_url, INPUT_BYTES),
];

const HTTP_LIMITS: Limits = Limits {
    head_bytes: u32::MAX,
    header_count: u32::MAX,
    chunk_line_bytes: u32::MAX,
    trailer_bytes: u32::MAX,
};

/// Passes `wire` to `decode`, which must return `true` exactly at the last byte.
fn feed_decoder(
    wire: impl AsRef<[u8]>,
    read_size: ReadSize,
    mut decode: impl FnMut(&mut Input) -> Result<bool>,
) -> Result<()> {
    let (mut input, mut done) = (Input::default(), false);
    for chunk in wire.as_ref().chunks(read_size as usize) {
        assert!(!done, "the decoder finished before the end of the input");
        input.push(chunk);
        done = decode(&mut input)?;
    }
    assert!(done, "the decoder did not finish at the end of the input");
    Ok(())
}

fn decode_request(wire: String, read_size: ReadSize) -> Result<()> {
    let mut decoder = RequestDecoder::new(HTTP_LIMITS);
    feed_decoder(wire, read_size, |input| {
        Ok(matches!(decoder.decode(input)?, Step::Done { .. }))
    })
}

fn decode_response(wire: String, read_size: ReadSize) -> Result<()> {
    let mut decoder = ResponseDecoder::new(HTTP_LIMITS);
    feed_decoder(wire, read_size, |input| {
        Ok(match decoder.decode(input, &Method::GET)? {
            Step::Done { value, .. } => black_box(value.into_owned()).status.is_success(),
            Step::NeedMore => false,
        })
    })
}

fn decode_chunked_body(wire: String, read_size: ReadSize) -> Result<()> {
    let mut decoder = BodyDecoder::new(Framing::Chunked, HTTP_LIMITS);
    feed_decoder(wire, read_size, |input| {
        loop {
            let (used, step) = decoder.decode(input)?;
            input.consume(used);
            if !matches!(step, BodyStep::Data(_)) {
                return Ok(step != BodyStep::NeedMore);
            }
        }
    })
}

async fn decode_http_target(size: usize, read_size: ReadSize) -> Result<()> {
    decode_request(
        format!("GET /{} HTTP/1.0\r\n\r\n", repeat_to_size("aé", size)),
        read_size,
    )
}

async fn decode_http_blank_lines(size: usize, read_size: ReadSize) -> Result<()> {
    decode_request(
        repeat_to_size("\r\n", size) + "GET / HTTP/1.0\r\n\r\n",
        read_size,
    )
}

async fn decode_http_fields(size: usize, read_size: ReadSize) -> Result<()> {
    decode_request(
        format!(
            "GET / HTTP/1.0\r\n{}\r\n",
            repeat_to_size("Connection: a, b\r\n", size)
        ),
        read_size,
    )
}

async fn decode_http_tabs(size: usize, read_size: ReadSize) -> Result<()> {
    decode_request(
        format!(
            "GET / HTTP/1.0\r\nA:{}\r\n\r\n",
            repeat_to_size("\t ", size)
        ),
        read_size,
    )
}

async fn decode_http_reason(size: usize, read_size: ReadSize) -> Result<()> {
    decode_response(
        format!("HTTP/1.1 200 {}\r\n\r\n", repeat_to_size("a\t", size)),
        read_size,
    )
}

async fn decode_http_folds(size: usize, read_size: ReadSize) -> Result<()> {
    decode_response(
        format!(
            "HTTP/1.1 200 \r\nA: a\r\n{}\r\n",
            repeat_to_size(" a\r\n", size)
        ),
        read_size,
    )
}

async fn decode_http_chunks(size: usize, read_size: ReadSize) -> Result<()> {
    decode_chunked_body(repeat_to_size("1\r\na\r\n", size) + "0\r\n\r\n", read_size)
}

async fn decode_http_extension(size: usize, read_size: ReadSize) -> Result<()> {
    decode_chunked_body(
        format!("0{}\r\n\r\n", repeat_to_size(";a=\"b\"", size)),
        read_size,
    )
}

async fn decode_http_trailers(size: usize, read_size: ReadSize) -> Result<()> {
    decode_chunked_body(
        format!("0\r\n{}\r\n", repeat_to_size("Host: a\r\nA: a\r\n", size)),
        read_size,
    )
}

/// Runs `read` on a body that receives the next chunk of `wire` each time `read` returns `Pending`.
async fn read_streamed_body<T>(
    wire: String,
    read_size: ReadSize,
    read: impl AsyncFnOnce(Body) -> T,
) -> T {
    let (sender, body) = Body::channel();
    let (mut wire, mut sender, mut read) = (Bytes::from(wire), Some(sender), pin!(read(body)));
    let cx = &mut Context::from_waker(Waker::noop());
    poll_fn(|_| {
        loop {
            if let Poll::Ready(output) = read.as_mut().poll(cx) {
                return Poll::Ready(output);
            }
            let open_sender = sender
                .take()
                .expect("the reader is still pending after the end of the body");
            match wire.split_to(wire.len().min(read_size as usize)) {
                chunk if chunk.is_empty() => open_sender.finish(),
                chunk => assert!(
                    pin!(sender.insert(open_sender).send(chunk))
                        .poll(cx)
                        .is_ready()
                ),
            }
        }
    })
    .await
}

async fn decode_event(wire: String, read_size: ReadSize) -> Result<()> {
    let event = read_streamed_body(wire, read_size, async |body| {
        EventReader::new(body).next().await
    });
    assert!(event.await?.is_some());
    Ok(())
}

async fn decode_event_line(size: usize, read_size: ReadSize) -> Result<()> {
    decode_event(format!("data:{}\n\n", repeat_to_size("é", size)), read_size).await
}

async fn decode_event_lines(size: usize, read_size: ReadSize) -> Result<()> {
    decode_event(
        repeat_to_size("data:a\r\nid:1\r:\n", size) + "\n",
        read_size,
    )
    .await
}

async fn decode_multipart(wire: String, read_size: ReadSize) -> Result<()> {
    read_streamed_body(wire, read_size, async |body| {
        let request = Request::new(Method::POST, "/")?.with_body(body);
        let mut parts = request
            .with_header("Content-Type", "multipart/form-data; boundary=b")?
            .multipart()?;
        while parts.next().await?.is_some() {}
        Ok(())
    })
    .await
}

/// Maps a `TooLarge` error to success, since rejecting oversized input is also acceptable.
fn ignore_too_large(result: Result<()>) -> Result<()> {
    result.or_else(|error| match error.kind() {
        wf_comm::ErrorKind::TooLarge => Ok(()),
        _ => Err(error),
    })
}

async fn decode_upload_parts(size: usize, read_size: ReadSize) -> Result<()> {
    decode_multipart(
        repeat_to_size("--b\r\nA: a\r\n\r\na\r\n", size) + "--b--",
        read_size,
    )
    .await
}

async fn decode_upload_heads(size: usize, read_size: ReadSize) -> Result<()> {
    let wire = format!("--b\r\nA: {}\r\n\r\n\r\n--b--", repeat_to_size("a", size));
    ignore_too_large(decode_multipart(wire, read_size).await)
}

async fn decode_upload_preamble(size: usize, read_size: ReadSize) -> Result<()> {
    ignore_too_large(decode_multipart(repeat_to_size("a", size) + "--b--", read_size).await)
}

fn decode_resp(wire: String, read_size: ReadSize) -> Result<()> {
    let limits = wf_proto_redis::Limits {
        max_line: usize::MAX,
        ..Default::default()
    };
    let mut decoder = wf_proto_redis::codec::Decoder::new(limits);
    let is_inline = wire.starts_with(char::is_alphabetic);
    feed_decoder(wire, read_size, |input| {
        if is_inline {
            Ok(decoder.decode_command(input)?.is_some())
        } else {
            Ok(decoder.decode(input)?.is_some())
        }
    })
}

async fn decode_resp_array(size: usize, read_size: ReadSize) -> Result<()> {
    const PAIR: &str = "$1\r\na\r\n*1\r\n:1\r\n";
    decode_resp(
        format!("%{}\r\n{}", size / PAIR.len(), repeat_to_size(PAIR, size)),
        read_size,
    )
}

async fn decode_resp_bulk(size: usize, read_size: ReadSize) -> Result<()> {
    decode_resp(
        format!("${size}\r\n{}\r\n", repeat_to_size("\r\n", size)),
        read_size,
    )
}

async fn decode_resp_line(size: usize, read_size: ReadSize) -> Result<()> {
    decode_resp(format!("+{}\r\n", repeat_to_size("a", size)), read_size)
}

async fn decode_resp_inline(size: usize, read_size: ReadSize) -> Result<()> {
    decode_resp(repeat_to_size("a \"\\x41\" ", size) + "\n", read_size)
}

async fn decode_mysql_packet(size: usize, read_size: ReadSize) -> Result<()> {
    let (mut framer, mut wire) = (Framer::new(MAX_PACKET), Vec::new());
    Framer::new(0).write(&mut wire, |out| out.resize(size, 0));
    feed_decoder(wire, read_size, |input| Ok(framer.read(input)?.1.is_some()))
}

async fn decode_tlv(size: usize, read_size: ReadSize) -> Result<()> {
    let wire = [&(size as u64).to_be_bytes()[..], &vec![0; size]].concat();
    feed_decoder(wire, read_size, |input| {
        Ok(wf_comm::tlv::Tlv::default().decode(input)?.is_some())
    })
}

async fn decode_sql(size: usize, _: ReadSize) -> Result<()> {
    let text = repeat_to_size("f(?, '\\\\', @@a) /* */ -- \n", size);
    assert!(
        sql::analyze_effects(text.as_bytes()).contains(sql::StatementEffects::CALLS_ROUTINE)
            && sql::count_placeholders(text.as_bytes()) > 0
    );
    Ok(())
}

/// Creates records with distinct names whose encoded size totals about `size` bytes.
pub(crate) fn create_dns_records(size: usize) -> Result<Vec<wf_dns::Record>> {
    let create_record = |number| {
        let name = format!("h{number}.zone.test").parse()?;
        Ok(wf_dns::Record::new(name, 60, Ipv4Addr::LOCALHOST))
    };
    (0..size / 22).map(create_record).collect()
}

async fn decode_dns_message(size: usize, _: ReadSize) -> Result<()> {
    let mut message = wf_dns::Message::default();
    let mut wire = Vec::new();
    message.answers = create_dns_records(size)?;
    message.encode(&mut wire)?;
    assert!(wf_dns::Message::decode(&wire)? == message);
    Ok(())
}

async fn decode_hosts(size: usize, _: ReadSize) -> Result<()> {
    let format_line = |number: usize| format!("{} h{number} all\n", Ipv4Addr::from(number as u32));
    let hosts = wf_dns::Hosts::parse(&(0..size / 20).map(format_line).collect::<String>());
    assert_eq!(hosts.iter().count(), size / 20 + 1);
    Ok(())
}

async fn decode_resolv_conf(size: usize, _: ReadSize) -> Result<()> {
    let text = repeat_to_size(
        "nameserver 10.0.0.1\rsearch a b..c\noptions ndots:2 x\n",
        size,
    );
    assert_eq!(wf_dns::ResolvConf::parse(&text).ndots, 2);
    Ok(())
}

async fn decode_url(size: usize, _: ReadSize) -> Result<()> {
    let path = repeat_to_size("a b/%41/", size / 3) + &repeat_to_size("../", size / 3);
    let text = format!(
        "http://u:p@host/{path}?{}",
        repeat_to_size("a=%é&", size / 3)
    );
    let url = Url::parse(&text)
        .and_then(|url| url.join(&text))
        .map_err(Error::other)?;
    black_box(url.as_uri().normalize());
    // `Url` preserves a lone `%` in the query, which the strict `Uri::parse` rejects.
    let strict_text = url.as_str().replace("=%%", "=%25%");
    black_box(Uri::parse(&strict_text).map_err(Error::other)?.normalize());
    black_box(wf_uri::path::remove_dot_segments(&path));
    assert!(wf_uri::query::pairs(url.query().unwrap_or_default()).count() > size / 30);
    Ok(())
}
