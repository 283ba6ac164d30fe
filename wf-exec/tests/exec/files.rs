//! File operations, on io_uring and on threads.

use std::assert_matches;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use bytes::Bytes;
use wf_exec::fs::{self, File, FileError, OpenMode};
use wf_exec::{ExecSettings, JobError};
use wf_poller::{Error, ErrorKind, Handle, Instant, Runtime, deadline, spawn};
use wf_testkit::{poll_once, wait, wait_until};

use crate::{configure_runtime, start_future, start_runtime};

/// Exceeds the limit for inline reads from the page cache.
const LARGE_LEN: usize = 300_000;

pub(crate) fn for_each_backend(test: impl Fn(&Path, Runtime)) {
    for ring_entries in [2, 0] {
        let runtime = configure_runtime(ExecSettings {
            ring_entries,
            file_threads: 2,
            max_file_bytes: 1 << 20,
            ..Default::default()
        })
        .build()
        .unwrap();
        let _entered = runtime.enter();
        test(tempfile::tempdir().unwrap().path(), runtime);
    }
}

fn generate_bytes(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::fill(&mut bytes);
    bytes
}

fn get_error_details(error: &Error) -> (&str, Option<&Path>, Option<io::ErrorKind>) {
    let details: &FileError = error.find().unwrap();
    (
        details.operation,
        details.path.as_deref(),
        details.io_kind(),
    )
}

async fn assert_round_trip(path: impl AsRef<Path>, len: usize) {
    let data = generate_bytes(len);
    let file = File::create(&path).await.unwrap();
    file.write_at(10, data.clone()).await.unwrap();
    file.sync_data().await.unwrap();
    assert!(file.read_at(10, len).await.unwrap() == data);
    assert!(file.read_at(11, len + 5).await.unwrap() == data[1..]);
    assert_eq!(file.read_at(1 << 40, len).await.unwrap(), b"");
    assert_eq!(file.read_at(0, 0).await.unwrap(), b"");
    assert_eq!(file.metadata().await.unwrap().len(), 10 + len as u64);
    file.sync_all().await.unwrap();
    file.close().await.unwrap();
    assert!(std::fs::read(path).unwrap()[10..] == data);
}

#[test]
fn written_data_is_read_back_on_any_thread() {
    for_each_backend(|directory, _runtime| {
        for len in [1, 4096, LARGE_LEN] {
            wait(assert_round_trip(directory.join("plain thread"), len));
            wait(spawn(assert_round_trip(directory.join("poller"), len))).unwrap();
        }
    });
}

#[test]
fn vectored_operations_accept_more_than_iov_max_buffers() {
    for_each_backend(|directory, _runtime| {
        for size in [4, 200] {
            let buffers: Vec<_> = (0..3000)
                .map(|n| generate_bytes(if n % 7 == 0 { 0 } else { size }))
                .collect();
            let file = wait(File::create(directory.join("parts"))).unwrap();
            wait(file.write_vectored_at(0, buffers.clone())).unwrap();
            let empty = buffers
                .iter()
                .map(|buffer| Vec::with_capacity(buffer.len()))
                .collect();
            assert!(wait(file.read_vectored_at(0, empty)).unwrap() == buffers);
            wait(file.write_vectored_at(0, Vec::<Bytes>::new())).unwrap();
        }
    });
}

#[test]
fn path_and_descriptor_operations_access_the_same_file() {
    for_each_backend(|directory, _runtime| {
        let path = directory.join("notes");
        wait(fs::write(&path, "a much longer text")).unwrap();
        wait(fs::write(&path, "hello, world")).unwrap();
        wait(fs::write_at(&path, 0, "J")).unwrap();
        wait(fs::sync_data(&path)).unwrap();
        wait(fs::sync_all(directory)).unwrap();
        assert_eq!(wait(fs::read(&path)).unwrap(), b"Jello, world");
        assert_eq!(wait(fs::read_at(&path, 7, 3)).unwrap(), b"wor");
        assert_eq!(wait(fs::metadata(&path)).unwrap().len(), 12);

        let file = File::from(OwnedFd::from(std::fs::File::open(&path).unwrap()));
        let mut buffer = Vec::with_capacity(7);
        buffer.extend(b"> ");
        assert_eq!(wait(file.read_into_at(0, buffer)).unwrap(), b"> Jello");
        let error = wait(file.write_at(0, "x")).unwrap_err();
        assert_matches!(get_error_details(&error), ("write", None, Some(_)));
    });
}

