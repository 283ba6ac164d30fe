//! The unique payload of a call.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

/// Length of every text. It is fixed so that all calls have their bytes at the same offsets.
pub(crate) const TEXT_LEN: usize = 15;

/// Padding that exceeds the socket buffers, so that a stalled sender has unsent bytes.
pub(crate) static PADDING: LazyLock<String> = LazyLock::new(|| "x".repeat(6 << 20));

/// Three texts that are unique to one call. The expected response is their concatenation.
#[derive(Clone, Debug)]
pub struct Payload(pub [String; 3]);

impl Payload {
    /// Returns a new payload without padding.
    pub fn small() -> Self {
        static NEXT_CALL_ID: AtomicU64 = AtomicU64::new(0);
        let call_id = NEXT_CALL_ID.fetch_add(1, Ordering::Relaxed);
        Self(['a', 'b', 'c'].map(|suffix| format!("t{call_id:012}-{suffix}")))
    }

    /// Returns a new payload with 6 MiB of padding after the last text.
    pub fn large() -> Self {
        let mut payload = Self::small();
        payload.0[2] += &PADDING;
        payload
    }

    /// Returns the concatenation of the texts, which is the expected response.
    pub fn concat(&self) -> String {
        self.0.concat()
    }
}

/// Returns whether `bytes` is exactly one text of a [`Payload`].
pub(crate) fn is_payload_text(bytes: &[u8]) -> bool {
    let [b't', call_id @ .., b'-', b'a'..=b'c'] = bytes else {
        return false;
    };
    bytes.len() == TEXT_LEN && call_id.iter().all(u8::is_ascii_digit)
}
