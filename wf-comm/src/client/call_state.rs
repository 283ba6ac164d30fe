//! The state that a caller and a connection share during one attempt.
//!
//! The request stays here so that a failed attempt can be retried. One mutex orders completion
//! against cancellation.

use std::task::Waker;

use wf_poller::Instant;
use wf_poller::raw::sync::{Mutex, MutexGuard, wake};

use super::deadline::CallDeadline;
use super::id::ConnectionId;
use crate::{CommError, Delivery, Error, Fault, Phase};

pub(super) struct CallState<Request, Response> {
    pub(super) deadline: CallDeadline,
    pub(super) purpose: Purpose,
    inner: Mutex<CallStateInner<Request, Response>>,
}

/// What a connection does with a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Send the request.
    Send,
    /// Reserve the connection for the caller. The request only selects the target.
    Lease,
}

pub(super) struct CallStateInner<Request, Response> {
    /// `None` after the attempt has ended and the request was taken.
    pub(super) request: Option<Request>,
    pub(super) result: Option<AttemptResult<Response>>,
    pub(super) waker: Option<Waker>,
    /// The connection that took the call from the wait queue, and the time when it did.
    pub(super) dequeued: Option<(ConnectionId, Instant)>,
    /// `None` until the session has written the request.
    pub(super) progress: Option<Progress>,
    pub(super) is_cancelled: bool,
}

/// The progress of a call whose request has been written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Progress {
    pub(super) phase: Phase,
    /// The request's body stream has no data, so the delay is not the server's fault.
    pub(super) is_waiting_for_body: bool,
}

impl Progress {
    pub(super) const SENT: Self = Self {
        phase: Phase::Response,
        is_waiting_for_body: false,
    };
}

pub(super) enum AttemptResult<Response> {
    Response(Response),
    /// The connection is reserved. Whoever takes this result must end the lease.
    Leased(ConnectionId),
    Failed(Box<Failure>),
}

impl<Response> From<Failure> for AttemptResult<Response> {
    fn from(failure: Failure) -> Self {
        Self::Failed(Box::new(failure))
    }
}

pub(super) enum Failure {
    /// The connection closed before it started the request. A retry is not counted.
    NotStarted,
    /// The session rejected the request, or completed it with an error. It is not retried.
    Session(Error),
    /// A reused connection closed before any byte of the response arrived.
    StaleConnection(CommError),
    Transport(CommError),
}

impl Failure {
    /// Returns the failure of a call whose deadline expired at `progress`. `error` describes the
    /// call as not sent.
    pub(super) fn expired(progress: Option<Progress>, mut error: CommError) -> Self {
        let Some(progress) = progress else {
            return Self::Transport(error);
        };
        error.phase = progress.phase;
        error.delivery = Delivery::MayHaveRun;
        if progress.is_waiting_for_body {
            Self::Session(error.into())
        } else {
            Self::Transport(error)
        }
    }

    pub(super) fn into_error(self) -> Error {
        match self {
            Self::NotStarted => Fault::ClosedLocally.into(),
            Self::Session(error) => error,
            Self::StaleConnection(error) | Self::Transport(error) => error.into(),
        }
    }
}

impl<Request, Response> CallState<Request, Response> {
    #[inline]
    pub(super) fn new(
        request: Request,
        purpose: Purpose,
        deadline: CallDeadline,
        waker: &Waker,
    ) -> Self {
        let inner = Mutex::new(CallStateInner {
            request: Some(request),
            result: None,
            waker: Some(waker.clone()),
            dequeued: None,
            progress: None,
            is_cancelled: false,
        });
        Self {
            deadline,
            purpose,
            inner,
        }
    }

    #[inline]
    pub(super) fn lock(&self) -> MutexGuard<'_, CallStateInner<Request, Response>> {
        self.inner.lock()
    }

    #[inline]
    pub(super) fn drop_request(&mut self) {
        self.inner.get_mut().request = None;
    }

    #[inline]
    pub(super) fn complete(&self, result: AttemptResult<Response>) {
        store_and_wake(self.lock(), result);
    }

    pub(super) fn fail(&self, failure: Failure) {
        self.complete(failure.into());
    }

    /// Grants the caller a lease on connection `id`, unless the call was cancelled. Returns
    /// whether it was granted.
    pub(super) fn try_grant_lease(&self, id: ConnectionId) -> bool {
        // One critical section: `cancel` either prevents the lease or receives it.
        let inner = self.lock();
        let is_granted = !inner.is_cancelled;
        if is_granted {
            store_and_wake(inner, AttemptResult::Leased(id));
        }
        is_granted
    }

    /// Marks the call as cancelled, and returns what the caller has to clean up.
    pub(super) fn cancel(&self) -> Cancellation {
        let mut inner = self.lock();
        inner.is_cancelled = true;
        let cancellation = match (&inner.result, inner.dequeued) {
            (Some(AttemptResult::Leased(id)), _) => Cancellation::Leased(*id),
            (_, Some((id, _))) => Cancellation::Dequeued(id),
            _ => Cancellation::NotMoved,
        };
        let waker = inner.waker.take();
        // Dropping a waker can run an executor's code, so the lock is released first.
        drop(inner);
        drop(waker);
        cancellation
    }
}

/// Where a call was when it was cancelled.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Cancellation {
    /// In the queue or on the connection that it was submitted to.
    NotMoved,
    /// On this connection, which took it from the wait queue.
    Dequeued(ConnectionId),
    /// It holds a lease on this connection.
    Leased(ConnectionId),
}

#[inline]
fn store_and_wake<Request, Response>(
    mut inner: MutexGuard<'_, CallStateInner<Request, Response>>,
    result: AttemptResult<Response>,
) {
    inner.result = Some(result);
    let waker = inner.waker.take();
    drop(inner);
    wake(waker);
}
