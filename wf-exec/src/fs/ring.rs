//! One poller's io_uring, and the queue through which tasks on any thread submit to it.
//!
//! - A request holds a [`SlotPermit`] until the kernel completes it. The ring therefore never
//!   overflows, and callers wait for capacity in FIFO order.
//! - One driver task on the poller owns the ring. It runs after the tasks that were ready before
//!   it, so their requests share one system call.
//! - A caller owns no memory that the kernel uses, so it can be dropped at any time.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use std::{mem, thread};

use wf_poller::raw::sync::{Mutex, set_waker, wake};
use wf_poller::raw::{AsyncFd, WaitCondition, WaitList, oneshot, queue_time, spawn_local};
use wf_poller::{Instant, Poller, Result, Sleep, deadline, sleep};
use wf_sys::{AsFd, FileOp, OwnedFd, Ring};

use super::cancelled_writes::WriteToken;
use crate::JobError;
use crate::expiry::Expiry;
use crate::telemetry::FILE_POOL;

/// The delay before retrying a submit that failed, typically for lack of kernel memory.
const RETRY_DELAY: Duration = Duration::from_millis(1);

type SubmitFn = fn(&mut Ring<Completion>) -> wf_sys::Result<()>;

pub(super) struct RingHandle {
    free_slots: WaitList<FreeSlots>,
    queue: Mutex<RequestQueue>,
}

#[derive(Default)]
struct RequestQueue {
    requests: Vec<Request>,
    /// The total number of requests that the driver has dequeued.
    dequeued_count: u64,
    driver: Option<Waker>,
    closed: bool,
}

struct Request {
    op: FileOp,
    deadline: Option<Instant>,
    completion: Completion,
}

/// The state that a request owns until the kernel completes it.
pub(super) struct Completion {
    sender: oneshot::Sender<Result<FileOp>>,
    _permit: SlotPermit,
    _token: Option<WriteToken>,
}

struct FreeSlots(u32);

struct SlotPermit(Arc<RingHandle>);

impl RingHandle {
    pub(super) fn open(
        poller: Poller,
        ring: Ring<Completion>,
        entries: u32,
        submit: SubmitFn,
    ) -> Arc<Self> {
        let handle = Arc::new(Self {
            free_slots: WaitList::new(FreeSlots(entries)),
            queue: Mutex::default(),
        });
        let owner = RingOwner {
            handle: handle.clone(),
            ring: Some(ring),
        };
        poller.post(move || spawn_local(drive_ring(owner, submit)));
        handle
    }

    /// Returns the number of free slots.
    pub(super) fn available_capacity(&self) -> u32 {
        self.free_slots.update(|free_slots, _| free_slots.0)
    }

    pub(super) async fn execute(
        self: Arc<Self>,
        op: FileOp,
        token: Option<WriteToken>,
    ) -> Result<FileOp> {
        let mut expiry = Expiry::default();
        let queued_at = queue_time::is_measured().then(Instant::now);
        let mut free_slots = self.free_slots.wait();
        let admitted = poll_fn(|cx| {
            if expiry.poll_expired(cx) {
                Poll::Ready(Err(create_timeout_error(false)))
            } else {
                Pin::new(&mut free_slots).poll(cx).map(Ok)
            }
        });
        let admitted = admitted.await;
        queued_at.inspect(|queued_at| queue_time::add(queued_at.elapsed()));
        admitted?;

        let (sender, receiver) = oneshot::channel();
        let completion = Completion {
            sender,
            _permit: SlotPermit(self.clone()),
            _token: token,
        };
        let sequence_number = self.enqueue(Request {
            op,
            deadline: deadline::current(),
            completion,
        })?;
        let mut receiver = pin!(receiver);
        poll_fn(|cx| match receiver.as_mut().poll(cx) {
            Poll::Pending if expiry.poll_expired(cx) => Poll::Ready(Err(create_timeout_error(
                self.queue.lock().dequeued_count > sequence_number,
            ))),
            poll => poll.map(Result::flatten),
        })
        .await
    }

