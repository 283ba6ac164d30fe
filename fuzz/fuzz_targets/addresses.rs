//! Fuzzes configuration strings: addresses, URLs, dates and PEM. Clients connect lazily and no call
//! is made, so no connection is opened.
#![no_main]

use std::fmt::{Debug, Display};
use std::str::FromStr;

use wf_comm::tls::Roots;
use wf_comm::{Endpoint, Result, Transport};
use wf_proto_http::Proxies;
use wf_proto_mysql::{ClientOptions, Date, DateTime, Time};

const PASSWORD: &str = "hunter2hunter2";

libfuzzer_sys::fuzz_target!(
    // Creating the first client initializes the runtime and the name service.
    init: drop(wf_proto_redis::Client::new("redis://unused")),
    |text: &str| wf_fuzz::run_with_linear_memory(text.as_bytes(), 256, || check_input(text))
);

fn check_input(text: &str) {
    if let Ok(endpoint) = text.parse::<Endpoint>() {
        let target = endpoint.target();
        if target.transport != Transport::Unix && target.host != "unix" {
            let reparsed: Endpoint = endpoint.to_string().parse().unwrap();
            assert_eq!(
                (reparsed.target().host, reparsed.target().port),
                (target.host, target.port)
            );
        }
    }
    check_round_trip::<wf_dns::NameServer>(text);
    check_round_trip::<Date>(text);
    check_round_trip::<DateTime>(text);
    check_round_trip::<Time>(text);

    let reformatted = format!("\u{feff}  {}", text.replace('\n', " \r\n\t"));
    let is_valid_pem = |pem: &str| Roots::from_pem(pem.as_bytes()).is_ok();
    assert_eq!(is_valid_pem(&reformatted), is_valid_pem(text));

    // Line 1 is inserted before the password, line 2 after it, and the remainder after the `@`.
    let mut parts = text.splitn(3, '\n');
    let [before, after, rest] = [(); 3].map(|()| parts.next().unwrap_or_default());
    if text.to_ascii_lowercase().contains(&PASSWORD[..6]) {
        return;
    }
    let format_url = |scheme| format!("{scheme}://me:{before}{PASSWORD}{after}@{rest}");
    assert_password_redacted(format_url("tcp").parse::<Endpoint>());
    assert_password_redacted(Proxies::all(&format_url("http")).map(|proxies| proxies.except(text)));
    assert_password_redacted(wf_proto_redis::Client::new(format_url("redis")));
    assert_password_redacted(wf_proto_kafka::Client::new(format_url("kafka")));
    assert_password_redacted(wf_proto_kafka::Client::new(text));
    if !has_file_option(&format_url("mysql")) {
        assert_password_redacted(format_url("mysql").parse::<ClientOptions>());
    }
}

fn check_round_trip<T: FromStr + Display + Debug + PartialEq>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        assert_eq!(value.to_string().parse::<T>().ok(), Some(value));
    }
}

/// Asserts that the error for a malformed URL does not contain the password, so that it is safe to
/// log.
#[track_caller]
fn assert_password_redacted<T>(result: Result<T>) {
    if let Err(error) = result {
        let message = format!("{error} {error:?}");
        assert!(!message.contains(PASSWORD), "{message}");
    }
}

/// Returns whether `url` may have a file path option. Parsing would read that file, and the fuzzer
/// must not open arbitrary paths.
fn has_file_option(url: &str) -> bool {
    let mut letters = wf_uri::percent::decode(&url.replace(char::is_control, "")).to_lowercase();
    letters.retain(|c| c.is_ascii_alphabetic());
    letters.contains("sslca") || letters.contains("serverpublickey")
}
