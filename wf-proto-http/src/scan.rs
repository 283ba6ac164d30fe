//! Finds where a run of ordinary bytes ends, many bytes at a time.
//!
//! This is the crate's only unsafe code. It forms no pointers: vectors are made from arrays
//! that safe code has sliced from the input. `Run::ends_at` is the definition; the vector code
//! must agree with it on every byte.

#![allow(unsafe_code)]

/// The bytes that are common in one part of a head. The caller validates the byte that ends a run.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Run {
    /// Letters, digits, `-` and `.`: most header names and hosts.
    Name,
    /// Visible ASCII.
    Target,
    /// Anything but a control byte.
    Line,
}

impl Run {
    /// The index of the first byte from `start` on that is not in the run, else `input.len()`.
    #[inline(always)]
    pub(crate) fn end(self, input: &[u8], start: usize) -> usize {
        cfg_select! {
            all(target_arch = "x86_64", target_feature = "sse2") => { x86::end(self, input, start) }
            _ => { self.find_end_portable(input, start) }
        }
    }

    #[inline(always)]
    fn ends_at(self, byte: u8) -> bool {
        match self {
            Self::Name => !(byte.is_ascii_alphanumeric() | (byte == b'-') | (byte == b'.')),
            Self::Target => !byte.is_ascii_graphic(),
            Self::Line => byte.is_ascii_control(),
        }
    }

    #[inline]
    fn find_end_portable(self, input: &[u8], start: usize) -> usize {
        let rest = input.get(start..).unwrap_or_default();
        // With no early exit inside a group, the compiler tests it as a whole.
        let has_no_end_byte =
            |group: &&[u8; 16]| !group.iter().fold(false, |end, &b| end | self.ends_at(b));
        let skipped = 16
            * rest
                .as_chunks()
                .0
                .iter()
                .take_while(has_no_end_byte)
                .count();
        let position = rest[skipped..].iter().position(|&byte| self.ends_at(byte));
        position.map_or(input.len(), |index| start + skipped + index)
    }
}

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
mod x86 {
    use core::arch::x86_64::*;
    use core::mem::transmute;

    use super::Run;

    /// Most lines are shorter than this, and would not gain from a call to the AVX2 loop.
    const SHORT_LINE_BYTES: usize = 128;

    #[inline(always)]
    pub(super) fn end(run: Run, input: &[u8], start: usize) -> usize {
        let mut offset = start;
        if let Run::Line = run {
            while let Some(bytes) = input.get(offset..).and_then(<[u8]>::first_chunk::<32>) {
                let halves = bytes.as_chunks().0;
                let end_mask =
                    compute_end_mask(run, &halves[0]) | compute_end_mask(run, &halves[1]) << 16;
                if end_mask != 0 {
                    return offset + end_mask.trailing_zeros() as usize;
                }
                offset += 32;
                if offset - start == SHORT_LINE_BYTES {
                    offset += skip_wide(&input[offset..]);
                }
            }
        }
        while let Some(bytes) = input.get(offset..).and_then(<[u8]>::first_chunk) {
            let end_mask = compute_end_mask(run, bytes);
            if end_mask != 0 {
                return offset + end_mask.trailing_zeros() as usize;
            }
            offset += 16;
        }
        // Under 16 bytes remain: take the input's last 16, and shift out those before `offset`.
        let Some(last) = input.last_chunk() else {
            return find_end_in_short_input(run, input, offset);
        };
        let remaining = input.len().saturating_sub(offset);
        let end_mask = (compute_end_mask(run, last) | 1 << 16) >> (16 - remaining);
        input.len() - remaining + end_mask.trailing_zeros() as usize
    }

    #[cold]
    fn find_end_in_short_input(run: Run, input: &[u8], start: usize) -> usize {
        run.find_end_portable(input, start)
    }

