//! Each client timeout reports its phase and its setting.

use std::time::Duration;

use wf_comm::tls::{ClientTls, Roots};
use wf_comm::{ClientSettings, Delivery, Error, ErrorKind, Fault, Phase};
use wf_poller::deadline::with_deadline;
use wf_testkit::tls::CertificateAuthority;

use crate::pool::open_pooled_connection;
use crate::support::*;
use crate::tls::AuthorityExt;
use Delivery::{MayHaveRun, NotSent};

/// Long enough that only the timeout under test can end the call.
const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

fn create_long_timeout_settings() -> ClientSettings {
    client_settings!(retries: 0, timeout: YEAR)
}

/// Asserts that `call` times out after exactly `seconds`, with the `expected` setting, phase and
/// delivery status.
#[track_caller]
fn assert_timeout<T: std::fmt::Debug>(
    runtime: &TestRuntime,
    mut call: StartedFuture<impl Future<Output = Result<T, Error>>>,
    seconds: u32,
    expected: (&str, Phase, Delivery),
) {
    runtime.advance_to_timeout(seconds * SECOND, || {
        assert!(!call.is_finished(), "the call completed before its timeout")
    });
    // The kernel may accept a few more bytes at any time, which restarts `send_timeout`.
    if expected.1 == Phase::Send {
        runtime.advance_until(5 * SECOND, || call.is_finished());
    }
    let error = call.wait().unwrap_err();
    let (phase, delivery) = get_phase_and_delivery(&error);
    assert_eq!((get_setting_name(&error), phase, delivery), expected);
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    assert!(error.to_string().starts_with(&phase.to_string()));
}

/// Asserts the timeout of a call whose server reads the request, sends `reply` and then sends
/// nothing.
#[track_caller]
fn assert_stalled_response_timeout(
    settings: ClientSettings,
    reply: &[u8],
    seconds: u32,
    expected: (&str, Phase),
) {
    let (runtime, mock_server) = (TestRuntime::paused(1), MockServer::bind());
    let client = create_client(TestCodec::PLAIN, mock_server.address(), settings);
    let call = poll_once(client.call(create_message("pay")));
    let mut connection = mock_server.accept();
    connection.read_message();
    connection.send(reply);
    assert_timeout(
        &runtime,
        call,
        seconds,
        (expected.0, expected.1, MayHaveRun),
    );
}

#[test]
fn wait_timeout_fails_a_queued_call() {
    let (runtime, mock_server) = (TestRuntime::paused(1), MockServer::bind());
    let settings = ClientSettings {
        max_connections: 1,
        wait_timeout: Some(SECOND),
        ..create_long_timeout_settings()
    };
    let client = create_client(TestCodec::PLAIN, mock_server.address(), settings);
    let mut connection = open_pooled_connection(&client, &mock_server);
    let _busy = poll_once(client.call(create_message("busy")));
    connection.read_message();
    assert_timeout(
        &runtime,
        poll_once(client.call(create_message("pay"))),
        1,
        ("wait_timeout", Phase::Wait, NotSent),
    );
}

