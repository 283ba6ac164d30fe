//! The consistent-hash ring, with the same points as nginx's.
//!
//! A member's points depend only on its own address and weight, so adding, removing or reordering
//! other members never moves a key between two remaining members.

use alloc::vec;
use alloc::vec::Vec;

use crate::{Member, UpstreamError};

const POINTS_PER_WEIGHT: u64 = 160;
/// The maximum total weight, at which the ring occupies about 100 MB.
const MAX_TOTAL_WEIGHT: u64 = 1 << 16;

#[derive(Debug, Default)]
pub(super) struct Ring {
    /// The hash and member index of each point, sorted by hash.
    points: Vec<(u32, u32)>,
    /// For each value of a hash's top bits, the index of the first point at or after it.
    bucket_starts: Vec<u32>,
    shift: u32,
}

impl Ring {
    pub(super) fn new(weights: &[(u32, u64)], members: &[Member]) -> Result<Self, UpstreamError> {
        let total = check_total_weight(weights)?;
        let mut unsorted = Vec::with_capacity((total * POINTS_PER_WEIGHT) as usize);
        let address = |index: u32| &*members[index as usize].address;
        for &(index, weight) in weights {
            let hashes = point_hashes(address(index)).take((weight * POINTS_PER_WEIGHT) as usize);
            unsorted.extend(hashes.map(|hash| (hash, index)));
        }
        // Counting sort on the top bits, with two to four points per bucket.
        let bits = (unsorted.len() / 2).max(2).ilog2();
        let (shift, mut bucket_starts) = (32 - bits, vec![0u32; 1 << bits]);
        for (hash, _) in &unsorted {
            bucket_starts[(hash >> shift) as usize] += 1;
        }
        for bucket in 1..bucket_starts.len() {
            bucket_starts[bucket] += bucket_starts[bucket - 1];
        }
        let mut points = vec![(0, 0); unsorted.len()];
        for point in unsorted {
            let start = &mut bucket_starts[(point.0 >> shift) as usize];
            *start -= 1;
            points[*start as usize] = point;
        }
        for run in points.chunk_by_mut(|a, b| a.0 >> shift == b.0 >> shift) {
            run.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| address(a.1).cmp(address(b.1))));
        }
        Ok(Self {
            points,
            bucket_starts,
            shift,
        })
    }

    pub(super) fn len(&self) -> usize {
        self.points.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.points.is_empty()
    }

    /// Advances `point`, or initializes it from the hash of `key`, and returns its member index.
    #[inline]
    pub(super) fn next_member(&self, point: &mut Option<usize>, key: &[u8]) -> usize {
        let position = point.map_or_else(
            || self.find_point(crc32fast::hash(key)),
            |position| position + 1,
        );
        let position = *point.insert(if position == self.points.len() {
            0
        } else {
            position
        });
        self.points[position].1 as usize
    }

    #[inline]
    fn find_point(&self, hash: u32) -> usize {
        let mut position = self.bucket_starts[(hash >> self.shift) as usize] as usize;
        let is_before = |point: &&(u32, u32)| point.0 < hash;
        // Counting a fixed-size chunk avoids an unpredictable branch.
        if let Some(chunk) = self.points[position..].first_chunk::<6>() {
            position += chunk.iter().filter(is_before).count();
        }
        position + self.points[position..].iter().take_while(is_before).count()
    }
}

/// Yields the point hashes for `address`: each is the CRC-32 of the host, a zero byte, the port and
/// the previous hash.
fn point_hashes(address: &str) -> impl Iterator<Item = u32> {
    let (host, port) = split_host_port(address);
    let mut base = crc32fast::Hasher::new();
    for part in [host, "\0", port] {
        base.update(part.as_bytes());
    }
    let next = move |previous: &u32| {
        let mut hasher = base.clone();
        hasher.update(&previous.to_le_bytes());
        Some(hasher.finalize())
    };
    core::iter::successors(next(&0), next)
}

/// Splits `address` into the host and port that nginx hashes.
fn split_host_port(address: &str) -> (&str, &str) {
    if let Some(path) = address.strip_prefix("unix:") {
        return (path, "");
    }
    let address = address
        .split_once("://")
        .map_or(address, |(_, remainder)| remainder);
    let is_port = |(_, port): &(&str, &str)| port.bytes().all(|byte| byte.is_ascii_digit());
    address
        .rsplit_once(':')
        .filter(is_port)
        .unwrap_or((address, ""))
}

/// Returns the sum of `weights`, or an error if it exceeds [`MAX_TOTAL_WEIGHT`].
pub(super) fn check_total_weight(weights: &[(u32, u64)]) -> Result<u64, UpstreamError> {
    let total = weights.iter().map(|(_, weight)| weight).sum();
    if total > MAX_TOTAL_WEIGHT {
        return Err(UpstreamError::RingWeightExceeded {
            total,
            limit: MAX_TOTAL_WEIGHT,
        });
    }
    Ok(total)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_total_weight_limit_is_65_536() {
        assert_eq!(
            check_total_weight(&[(0, 65_535), (1, 1)]).ok(),
            Some(65_536)
        );
        assert!(check_total_weight(&[(0, 65_535), (1, 2)]).is_err());
    }
}