    /// One bit for each byte that ends the run.
    #[inline(always)]
    fn compute_end_mask(run: Run, bytes: &[u8; 16]) -> u32 {
        // SAFETY: any 16 bytes are a valid vector.
        let bytes = unsafe { transmute::<[u8; 16], __m128i>(*bytes) };
        // SAFETY: this module is compiled only for targets that have SSE2.
        unsafe { compute_end_mask_sse2(run, bytes) }
    }

    #[inline]
    #[target_feature(enable = "sse2")]
    fn compute_end_mask_sse2(run: Run, bytes: __m128i) -> u32 {
        let splat = |byte: u8| _mm_set1_epi8(byte as i8);
        // Moves `low` to -128, so that one signed comparison tests both bounds.
        let is_in_range = |bytes, low: u8, high: u8| {
            let shifted = _mm_add_epi8(bytes, splat(128 - low));
            _mm_cmplt_epi8(shifted, splat(129 + (high - low)))
        };
        let mask = |match_mask| _mm_movemask_epi8(match_mask) as u32;
        match run {
            Run::Name => {
                let letters = is_in_range(_mm_or_si128(bytes, splat(0x20)), b'a', b'z');
                let others = _mm_or_si128(
                    is_in_range(bytes, b'0', b'9'),
                    is_in_range(bytes, b'-', b'.'),
                );
                mask(_mm_or_si128(letters, others)) ^ 0xffff
            }
            Run::Target => mask(is_in_range(bytes, b'!', b'~')) ^ 0xffff,
            Run::Line => mask(_mm_or_si128(
                is_in_range(bytes, 0, 0x1f),
                _mm_cmpeq_epi8(bytes, splat(0x7f)),
            )),
        }
    }

    /// The length of a prefix of `input` that contains no control byte.
    #[inline]
    fn skip_wide(input: &[u8]) -> usize {
        let has_avx2 = cfg_select! {
            feature = "std" => { std::is_x86_feature_detected!("avx2") }
            _ => { cfg!(target_feature = "avx2") }
        };
        if has_avx2 {
            // SAFETY: the CPU has AVX2.
            unsafe { skip_avx2(input) }
        } else {
            0
        }
    }

    #[target_feature(enable = "avx2")]
    fn skip_avx2(input: &[u8]) -> usize {
        let mut skipped = 0;
        for group in input.as_chunks::<128>().0 {
            // SAFETY: any 128 bytes are four valid vectors.
            let vectors = unsafe { transmute::<[u8; 128], [__m256i; 4]>(*group) };
            let mut minimum = _mm256_set1_epi8(-1);
            let mut match_mask = _mm256_setzero_si256();
            for bytes in vectors {
                minimum = _mm256_min_epu8(minimum, bytes);
                match_mask =
                    _mm256_or_si256(match_mask, _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(0x7f)));
            }
            let low = _mm256_cmpeq_epi8(_mm256_min_epu8(minimum, _mm256_set1_epi8(0x1f)), minimum);
            if _mm256_movemask_epi8(_mm256_or_si256(match_mask, low)) != 0 {
                break;
            }
            skipped += 128;
        }
        skipped
    }
}

#[cfg(test)]
mod tests {
    use super::Run;

    #[test]
    fn every_byte_in_every_lane_agrees_with_the_definition() {
        for run in [Run::Name, Run::Target, Run::Line] {
            for (length, step) in [(7, 1), (16, 1), (53, 1), (430, 31)] {
                let mut input = std::vec![b'a'; length];
                for offset in (0..length).step_by(step) {
                    for byte in 0..=255 {
                        input[offset] = byte;
                        let expected = if run.ends_at(byte) { offset } else { length };
                        assert_eq!(
                            run.end(&input, offset % 3),
                            expected,
                            "{run:?} {byte} at index {offset}"
                        );
                        assert_eq!(run.find_end_portable(&input, offset % 3), expected);
                        assert_eq!(run.end(&input, offset + 1), length);
                    }
                    input[offset] = b'a';
                }
            }
        }
    }
}
