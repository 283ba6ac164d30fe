//! Tests of `wf::tokio`, with and without tonic.

use std::future::pending;
use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use tokio::runtime::Builder;
use tokio::sync::{mpsc, oneshot};
use wf::comm::CommError;
use wf::tokio::{run, run_on};
use wf::{ErrorKind, Handle, Runtime, Task, http, ms};
use wf_interop::grpc;
use wf_testkit::TestRuntime;

const LONG_TIMEOUT: Duration = Duration::from_secs(60);

#[test]
fn task_runs_on_tokio_and_inherits_deadline_and_runtime() {
    let tokio_side = run(async {
        tokio::time::sleep(ms(1)).await;
        let computed = wf::go("read-deadline", wf::deadline::remaining)
            .await
            .unwrap();
        (
            Handle::current().name().to_owned(),
            wf::deadline::remaining(),
            computed,
        )
    });
    // Entered after `run`, so that the task can inherit the runtime only from its poller.
    let runtime = TestRuntime::from_builder(Runtime::builder().pollers(1).name("paused"));
    runtime.pause();
    let observed = runtime
        .spawn(tokio_side.timeout(LONG_TIMEOUT))
        .wait()
        .unwrap()
        .unwrap();
    assert_eq!(
        observed,
        ("paused".into(), Some(LONG_TIMEOUT), Some(LONG_TIMEOUT))
    );
    drop(runtime);
    assert_eq!(run(async { wf::deadline::current() }).wait().unwrap(), None);
}

#[test]
fn nested_wf_call_times_out_at_the_inherited_deadline() {
    let runtime = TestRuntime::paused(1);
    let (request_sender, mut request_receiver) = mpsc::unbounded_channel();
    let server = http::Server::new(async move |_: http::Request| {
        request_sender.send(()).unwrap();
        pending::<()>().await;
    });
    let server = server.start("127.0.0.1:0").unwrap();
    let call = http::Client::new().get(format!("http://{}", server.address()));
    // The spawned call outlives the bridged future, so only its inherited deadline can cancel it.
    let bridged = run(async { Some(wf::spawn(call.text())) }).timeout(ms(50));
    let call = bridged.wait().unwrap().unwrap();
    request_receiver.blocking_recv().unwrap();
    runtime.advance(ms(51));
    let error = call.wait().unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    assert!(error.find::<CommError>().is_some(), "{error}");
}

#[test]
fn task_is_aborted_on_drop_or_timeout() {
    for expire_deadline in [false, true] {
        let (drop_guard, mut events) = mpsc::channel(1);
        let pending_task = run(async move {
            drop_guard.send(()).await.unwrap();
            pending::<()>().await;
        });
        let runtime = TestRuntime::paused(1);
        // A spawned task inherits the deadline but does not enforce it.
        let deadline = Some(runtime.now() + LONG_TIMEOUT);
        let task =
            wf_poller::deadline::scope(deadline, || runtime.spawn(pending_task)).abort_on_drop();
        assert_eq!(events.blocking_recv(), Some(()));
        if expire_deadline {
            runtime.advance(LONG_TIMEOUT);
            assert_eq!(
                task.wait().unwrap().unwrap_err().kind(),
                ErrorKind::TimedOut
            );
        } else {
            drop(task);
        }
        assert_eq!(events.blocking_recv(), None);
    }
}

#[test]
fn task_is_not_polled_after_the_deadline_even_before_abort() {
    let (runtime, tokio) = (
        TestRuntime::paused(1),
        Builder::new_current_thread().build().unwrap(),
    );
    let mut bridged = pin!(run_on(tokio.handle(), async { "too late" }).timeout(LONG_TIMEOUT));
    let first_poll = bridged
        .as_mut()
        .poll(&mut Context::from_waker(Waker::noop()));
    assert!(first_poll.is_pending());
    runtime.advance(LONG_TIMEOUT);
    tokio.block_on(tokio::task::yield_now());
    assert_eq!(bridged.wait().unwrap_err().kind(), ErrorKind::TimedOut);
}

#[test]
fn panic_or_tokio_shutdown_returns_an_error() {
    let panic = run(async { panic!("intentional panic") })
        .wait()
        .unwrap_err();
    assert_eq!(panic.kind(), ErrorKind::Panicked);
    assert!(panic.to_string().contains("intentional panic"));

    let stopped = Builder::new_current_thread()
        .build()
        .unwrap()
        .handle()
        .clone();
    let error = run_on(&stopped, async {}).wait().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Cancelled);
}

#[test]
fn client_disconnect_cancels_the_handlers_grpc_call() {
    let (call_sender, mut call_receiver) = mpsc::unbounded_channel();
    let pending_handler = move |request: tonic::Request<String>| {
        let (drop_guard, drop_receiver) = oneshot::channel::<()>();
        call_sender
            .send((request.metadata().clone(), drop_receiver))
            .unwrap();
        async move {
            let _drop_guard = drop_guard;
            pending().await
        }
    };
    let channel = run(async { grpc::start(pending_handler) })
        .wait()
        .unwrap()
        .unwrap();
    let _runtime = TestRuntime::paused(1);
    let handler = async move |_: http::Request| {
        let channel = channel.clone();
        let call = run(async {
            let mut request = tonic::Request::new(String::new());
            request.set_timeout(wf::deadline::remaining().unwrap());
            grpc::call(channel, request).await
        });
        call.timeout(LONG_TIMEOUT * 60)
            .await?
            .map_err(wf::Error::other)
    };
    let settings = wf::ServerSettings {
        cancel_on_close: true,
        ..Default::default()
    };
    let server = http::Server::new(handler).settings(settings);
    let server = server.start("127.0.0.1:0").unwrap();

    let mut client = std::net::TcpStream::connect(server.address().to_string()).unwrap();
    std::io::Write::write_all(&mut client, b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").unwrap();
    let (metadata, drop_receiver) = call_receiver.blocking_recv().unwrap();
    assert_eq!(metadata.get("grpc-timeout").unwrap(), "3600000m");
    drop(client);
    drop_receiver.blocking_recv().unwrap_err();
}

#[test]
fn tonic_example_sends_the_remaining_time_as_grpc_timeout() {
    let output = wf_testkit::find_example("tonic_handler").output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let timeout = text.strip_prefix("hello Ada, grpc-timeout: ").expect(&text);
    let micros: u64 = timeout.strip_suffix("u\n").expect(&text).parse().unwrap();
    assert!(micros < 30_000_000, "{text}");
}

#[test]
fn task_inherits_the_callers_trace() {
    wf::observe::Settings::LOCAL.apply();
    let get_traces = async {
        (
            wf::observe::trace(),
            run(async { wf::observe::trace() }).await.unwrap(),
        )
    };
    let (wf_side, tokio_side) = wf::block_on(wf::observe::work("test", None, get_traces)).unwrap();
    assert_eq!(
        tokio_side.unwrap().to_string(),
        wf_side.unwrap().to_string()
    );
}
