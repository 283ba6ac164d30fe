//! Weighted random sampling in constant time: the alias method in integer arithmetic.
//!
//! Each column has a height equal to the total weight and holds at most two members.

use alloc::vec::Vec;

use fastrand::Rng;

#[derive(Debug)]
pub(super) struct AliasTable {
    columns: Vec<Column>,
    total_weight: u64,
}

#[derive(Debug)]
struct Column {
    /// The part of the column that selects `member`. The remainder selects `alias`.
    height: u64,
    member: u32,
    alias: u32,
}

impl AliasTable {
    pub(super) fn new(weights: &[(u32, u64)]) -> Self {
        let total_weight = weights.iter().map(|(_, weight)| weight).sum();
        let column = |&(member, weight): &(u32, u64)| Column {
            height: weight * weights.len() as u64,
            member,
            alias: member,
        };
        let mut columns: Vec<_> = weights.iter().map(column).collect();
        let (mut underfull, mut overfull): (Vec<_>, Vec<_>) =
            (0..columns.len()).partition(|&index| columns[index].height < total_weight);
        while let (Some(recipient), Some(&donor)) = (underfull.pop(), overfull.last()) {
            columns[recipient].alias = columns[donor].member;
            columns[donor].height -= total_weight - columns[recipient].height;
            if columns[donor].height < total_weight {
                underfull.extend(overfull.pop());
            }
        }
        Self {
            columns,
            total_weight,
        }
    }

    #[inline]
    pub(super) fn sample(&self, rng: &mut Rng) -> Option<usize> {
        let bits = rng.u64(..);
        // Each 32-bit half of `bits` is a fraction of 2^32, and neither range exceeds 2^32.
        let column = self
            .columns
            .get((((bits >> 32) * self.columns.len() as u64) >> 32) as usize)?;
        let height = (u64::from(bits as u32) * self.total_weight) >> 32;
        Some(if height < column.height {
            column.member
        } else {
            column.alias
        } as usize)
    }

    /// Samples a member other than `excluded`, unless that is the only member.
    #[inline]
    pub(super) fn sample_excluding(&self, rng: &mut Rng, excluded: usize) -> usize {
        self.sample(rng)
            .filter(|&sampled| sampled != excluded)
            .unwrap_or_else(|| {
                let start = rng.usize(..self.columns.len());
                let member_at =
                    |step: usize| self.columns[(start + step) % self.columns.len()].member as usize;
                if member_at(0) == excluded {
                    member_at(1)
                } else {
                    member_at(0)
                }
            })
    }
}
