//! The schedule of smooth weighted round robin.
//!
//! Each step adds every member's weight to its score, selects the highest score (the lowest index
//! on a tie) and subtracts the total weight from it. Members of equal weight are therefore selected
//! in order, so one score per distinct weight is sufficient.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::cmp::Reverse;

/// The approximate maximum cycle length. Larger total weights are scaled down to it.
const MAX_CYCLE_LENGTH: u64 = 1 << 17;

struct WeightClass {
    weight: i64,
    members: Vec<u32>,
    next_index: usize,
    /// The score of `members[next_index]`.
    score: i64,
}

pub(super) fn build_cycle(weights: &[(u32, u64)]) -> Vec<u32> {
    let divisor = greatest_common_divisor(weights.iter().map(|&(_, weight)| weight));
    let exact_length: u64 = weights.iter().map(|(_, weight)| weight / divisor).sum();
    let mut by_weight = BTreeMap::<_, Vec<_>>::new();
    let mut total = 0;
    for &(index, weight) in weights {
        let weight =
            (weight / divisor * exact_length.min(MAX_CYCLE_LENGTH) / exact_length).max(1) as i64;
        by_weight.entry(weight).or_default().push(index);
        total += weight;
    }
    let class = |(weight, members)| WeightClass {
        weight,
        members,
        next_index: 0,
        score: 0,
    };
    let mut classes: Vec<_> = by_weight.into_iter().map(class).collect();
    let step = |_| {
        classes
            .iter_mut()
            .for_each(|class| class.score += class.weight);
        let rank =
            |class: &&mut WeightClass| (class.score, Reverse(class.members[class.next_index]));
        let best = classes.iter_mut().max_by_key(rank)?;
        let member = best.members[best.next_index];
        best.next_index += 1;
        if best.next_index == best.members.len() {
            best.next_index = 0;
            best.score -= total;
        }
        Some(member)
    };
    (0..total).map_while(step).collect()
}

/// Returns the greatest common divisor of `numbers`, or 1 if that is 0.
pub(crate) fn greatest_common_divisor(numbers: impl Iterator<Item = u64>) -> u64 {
    let euclidean_gcd = |mut a, mut b| {
        while b != 0 {
            (a, b) = (b, a % b);
        }
        a
    };
    numbers.fold(0, euclidean_gcd).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cycle_of_131_072_is_exact_and_a_longer_one_is_scaled_down() {
        for (last, length) in [(3, 131_072), (4, 131_070)] {
            assert_eq!(
                build_cycle(&[(0, 65_535), (1, 65_534), (2, last)]).len(),
                length
            );
        }
    }
}
