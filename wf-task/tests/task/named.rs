//! Named synchronization primitives.

use std::future::ready;

use wf_poller::{ErrorKind, Runtime};
use wf_task::control::named::{self, Registry};
use wf_task::{Task, ms};
use wf_testkit::TestRuntime;

use crate::support::*;

#[test]
fn counts_complete_the_oldest_counter_and_overflow_into_the_next() {
    assert_eq!(named::count("parts", 9), 0);
    let [a, dropped, b, c] = [2, 7, 3, 2].map(|target| named::counter("parts", target));
    drop(dropped);
    assert_eq!((named::count("parts", 1), named::count("parts", 5)), (0, 2));
    let c = expect_pending(c);
    assert_eq!(named::count("parts", 9), 1);
    expect_ready(a)
        .and(expect_ready(b))
        .and(expect_ready(c))
        .unwrap();
    drop(expect_pending(named::counter("parts", 1)));
    expect_ready(named::counter("parts", 0)).unwrap();
}

#[test]
fn messages_reach_the_oldest_or_all_waiters_and_are_discarded_without_one() {
    assert!(!named::send_one("news", 0).unwrap());
    let [a, b, c, d] = [(); 4].map(|()| named::mailbox::<i32>("news"));
    let doubled = named::conditional("news", |n: i32| ready(Ok(n * 2)));
    assert!(named::send_one("news", 1).unwrap());
    assert_eq!(named::send_each("news", [2, 3]).unwrap(), 2);
    assert_eq!(named::send_all("news", 4).unwrap(), 2);
    assert_eq!(
        [a, b, c, d].map(|mailbox| expect_ready(mailbox).unwrap()),
        [1, 2, 3, 4]
    );
    assert_eq!(expect_ready(doubled).unwrap(), 8);
}

#[test]
fn a_message_of_the_wrong_type_is_an_error() {
    let registered = named::mailbox::<u64>("typed");
    assert_eq!(
        expect_error_kind(named::send_one("typed", 1_i32)),
        ErrorKind::InvalidInput
    );
    assert_eq!(
        expect_error_kind(expect_ready(named::mailbox::<i32>("typed"))),
        ErrorKind::InvalidInput
    );
    drop(registered);
    assert_eq!(named::send_all("typed", 1_i32).unwrap(), 0);
}

#[test]
fn guarded_tasks_run_sequentially_in_start_order() {
    let log = Log::default();
    let (first, second) = (
        named::guard("row", log.record("1")),
        named::guard("row", log.record("2")),
    );
    let holder = expect_pending(named::guard("row", never_complete::<()>()));
    let (second, mut first) = (expect_pending(second), expect_pending(first));
    expect_ready(named::guard("another row", log.record("free"))).unwrap();
    drop(holder);
    assert!(poll_by_ref(&mut first).is_pending());
    expect_ready(second).and(expect_ready(first)).unwrap();
    assert_eq!(log.text(), "free 2 1");
}

#[test]
fn timers_are_cancelled_oldest_first_even_before_they_start() {
    let (oldest, short, long) = (
        named::timer("poll", LONG_TIMEOUT),
        named::timer("poll", ms(1)),
        named::timer("poll", LONG_TIMEOUT),
    );
    let long = expect_pending(long);
    assert_eq!(named::cancel("poll", 1), 1);
    assert_eq!(
        expect_error_kind(expect_ready(oldest)),
        ErrorKind::Cancelled
    );
    short.wait().unwrap();
    assert_eq!(named::cancel("poll", usize::MAX), 1);
    assert_eq!(expect_error_kind(expect_ready(long)), ErrorKind::Cancelled);
}

#[test]
fn each_runtime_has_its_own_bounded_registry() {
    let _on_default_runtime = named::counter("shared", 1);
    let _runtime =
        TestRuntime::from_builder(Runtime::builder().pollers(1).with(Registry::with_limit(2)));
    assert_eq!(named::count("shared", 1), 0);
    let registered = (named::counter("a", 1), named::mailbox::<u8>("a"));
    let rejection = expect_error(expect_ready(named::timer("b", LONG_TIMEOUT)));
    assert!(
        rejection.kind() == ErrorKind::Overloaded && rejection.to_string().contains("limit of 2")
    );
    drop(registered);
    for name in 0..100 {
        expect_ready(named::guard(&name.to_string(), ready(()))).unwrap();
    }
}
