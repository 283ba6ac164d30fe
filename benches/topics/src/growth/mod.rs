//! Variable-size inputs for every decoder and connection path, delivered unsplit or byte by byte.
//!
//! Each case runs all of wf's work on one poller, so that thread's CPU time and allocations are the
//! cost of the case. The `growth` binary measures CPU time, and the `memory` test measures
//! allocations.

mod connections;
mod decoders;
pub mod relay;

use std::pin::Pin;

use wf_comm::Result;
use wf_poller::Runtime;

pub use connections::CONNECTION_CASES;
pub use decoders::DECODER_CASES;

/// The maximum number of bytes per read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadSize {
    /// All available bytes.
    Unsplit = 1 << 30,
    /// One byte.
    Bytewise = 1,
}

type CaseFuture = Pin<Box<dyn Future<Output = Result<()>>>>;

/// One input type on one code path.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    /// The name of the case's function.
    pub name: &'static str,
    /// Each read size with its base input size in bytes. Ten times the base size is within the
    /// path's limits.
    pub sizes: &'static [(ReadSize, usize)],
    /// Processes about the given number of bytes, and verifies the result.
    work: fn(usize, ReadSize) -> CaseFuture,
}

/// Creates a [`Case`] from an async function, its unsplit input size and an optional byte-by-byte
/// input size.
macro_rules! case {
    ($work:ident, $unsplit:expr $(, $bytewise:expr)?) => {
        Case {
            name: stringify!($work),
            sizes: &[(ReadSize::Unsplit, $unsplit) $(, (ReadSize::Bytewise, $bytewise))?],
            work: |size, read_size| Box::pin($work(size, read_size)),
        }
    };
}
use case;

impl Case {
    /// Runs the case with `size` bytes. Calls `read_counter` before the run to reset it, and
    /// returns its value after the run.
    pub fn run<T: Send + 'static>(
        self,
        size: usize,
        read_size: ReadSize,
        read_counter: fn() -> T,
    ) -> T {
        run_on_poller(async move || {
            read_counter();
            (self.work)(size, read_size).await.expect(self.name);
            read_counter()
        })
    }
}

/// Runs `work` on a new runtime with one poller.
pub fn run_on_poller<T: Send + 'static>(work: impl AsyncFnOnce() -> T + Send + 'static) -> T {
    let runtime = Runtime::builder()
        .pollers(1)
        .build()
        .expect("failed to build the runtime");
    let (sender, receiver) = std::sync::mpsc::channel();
    runtime.pollers()[0].post(move || {
        wf_poller::raw::spawn_local(async move { sender.send(work().await).unwrap_or(()) });
    });
    receiver.recv().expect("the task panicked")
}

/// Repeats `unit` to a length of at most `size` bytes.
fn repeat_to_size(unit: &str, size: usize) -> String {
    unit.repeat(size / unit.len())
}
