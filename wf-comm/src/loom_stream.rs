//! Loom models of streams. A lost wake-up shows as a deadlock.

use loom::future::block_on;
use loom::thread;

use crate::stream;

#[test]
fn loom_a_full_stream_resumes_and_then_ends() {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(|| {
        let (sender, mut receiver) = stream::channel(1);
        thread::spawn(move || (0..2).for_each(|item| block_on(sender.send(item)).unwrap()));
        assert!(std::iter::from_fn(|| block_on(receiver.next()).unwrap()).eq(0..2));
    });
}

#[test]
fn loom_dropping_a_receiver_frees_a_waiting_sender() {
    loom::model(|| {
        let (sender, receiver) = stream::channel(1);
        sender.push(0);
        thread::spawn(move || drop(receiver));
        assert!(block_on(sender.send(1)).is_err());
    });
}
