//! Counts how many times the servers in this process have executed each text of a [`Payload`].

use std::collections::HashMap;
use std::sync::{Mutex, OnceLock};

use crate::payload::{PADDING, Payload, TEXT_LEN, is_payload_text};

/// Unset until [`enable`] is called, because entries are never removed.
static COUNTS: OnceLock<Mutex<HashMap<String, usize>>> = OnceLock::new();

/// Starts recording executions.
pub fn enable() {
    COUNTS.get_or_init(Mutex::default);
}

/// Returns the execution count of `text`.
pub fn get_count(text: &str) -> usize {
    let counts = COUNTS.get().map(|counts| counts.lock().unwrap());
    counts
        .and_then(|counts| counts.get(text).copied())
        .unwrap_or(0)
}

/// Returns the execution count of each text of `payload`.
pub fn get_counts(payload: &Payload) -> [usize; 3] {
    payload
        .0
        .each_ref()
        .map(|text| get_count(&text[..TEXT_LEN]))
}

/// Returns the executed requests that match no payload, such as truncated ones.
pub fn list_partial_requests() -> Vec<String> {
    let counts = COUNTS.get().map(|counts| counts.lock().unwrap());
    let texts = counts.iter().flat_map(|counts| counts.keys());
    let unmatched = texts.filter(|text| !is_payload_text(text.as_bytes()));
    unmatched.map(|text| format!("{text:.60}")).collect()
}

/// Records a request that contains one text or all three.
pub(crate) fn record_request(request: &str) {
    let Some(counts) = COUNTS.get() else { return };
    let is_large = request.len() > 3 * TEXT_LEN;
    let unpadded = is_large.then(|| request.strip_suffix(&*PADDING)).flatten();
    let request = unpadded.unwrap_or(request);
    let mut counts = counts.lock().unwrap();
    let mut increment_count = |text: &str| *counts.entry(text.into()).or_default() += 1;
    if request.len() == 3 * TEXT_LEN {
        (0..3).for_each(|index| increment_count(&request[index * TEXT_LEN..][..TEXT_LEN]));
    } else {
        increment_count(request);
    }
}

/// Records every payload text that occurs in `bytes`.
pub(crate) fn record_embedded_texts(bytes: &[u8]) {
    for text in bytes
        .windows(TEXT_LEN)
        .filter(|window| is_payload_text(window))
    {
        record_request(&String::from_utf8_lossy(text));
    }
}
