//! Fuzzes URI parsing and resolution. The first line is the base URI, and the remainder is the
//! reference. The invariants are shared with wf-uri's property tests.
#![no_main]

#[path = "../../wf-uri/tests/uri/invariants.rs"]
mod invariants;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (base, reference) = text.split_once('\n').unwrap_or((text, ""));
    wf_fuzz::run_with_linear_memory(text.as_bytes(), 64, || invariants::check(base, reference));
});
