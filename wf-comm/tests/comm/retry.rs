//! The retry policy, and the delivery status that an error reports.

use std::sync::{Arc, Mutex};

use wf_comm::names::{Member, NameService, Outcome, Pending, Query, Route, Routing};
use wf_comm::{Delivery, Endpoint, ErrorKind, Fault, Phase, Target};
use wf_poller::deadline::with_deadline;

use crate::pool::open_pooled_connection;
use crate::support::*;

#[test]
fn a_request_that_may_have_run_is_not_retried() {
    let (runtime, mock_server) = (TestRuntime::new(1), MockServer::bind());
    let client = create_client(TestCodec::PLAIN, mock_server.address(), client_settings!());
    let mut connection = open_pooled_connection(&client, &mock_server);
    let call = poll_once(client.call(create_message("pay")));
    connection.read_message();
    drop(connection);
    let error = call.wait().unwrap_err();
    assert_eq!(
        get_phase_and_delivery(&error),
        (Phase::Response, Delivery::MayHaveRun)
    );
    let peer = mock_server.address();
    assert_eq!(
        error.to_string(),
        format!(
            "waiting for a response from {peer}: the peer closed the connection (may have run)"
        )
    );
    run_until_idle(&runtime);
    assert!(mock_server.try_accept().is_none());
}

#[test]
fn an_idempotent_request_survives_a_stale_connection_without_using_a_retry() {
    let (runtime, mock_server) = (TestRuntime::paused(1), MockServer::bind());
    let client = create_client(
        TestCodec::PLAIN,
        mock_server.address(),
        client_settings!(retries: 0),
    );
    let call = runtime.spawn({
        let client = client.clone();
        async move {
            client.call(create_message("first")).await?;
            client.call(create_message("get")).await
        }
    });
    let mut connection = mock_server.accept();
    connection.echo_request();
    connection.read_message();
    drop(connection);
    mock_server.accept().echo_request();
    assert_eq!(unwrap_text(wait(call).unwrap()), "get");
}

#[test]
fn retries_are_counted() {
    let (runtime, mock_server) = (TestRuntime::new(1), MockServer::bind());
    let call = runtime.spawn(
        create_client(TestCodec::PLAIN, mock_server.address(), client_settings!())
            .call(create_message("get")),
    );
    for _ in 0..3 {
        mock_server.accept().read_message();
    }
    let error = wait(call).unwrap().unwrap_err();
    assert_eq!(
        get_phase_and_delivery(&error),
        (Phase::Response, Delivery::MayHaveRun)
    );
    assert!(mock_server.try_accept().is_none());
}

#[test]
fn an_error_reports_that_an_earlier_attempt_may_have_run() {
    let (runtime, mock_server) = (TestRuntime::new(1), MockServer::bind());
    let codec = TestCodec::PLAIN.with_password("secret");
    let call = runtime.spawn(
        create_client(codec, mock_server.address(), client_settings!(retries: 1))
            .call(create_message("get")),
    );
    let mut connection = mock_server.accept();
    connection.read_message();
    connection.write_message(&create_message("welcome"));
    assert_eq!(connection.read_message().value, "get");
    drop(connection);
    mock_server.accept().read_message();
    let error = wait(call).unwrap().unwrap_err();
    assert_eq!(
        get_phase_and_delivery(&error),
        (Phase::Login, Delivery::MayHaveRun)
    );
}

