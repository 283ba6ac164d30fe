//! The text of a resolv.conf file. wf-dns's property tests share the checks.
#![no_main]

#[path = "../../wf-dns/tests/dns/invariants.rs"]
mod invariants;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    wf_fuzz::in_proportion(bytes, 256, || invariants::check_resolv_conf(&text));
});
