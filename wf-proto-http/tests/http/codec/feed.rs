//! Drives the decoders as a connection would. The fuzz targets use this file too.

use wf_proto_http::codec::*;
use wf_proto_http::{Headers, HttpError, Limits, Method, RequestHead, ResponseHead};

/// `None` means that the input is valid so far.
pub(crate) type Outcome<T> = Result<Option<T>, HttpError>;

#[derive(Debug, PartialEq)]
pub(crate) struct Decoded<H> {
    pub(crate) head: H,
    pub(crate) framing: Framing,
    pub(crate) keep_alive: bool,
    pub(crate) expects_continue: bool,
    pub(crate) upgrade: bool,
    pub(crate) used: usize,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Body {
    pub(crate) data: Vec<u8>,
    pub(crate) trailers: Headers,
    pub(crate) used: usize,
}

/// The prefixes of `wire` whose lengths are multiples of `step`, and then all of `wire`.
fn list_prefixes(wire: &[u8], step: usize) -> impl Iterator<Item = &[u8]> {
    (0..wire.len())
        .step_by(step)
        .chain([wire.len()])
        .map(|end| &wire[..end])
}

fn decode_request_in_steps(
    wire: &[u8],
    limits: Limits,
    step: usize,
) -> Outcome<Decoded<RequestHead>> {
    let mut decoder = RequestDecoder::new(limits);
    for input in list_prefixes(wire, step) {
        if let Step::Done { value, used } = decoder.decode(input)? {
            let RequestView {
                framing,
                keep_alive,
                expects_continue,
                upgrade,
                ..
            } = value;
            let (target, headers) = (value.target().to_owned(), format!("{:?}", value.headers()));
            let head = value.into_owned();
            assert_eq!(
                (&*target, headers),
                (head.target(), format!("{:?}", head.headers()))
            );
            return Ok(Some(Decoded {
                head,
                framing,
                keep_alive,
                expects_continue,
                upgrade,
                used,
            }));
        }
    }
    Ok(None)
}

fn decode_response_in_steps(
    wire: &[u8],
    method: &Method,
    limits: Limits,
    step: usize,
) -> Outcome<Decoded<ResponseHead>> {
    let mut decoder = ResponseDecoder::new(limits);
    for input in list_prefixes(wire, step) {
        if let Step::Done { value, used } = decoder.decode(input, method)? {
            let ResponseView {
                framing,
                keep_alive,
                upgrade,
                ..
            } = value;
            let headers = format!("{:?}", value.headers());
            let head = value.into_owned();
            assert_eq!(headers, format!("{:?}", head.headers));
            return Ok(Some(Decoded {
                head,
                framing,
                keep_alive,
                expects_continue: false,
                upgrade,
                used,
            }));
        }
    }
    Ok(None)
}

fn decode_body_in_steps(wire: &[u8], mut decoder: BodyDecoder, step: usize) -> Outcome<Body> {
    let mut body = Body::default();
    for received in list_prefixes(wire, step) {
        loop {
            let input = &received[body.used..];
            let (used, body_step) = decoder.decode(input)?;
            body.used += used;
            match body_step {
                BodyStep::Data(range) => {
                    assert!(!range.is_empty() && range.end == used);
                    body.data.extend_from_slice(&input[range]);
                }
                BodyStep::NeedMore => break assert_eq!(used, input.len()),
                BodyStep::End(trailers) => return Ok(Some(Body { trailers, ..body })),
            }
        }
    }
    Ok(decoder.finish().ok().map(|()| body))
}

/// Decodes unsplit, byte by byte and in other steps, and checks that all agree.
fn decode_at_all_splits<T: PartialEq + std::fmt::Debug>(
    wire: &[u8],
    decode: impl Fn(usize) -> T,
) -> T {
    let unsplit = decode(usize::MAX);
    for step in [1, 7, wire.len() / 2 + 1] {
        assert_eq!(
            decode(step),
            unsplit,
            "in steps of {step}: {}",
            wire.escape_ascii()
        );
    }
    unsplit
}

pub(crate) fn decode_request(wire: &[u8], limits: Limits) -> Outcome<Decoded<RequestHead>> {
    decode_at_all_splits(wire, |step| decode_request_in_steps(wire, limits, step))
}

pub(crate) fn decode_response(
    wire: &[u8],
    method: &Method,
    limits: Limits,
) -> Outcome<Decoded<ResponseHead>> {
    decode_at_all_splits(wire, |step| {
        decode_response_in_steps(wire, method, limits, step)
    })
}

pub(crate) fn decode_body(wire: &[u8], framing: Framing, limits: Limits) -> Outcome<Body> {
    decode_at_all_splits(wire, |step| {
        decode_body_in_steps(wire, BodyDecoder::new(framing, limits), step)
    })
}

pub(crate) fn decode_response_body(wire: &[u8], framing: Framing, limits: Limits) -> Outcome<Body> {
    decode_at_all_splits(wire, |step| {
        decode_body_in_steps(wire, BodyDecoder::for_response(framing, limits), step)
    })
}
