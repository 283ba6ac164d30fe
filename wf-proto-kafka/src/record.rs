//! The record that a producer sends, and the key partitioner.

/// A record to send. It borrows its fields, which are copied into a batch.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub(crate) topic: &'a str,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) headers: &'a [(&'a str, &'a [u8])],
    pub(crate) partition: Option<i32>,
    pub(crate) time: Option<i64>,
}

impl<'a> Record<'a> {
    /// Creates a record with `value` for `topic`. Records without a key fill one batch per
    /// partition in rotation.
    pub fn new(topic: &'a str, value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self {
            topic,
            key: None,
            value: Some(value.as_ref()),
            headers: &[],
            partition: None,
            time: None,
        }
    }

    /// Creates a record without a value, which deletes `key` from a compacted topic.
    pub fn tombstone(topic: &'a str, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        let keyed = Self::new(topic, "").key(key);
        Self {
            value: None,
            ..keyed
        }
    }

    /// Sets the key, which selects the partition through [`partition_for`].
    pub fn key(mut self, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.key = Some(key.as_ref());
        self
    }

    /// Sets the headers. A name may repeat.
    pub fn headers(mut self, headers: &'a [(&'a str, &'a [u8])]) -> Self {
        self.headers = headers;
        self
    }

    /// Sets the partition explicitly, overriding the key.
    pub fn partition(mut self, index: i32) -> Self {
        self.partition = Some(index);
        self
    }

    /// Sets the timestamp in milliseconds since the Unix epoch. Default: the time of enqueueing.
    pub fn timestamp(mut self, milliseconds: i64) -> Self {
        self.time = Some(milliseconds);
        self
    }
}

/// Returns the partition of `key` in a topic with `partitions` partitions. It uses MurmurHash2, as
/// the Java client does.
///
/// # Panics
///
/// If `partitions` is 0.
#[inline]
pub fn partition_for(key: &[u8], partitions: u32) -> i32 {
    const SEED: u32 = 0x9747_b28c;
    const M: u32 = 0x5bd1_e995;

    let (words, tail) = key.as_chunks();
    let mut hash = words.iter().fold(SEED ^ key.len() as u32, |hash, word| {
        let word = u32::from_le_bytes(*word).wrapping_mul(M);
        hash.wrapping_mul(M) ^ (word ^ word >> 24).wrapping_mul(M)
    });
    if !tail.is_empty() {
        let rest = tail
            .iter()
            .rfold(0, |rest, &byte| rest << 8 | u32::from(byte));
        hash = (hash ^ rest).wrapping_mul(M);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(M);
    (((hash ^ hash >> 15) & 0x7fff_ffff) % partitions) as i32
}
