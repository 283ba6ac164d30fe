//! Algorithm tasks match std's results, and drop every item exactly once, even after a panic or
//! cancellation.

use std::collections::HashSet;
use std::fmt::Debug;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier, Mutex};

use wf_exec::algorithm::{
    map, map_reduce, merge, merge_by, par_sort, par_sort_by, reduce, sort, sort_by,
};
use wf_exec::{ExecSettings, go};
use wf_poller::{ErrorKind, Instant, deadline, spawn};
use wf_testkit::{wait, wait_until};

use crate::start_runtime;

fn generate_items(len: usize, upper_bound: u32) -> Vec<u32> {
    let mut rng = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| rng.u32(..upper_bound)).collect()
}

fn assert_sorts_like_std<T: Ord + Clone + Debug + Send + 'static>(items: Vec<T>) {
    let mut expected = items.clone();
    expected.sort();
    // Spawned, to prove that the future is `Send`.
    assert!(wait(spawn(par_sort("sort", items))).unwrap().unwrap() == expected);
}

#[test]
fn parallel_sort_matches_std_for_every_input_pattern() {
    for len in [0, 1, 2, 4096, 4097, 40_000] {
        for distinct_count in [1, 2, 3, 8, 100, u32::MAX] {
            assert_sorts_like_std(generate_items(len, distinct_count));
        }
        assert_sorts_like_std((0..len).collect());
        assert_sorts_like_std((0..len).rev().collect());
        assert_sorts_like_std((0..len).map(|n| n.min(len - n)).collect());
        assert_sorts_like_std((1..len).chain([0]).collect());
        assert_sorts_like_std(
            generate_items(len, 5000)
                .iter()
                .map(u32::to_string)
                .collect(),
        );
        assert_sorts_like_std(vec![(); len]);
    }
}

#[test]
fn sort_and_merge_use_the_comparator() {
    assert_eq!(wait(sort("q", vec![2, 3, 1])).unwrap(), [1, 2, 3]);
    assert_eq!(
        wait(sort_by("q", vec![2, 3, 1], |a, b| b.cmp(a))).unwrap(),
        [3, 2, 1]
    );
    assert_eq!(
        wait(merge("q", vec![1, 4], vec![2, 3, 5])).unwrap(),
        [1, 2, 3, 4, 5]
    );
    let merged = merge_by("q", vec!["a1", "b1"], vec!["a0", "b0"], |a, b| {
        a[..1].cmp(&b[..1])
    });
    assert_eq!(wait(merged).unwrap(), ["a1", "a0", "b1", "b0"]);
}

#[test]
fn map_and_reduce_preserve_item_order() {
    for len in [0, 1, 17, 10_001] {
        let items = generate_items(len, 10);
        let digits: Vec<_> = items.iter().map(u32::to_string).collect();
        let joined = (len > 0).then(|| digits.concat());
        assert_eq!(
            wait(spawn(map("q", items.clone(), u32::to_string)))
                .unwrap()
                .unwrap(),
            digits
        );
        assert_eq!(wait(reduce("q", digits, |a, b| a + &b)).unwrap(), joined);
        assert_eq!(
            wait(map_reduce("q", items, u32::to_string, |a, b| a + &b)).unwrap(),
            joined
        );
    }
}

#[test]
fn map_uses_every_thread() {
    let runtime = start_runtime(ExecSettings {
        compute_threads: 3,
        ..Default::default()
    });
    let barrier = Barrier::new(3);
    let threads = map("q", vec![(); 3], move |()| {
        (barrier.wait(), std::thread::current().id()).1
    });
    assert_eq!(
        HashSet::<_>::from_iter(runtime.block_on(threads).unwrap().unwrap()).len(),
        3
    );
}

fn generate_counted_items(reference_count: &Arc<()>) -> Vec<(u32, Arc<()>)> {
    generate_items(30_000, u32::MAX)
        .into_iter()
        .map(|n| (n, reference_count.clone()))
        .collect()
}