#[test]
fn errors_name_the_operation_and_the_path() {
    use io::ErrorKind::{AlreadyExists, InvalidInput, IsADirectory, NotFound};
    for_each_backend(|directory, _runtime| {
        let (missing, present) = (&*directory.join("missing"), &*directory.join("present"));
        let error = wait(File::open(missing)).unwrap_err();
        assert_eq!(
            (error.kind(), get_error_details(&error)),
            (ErrorKind::Io, ("open", Some(missing), Some(NotFound)))
        );
        assert!(
            error
                .to_string()
                .starts_with(&format!("could not open {missing:?}: No such file"))
        );
        assert_eq!(
            get_error_details(&wait(fs::metadata(missing)).unwrap_err()),
            ("stat", Some(missing), Some(NotFound))
        );
        assert_eq!(
            get_error_details(&wait(fs::read_at(directory, 0, 9)).unwrap_err()),
            ("read", Some(directory), Some(IsADirectory))
        );
        assert_eq!(
            wait(File::open("a\0b")).unwrap_err().kind(),
            ErrorKind::InvalidInput
        );

        let file = wait(File::open_with(present, OpenMode::CreateNew)).unwrap();
        assert_eq!(
            get_error_details(&wait(File::open_with(present, OpenMode::CreateNew)).unwrap_err()).2,
            Some(AlreadyExists)
        );
        assert_eq!(
            get_error_details(&wait(File::open_with(missing, OpenMode::Update)).unwrap_err()).2,
            Some(NotFound)
        );
        // As an `off_t` this offset is -1, which the kernel interprets as the current file
        // position.
        assert_eq!(
            get_error_details(&wait(file.write_at(u64::MAX, "x")).unwrap_err()).2,
            Some(InvalidInput)
        );
        assert_eq!(
            get_error_details(&wait(file.read_at(u64::MAX, 1)).unwrap_err()).2,
            Some(InvalidInput)
        );
        assert_eq!(
            wait(file.read_at(0, usize::MAX)).unwrap_err().kind(),
            ErrorKind::TooLarge
        );
    });
}

#[test]
fn read_rejects_a_file_over_max_file_bytes() {
    for_each_backend(|directory, _runtime| {
        let path = directory.join("large");
        std::fs::write(&path, vec![0; 1 << 20]).unwrap();
        assert_eq!(wait(fs::read(&path)).unwrap().len(), 1 << 20);
        wait(fs::write_at(&path, 1 << 20, "x")).unwrap();
        for path in [&*path, "/dev/zero".as_ref()] {
            let error = wait(fs::read(path)).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::TooLarge);
            assert!(error.to_string().contains("max_file_bytes"));
        }
    });
}

#[test]
fn read_returns_the_current_contents_and_checks_the_deadline() {
    for_each_backend(|directory, _runtime| {
        let path = directory.join("changing");
        for len in [700, 4096, 0, 4097, 256 << 10, (256 << 10) + 1, 1] {
            let data = generate_bytes(len);
            std::fs::write(&path, &data).unwrap();
            assert!(wait(fs::read(&path)).unwrap() == data, "{len}");
        }
        let expired = wait(deadline::with_deadline(
            Some(Instant::now()),
            fs::read(&path),
        ));
        assert_eq!(expired.unwrap_err().kind(), ErrorKind::TimedOut);
        let error = wait(fs::read(directory)).unwrap_err();
        assert_eq!(
            get_error_details(&error).2,
            Some(io::ErrorKind::IsADirectory)
        );

        // Opening and closing the FIFO speculatively would fail this writer with `EPIPE`.
        let Some(pipe) = create_fifo(directory, "pipe") else {
            return;
        };
        std::thread::scope(|scope| {
            scope.spawn(|| std::fs::write(&pipe, "through a pipe").unwrap());
            assert_eq!(wait(fs::read(&pipe)).unwrap(), b"through a pipe");
        });
    });
}

