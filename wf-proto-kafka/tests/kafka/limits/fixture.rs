//! A paused clock and a broker that runs on the test's thread. After `run_until_idle` returns,
//! nothing happens until the test advances the clock.

use std::cell::RefCell;
use std::net::{TcpListener, TcpStream};
use std::pin::Pin;
use std::sync::{Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};

use wf_poller::{JoinHandle, block_on, spawn};
use wf_testkit::TestRuntime;

use crate::latest_broker::{BrokerState, serve};
use crate::*;

pub(super) const PRODUCE: i16 = 0;
pub(super) const FETCH: i16 = 1;
pub(super) const METADATA: i16 = 3;
pub(super) const COMMIT: i16 = 8;
pub(super) const JOIN: i16 = 11;
pub(super) const HEARTBEAT: i16 = 12;
pub(super) const LEAVE: i16 = 13;
pub(super) const PRODUCER_ID: i16 = 22;

pub(super) struct Fixture {
    pub(super) client: Client,
    pub(super) address: String,
    listener: TcpListener,
    sockets: RefCell<Vec<TcpStream>>,
    state: Mutex<BrokerState>,
    runtime: TestRuntime,
}

impl Fixture {
    /// Creates a fixture whose topic `t` has one partition.
    pub(super) fn new() -> Self {
        let runtime = TestRuntime::paused(1);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let fixture = Self {
            client: Client::new(&address).unwrap(),
            address,
            listener,
            sockets: RefCell::default(),
            state: Mutex::default(),
            runtime,
        };
        fixture.lock_state().logs.push(Vec::new());
        fixture
    }

    pub(super) fn lock_state(&self) -> MutexGuard<'_, BrokerState> {
        self.state.lock().unwrap()
    }

    /// Runs until idle, and returns the number of requests received with API `key`.
    pub(super) fn count_requests(&self, key: i16) -> usize {
        self.run_until_idle();
        let state = self.lock_state();
        state
            .requests
            .iter()
            .filter(|request| request.0 == key)
            .count()
    }

    /// Serves requests until no more arrive.
    pub(super) fn run_until_idle(&self) {
        let (sockets, mut idle_rounds) = (&mut *self.sockets.borrow_mut(), 0);
        while idle_rounds < 8 {
            idle_rounds += 1;
            block_on(spawn(async {})).unwrap().unwrap();
            while let Ok((socket, _)) = self.listener.accept() {
                socket.set_nodelay(true).unwrap();
                sockets.push(socket);
                idle_rounds = 0;
            }
            sockets.retain(|socket| {
                socket.set_nonblocking(true).unwrap();
                let has_no_request = socket.peek(&mut [0]).is_err();
                socket.set_nonblocking(false).unwrap();
                has_no_request || {
                    idle_rounds = 0;
                    serve(socket, &self.state).is_some()
                }
            });
        }
    }

    pub(super) fn advance_millis(&self, milliseconds: u64) {
        self.run_until_idle();
        self.runtime.advance(ms(milliseconds));
        self.run_until_idle();
    }

    /// Asserts that the next request with API `key` arrives after exactly `milliseconds`.
    #[track_caller]
    pub(super) fn expect_request_after(&self, milliseconds: u64, key: i16) {
        let before = self.count_requests(key);
        for (step, new_count) in [(milliseconds - 1, 0), (1, 1)] {
            self.advance_millis(step);
            assert_eq!(
                self.count_requests(key),
                before + new_count,
                "request {key}"
            );
        }
    }

    /// Runs until idle, and returns the output of `task` if it has completed.
    pub(super) fn try_get_output<T>(&self, task: &mut JoinHandle<T>) -> Option<T> {
        self.run_until_idle();
        match Pin::new(task).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(output) => Some(output.unwrap()),
            Poll::Pending => None,
        }
    }

    /// Returns the output of `task`, which must complete after exactly `milliseconds`.
    #[track_caller]
    pub(super) fn expect_output_after<T>(&self, milliseconds: u64, mut task: JoinHandle<T>) -> T {
        self.advance_millis(milliseconds - 1);
        assert!(
            self.try_get_output(&mut task).is_none(),
            "the task completed early"
        );
        self.advance_millis(1);
        self.try_get_output(&mut task)
            .expect("the task did not complete on time")
    }

    /// Creates a producer with a `linger` of zero, unless `adjust` changes it.
    pub(super) fn create_producer(&self, adjust: impl FnOnce(&mut ProducerSettings)) -> Producer {
        let mut settings = ProducerSettings {
            linger: ms(0),
            ..Default::default()
        };
        adjust(&mut settings);
        Producer::with_settings(&self.client, settings).unwrap()
    }
}

/// Enqueues a record of `size` bytes for `partition` of the topic `t`.
pub(super) fn enqueue(
    producer: &Producer,
    partition: i32,
    size: usize,
) -> JoinHandle<Result<Pending>> {
    let (producer, value) = (producer.clone(), vec![0; size]);
    spawn(async move {
        let record = Record::new("t", &value).partition(partition).timestamp(0);
        producer.enqueue(record).await
    })
}