#[test]
fn a_panic_at_any_stage_is_an_error_and_frees_every_item() {
    let reference_count = Arc::new(());
    for panic_index in [0, 1000, 50_000, 300_000] {
        let call_count = AtomicUsize::new(0);
        let sorted = par_sort_by(
            "q",
            generate_counted_items(&reference_count),
            move |a, b| {
                assert!(
                    call_count.fetch_add(1, Relaxed) != panic_index,
                    "injected comparator panic"
                );
                a.0.cmp(&b.0)
            },
        );
        assert_eq!(wait(sorted).unwrap_err().kind(), ErrorKind::Panicked);
    }
    let mapped = map("q", generate_counted_items(&reference_count), |item| {
        (item.1.clone(), 1 / (item.0 % 1000))
    });
    assert_eq!(wait(mapped).unwrap_err().kind(), ErrorKind::Panicked);
    wait_until("every item is dropped", || {
        Arc::strong_count(&reference_count) == 1
    });
}

#[test]
fn a_sort_with_an_inconsistent_comparator_terminates() {
    let reference_count = Arc::new(());
    for ordering in [std::cmp::Ordering::Less, std::cmp::Ordering::Greater] {
        let call_count = AtomicUsize::new(0);
        let inconsistent_compare = move |_: &_, _: &_| {
            if call_count.fetch_add(1, Relaxed).is_multiple_of(50) {
                ordering.reverse()
            } else {
                ordering
            }
        };
        match wait(par_sort_by(
            "q",
            generate_counted_items(&reference_count),
            inconsistent_compare,
        )) {
            Ok(items) => assert_eq!(items.len(), 30_000),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Panicked),
        }
    }
    wait_until("every item is dropped", || {
        Arc::strong_count(&reference_count) == 1
    });
}

#[test]
fn a_dropped_sort_keeps_its_items_until_the_running_job_ends() {
    let _runtime = start_runtime(ExecSettings {
        compute_threads: 1,
        ..Default::default()
    });
    let (reference_count, barrier) = (Arc::new(()), Arc::new(Barrier::new(2)));
    let (call_count, job_barrier) = (
        Arc::new(AtomicUsize::new(0)),
        Mutex::new(Some(barrier.clone())),
    );
    let counter = call_count.clone();
    let sorting = crate::start_future(par_sort_by(
        "q",
        generate_counted_items(&reference_count),
        move |a, b| {
            job_barrier
                .lock()
                .unwrap()
                .take()
                .map(|barrier| (barrier.wait(), barrier.wait()));
            counter.fetch_add(1, Relaxed);
            a.0.cmp(&b.0)
        },
    ));
    barrier.wait();
    drop(sorting);
    assert_eq!(Arc::strong_count(&reference_count), 30_001);
    barrier.wait();
    wait(go("q", || ())).unwrap();
    assert_eq!(Arc::strong_count(&reference_count), 1);
    assert!(
        call_count.load(Relaxed) < 2 * 30_000,
        "only the first split ran"
    );
}

#[test]
fn algorithms_inherit_the_deadline() {
    let sorting = deadline::with_deadline(
        Some(Instant::now()),
        par_sort("late", generate_items(10_000, 99)),
    );
    assert_eq!(wait(sorting).unwrap_err().kind(), ErrorKind::TimedOut);
}

#[test]
fn one_inversion_in_presorted_input_is_detected_at_every_boundary() {
    let _runtime = start_runtime(ExecSettings {
        compute_threads: 2,
        ..Default::default()
    });
    for len in [65_536_usize, 65_539] {
        let (half, slice_len) = (len / 2, (len / 2).div_ceil(2));
        let boundaries = [1, 512, slice_len, half].map(|index| [index, len - index]);
        for reversed in [false, true] {
            for index in boundaries.into_iter().flatten().map(Some).chain([None]) {
                let mut items = Vec::from_iter(0..len);
                if reversed {
                    items.reverse();
                }
                index.inspect(|&index| items.swap(index - 1, index));
                let sorted = wait(par_sort("q", items)).unwrap();
                assert!(sorted.into_iter().eq(0..len), "{len} {reversed} {index:?}");
            }
        }
    }
}

#[test]
fn a_small_sort_of_numbers_runs_inline_and_checks_the_deadline() {
    let _runtime = start_runtime(ExecSettings {
        compute_threads: 1,
        ..Default::default()
    });
    let _blocked_worker = crate::block_worker(|work| go("q", work));
    let expires_at = Some(Instant::now() + std::time::Duration::from_secs(60));
    let small_sort = deadline::with_deadline(expires_at, par_sort("q", vec![2, 3, 1]));
    assert_eq!(wait(small_sort).unwrap(), [1, 2, 3]);
    let expired = deadline::with_deadline(Some(Instant::now()), par_sort("q", vec![2, 1]));
    assert_eq!(wait(expired).unwrap_err().kind(), ErrorKind::TimedOut);
}
