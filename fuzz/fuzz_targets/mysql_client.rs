//! Fuzzes the client's decoding of server packets: the handshake or responses.
//!
//! The password is never sent in cleartext, the result is independent of split points, and a
//! decoded binary row round-trips through the server's encoder.
#![no_main]

use wf_proto_mysql::codec::{
    ClientLogin, Credentials, Event, Expect, Framer, LoginPolicy, LoginStep, ReplyDecoder,
};
use wf_proto_mysql::{DateTime, ResultSet};

const PASSWORD: &[u8] = b"correct horse battery";

/// Large enough that only the allocation check detects preallocation of a declared length.
const PAYLOAD_LIMIT: usize = 1 << 30;

libfuzzer_sys::fuzz_target!(
    |data: &[u8]| wf_fuzz::run_with_linear_memory(data, 256, || check_input(data))
);

fn check_input(data: &[u8]) {
    let Some((&mode, wire)) = data.split_first() else {
        return;
    };
    match mode & 3 {
        0 => check_login(wire),
        _ => assert_eq!(
            decode_responses(mode, wire, wire.len() + 1),
            decode_responses(mode, wire, 1 + usize::from(mode >> 3))
        ),
    }
}

fn check_login(mut wire: &[u8]) {
    let mut login = ClientLogin::new(Credentials::new("user", PASSWORD), LoginPolicy::default());
    let (mut framer, mut out) = (Framer::new(PAYLOAD_LIMIT), Vec::new());
    while let Ok((used, Some(payload))) = framer.read(wire) {
        let payload = payload.to_vec();
        wire = &wire[used..];
        if login.handle(&payload, &mut framer, &mut out) != Ok(LoginStep::Continue) {
            break;
        }
    }
    assert!(!out.windows(PASSWORD.len()).any(|bytes| bytes == PASSWORD));
}

fn decode_responses(mode: u8, wire: &[u8], read_size: usize) -> Vec<String> {
    let expect = [Expect::Text, Expect::Binary, Expect::Prepared][usize::from(mode & 3) - 1];
    let mut decoder = ReplyDecoder::new(mode & 4 != 0).omitting_columns(mode & 128 != 0);
    let mut framer = Framer::new(PAYLOAD_LIMIT);
    let (mut events, mut start, mut columns) = (Vec::new(), 0, Default::default());
    for end in (read_size..wire.len())
        .step_by(read_size)
        .chain([wire.len()])
    {
        loop {
            if decoder.is_idle() {
                decoder.expect(expect);
            }
            let Ok((used, payload)) = framer.read(&wire[start..end]) else {
                return events;
            };
            start += used;
            let Some(payload) = payload else { break };
            match decoder.handle(payload) {
                Err(_) => return events,
                Ok(Event::Columns(new_columns)) => columns = new_columns,
                Ok(Event::Row) => events.push(check_row(&columns, payload)),
                Ok(event) => events.push(format!("{event:?}")),
            }
        }
    }
    events
}

fn check_row(columns: &wf_proto_mysql::Columns, payload: &[u8]) -> String {
    let mut set = ResultSet::new(columns.clone());
    set.push_payload(payload);
    let row = set.rows().next().unwrap();
    let values = row.values();
    for (index, value) in values.iter().flatten().enumerate() {
        assert_eq!(
            format!("{value:?}"),
            format!("{:?}", row.value(index).unwrap())
        );
        if let Ok(byte_value) = row.get::<u8>(index) {
            assert_eq!(row.get::<i128>(index), Ok(byte_value.into()));
        }
        let _ = (
            row.get::<f32>(index),
            row.get::<String>(index),
            row.get::<DateTime>(index),
        );
    }
    let formatted = format!("{values:?}");
    let mut copy = ResultSet::new(columns.clone());
    if columns.is_binary() && values.is_ok_and(|values| copy.push(values).is_ok()) {
        assert_eq!(
            format!("{:?}", copy.rows().next().unwrap().values()),
            formatted
        );
    }
    formatted
}
