//! Reading server-sent events.

use std::time::Duration;

use wf_proto_http::{Body, Client, EventReader};

use crate::support::*;

const STREAM: &str = "\u{feff}data: one\n\n\
    : a comment\r\nretry: 250\r\nretry: +1\r\nevent: unused\r\n\r\n\
    event: tick\rid: 7\rdata:  é\rdata\rdata:a: b\rDATA: x\r\r\
    data\nid: a\0b\n\n\
    id: 8\n\n\
    id: 9\ndata: truncated\n";

fn create_reader(chunks: std::slice::Chunks<'static, u8>) -> EventReader {
    let (sender, body) = Body::channel();
    chunks.for_each(|chunk| wait(sender.send(chunk)).unwrap());
    sender.finish();
    EventReader::new(body)
}

#[test]
fn events_are_read_by_the_standard_however_they_are_split() {
    for size in 1..=STREAM.len() {
        let mut reader = create_reader(STREAM.as_bytes().chunks(size));
        for expected in [
            ("message", "one", None),
            ("tick", " é\n\na: b", Some("7")),
            ("message", "", None),
        ] {
            let event = wait(reader.next()).unwrap().unwrap();
            assert_eq!((&*event.name, &*event.data, event.id.as_deref()), expected);
        }
        assert_eq!(reader.last_id(), Some("7"));
        assert_eq!(wait(reader.next()).unwrap(), None);
        assert_eq!(reader.last_id(), Some("8"));
        assert_eq!(reader.retry(), Some(Duration::from_millis(250)));
    }
}

#[test]
fn neither_a_line_nor_an_event_grows_past_the_limit() {
    for text in [
        "data: a line with no end",
        "data:1234\ndata:1234\ndata:1234\n",
    ] {
        let mut reader = create_reader(text.as_bytes().chunks(3)).max_event_bytes(16);
        assert_contains(
            wait(reader.next()).unwrap_err(),
            "16 bytes (`max_event_bytes`)",
        );
    }
}

#[test]
fn a_complete_event_is_returned_immediately_and_truncation_is_an_error() {
    let (_runtime, server, client) = (TestRuntime::new(1), MockServer::bind(), Client::new());
    let reader = spawn_task(client.get(server.url("/")).events());
    let mut peer = server.accept();
    let head = CHUNKED.replace(
        "OK",
        "OK\r\nContent-Type: Text/Event-Stream ; charset=utf-8",
    );
    assert_contains(peer.respond(head), "Accept: text/event-stream\r\n");
    let mut reader = reader.wait().unwrap();
    peer.send("8\r\ndata:a\r\r\r\n");
    assert_eq!(wait(reader.next()).unwrap().unwrap().data, "a");
    drop(peer);
    wait(reader.next()).unwrap_err();
}

#[test]
fn only_a_success_of_the_right_type_has_events() {
    let (_runtime, server, client) = (TestRuntime::new(1), MockServer::bind(), Client::new());
    let mut peer = server.open_idle_connection(&client);
    let mut fetch_events = |raw_response: &str| {
        let reader = spawn_task(client.get(server.url("/")).events());
        peer.respond(raw_response);
        reader.wait()
    };
    assert_contains(fetch_events(OK).unwrap_err(), "text/event-stream");
    assert_contains(fetch_events(&OK.replace("200", "404")).unwrap_err(), "404");
    let mut empty_reader = fetch_events("HTTP/1.1 204 \r\n\r\n").unwrap();
    assert_eq!(wait(empty_reader.next()).unwrap(), None);
}

#[test]
fn an_event_stream_that_is_not_decompressed_is_an_error() {
    let (_runtime, server) = (TestRuntime::new(1), MockServer::bind());
    let fetch = Client::new().get(server.url("/"));
    let reader = spawn_task(fetch.header("Accept-Encoding", "gzip").events());
    let head =
        "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Encoding: gzip\r\n\r\n";
    let body = crate::compression::compress("gzip", b"data: a\n\n");
    drop(server.respond([head.as_bytes(), &body].concat()));
    assert_contains(reader.wait().unwrap_err(), "Content-Encoding \"gzip\"");
}
