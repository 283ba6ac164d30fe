//! Naming the request that a poller is running, for the watchdog.

use std::pin::Pin;
use std::task::{Context, Poll};

use crate::local;
use crate::watchdog::{LABEL_WORDS, OPERATION_WORDS};

/// Identifies a request in the warning about a blocked poller. It is stored inline, so creating
/// one does not allocate. It must contain no secret.
#[derive(Clone, Copy, Debug)]
pub struct RequestLabel([u64; LABEL_WORDS]);

impl RequestLabel {
    /// Creates a label from the first 16 bytes of `operation` and the first 80 bytes of `subject`.
    #[inline(always)]
    pub fn new(operation: &[u8], subject: &[u8]) -> Self {
        let mut words = [0; LABEL_WORDS];
        let (operation_words, subject_words) = words.split_at_mut(OPERATION_WORDS);
        pack_words(operation, operation_words);
        pack_words(subject, subject_words);
        Self(words)
    }

    /// Publishes this label to the watchdog during every poll of `future`.
    #[inline]
    pub fn attach<F: Future>(self, future: F) -> Labeled<F> {
        Labeled {
            label: self,
            future,
        }
    }
}

/// Packs `bytes` into `words` in little-endian order. For a short text, this is faster than `memcpy`.
#[inline(always)]
fn pack_words(mut bytes: &[u8], words: &mut [u64]) {
    for word in words {
        let Some((chunk, rest)) = bytes.split_first_chunk() else {
            *word = (bytes.iter()).rfold(0, |packed, &byte| packed << 8 | u64::from(byte));
            return;
        };
        *word = u64::from_le_bytes(*chunk);
        bytes = rest;
    }
}

pin_project_lite::pin_project! {
    /// The future of [`RequestLabel::attach`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless awaited"]
    pub struct Labeled<F> {
        label: RequestLabel,
        #[pin]
        future: F,
    }
}

impl<F: Future> Future for Labeled<F> {
    type Output = F::Output;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        local::with(|local| local.heartbeat.set_label(&this.label.0));
        scopeguard::defer! {
            local::with(|local| local.heartbeat.clear_label());
        }
        this.future.poll(cx)
    }
}
