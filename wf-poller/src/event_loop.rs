//! The event loop of a poller thread.
//!
//! Each tick collects I/O events, inbox messages and expired timers, and then runs tasks until none
//! is runnable or the tick's budget is exhausted. So neither I/O nor tasks can starve the other,
//! and an idle poller blocks in the kernel.

use std::task::{Context, Poll};
use std::time::Duration;

use wf_sys::Events;

use crate::error::catch_and_log_panic;
use crate::inbox::Messages;
use crate::local::Local;
use crate::{Instant, observe, waker};

const MAX_EVENTS_PER_TICK: usize = 1024;
const MAX_TIMERS_PER_TICK: usize = 1024;
const MAX_POLLS_PER_TICK: usize = 2048;
const MAX_TICK_DURATION: Duration = Duration::from_millis(2);
/// A clock read costs as much as a small task, so it is amortized over several polls.
const POLLS_PER_CLOCK_READ: usize = 8;

pub(crate) fn run_event_loop(local: &Local) {
    let inbox = local.poller.inbox();
    let mut events = Events::with_capacity(MAX_EVENTS_PER_TICK);
    let mut messages = Messages::default();
    let mut metrics = None;
    local.heartbeat.record_resume();
    while !local.stopping.get() {
        let is_idle = local.tasks.borrow().is_empty() && arm_selector_timer(local) && inbox.park();
        local.heartbeat.record_idle();
        let wait_result = local.selector.wait(&mut events, is_idle);
        local.heartbeat.record_resume();
        wait_result.expect("a poller's own selector is valid");
        inbox.collect(&mut messages);
        // Read the clock after the inbox, whose messages announce any clock change.
        let started_at = local.runtime.now();
        local.now.set(started_at);

        for event in events.iter() {
            let waker = local.sources.borrow_mut().record_event(event);
            crate::raw::sync::wake(waker);
        }
        for task in messages.woken.drain(..) {
            local.tasks.borrow_mut().schedule(task);
        }
        for job in messages.jobs.drain(..) {
            catch_and_log_panic(job);
        }
        fire_timers(local);
        run_tasks(local);
        while let Some(waker) = { local.tick_end_wakers.borrow_mut().pop() } {
            catch_and_log_panic(|| waker.wake());
        }
        if observe::is_enabled() || metrics.is_some() {
            observe::poller_metrics::record_tick(&mut metrics, local, started_at);
        }
    }
    shut_down(local);
    local.heartbeat.record_idle();
}

/// Arms the selector's timer for the earliest deadline. Returns false if that has already expired.
fn arm_selector_timer(local: &Local) -> bool {
    let Some(next) = local.timers.borrow().next_deadline().map(Instant) else {
        return true;
    };
    let (now, timer_deadline) = (local.now.get(), local.timer_deadline.get());
    if next <= now {
        return false;
    }
    // A timer that is armed too early is kept: one spurious wakeup costs less than a system call
    // for every cancelled timer.
    if (timer_deadline <= now || next < timer_deadline)
        && let Some(nanos) = local.runtime.clock().to_monotonic(next)
    {
        let set = local.selector.set_timer(nanos);
        set.expect("a poller's own timer descriptor is valid");
        local.timer_deadline.set(next);
    }
    true
}

fn fire_timers(local: &Local) {
    let now = local.now.get().0;
    for _ in 0..MAX_TIMERS_PER_TICK {
        let Some(waker) = local.timers.borrow_mut().pop_expired(now) else {
            break;
        };
        catch_and_log_panic(|| waker.wake());
    }
}

fn run_tasks(local: &Local) {
    let tick_deadline = local.now.get() + MAX_TICK_DURATION;
    for _ in 0..MAX_POLLS_PER_TICK / POLLS_PER_CLOCK_READ {
        let has_runnable_tasks = (0..POLLS_PER_CLOCK_READ).all(|_| poll_next_task(local));
        let now = local.runtime.now();
        let elapsed = now - local.now.replace(now);
        local.heartbeat.record_progress();
        if elapsed >= local.runtime.stall_warning() {
            tracing::warn!(
                poller = local.index,
                ?elapsed,
                "a task kept a poller busy; move blocking or heavy work to `go` or a handler pool"
            );
        }
        if !has_runnable_tasks || now >= tick_deadline {
            break;
        }
    }
}

#[inline]
fn poll_next_task(local: &Local) -> bool {
    let Some((key, mut task)) = local.tasks.borrow_mut().pop() else {
        return false;
    };
    let waker = waker::for_task(local.poller, key);
    let poll = catch_and_log_panic(|| task.as_mut().poll(&mut Context::from_waker(&waker)));
    if poll == Some(Poll::Pending) {
        local.tasks.borrow_mut().suspend(key, task);
    } else {
        catch_and_log_panic(|| drop(task));
        local.tasks.borrow_mut().finish(key);
    }
    true
}

fn shut_down(local: &Local) {
    // Dropping a task can spawn another, as a connection does for its handler.
    loop {
        let tasks = local.tasks.borrow_mut().clear();
        if tasks.is_empty() {
            break;
        }
        for task in tasks {
            catch_and_log_panic(|| drop(task));
        }
    }
    for job in local.poller.inbox().close().jobs {
        catch_and_log_panic(|| drop(job));
    }
    let timers = local.timers.replace(wf_timer::TimerTree::new());
    catch_and_log_panic(|| drop(timers));
}
