//! Loom models of a server shutdown. One thread runs the shutdown sequence as the accept task does,
//! one is a connection on another poller, and the main thread owns the server.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use loom::future::block_on;
use loom::thread;
use wf_poller::Runtime;
use wf_poller::raw::OnceSignal;

use super::control::{Control, Running};
use super::settings::ServerSettings;
use super::shared::ServerShared;
use crate::Address;

/// The connection ends once `exit_signal` is set. `stop` must return `is_clean`, and only after the
/// connection has ended.
fn check_shutdown(
    stop_timeout: Duration,
    exit_signal: fn(&ServerShared) -> &OnceSignal,
    stop: fn(Running) -> bool,
    is_clean: bool,
) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(move || {
        let runtime = Runtime::without_pollers();
        let _entered = runtime.enter();
        let settings = ServerSettings {
            stop_timeout,
            ..Default::default()
        };
        let (shared, work_guard) = ServerShared::new(settings, None, Address::Unix("model".into()));
        // A std atomic, because loom cannot observe the ordering that the `Arc` of `work_guard`
        // provides.
        let has_ended = Arc::new(AtomicBool::new(false));

        let (server, connection_guard, connection_ended) =
            (shared.clone(), work_guard.clone(), has_ended.clone());
        thread::spawn(move || {
            block_on(exit_signal(&server).wait());
            connection_ended.store(true, Relaxed);
            drop(connection_guard);
        });
        let server = shared.clone();
        let accept_thread = thread::spawn(move || {
            block_on(server.run_until_drain(pending::<()>()));
            drop(work_guard);
            block_on(server.drain());
            assert_eq!(block_on(Control(server).stopped()), is_clean);
        });

        assert_eq!(stop(Running(Control(shared))), is_clean);
        assert!(has_ended.load(Relaxed));
        accept_thread.join().unwrap();
    });
}

fn stop_gracefully(server: Running) -> bool {
    block_on(server.stop())
}

#[test]
fn loom_a_graceful_shutdown_waits_for_connections() {
    check_shutdown(
        Duration::MAX,
        |server| &server.draining,
        stop_gracefully,
        true,
    );
}

#[test]
fn loom_a_shutdown_that_times_out_reports_an_abort() {
    check_shutdown(
        Duration::ZERO,
        |server| &server.terminating,
        stop_gracefully,
        false,
    );
}

#[test]
fn loom_dropping_a_server_reports_an_abort() {
    let drop_server = |server: Running| {
        let control = server.control();
        drop(server);
        block_on(control.stopped())
    };
    check_shutdown(
        Duration::MAX,
        |server| &server.terminating,
        drop_server,
        false,
    );
}
