//! A response that arrives before a write fails is still delivered.

use wf_comm::{Delivery, ErrorKind};

use crate::pool::open_pooled_connection;
use crate::support::*;

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux's TCP")]
fn a_response_received_before_a_reset_survives_a_failed_write() {
    for response_len in [3, 50_000] {
        let (runtime, server) = (TestRuntime::new(1), MockServer::bind());
        let client = create_client(
            TestCodec::PIPELINED,
            server.address(),
            client_settings!(retries: 0),
        );
        let mut connection = open_pooled_connection(&client, &server);
        let first_call = poll_once(client.call(create_message("upload")));
        connection.read_message();
        // The response, the reset and the next write happen in one tick, so the write fails
        // before the selector reports the socket readable.
        let second_call = runtime.spawn(async move {
            connection.write_message(&create_message("x".repeat(response_len)));
            connection.reset();
            client.call(create_message("more")).await
        });
        assert_eq!(unwrap_text(first_call.wait()).len(), response_len);
        // The failed write counts as a stale connection, so the unsent request is retried.
        server.accept().echo_request();
        assert_eq!(unwrap_text(wait(second_call).unwrap()), "more");
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux's TCP")]
fn a_failed_write_fails_the_calls_without_a_response() {
    let (runtime, server) = (TestRuntime::new(1), MockServer::bind());
    let client = create_client(
        TestCodec::PIPELINED,
        server.address(),
        client_settings!(retries: 0),
    );
    let mut connection = open_pooled_connection(&client, &server);
    let first_call = poll_once(client.call(create_message("upload")));
    connection.read_message();
    let _second_call = runtime.spawn(async move {
        connection.reset();
        client.call(create_message("more")).await
    });
    let error = first_call.wait().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Io);
    assert_eq!(get_phase_and_delivery(&error).1, Delivery::MayHaveRun);
}
