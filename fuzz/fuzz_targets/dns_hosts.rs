//! Fuzzes the hosts file parser. The invariants are shared with wf-dns's property tests.
#![no_main]

#[path = "../../wf-dns/tests/dns/invariants.rs"]
mod invariants;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    wf_fuzz::run_with_linear_memory(bytes, 512, || invariants::check_hosts(&text));
});
