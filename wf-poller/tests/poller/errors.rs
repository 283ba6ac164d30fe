//! Error conversions and backoff.

use std::io;
use std::time::Duration;

use wf_poller::raw::Backoff;
use wf_poller::{Context, Error, ErrorKind, Result, RuntimeError};

#[test]
fn context_preserves_the_kind_and_the_cause() {
    let dropped: Result<()> = Err(RuntimeError::Dropped.into());
    let error = dropped.context("inner").context("outer").unwrap_err();
    assert!(error.to_string().starts_with("outer: inner: the task"));
    assert_eq!(error.kind(), ErrorKind::Cancelled);
    assert_eq!(error.find(), Some(&RuntimeError::Dropped));

    let missing = Err::<(), io::Error>(io::ErrorKind::NotFound.into());
    assert_eq!(
        missing.context("opening").unwrap_err().kind(),
        ErrorKind::Io
    );
    let from_none = None::<()>.context("no user").unwrap_err();
    assert_eq!(from_none.to_string(), "no user");
}

#[test]
fn an_error_converts_to_the_matching_io_error_kind() {
    let kind = |error: Error| io::Error::from(error).kind();
    let missing = Err::<(), io::Error>(io::ErrorKind::NotFound.into()).context("opening");
    assert_eq!(kind(missing.unwrap_err()), io::ErrorKind::NotFound);
    assert_eq!(
        kind(Error::new(ErrorKind::TimedOut, "timed out")),
        io::ErrorKind::TimedOut
    );
    assert_eq!(kind("other failure".into()), io::ErrorKind::Other);
}

#[test]
fn delays_double_up_to_the_maximum_and_never_overflow() {
    let ms = Duration::from_millis;
    let backoff = Backoff::new(ms(10), ms(50));
    let delays =
        [0, 1, 2, 3, 4, u32::MAX].map(|failure_count| backoff.compute_delay(failure_count));
    assert_eq!(delays, [10, 10, 20, 40, 50, 50].map(ms));
    assert!((0..100).all(|_| (ms(20)..=ms(40)).contains(&backoff.compute_jittered_delay(3))));
    let unbounded = Backoff::new(Duration::MAX, Duration::MAX);
    assert!(unbounded.compute_jittered_delay(u32::MAX) >= Duration::MAX / 4);
}

#[test]
fn an_error_round_trips_through_an_io_error() {
    let error = Error::from(io::Error::from(Error::from(RuntimeError::Dropped)));
    assert_eq!(error.kind(), ErrorKind::Cancelled);
    assert_eq!(error.find(), Some(&RuntimeError::Dropped));
}
