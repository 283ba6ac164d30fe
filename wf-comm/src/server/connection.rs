//! The handle through which handlers access a server connection.

use std::any::Any;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use wf_poller::deadline;
use wf_poller::raw::sync::Mutex;
use wf_poller::raw::{OnceSignal, run_until_cancelled};

use super::control::Control;
use super::shared::ServerShared;
use crate::Address;
use crate::tls::TlsInfo;

/// The connection on which a request arrived. Clones can be sent to any thread.
#[derive(Clone, Debug)]
pub struct Connection(Arc<ConnectionState>);

#[derive(Debug)]
struct ConnectionState {
    peer: Address,
    waker: Waker,
    server: Control,
    tls: OnceLock<Arc<TlsInfo>>,
    closed: OnceSignal,
    close_requested: AtomicBool,
    has_context: AtomicBool,
    context: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
}

/// Two handles are equal if they refer to the same connection.
impl PartialEq for Connection {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Connection {}

impl Connection {
    /// Creates a connection without a socket, for calling a handler in a test. It never closes, and
    /// its peer address is `127.0.0.1:0`.
    pub fn detached() -> Self {
        let address = Address::Ip((std::net::Ipv4Addr::LOCALHOST, 0).into());
        let (shared, _) = ServerShared::new(Default::default(), None, address.clone());
        Self::new(address, Waker::noop().clone(), Control(shared))
    }

    /// Returns the peer's address.
    #[inline]
    pub fn peer(&self) -> &Address {
        &self.0.peer
    }

    /// Returns the negotiated TLS parameters, or `None` on a plaintext connection.
    pub fn tls(&self) -> Option<&TlsInfo> {
        self.0.tls.get().map(|info| &**info)
    }

    /// Returns a handle to the server that accepted this connection.
    pub fn server(&self) -> &Control {
        &self.0.server
    }

    /// Returns this connection's value of type `T`, such as the authenticated user. It is created
    /// on first use, and dropped with the last handle to the connection.
    pub fn context<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        let mut context = self.0.context.lock();
        let existing = context
            .iter()
            .find_map(|value| value.clone().downcast().ok());
        existing.unwrap_or_else(|| {
            let value = Arc::new(T::default());
            context.push(value.clone());
            self.0.has_context.store(true, Ordering::Relaxed);
            value
        })
    }

    /// Returns whether the connection has closed or the peer has shut down its write side.
    pub fn is_closed(&self) -> bool {
        self.0.closed.is_set()
    }

    /// Waits until [`is_closed`](Self::is_closed) returns `true`.
    pub async fn closed(&self) {
        self.0.closed.wait().await;
    }

    /// Closes the connection once its running handlers have responded.
    pub fn close(&self) {
        // Release pairs with the Acquire in `is_closing`.
        self.0.close_requested.store(true, Ordering::Release);
        self.0.waker.wake_by_ref();
    }

    /// Runs `future` in the background without the request's deadline, so that it can continue
    /// after the response. It counts as a running handler: a graceful shutdown waits for it, and it
    /// counts towards `max_in_flight`.
    pub fn spawn(&self, future: impl Future<Output: Send> + Send + 'static) {
        struct InFlightGuard(Control, usize);

        impl Drop for InFlightGuard {
            fn drop(&mut self) {
                self.0.0.in_flight.decrement(self.1);
            }
        }

        let shared = &self.0.server.0;
        let work_guard = shared.work_guard.upgrade();
        let poller_index = shared.runtime.local_poller_index();
        shared.in_flight.increment(poller_index);
        let in_flight_guard = InFlightGuard(self.0.server.clone(), poller_index);
        let task = async move {
            let _work_guard = work_guard;
            let in_flight_guard = in_flight_guard;
            run_until_cancelled(in_flight_guard.0.0.terminating.wait(), future).await;
        };
        deadline::scope(None, || shared.runtime.spawn(task)).detach_daemon();
    }

    pub(super) fn new(peer: Address, waker: Waker, server: Control) -> Self {
        Self(Arc::new(ConnectionState {
            peer,
            waker,
            server,
            tls: OnceLock::new(),
            closed: OnceSignal::default(),
            close_requested: AtomicBool::new(false),
            has_context: AtomicBool::new(false),
            context: Mutex::default(),
        }))
    }

    /// Returns whether this handle has no clones and no state, so that it can be reassigned to
    /// another connection.
    #[inline]
    pub(super) fn is_reusable(&self) -> bool {
        let state = &*self.0;
        if Arc::strong_count(&self.0) > 1 {
            return false;
        }
        // Pairs with the Release decrement in each clone's drop, making that clone's writes
        // visible.
        fence(Ordering::Acquire);
        let has_state = state.has_context.load(Ordering::Relaxed) || self.is_closing();
        !has_state && !state.closed.is_set() && state.tls.get().is_none()
    }

    /// Reassigns a reusable handle to another connection of the same server.
    #[inline]
    pub(super) fn reassign(&mut self, peer: &Address, waker: &Waker) {
        let state = Arc::get_mut(&mut self.0).expect("a reusable handle has no clones");
        state.peer.clone_from(peer);
        state.waker.clone_from(waker);
    }

    pub(super) fn set_tls(&self, info: &Arc<TlsInfo>) {
        self.0.tls.get_or_init(|| info.clone());
    }

    pub(super) fn set_closed(&self) {
        self.0.closed.set();
    }

    /// Returns whether [`close`](Self::close) has been called, after which a session should yield
    /// no more requests.
    #[inline]
    pub fn is_closing(&self) -> bool {
        self.0.close_requested.load(Ordering::Acquire)
    }
}
