//! Fuzzes the server's decoding of client packets: the handshake or commands.
//!
//! No authentication response matches a password that the input cannot contain, and commands and
//! parameters round-trip through the client's encoder.
#![no_main]

use wf_proto_mysql::codec::{
    Bindings, Command, Framer, ServerLogin, ServerStep, encode_params, sql,
};

/// Large enough that only the allocation check detects preallocation of a declared length.
const PAYLOAD_LIMIT: usize = 1 << 30;

libfuzzer_sys::fuzz_target!(
    |data: &[u8]| wf_fuzz::run_with_linear_memory(data, 256, || check_input(data))
);

fn check_input(data: &[u8]) {
    match data.split_first() {
        Some((0, wire)) => check_login(wire),
        Some((&mode, wire)) => check_commands(wire, Bindings::new(u16::from(mode - 1))),
        None => {}
    }
}

fn check_login(mut wire: &[u8]) {
    let (mut framer, mut out) = (Framer::new(PAYLOAD_LIMIT), Vec::new());
    let mut login = ServerLogin::greet("8.0.0", 1, [7; 20], true, &mut framer, &mut out);
    while let Ok((used, Some(payload))) = framer.read(wire) {
        let payload = payload.to_vec();
        wire = &wire[used..];
        match login.handle(&payload, &mut framer, &mut out) {
            Ok(ServerStep::Authenticate(login_request)) => {
                // The password is derived from the payload, so the fuzzer cannot discover it by
                // tracing comparisons.
                return assert!(!login_request.proof.matches(&[&payload[..], b"!"].concat()));
            }
            Ok(_) => {}
            Err(_) => return,
        }
    }
}

fn check_commands(mut wire: &[u8], mut bindings: Bindings) {
    while let Ok((used, Some(payload))) = Framer::new(PAYLOAD_LIMIT).read(wire) {
        let Ok(command) = Command::decode(payload) else {
            return;
        };
        let mut reencoded = Vec::new();
        command.encode(&mut Framer::new(0), &mut reencoded);
        assert_eq!(Command::decode(&reencoded[4..]), Ok(command));
        match command {
            Command::Query(text) | Command::Prepare(text) => {
                assert!(
                    sql::count_placeholders(text)
                        <= text.iter().filter(|&&byte| byte == b'?').count()
                );
                assert_eq!(
                    sql::analyze_effects(&[b" /**/ ", text].concat()),
                    sql::analyze_effects(text)
                );
            }
            Command::LongData(_, param, data) => drop(bindings.append(param, data)),
            Command::Execute(_, params) => {
                if let Ok(values) = bindings.decode(params) {
                    let mut encoded = Vec::new();
                    encode_params(&values, &mut encoded);
                    let decoded = Bindings::new(values.len() as u16).decode(&encoded).unwrap();
                    assert_eq!(format!("{decoded:?}"), format!("{values:?}"));
                }
            }
            _ => {}
        }
        wire = &wire[used..];
    }
}
