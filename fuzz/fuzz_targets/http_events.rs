//! Fuzzes the server-sent events reader.
#![no_main]

use std::time::Duration;

use wf_fuzz::poll_once;
use wf_proto_http::{Body, EventReader, ReceivedEvent};

type ReadResult = (Vec<ReceivedEvent>, Option<String>, Option<Duration>);

fn read_events(bytes: &[u8], chunk_size: usize) -> ReadResult {
    let (sender, body) = Body::channel();
    let (mut reader, mut events) = (
        EventReader::new(body).max_event_bytes(usize::MAX),
        Vec::new(),
    );
    for chunk in bytes.chunks(chunk_size) {
        poll_once(sender.send(chunk.to_vec())).unwrap().unwrap();
        while let Some(event) = poll_once(reader.next()) {
            events.push(event.unwrap().unwrap());
        }
    }
    (events, reader.last_id().map(Into::into), reader.retry())
}

libfuzzer_sys::fuzz_target!(
    |bytes: &[u8]| wf_fuzz::run_with_linear_memory(bytes, 256, || check_input(bytes))
);

fn check_input(bytes: &[u8]) {
    let unsplit = read_events(bytes, usize::MAX);
    assert_eq!(read_events(bytes, 1), unsplit);
    assert_eq!(read_events(bytes, 5), unsplit);

    let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
    assert_eq!(
        read_events(text.replace('\r', "\n").as_bytes(), usize::MAX),
        unsplit
    );

    let mut encoded = String::new();
    for event in &unsplit.0 {
        encoded.extend(["event: ", &event.name, "\n"]);
        encoded.extend(event.id.iter().flat_map(|id| ["id: ", id, "\n"]));
        encoded.extend(
            event
                .data
                .split('\n')
                .flat_map(|line| ["data: ", line, "\n"]),
        );
        encoded.push('\n');
    }
    assert_eq!(read_events(encoded.as_bytes(), usize::MAX).0, unsplit.0);
}