#[test]
fn operations_beyond_ring_entries_are_queued() {
    for_each_backend(|directory, _runtime| {
        let file = wait(File::create(directory.join("concurrent"))).unwrap();
        let write = |n: u8| {
            let file = file.clone();
            spawn(async move { file.write_at(n.into(), vec![n]).await.unwrap() })
        };
        Vec::from_iter((0..=255).map(write))
            .into_iter()
            .for_each(|task| wait(task).unwrap());
        assert_eq!(wait(file.read_at(0, 999)).unwrap(), Vec::from_iter(0..=255));
    });
}

#[test]
fn an_operation_cancelled_or_expired_before_it_starts_never_runs() {
    for_each_backend(|directory, runtime| {
        let path = directory.join("unmodified");
        let file = wait(File::create(&path)).unwrap();
        let expired = Some(Instant::now());
        for error in [
            wait(deadline::with_deadline(expired, file.write_at(0, "late"))).unwrap_err(),
            wait(deadline::with_deadline(expired, file.read_at(0, 1))).unwrap_err(),
        ] {
            assert_eq!(
                (error.kind(), get_error_details(&error).1),
                (ErrorKind::TimedOut, Some(&*path))
            );
            assert_matches!(
                error.find(),
                Some(JobError::TimedOut { started: false, .. })
            );
        }

        // Block both the ring's poller and the file threads.
        let resume = Arc::new(Barrier::new(2));
        let poller_barrier = resume.clone();
        runtime.pollers()[runtime.local_poller_index()]
            .post(move || _ = (poller_barrier.wait(), poller_barrier.wait()));
        resume.wait();
        let Some(pipes) = ["a", "b"]
            .map(|name| create_fifo(directory, name))
            .into_iter()
            .collect::<Option<Vec<_>>>()
        else {
            resume.wait();
            return;
        };
        let blocked_reads: Vec<_> = pipes
            .iter()
            .map(|pipe| start_future(fs::read(pipe)))
            .collect();
        drop(start_future(file.write_at(0, "dropped")));
        resume.wait();
        pipes
            .iter()
            .for_each(|pipe| std::fs::write(pipe, "").unwrap());
        blocked_reads
            .into_iter()
            .for_each(|read| drop(wait(read).unwrap()));
        wait(file.sync_data()).unwrap();
        assert_eq!(std::fs::read(path).unwrap(), b"");
    });
}

pub(crate) fn create_fifo(directory: &Path, name: &str) -> Option<std::path::PathBuf> {
    let path = directory.join(name);
    assert!(
        wf_testkit::find_program("mkfifo")?
            .arg(&path)
            .status()
            .unwrap()
            .success()
    );
    Some(path)
}

/// An io_uring write to a pipe stays in flight until the test reads from the pipe.
#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs io_uring")]
fn an_in_flight_write_keeps_its_buffer_and_descriptor_after_a_timeout() {
    if wf_sys::Ring::<()>::new(1).is_err() {
        return wf_testkit::report_missing("io_uring");
    }
    let runtime = start_runtime(ExecSettings {
        ring_entries: 1,
        ..Default::default()
    });
    runtime.pause();
    let (mut reader, writer) = io::pipe().unwrap();
    let (file, data) = (
        File::from(OwnedFd::from(writer)),
        Arc::<[u8]>::from(generate_bytes(4 << 20)),
    );
    let expires_at = Some(Instant::now() + Duration::from_secs(1));
    let first = start_future(deadline::with_deadline(
        expires_at,
        file.write_at(0, Bytes::from_owner(data.clone())),
    ));
    let second = start_future(deadline::with_deadline(
        expires_at,
        file.write_at(0, "queued"),
    ));
    let mut received = vec![0];
    io::Read::read_exact(&mut reader, &mut received).unwrap();

    runtime.advance(Duration::from_secs(1));
    assert_matches!(
        wait(first).unwrap_err().find(),
        Some(JobError::TimedOut { started: true, .. })
    );
    assert_matches!(
        wait(second).unwrap_err().find(),
        Some(JobError::TimedOut { started: false, .. })
    );
    drop(file);
    assert_eq!(Arc::strong_count(&data), 2);
    // EOF on the pipe shows that the descriptor was closed, and only after the complete write.
    io::Read::read_to_end(&mut reader, &mut received).unwrap();
    assert!(received == *data);
    wait_until("the buffer is freed", || Arc::strong_count(&data) == 1);
}

