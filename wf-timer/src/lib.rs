#![doc = include_str!("../README.md")]
#![no_std]
#![deny(unsafe_code)]

extern crate alloc;
#[cfg(test)]
extern crate std;

#[allow(unsafe_code)]
mod cell;
mod heap;
#[cfg(all(test, wf_loom))]
mod loom_cell;
mod nodes;
mod sorted_lists;
mod sync;
mod tree;

pub use cell::{Outcome, TimerCell};
pub use nodes::TimerKey;
pub use tree::TimerTree;