#[test]
fn any_unsent_request_is_retried() {
    let (runtime, mock_server) = (TestRuntime::new(1), MockServer::bind());
    let codec = TestCodec::PLAIN.with_password("secret");
    let call = runtime.spawn(
        create_client(codec, mock_server.address(), client_settings!()).call(create_message("pay")),
    );
    mock_server.accept().read_message();
    let mut connection = mock_server.accept();
    connection.read_message();
    connection.write_message(&create_message("welcome"));
    connection.echo_request();
    assert_eq!(unwrap_text(wait(call).unwrap()), "pay");
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux's TCP")]
fn a_refused_connect_is_not_sent() {
    let (_runtime, closed) = (TestRuntime::new(1), RefusingAddress::bind());
    let client = create_client(TestCodec::PLAIN, closed.address(), client_settings!());
    let error = wait(client.call(create_message("pay"))).unwrap_err();
    assert_eq!(
        get_phase_and_delivery(&error),
        (Phase::Connect, Delivery::NotSent)
    );
    let cause = error.find::<std::io::Error>().unwrap();
    assert_eq!(cause.kind(), std::io::ErrorKind::ConnectionRefused);
}

#[test]
fn a_request_queued_behind_a_blocked_write_is_retried_on_a_new_connection() {
    let (runtime, mock_server) = (TestRuntime::new(1), MockServer::bind());
    let client = create_client(
        TestCodec::PIPELINED,
        mock_server.address(),
        client_settings!(),
    );
    let connection = open_pooled_connection(&client, &mock_server);
    let blocked_call = poll_once(client.call(create_message("x".repeat(15 << 20))));
    wait_until("the request is being sent", || connection.is_readable());
    let queued_call = runtime.spawn(client.call(create_message("pay")));
    run_until_idle(&runtime);
    drop(connection);
    assert_eq!(
        get_phase_and_delivery(&blocked_call.wait().unwrap_err()),
        (Phase::Send, Delivery::MayHaveRun)
    );
    mock_server.accept().echo_request();
    assert_eq!(unwrap_text(wait(queued_call).unwrap()), "pay");
}

#[test]
fn a_call_whose_deadline_has_passed_is_not_sent() {
    let (runtime, mock_server) = (TestRuntime::paused(1), MockServer::bind());
    let client = create_client(TestCodec::PLAIN, mock_server.address(), client_settings!());
    let connection = open_pooled_connection(&client, &mock_server);
    let error = wait(with_deadline(
        Some(runtime.now()),
        client.call(create_message("pay")),
    ))
    .unwrap_err();
    assert_eq!(error.find(), Some(&Fault::Deadline));
    assert_eq!(get_phase_and_delivery(&error).1, Delivery::NotSent);
    run_until_idle(&runtime);
    assert!(!connection.is_readable());
}

#[test]
fn a_failing_or_panicking_encoder_sends_nothing_and_fails_one_call() {
    let _runtime = TestRuntime::new(1);
    let (server, echo) = start_echo_server(TestCodec::PIPELINED, server_settings!());
    let client = create_client(TestCodec::PIPELINED, server.address(), client_settings!());
    let blocked_call = poll_once(client.call(create_message("hold")));
    echo.started.wait_for_count(1);
    let get_error_kind = |payload| {
        wait(client.call(create_message(payload)))
            .unwrap_err()
            .kind()
    };
    assert_eq!(get_error_kind("unencodable"), ErrorKind::Other);
    assert_eq!(get_error_kind("panic in the encoder"), ErrorKind::Panicked);
    echo.latch.open();
    assert_eq!(unwrap_text(blocked_call.wait()), "hold");
    assert_eq!(call_with_text(&client, "next"), "next");
    assert_eq!(echo.started.get(), 2);
}

#[test]
fn a_panicking_decoder_fails_its_call_and_the_client_remains_usable() {
    let (_runtime, mock_server) = (TestRuntime::new(1), MockServer::bind());
    let client = create_client(TestCodec::PLAIN, mock_server.address(), client_settings!());
    let mut connection = open_pooled_connection(&client, &mock_server);
    let call = poll_once(client.call(create_message("get")));
    connection.read_message();
    connection.write_message(&create_message("panic in the decoder"));
    assert_eq!(call.wait().unwrap_err().kind(), ErrorKind::Panicked);
    open_pooled_connection(&client, &mock_server);
}

/// Routes to the first member that has not been tried.
#[derive(Debug)]
struct OrderedUpstream(Vec<Arc<RecordingMember>>);

#[derive(Debug)]
struct RecordingMember(Endpoint, Mutex<Vec<Outcome>>);

impl Member for RecordingMember {
    fn resolve_target<'a>(&'a self, _: Target<'a>) -> Target<'a> {
        self.0.target()
    }

    fn report(&self, _: u64, outcome: Outcome) {
        self.1.lock().unwrap().push(outcome);
    }
}

impl NameService for OrderedUpstream {
    fn route(&self, query: &Query<'_>) -> Routing {
        let next = query.tried.len();
        Routing::Ready(Ok(Route::new(
            self.0[next].clone(),
            0,
            next + 1 < self.0.len(),
        )))
    }

    fn resolve(&self, host: &str, _: u16) -> Pending<Vec<std::net::SocketAddr>> {
        unreachable!("{host} is an address")
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux's TCP")]
fn a_slow_connect_fails_over_before_the_deadline() {
    let (runtime, unresponsive) = (TestRuntime::paused(1), UnresponsiveAddress::bind());
    let (server, _) = start_echo_server(TestCodec::PLAIN, server_settings!());
    let members = [unresponsive.address(), server.address().ip().unwrap()].map(|address| {
        Arc::new(RecordingMember(
            address.to_string().parse().unwrap(),
            Mutex::default(),
        ))
    });
    let client = create_client(
        TestCodec::PLAIN,
        "group:1",
        client_settings!(names: Some(Arc::new(OrderedUpstream(members.to_vec())))),
    );
    let call = poll_once(with_deadline(
        Some(runtime.now() + 2 * SECOND),
        client.call(create_message("pay")),
    ));
    runtime.advance(SECOND);
    assert_eq!(unwrap_text(call.wait()), "pay");
    let outcomes = members.map(|member| member.1.lock().unwrap().clone());
    assert_eq!(outcomes, [[Outcome::Failure], [Outcome::Success]]);
}
