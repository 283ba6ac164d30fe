//! A write that is cancelled after it has started completes before later operations on its file.

use std::assert_matches;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use wf_exec::JobError;
use wf_exec::fs::{self, File};
use wf_poller::{Instant, deadline};
use wf_testkit::{wait, wait_until};

use crate::files::{create_fifo, for_each_backend};
use crate::start_future;

const BUFFER_LEN: usize = 256;
/// A multiple of `IOV_MAX`, so that the write takes many system calls.
const BUFFER_COUNT: usize = 64 * 1024;
const LAST_OFFSET: u64 = (BUFFER_LEN * BUFFER_COUNT - 1) as u64;

/// Starts a long write of `o` bytes and cancels it. The result is unique once the write has ended.
fn cancel_started_write(file: &File, path: &Path) -> Arc<[u8]> {
    let data = Arc::<[u8]>::from([b'o'; BUFFER_LEN]);
    let buffers = vec![Bytes::from_owner(data.clone()); BUFFER_COUNT];
    let write = start_future(file.write_vectored_at(0, buffers));
    wait_until("the write starts", || path.metadata().unwrap().len() > 0);
    drop(write);
    data
}

#[test]
fn a_cancelled_write_never_overwrites_a_later_one() {
    for_each_backend(|directory, _runtime| {
        let path = directory.join("data");
        for by_path in [false, true] {
            let opened = std::fs::File::create(&path).unwrap();
            let file = if by_path {
                wait(File::create(&path)).unwrap()
            } else {
                File::from(opened)
            };
            let data = cancel_started_write(&file, &path);
            if by_path {
                wait(fs::write_at(&path, LAST_OFFSET, "n")).unwrap();
            } else {
                wait(file.write_at(LAST_OFFSET, "n")).unwrap();
            }
            wait_until("the write ends", || Arc::strong_count(&data) == 1);
            assert_eq!(std::fs::read(&path).unwrap().last(), Some(&b'n'));
        }
    });
}

#[test]
fn a_read_waits_for_a_cancelled_write() {
    for_each_backend(|directory, _runtime| {
        let path = directory.join("data");
        let file = wait(File::create(&path)).unwrap();
        cancel_started_write(&file, &path);
        assert_eq!(wait(file.read_at(LAST_OFFSET, 1)).unwrap(), b"o");
    });
}

#[test]
fn a_blocked_cancelled_write_delays_only_its_own_path_and_only_until_the_deadline() {
    for_each_backend(|directory, _runtime| {
        let Some(path) = create_fifo(directory, "pipe") else {
            return;
        };
        // The data exceeds the pipe's capacity, so the write blocks until it is read.
        let write = start_future(fs::write(&path, vec![0; 4 << 20]));
        let mut reader = std::fs::File::open(&path).unwrap();
        drop(write);

        wait(fs::write(directory.join("other"), "x")).unwrap();
        let expires_at = Some(Instant::now() + Duration::from_millis(200));
        let result = wait(deadline::with_deadline(expires_at, fs::metadata(&path)));
        assert_matches!(
            result.unwrap_err().find(),
            Some(JobError::TimedOut { started: false, .. })
        );

        let metadata = start_future(fs::metadata(&path));
        std::io::copy(&mut reader, &mut std::io::sink()).unwrap();
        wait(metadata).unwrap();
    });
}
