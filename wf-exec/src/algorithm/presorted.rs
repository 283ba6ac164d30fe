//! The fast path for input that is already ascending or descending: one parallel pass.
//!
//! The input is split into pairs of slices that are symmetric about the midpoint, so one job can
//! verify a pair and reverse it. If the input is not presorted after all, this only permutes it.

use std::cmp::Ordering;

use super::owned_slice::OwnedSlice;

/// Checking fewer items than this takes less time than waking a thread.
const MIN_SLICE_LEN: usize = 16 * 1024;
/// A block of this many items is still in the CPU cache after it has been checked.
const BLOCK_LEN: usize = 512;
const SAMPLE_COUNT: usize = 16;

/// Two slices of equal length, at equal distances from the start and the end of the input.
pub(super) struct SlicePair<T> {
    front: OwnedSlice<T>,
    back: OwnedSlice<T>,
    reversed: bool,
}

/// Splits `slice` into about `pair_count` pairs if a sample of it is ascending or descending, and
/// otherwise returns it as the error. On success, all adjacent items across slice boundaries have
/// been compared.
pub(super) fn split_if_presorted<T>(
    mut slice: OwnedSlice<T>,
    pair_count: usize,
    compare: &impl Fn(&T, &T) -> Ordering,
) -> Result<Vec<SlicePair<T>>, OwnedSlice<T>> {
    let items = &*slice.as_mut_slice();
    let (len, half) = (items.len(), items.len() / 2);
    if half < 2 * MIN_SLICE_LEN {
        return Err(slice);
    }
    let slice_len = half.div_ceil(pair_count.min(half / MIN_SLICE_LEN));
    let reversed = compare(&items[0], &items[len - 1]).is_gt();
    let is_ordered = |a: &&T, b: &&T| is_ordered(*a, *b, reversed, compare);
    let mut boundaries = (slice_len..half).step_by(slice_len).chain([half]);
    if !(items.iter().step_by(len / SAMPLE_COUNT)).is_sorted_by(is_ordered)
        || !boundaries.all(|boundary| {
            [boundary, len - boundary].map(|index| is_ordered(&&items[index - 1], &&items[index]))
                == [true; 2]
        })
    {
        return Err(slice);
    }
    let mut pairs = Vec::new();
    // With an odd length, the middle item belongs to no pair and does not move.
    while slice.len() > 1 {
        let front_len = slice_len.min(slice.len() / 2);
        let (front, remainder) = slice.split_at(front_len);
        let middle_len = remainder.len() - front_len;
        let back;
        (slice, back) = remainder.split_at(middle_len);
        pairs.push(SlicePair {
            front,
            back,
            reversed,
        });
    }
    Ok(pairs)
}

impl<T> SlicePair<T> {
    /// Returns whether both slices were in the presumed order. If so, their items are now at their
    /// sorted positions.
    pub(super) fn verify_and_reverse(mut self, compare: &impl Fn(&T, &T) -> Ordering) -> bool {
        let (front, back) = (self.front.as_mut_slice(), self.back.as_mut_slice());
        if !self.reversed {
            let is_ascending =
                |items: &[T]| items.is_sorted_by(|a, b| is_ordered(a, b, false, compare));
            return is_ascending(front) && is_ascending(back);
        }
        let is_descending =
            |items: &[T]| items.is_sorted_by(|a, b| is_ordered(a, b, true, compare));
        let len = front.len();
        (0..len).step_by(BLOCK_LEN).all(|start| {
            // The check includes the first item of the next block, which has not been swapped yet.
            let (end, check_end) = (len.min(start + BLOCK_LEN), len.min(start + BLOCK_LEN + 1));
            let is_presorted = is_descending(&front[start..check_end])
                && is_descending(&back[len - check_end..len - start]);
            let back_block = back[len - end..len - start].iter_mut().rev();
            (front[start..end].iter_mut().zip(back_block)).for_each(|(a, b)| std::mem::swap(a, b));
            is_presorted
        })
    }
}

#[inline]
fn is_ordered<T>(a: &T, b: &T, reversed: bool, compare: &impl Fn(&T, &T) -> Ordering) -> bool {
    if reversed {
        compare(a, b).is_ge()
    } else {
        compare(a, b).is_le()
    }
}