    /// Enqueues `request` for the driver, and returns its sequence number.
    fn enqueue(&self, request: Request) -> Result<u64> {
        let mut queue = self.queue.lock();
        if queue.closed {
            return Err(JobError::ShutDown {
                queue: FILE_POOL.into(),
            }
            .into());
        }
        let sequence_number = queue.dequeued_count + queue.requests.len() as u64;
        queue.requests.push(request);
        let driver = queue.driver.take();
        drop(queue);
        wake(driver);
        Ok(sequence_number)
    }

    fn dequeue_all(&self, cx: &Context<'_>, requests: &mut Vec<Request>) {
        let mut queue = self.queue.lock();
        set_waker(&mut queue.driver, cx.waker());
        mem::swap(&mut queue.requests, requests);
        queue.dequeued_count += requests.len() as u64;
    }
}

fn create_timeout_error(started: bool) -> wf_poller::Error {
    JobError::TimedOut {
        queue: FILE_POOL.into(),
        started,
    }
    .into()
}

async fn drive_ring(mut owner: RingOwner, submit: SubmitFn) {
    let RingOwner {
        handle,
        ring: Some(ring),
    } = &mut owner
    else {
        return;
    };
    // If registration fails for lack of descriptors, the retry timer polls for completions instead.
    let registration: Option<AsyncFd<OwnedFd>> = ring
        .as_fd()
        .try_clone_to_owned()
        .and_then(AsyncFd::new)
        .ok();
    let mut requests = Vec::new();
    let mut retry: Option<Sleep> = None;
    poll_fn(|cx| {
        registration
            .as_ref()
            .map(|registration| registration.track_readiness(cx));
        handle.dequeue_all(cx, &mut requests);
        requests
            .drain(..)
            .for_each(|request| start_request(ring, request));
        let submit_failed = ring.has_unsubmitted() && submit(ring).is_err();
        while let Some((completion, result)) = ring.pop() {
            completion.sender.send(result.map_err(Into::into));
        }
        let needs_retry = submit_failed || (registration.is_none() && !ring.is_empty());
        retry = needs_retry.then(|| sleep(RETRY_DELAY));
        let poll_again = match &mut retry {
            Some(timer) => Pin::new(timer).poll(cx).is_ready(),
            None => ring.has_unsubmitted(),
        };
        if poll_again {
            cx.waker().wake_by_ref();
        }
        Poll::<()>::Pending
    })
    .await;
}

fn start_request(
    ring: &mut Ring<Completion>,
    Request {
        op,
        deadline,
        completion,
    }: Request,
) {
    if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
        completion.sender.send(Err(create_timeout_error(false)));
    } else if completion
        .sender
        .poll_closed(&Context::from_waker(Waker::noop()))
        .is_pending()
        && let Err((completion, errno)) = ring.push(op, completion)
    {
        completion.sender.send(Err(errno.into()));
    }
}

/// Owns the ring, and closes the request queue when the poller stops.
struct RingOwner {
    handle: Arc<RingHandle>,
    ring: Option<Ring<Completion>>,
}

impl Drop for RingOwner {
    fn drop(&mut self) {
        let mut queue = self.handle.queue.lock();
        queue.closed = true;
        let pending_requests = mem::take(&mut queue.requests);
        drop(queue);
        drop(pending_requests);
        if let Some(ring) = self.ring.take().filter(|ring| !ring.is_empty()) {
            // Dropping the ring blocks on in-flight I/O. If no thread can be spawned, it blocks
            // here.
            let _ = thread::Builder::new()
                .name("wf-ring-close".into())
                .spawn(|| drop(ring));
        }
    }
}

impl WaitCondition for FreeSlots {
    type Permit = ();

    fn try_acquire(&mut self) -> Option<()> {
        self.0.checked_sub(1).map(|remaining| self.0 = remaining)
    }

    fn reclaim(&mut self, (): ()) {
        self.0 += 1;
    }
}

