//! Compares reads from the page cache, and writes, with `tokio::fs`.

use std::io::SeekFrom;
use std::path::Path;

use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};
use tokio::runtime::Runtime;
use wf_bench::compare;
use wf_exec::fs::{self, File};

use crate::dispatch::{measure_tokio_tasks, measure_wf_tasks};

const FILL_BYTE: u8 = 7;

pub(crate) fn run(tokio: &Runtime) {
    let settings = wf_exec::ExecSettings {
        ring_entries: 0,
        ..Default::default()
    };
    let runtime_without_io_uring = wf_poller::Runtime::builder()
        .with(settings)
        .build()
        .unwrap();
    let directory = tempfile::tempdir().unwrap();
    for (size, len, task_count, iterations) in [
        ("4 KiB", 4096, 1, 2000),
        ("4 KiB", 4096, 64, 100),
        ("1 MiB", 1 << 20, 1, 100),
        ("16 MiB", 16 << 20, 1, 5),
    ] {
        let path: &Path = Box::leak(directory.path().join(size).into());
        std::fs::write(path, vec![FILL_BYTE; len]).unwrap();
        let check = move |read: &[u8]| assert_eq!((read.len(), read[len - 1]), (len, FILL_BYTE));
        let format_case = |name| format!("file: {name} {size}, {task_count} concurrent");

        let wf_task = || async move {
            let file = File::open(path).await.unwrap();
            let mut buffer = Vec::with_capacity(len);
            for _ in 0..iterations {
                buffer.clear();
                buffer = file.read_into_at(0, buffer).await.unwrap();
                check(&buffer);
            }
        };
        // `tokio::fs` has no positional read; a seek followed by a read is the closest equivalent.
        let peer_task = || async move {
            let mut file = tokio::fs::File::open(path).await.unwrap();
            let mut buffer = vec![0; len];
            for _ in 0..iterations {
                file.seek(SeekFrom::Start(0)).await.unwrap();
                file.read_exact(&mut buffer).await.unwrap();
                check(&buffer);
            }
        };
        let pread_task = || async move {
            let mut state = (std::fs::File::open(path).unwrap(), vec![0; len]);
            for _ in 0..iterations {
                let read = move || {
                    std::os::unix::fs::FileExt::read_exact_at(&state.0, &mut state.1, 0)
                        .map(|()| state)
                };
                state = tokio::task::spawn_blocking(read).await.unwrap().unwrap();
                check(&state.1);
            }
        };
        compare(
            &format_case("read_at"),
            task_count * iterations,
            &mut [
                ("wf", &mut || measure_wf_tasks(task_count, wf_task)),
                ("tokio::fs", &mut || {
                    measure_tokio_tasks(tokio, task_count, peer_task)
                }),
                ("spawn_blocking(pread)", &mut || {
                    measure_tokio_tasks(tokio, task_count, pread_task)
                }),
            ],
        );

        let wf_task = || async move {
            for _ in 0..iterations {
                check(&fs::read(path).await.unwrap());
            }
        };
        let peer_task = || async move {
            for _ in 0..iterations {
                check(&tokio::fs::read(path).await.unwrap());
            }
        };
        compare(
            &format_case("read entire file"),
            task_count * iterations,
            &mut [
                ("wf", &mut || measure_wf_tasks(task_count, wf_task)),
                ("tokio::fs", &mut || {
                    measure_tokio_tasks(tokio, task_count, peer_task)
                }),
            ],
        );

        if task_count == 1 && len <= 1 << 20 {
            let data: &[u8] = vec![FILL_BYTE; len].leak();
            let wf_task = || async move {
                let file = File::create(path).await.unwrap();
                for n in 0..iterations {
                    file.write_at((n * len) as u64, data).await.unwrap();
                }
            };
            let peer_task = || async move {
                let mut file = tokio::fs::File::create(path).await.unwrap();
                for _ in 0..iterations {
                    file.write_all(data).await.unwrap();
                    file.flush().await.unwrap();
                }
            };
            let run_and_remove_file = |run: &dyn Fn() -> std::time::Duration| {
                let elapsed = run();
                assert_eq!(path.metadata().unwrap().len(), (iterations * len) as u64);
                std::fs::remove_file(path).unwrap();
                elapsed
            };
            compare(
                &format_case("write"),
                iterations,
                &mut [
                    ("wf", &mut || {
                        run_and_remove_file(&|| measure_wf_tasks(1, wf_task))
                    }),
                    ("wf on threads", &mut || {
                        let _entered = runtime_without_io_uring.enter();
                        run_and_remove_file(&|| measure_wf_tasks(1, wf_task))
                    }),
                    ("tokio::fs", &mut || {
                        run_and_remove_file(&|| measure_tokio_tasks(tokio, 1, peer_task))
                    }),
                ],
            );
        }
    }
}
