//! Fuzzes the DNS message decoder. The invariants are shared with wf-dns's property tests, and
//! hickory-proto is the reference decoder.
#![no_main]

#[path = "../../wf-dns/tests/dns/invariants.rs"]
mod invariants;

libfuzzer_sys::fuzz_target!(
    |bytes: &[u8]| wf_fuzz::run_with_linear_memory(bytes, 1024, || check_input(bytes))
);

fn check_input(bytes: &[u8]) {
    invariants::check_message(bytes);
    let wf_message = wf_dns::Message::decode(bytes);
    let (Ok(wf_message), Ok(peer_message)) =
        (wf_message, hickory_proto::op::Message::from_vec(bytes))
    else {
        return;
    };
    assert_eq!(wf_message.answers.len(), peer_message.answers.len());
    for (wf_record, peer_record) in wf_message.answers.iter().zip(&peer_message.answers) {
        assert!(wf_record.name.labels().eq(peer_record.name.iter()));
        assert_eq!(wf_record.kind().0, u16::from(peer_record.record_type()));
        assert!(wf_record.ip().is_none() || wf_record.ip() == peer_record.data.ip_addr());
    }
}