impl Drop for SlotPermit {
    fn drop(&mut self) {
        self.0.free_slots.update(|free_slots, _| free_slots.0 += 1);
    }
}

#[cfg(all(test, not(wf_loom)))]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use wf_poller::Runtime;
    use wf_sys::Errno;
    use wf_testkit::wait_until;

    use super::*;

    #[test]
    #[cfg_attr(not(target_os = "linux"), ignore = "needs io_uring")]
    fn a_failed_submit_keeps_the_buffer_and_descriptor_until_completion() {
        /// Counts the failed submits. While it is zero, submits succeed.
        static FAILURE_COUNT: AtomicUsize = AtomicUsize::new(1);
        let Ok(ring) = Ring::new(4) else {
            return wf_testkit::report_missing("io_uring");
        };
        let runtime = Runtime::builder().pollers(1).build().unwrap();
        let handle = RingHandle::open(runtime.pollers()[0], ring, 4, |ring| {
            match FAILURE_COUNT.try_update(SeqCst, SeqCst, |count| (count > 0).then_some(count + 1))
            {
                Ok(_) => Err(Errno::AGAIN),
                Err(_) => ring.submit(),
            }
        });
        let target = tempfile::NamedTempFile::new().unwrap();
        let (file, data) = (
            Arc::new(target.reopen().unwrap()),
            Arc::<[u8]>::from(*b"kept"),
        );
        let buffers = vec![bytes::Bytes::from_owner(data.clone())];
        let op = FileOp::Write {
            file: file.clone(),
            offset: 0,
            buffers,
        };
        let mut write = Box::pin(handle.execute(op, None));
        assert!(
            write
                .as_mut()
                .poll(&mut Context::from_waker(Waker::noop()))
                .is_pending()
        );
        wait_until("the submit is retried", || FAILURE_COUNT.load(SeqCst) > 3);
        drop(write);
        let get_reference_counts = || (Arc::strong_count(&file), Arc::strong_count(&data));
        assert_eq!(get_reference_counts(), (2, 2));

        FAILURE_COUNT.store(0, SeqCst);
        wait_until("the buffer and descriptor are released", || {
            get_reference_counts() == (1, 1)
        });
        assert_eq!(std::fs::read(target.path()).unwrap(), b"kept");
    }
}

#[cfg(all(test, wf_loom))]
mod loom_models {
    use loom::future::block_on;

    use super::*;

    /// The driver thread mocks the kernel: it completes each request that it dequeues.
    #[test]
    fn loom_a_file_request_racing_shutdown_completes_or_fails() {
        for is_served in [true, false] {
            loom::model(move || {
                let (free_slots, queue) = (WaitList::new(FreeSlots(0)), Mutex::default());
                let handle = Arc::new(RingHandle { free_slots, queue });
                let owner = RingOwner {
                    handle: handle.clone(),
                    ring: None,
                };
                let driver = loom::thread::spawn(move || {
                    let mut requests = Vec::new();
                    block_on(poll_fn(|cx| {
                        owner.handle.dequeue_all(cx, &mut requests);
                        if is_served && requests.is_empty() {
                            Poll::Pending
                        } else {
                            Poll::Ready(())
                        }
                    }));
                    requests
                        .into_iter()
                        .for_each(|request| request.completion.sender.send(Ok(request.op)));
                });
                let (sender, receiver) = oneshot::channel();
                let (file, completion) = (
                    Arc::new(std::io::stdin()),
                    Completion {
                        sender,
                        _permit: SlotPermit(handle.clone()),
                        _token: None,
                    },
                );
                let op = FileOp::Sync {
                    file,
                    data_only: true,
                };
                let enqueued = handle.enqueue(Request {
                    op,
                    deadline: None,
                    completion,
                });
                let completed = block_on(receiver);
                assert!(!is_served || enqueued.is_ok() && completed.is_ok());
                driver.join().unwrap();
                assert_eq!(handle.available_capacity(), 1);
            });
        }
    }
}
