//! Measures a compute job and a small file read through each interface, using both cores.

use wf_bench::calls::{Caller, TOKIO, compare_interfaces, leak_value};

pub(crate) fn run() {
    let wf_call = |number| async move {
        assert_eq!(wf_exec::go("bench", move || number).await.unwrap(), number);
    };
    let peer_call = |number| async move {
        assert_eq!(TOKIO.spawn_blocking(move || number).await.unwrap(), number);
    };
    let async_peer = Caller::on_tokio("spawn_blocking", peer_call);
    let blocking_call = move |number| TOKIO.block_on(peer_call(number));
    compare_interfaces(
        "go",
        wf_call,
        &async_peer,
        ("spawn_blocking", blocking_call),
    );

    let directory = tempfile::tempdir().unwrap();
    let (path, text) = (
        leak_value(directory.path().join("small")),
        leak_value([b'x'; 700]),
    );
    std::fs::write(path, text).unwrap();
    let wf_call = move |_| async move { assert!(wf_exec::fs::read(path).await.unwrap() == text) };
    let peer_call = move |_| async move { assert!(tokio::fs::read(path).await.unwrap() == text) };
    let async_peer = Caller::on_tokio("tokio::fs", peer_call);
    let blocking_call = move |_| assert!(std::fs::read(path).unwrap() == text);
    compare_interfaces(
        "read a file of 700 B",
        wf_call,
        &async_peer,
        ("std::fs", blocking_call),
    );
}
