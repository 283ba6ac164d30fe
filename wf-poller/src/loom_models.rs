//! Loom models of this crate's cross-thread synchronization.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use loom::future::block_on;
use loom::sync::Notify;
use loom::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use loom::thread;

use crate::inbox::{Inbox, Messages};
use crate::join::JoinableTask;
use crate::raw::{OnceSignal, WaitCondition, WaitList, oneshot};
use crate::{Poller, Runtime};

/// A lost wakeup leaves the poller parked, which loom reports as a deadlock.
#[test]
fn loom_no_wake_is_lost_around_parking() {
    loom::model(|| {
        let (inbox, notifier) = (Arc::new(Inbox::new()), Arc::new(Notify::new()));
        assert!(inbox.claim(1, &notifier));
        let (waker_inbox, sender_inbox) = (inbox.clone(), inbox.clone());
        thread::spawn(move || waker_inbox.wake([7]).inspect(|notifier| notifier.notify()));
        thread::spawn(move || {
            if let Ok(Some(notifier)) = sender_inbox.post(1, Box::new(|| ()), true) {
                notifier.notify();
            }
        });
        let (mut woken, mut jobs) = (Vec::new(), 0);
        while woken.len() + jobs < 2 {
            if inbox.park() {
                notifier.wait();
            }
            let mut messages = Messages::default();
            inbox.collect(&mut messages);
            woken.extend(messages.woken);
            jobs += messages.jobs.len();
        }
        assert_eq!((woken, jobs), (vec![7], 1));
    });
}

#[test]
fn loom_a_job_racing_shutdown_is_returned_exactly_once() {
    loom::model(|| {
        let inbox = Arc::new(Inbox::new());
        assert!(inbox.claim(1, &()));
        let sender_inbox = inbox.clone();
        let is_rejected =
            thread::spawn(move || sender_inbox.post(1, Box::new(|| ()), true).is_err());
        let unread_count = inbox.close().jobs.len();
        assert_eq!(unread_count + usize::from(is_rejected.join().unwrap()), 1);
    });
}

#[test]
fn loom_a_oneshot_wakes_its_receiver() {
    loom::model(|| {
        let (sender, receiver) = oneshot::channel();
        thread::spawn(move || sender.send(5));
        assert_eq!(block_on(receiver).unwrap(), 5);
    });
}

#[test]
fn loom_a_oneshot_notifies_its_sender_when_the_receiver_is_dropped() {
    loom::model(|| {
        let (sender, receiver) = oneshot::channel::<()>();
        thread::spawn(move || drop(receiver));
        block_on(poll_fn(|cx| sender.poll_closed(cx)));
    });
}

#[test]
fn loom_a_blocked_thread_sees_what_its_wakers_wrote() {
    loom::model(|| {
        let (written, mut writers) = (Arc::new(AtomicUsize::new(0)), 0..2);
        let both_written = poll_fn(|cx| {
            for _ in &mut writers {
                let (written, waker) = (written.clone(), cx.waker().clone());
                thread::spawn(move || {
                    written.fetch_add(1, Relaxed);
                    waker.wake();
                });
            }
            match written.load(Relaxed) {
                2 => Poll::Ready(()),
                _ => Poll::Pending,
            }
        });
        crate::block_on(both_written).unwrap();
    });
}

#[test]
fn loom_a_shutdown_waits_for_every_guard() {
    loom::model(|| {
        let (runtime, completed_count) =
            (Runtime::without_pollers(), Arc::new(AtomicUsize::new(0)));
        let _entered = runtime.enter();
        for (guard, completed_count) in
            [(); 2].map(|()| (runtime.acquire_shutdown_guard(), completed_count.clone()))
        {
            thread::spawn(move || {
                completed_count.fetch_add(1, Relaxed);
                drop(guard);
            });
        }
        assert!(block_on(runtime.drain(Duration::MAX)));
        assert_eq!(completed_count.load(Relaxed), 2);
    });
}

struct Permits(usize);

impl WaitCondition for Permits {
    type Permit = ();

    fn try_acquire(&mut self) -> Option<()> {
        self.0.checked_sub(1).map(|remaining| self.0 = remaining)
    }

    fn reclaim(&mut self, (): ()) {
        self.0 += 1;
    }
}

#[test]
fn loom_a_dropped_waiter_forwards_its_permit() {
    loom::model(|| {
        let list = Arc::new(WaitList::new(Permits(0)));
        let mut first = Box::pin(list.clone().wait_owned());
        let noop = &mut Context::from_waker(Waker::noop());
        assert!(first.as_mut().poll(noop).is_pending());
        let releaser_list = list.clone();
        thread::spawn(move || releaser_list.update(|permits, _| permits.0 += 1));
        thread::spawn(move || drop(first));
        block_on(pin!(list.wait()));
        assert!(list.try_acquire().is_none());
    });
}

#[test]
fn loom_a_once_signal_publishes_earlier_writes() {
    loom::model(|| {
        let shared = Arc::new((OnceSignal::default(), AtomicUsize::new(0)));
        let (writer, (signal, value)) = (shared.clone(), &*shared);
        thread::spawn(move || {
            writer.1.store(1, Relaxed);
            writer.0.set();
        });
        assert!(!signal.is_set() || value.load(Relaxed) == 1);
        block_on(signal.wait());
        assert!(signal.is_set() && value.load(Relaxed) == 1);
    });
}

#[test]
fn loom_an_abort_wakes_the_task_and_then_the_joiner() {
    loom::model(|| {
        let (task, handle) = JoinableTask::new(std::future::pending::<()>(), Poller::UNREGISTERED);
        thread::spawn(move || block_on(task));
        handle.abort();
        assert!(block_on(handle).is_err());
    });
}
