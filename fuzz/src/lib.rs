//! Utilities shared by the fuzz targets.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use wf_testkit::CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// The allocation allowance that is independent of the input length.
const FIXED_BYTES: usize = 32 << 10;

/// Runs `work`, and panics if its peak allocation exceeds `FIXED_BYTES` plus `per_byte` bytes per
/// byte of `input`. This detects preallocation of a length that the input only declares.
#[track_caller]
pub fn run_with_linear_memory<T>(input: &[u8], per_byte: usize, work: impl FnOnce() -> T) -> T {
    run_with_memory_limit(input.len() * per_byte, work)
}

/// Runs `work`, and panics if its peak allocation exceeds `FIXED_BYTES` plus `bytes`.
#[track_caller]
pub fn run_with_memory_limit<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    let (output, allocated) = CountingAllocator::measure(work);
    let (peak, allowed) = (allocated.peak_bytes, (FIXED_BYTES + bytes) as i64);
    assert!(
        peak <= allowed,
        "peak allocation of {peak} bytes exceeds the limit of {allowed}"
    );
    output
}

/// Polls `future` once, and returns its output if it is ready.
pub fn poll_once<T>(future: impl Future<Output = T>) -> Option<T> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    }
}
