//! Loom models of dispatching calls to connections on other pollers.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use loom::future::block_on;
use loom::thread;
use wf_poller::Instant;

use super::dispatcher::Dispatcher;
use super::wait_queue::{ConnectionUsage, PoolLimits};
use crate::client::call_state::{CallState, Cancellation, Purpose};
use crate::client::deadline::CallDeadline;
use crate::client::id::ConnectionId;

const ONE_CONNECTION: PoolLimits = PoolLimits {
    min_connections: 1,
    max_connections: 1,
    concurrency: 1,
};

/// Runs the only connection of a full pool on shard 0 until it receives `expected_call`, while
/// `run_callers` uses shard 1. Loom reports a lost wake-up as a deadlock.
fn serve_until(expected_call: u8, run_callers: fn(&Dispatcher<u8>)) {
    let mut model = loom::model::Builder::new();
    // Without a bound, the second model takes over a minute.
    model.preemption_bound = Some(4);
    model.check(move || {
        let dispatcher = Arc::new(Dispatcher::new(2, ONE_CONNECTION));
        let permit = dispatcher.issue_deferred_permits(0)[0];
        let remote = dispatcher.clone();
        thread::spawn(move || run_callers(&remote));
        let (mut id, mut unsent) = (None, VecDeque::new());
        block_on(poll_fn(|cx| {
            let id = *id.get_or_insert_with(|| dispatcher.on_connected(permit, cx.waker().clone()));
            loop {
                dispatcher.sync(id, 1, &mut unsent, |_| ());
                assert!(unsent.len() <= 1, "the capacity of 1 was exceeded");
                match unsent.pop_front() {
                    Some(call) if call == expected_call => return Poll::Ready(()),
                    Some(_) => {}
                    None => return Poll::Pending,
                }
            }
        }));
    });
}

#[test]
fn loom_a_waiter_always_reaches_a_connection_on_another_poller() {
    serve_until(1, |dispatcher| {
        assert!(dispatcher.enqueue(1, 1).1.is_empty());
    });
}

#[test]
fn loom_a_cancelled_waiter_does_not_block_the_next() {
    serve_until(2, |dispatcher| {
        let (ticket, _) = dispatcher.enqueue(1, 1);
        dispatcher.enqueue(1, 2);
        dispatcher.remove_waiter(ticket);
    });
}

#[test]
fn loom_a_closed_connection_is_replaced_by_exactly_one_connect() {
    loom::model(|| {
        let limits = PoolLimits {
            min_connections: 0,
            ..ONE_CONNECTION
        };
        let dispatcher = Arc::new(Dispatcher::new(1, limits));
        let (ticket, permits) = dispatcher.enqueue(0, 0);
        let id = dispatcher.on_connected(permits[0], Waker::noop().clone());
        dispatcher.remove_waiter(ticket);
        let callers = [1, 2].map(|call| {
            let dispatcher = dispatcher.clone();
            thread::spawn(move || dispatcher.enqueue(0, call).1.len())
        });
        let (_, permits) = dispatcher.remove_connection(id, ConnectionUsage::ServedCalls, None);
        let caller_permit_count: usize = callers.map(|caller| caller.join().unwrap()).iter().sum();
        assert_eq!(permits.len() + caller_permit_count, 1);
    });
}

#[test]
fn loom_a_connection_established_while_its_pool_closes_drains() {
    loom::model(|| {
        let dispatcher = Arc::new(Dispatcher::<u8>::new(1, ONE_CONNECTION));
        let permit = dispatcher.issue_deferred_permits(0)[0];
        let remote = dispatcher.clone();
        let closer = thread::spawn(move || remote.close());
        let id = dispatcher.on_connected(permit, Waker::noop().clone());
        closer.join().unwrap();
        assert!(dispatcher.sync(id, 1, &mut VecDeque::new(), |_| ()).drain);
    });
}

#[test]
fn loom_a_lease_racing_cancellation_is_never_leaked() {
    loom::model(|| {
        let id = ConnectionId {
            shard_index: 0,
            slot_index: 0,
            generation: 1,
        };
        let deadline = CallDeadline {
            started_at: Instant::ORIGIN,
            expires_at: Instant::NEVER,
            is_inherited: false,
        };
        let call = CallState::<(), ()>::new((), Purpose::Lease, deadline, Waker::noop());
        let call = Arc::new(call);
        let remote = call.clone();
        let connection = thread::spawn(move || remote.try_grant_lease(id));
        let must_end_lease = call.cancel() == Cancellation::Leased(id);
        assert_eq!(connection.join().unwrap(), must_end_lease);
    });
}