#[test]
fn connect_timeout_fails_a_slow_lookup() {
    let runtime = TestRuntime::paused(1);
    let settings = ClientSettings {
        names: MockNameService::blocked(&[]).to_setting(),
        ..create_long_timeout_settings()
    };
    let call = poll_once(
        create_client(TestCodec::PLAIN, "slow.test:1", settings).call(create_message("pay")),
    );
    assert_timeout(
        &runtime,
        call,
        10,
        ("connect_timeout", Phase::Resolve, NotSent),
    );
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux's TCP")]
fn connect_timeout_fails_a_slow_connect() {
    let (runtime, unresponsive) = (TestRuntime::paused(1), UnresponsiveAddress::bind());
    let call = poll_once(
        create_client(
            TestCodec::PLAIN,
            unresponsive.address(),
            create_long_timeout_settings(),
        )
        .call(create_message("pay")),
    );
    assert_timeout(
        &runtime,
        call,
        10,
        ("connect_timeout", Phase::Connect, NotSent),
    );
}

#[test]
fn tls_timeout_fails_a_stalled_tls_handshake() {
    let (runtime, mock_server) = (TestRuntime::paused(1), MockServer::bind());
    let roots: Roots = CertificateAuthority::root().to_roots();
    let settings = ClientSettings {
        tls: ClientTls::default().roots(roots),
        ..create_long_timeout_settings()
    };
    let client = create_client(
        TestCodec::PLAIN,
        format!("tls://{}", mock_server.address()),
        settings,
    );
    let call = poll_once(client.call(create_message("pay")));
    let connection = mock_server.accept();
    wait_until("the handshake begins", || connection.is_readable());
    assert_timeout(&runtime, call, 10, ("tls_timeout", Phase::Tls, NotSent));
}

#[test]
fn login_timeout_fails_a_stalled_protocol_handshake() {
    let (runtime, mock_server) = (TestRuntime::paused(1), MockServer::bind());
    let client = create_client(
        TestCodec::PLAIN.with_password("secret"),
        mock_server.address(),
        create_long_timeout_settings(),
    );
    let call = poll_once(client.call(create_message("pay")));
    let mut connection = mock_server.accept();
    connection.read_message();
    assert_timeout(&runtime, call, 10, ("login_timeout", Phase::Login, NotSent));
}

#[test]
fn send_timeout_fails_a_blocked_write() {
    let (runtime, mock_server) = (TestRuntime::paused(1), MockServer::bind());
    let client = create_client(
        TestCodec::PLAIN,
        mock_server.address(),
        create_long_timeout_settings(),
    );
    let call = poll_once(client.call(create_message("x".repeat(15 << 20))));
    let connection = mock_server.accept();
    wait_until("the request is being sent", || connection.is_readable());
    assert_timeout(
        &runtime,
        call,
        60,
        ("send_timeout", Phase::Send, MayHaveRun),
    );
}

#[test]
fn response_timeout_fails_a_call_without_a_response() {
    let settings = ClientSettings {
        response_timeout: Some(SECOND),
        ..create_long_timeout_settings()
    };
    assert_stalled_response_timeout(settings, &[], 1, ("response_timeout", Phase::Response));
}

#[test]
fn receive_timeout_fails_a_partial_response() {
    let settings = ClientSettings {
        receive_timeout: Some(SECOND),
        ..create_long_timeout_settings()
    };
    assert_stalled_response_timeout(settings, &[0; 3], 1, ("receive_timeout", Phase::Receive));
}

#[test]
fn stream_timeout_fails_a_stalled_large_response() {
    let reply = encode_frame(&create_message("x".repeat(1 << 20)));
    assert_stalled_response_timeout(
        create_long_timeout_settings(),
        &reply[..20_000],
        60,
        ("stream_timeout", Phase::Receive),
    );
}

#[test]
fn timeout_applies_without_an_inherited_deadline() {
    assert_stalled_response_timeout(client_settings!(), &[], 30, ("timeout", Phase::Response));
    assert_stalled_response_timeout(client_settings!(), &[0; 3], 30, ("timeout", Phase::Receive));
}

#[test]
fn a_deadline_observed_by_the_caller_first_still_reports_the_phase() {
    let (runtime, mock_server) = (TestRuntime::paused(1), MockServer::bind());
    let client = create_client(
        TestCodec::PLAIN,
        mock_server.address(),
        create_long_timeout_settings(),
    );
    let mut connection = open_pooled_connection(&client, &mock_server);
    let deadline = Some(wf_poller::Instant::now() + SECOND);
    let call = poll_once(with_deadline(deadline, client.call(create_message("pay"))));
    connection.read_message();
    connection.send([0; 3]);
    run_until_idle(&runtime);
    let (unblock_sender, unblock_receiver) = std::sync::mpsc::channel::<()>();
    wf_poller::Handle::current().pollers()[0].post(move || unblock_receiver.recv().unwrap_or(()));
    wf_poller::Handle::current().advance(SECOND);
    assert_eq!(
        get_phase_and_delivery(&call.wait().unwrap_err()),
        (Phase::Receive, MayHaveRun)
    );
    drop(unblock_sender);
}

#[test]
fn no_default_timeout_expires_before_the_callers_deadline() {
    let (runtime, mock_server) = (TestRuntime::paused(1), MockServer::bind());
    let client = create_client(TestCodec::PLAIN, mock_server.address(), client_settings!());
    let mut connection = open_pooled_connection(&client, &mock_server);
    let call = poll_once(with_deadline(
        Some(runtime.now() + YEAR),
        client.call(create_message("slow")),
    ));
    let request = connection.read_message();
    runtime.advance(YEAR - SECOND);
    run_until_idle(&runtime);
    connection.write_message(&request);
    assert_eq!(unwrap_text(call.wait()), "slow");
}

#[test]
fn the_callers_deadline_covers_the_queue_and_the_reply() {
    let (runtime, mock_server) = (TestRuntime::paused(1), MockServer::bind());
    let client = create_client(
        TestCodec::PLAIN,
        mock_server.address(),
        client_settings!(max_connections: 1),
    );
    let mut connection = open_pooled_connection(&client, &mock_server);
    let call = |timeout| {
        poll_once(with_deadline(
            Some(runtime.now() + timeout),
            client.call(create_message("get")),
        ))
    };
    let sent = call(2 * SECOND);
    connection.read_message();
    let queued = call(SECOND);
    for (call, expected) in [
        (queued, (Phase::Wait, NotSent)),
        (sent, (Phase::Response, MayHaveRun)),
    ] {
        runtime.advance(SECOND);
        let error = call.wait().unwrap_err();
        assert_eq!(
            (error.find(), get_phase_and_delivery(&error)),
            (Some(&Fault::Deadline), expected)
        );
    }
}

#[test]
fn a_call_timeout_does_not_affect_other_calls_on_its_connection() {
    let (runtime, mock_server) = (TestRuntime::paused(1), MockServer::bind());
    let client = create_client(
        TestCodec::PIPELINED,
        mock_server.address(),
        client_settings!(),
    );
    let mut connection = open_pooled_connection(&client, &mock_server);
    let short_call = poll_once(with_deadline(
        Some(runtime.now() + SECOND),
        client.call(create_message("short")),
    ));
    let long_call = poll_once(client.call(create_message("long")));
    let requests = [connection.read_message(), connection.read_message()];
    runtime.advance(SECOND);
    assert_eq!(short_call.wait().unwrap_err().kind(), ErrorKind::TimedOut);
    requests
        .iter()
        .for_each(|request| connection.write_message(request));
    assert_eq!(unwrap_text(long_call.wait()), "long");
}
