//! A global allocator that counts allocations.
//!
//! Counts are per thread, so concurrent tests do not affect each other. To count a poller's
//! allocations, read them from a task on that poller.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// A counting wrapper of the system allocator. A test binary installs it with `#[global_allocator]
/// static ALLOCATOR: Allocations = Allocations;`.
#[derive(Debug)]
pub struct CountingAllocator;

/// The allocation statistics of one thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AllocationStats {
    /// Number of allocations and reallocations.
    pub allocation_count: u64,
    /// Sum of the requested sizes, in bytes.
    pub total_bytes: u64,
    /// Bytes allocated minus bytes freed.
    pub live_bytes: i64,
    /// Maximum value of `held`.
    pub peak_bytes: i64,
}

thread_local! {
    static COUNTS: Cell<AllocationStats> =
        const { Cell::new(AllocationStats { allocation_count: 0, total_bytes: 0, live_bytes: 0, peak_bytes: 0 }) };
}

impl CountingAllocator {
    /// Returns and resets this thread's statistics.
    pub fn take() -> AllocationStats {
        COUNTS.take()
    }

    /// Calls `function`, and returns its result and its allocations on this thread.
    #[track_caller]
    pub fn measure<T>(function: impl FnOnce() -> T) -> (T, AllocationStats) {
        drop(std::hint::black_box(Box::new(0u8)));
        assert!(
            Self::take().allocation_count > 0,
            "`Allocations` is not the global allocator"
        );
        let result = function();
        (result, Self::take())
    }
}

fn record_allocation(allocated_bytes: usize, freed_bytes: usize) {
    let mut counts = COUNTS.get();
    counts.allocation_count += u64::from(allocated_bytes > 0);
    counts.total_bytes += allocated_bytes as u64;
    counts.live_bytes += allocated_bytes as i64 - freed_bytes as i64;
    counts.peak_bytes = counts.peak_bytes.max(counts.live_bytes);
    COUNTS.set(counts);
}

// SAFETY: every call is forwarded to `System` unchanged, and counting never allocates.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        record_allocation(layout.size(), 0);
        // SAFETY: the caller upholds the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        record_allocation(layout.size(), 0);
        // SAFETY: the caller upholds the same contract.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        record_allocation(size, layout.size());
        // SAFETY: the caller upholds the same contract, and `System` allocated `pointer`.
        unsafe { System.realloc(pointer, layout, size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        record_allocation(0, layout.size());
        // SAFETY: the caller upholds the same contract, and `System` allocated `pointer`.
        unsafe { System.dealloc(pointer, layout) }
    }
}
