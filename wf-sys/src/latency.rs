//! The scheduling hint of a thread.

/// The scheduling latency that a thread requires.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Latency {
    /// The thread runs briefly, and should preempt other threads on wakeup.
    Sensitive,
    /// The thread is CPU-bound, and should be preempted by latency-sensitive threads.
    Tolerant,
}
