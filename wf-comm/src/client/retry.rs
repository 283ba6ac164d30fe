//! The retry policy and the health classification of a failed attempt, as pure functions.

use wf_sys::Errno;

use super::deadline::CallDeadline;
use super::protocol::{ClientProtocol, RetryPolicy};
use crate::names::Outcome;
use crate::{CommError, Delivery, ErrorKind, Phase};

/// The inputs of [`decide_retry`] other than the error.
pub(super) struct RetryInputs {
    pub(super) policy: RetryPolicy,
    /// Whether the upstream has another member to try.
    pub(super) has_alternative: bool,
    /// Whether `retries` and the deadline allow another attempt.
    pub(super) is_within_limits: bool,
}

#[derive(PartialEq, Eq)]
pub(super) enum RetryDecision {
    Retry,
    Fail,
}

/// Decides whether another attempt follows one that failed with `error`.
pub(super) fn decide_retry(error: &CommError, inputs: RetryInputs) -> RetryDecision {
    let is_safe = match inputs.policy {
        RetryPolicy::Always => true,
        RetryPolicy::IfNotSent => error.delivery == Delivery::NotSent,
        RetryPolicy::Never => false,
    };
    if is_safe && inputs.is_within_limits && is_retryable(error, inputs.has_alternative) {
        RetryDecision::Retry
    } else {
        RetryDecision::Fail
    }
}

/// Returns whether another attempt could succeed, on another member if `has_alternative`.
fn is_retryable(error: &CommError, has_alternative: bool) -> bool {
    match error.cause.kind() {
        ErrorKind::Io => true,
        ErrorKind::TimedOut => has_alternative || error.phase != Phase::Wait,
        ErrorKind::Cancelled | ErrorKind::Panicked => false,
        _ => has_alternative && error.phase < Phase::Send,
    }
}

/// Returns how `error` affects the server's health. Local limits and errors are neutral.
pub(super) fn classify_failure(error: &CommError, deadline: CallDeadline) -> Outcome {
    let kind = error.cause.kind();
    let expired_unsent = error.phase == Phase::Send
        && error.delivery == Delivery::NotSent
        && kind == ErrorKind::TimedOut;
    let started_expired = deadline.expires_at <= deadline.started_at;
    let errno = error.cause.find().and_then(Errno::from_io_error);
    let is_local = matches!(errno, Some(Errno::MFILE | Errno::NFILE))
        || matches!(
            kind,
            ErrorKind::Cancelled | ErrorKind::Panicked | ErrorKind::TooLarge
        );
    if error.phase == Phase::Wait || expired_unsent || started_expired || is_local {
        Outcome::Neutral
    } else {
        Outcome::Failure
    }
}

/// Returns how `response` affects the server's health.
#[inline]
pub(super) fn classify_response<P: ClientProtocol>(
    protocol: &P,
    response: &P::Response,
) -> Outcome {
    if protocol.is_failure(response) {
        Outcome::Failure
    } else {
        Outcome::Success
    }
}