#[test]
fn shutdown_completes_every_operation_and_frees_its_buffer() {
    for_each_backend(|directory, runtime| {
        let file = wait(File::create(directory.join("interrupted"))).unwrap();
        let data = Arc::<[u8]>::from(generate_bytes(LARGE_LEN));
        let write = || file.write_at(0, Bytes::from_owner(data.clone()));
        let writes: Vec<_> = (0..20).map(|_| poll_once(write())).collect();
        drop(runtime);
        for write in writes {
            assert!(
                write
                    .wait()
                    .err()
                    .is_none_or(|error| error.kind() == ErrorKind::Cancelled)
            );
        }
        assert_eq!(wait(write()).unwrap_err().kind(), ErrorKind::Cancelled);
        wait_until("the buffers are freed", || Arc::strong_count(&data) == 1);
    });
}

#[test]
fn a_loop_of_cached_reads_yields_to_other_tasks() {
    let mut target = tempfile::tempfile().unwrap();
    target.write_all(b"x").unwrap();
    let file = File::from(target);
    let reads = Handle::global().spawn(async move {
        let stop = Arc::new(AtomicBool::new(false));
        let flag = stop.clone();
        spawn(async move { flag.store(true, SeqCst) }).detach();
        while !stop.load(SeqCst) {
            assert_eq!(file.read_at(0, 1).await.unwrap(), b"x");
        }
    });
    wait(reads).unwrap();
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs io_uring")]
fn ring_setup_failure_falls_back_to_threads_and_warns_once() {
    use tracing::span::{Attributes, Id, Record};

    struct WarningCounter(Arc<AtomicUsize>);
    impl tracing::Subscriber for WarningCounter {
        fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
            metadata.target().starts_with("wf_exec::fs")
        }
        fn event(&self, event: &tracing::Event<'_>) {
            assert!(format!("{event:?}").contains("io_uring is unavailable"));
            self.0.fetch_add(1, SeqCst);
        }
        fn new_span(&self, _: &Attributes<'_>) -> Id {
            Id::from_u64(1)
        }
        fn record(&self, _: &Id, _: &Record<'_>) {}
        fn record_follows_from(&self, _: &Id, _: &Id) {}
        fn enter(&self, _: &Id) {}
        fn exit(&self, _: &Id) {}
    }

    // This exceeds the kernel's maximum ring size.
    let runtime = start_runtime(ExecSettings {
        ring_entries: 1 << 30,
        ..Default::default()
    });
    let (directory, warnings) = (tempfile::tempdir().unwrap(), Arc::new(AtomicUsize::new(0)));
    // With a single subscriber, `tracing` caches a callsite as disabled if a thread without one
    // reaches it first. Other tests do so on systems without io_uring.
    let _second = tracing::Dispatch::new(WarningCounter(Arc::default()));
    for poller in runtime.pollers() {
        let mut round_trip = Box::pin(assert_round_trip(directory.path().join("file"), LARGE_LEN));
        let dispatch = tracing::Dispatch::new(WarningCounter(warnings.clone()));
        let traced = std::future::poll_fn(move |cx| {
            tracing::dispatcher::with_default(&dispatch, || round_trip.as_mut().poll(cx))
        });
        wait(poller.spawn(traced)).unwrap();
    }
    assert_eq!(warnings.load(SeqCst), 1);
}

#[test]
fn a_single_short_write_completes_while_its_poller_is_blocked() {
    for_each_backend(|directory, runtime| {
        let path = directory.join("single");
        let file = File::from(std::fs::File::create(&path).unwrap());
        let (resume, paused) = std::sync::mpsc::channel::<()>();
        let pause = move || _ = paused.recv_timeout(Duration::from_secs(60));
        runtime.pollers()[runtime.local_poller_index()].post(pause);
        wait(file.write_at(0, "short")).unwrap();
        resume.send(()).expect("the poller is still blocked");
        assert_eq!(std::fs::read(path).unwrap(), b"short");
    });
}
