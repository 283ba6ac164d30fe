//! Settings types deserialized by a user's program.

use std::net::Ipv4Addr;
use std::process::Command;
use std::time::Duration;

use wf::http::{Client, Request, Server};
use wf::settings::{Document, SettingsError};
use wf::upstream::{Upstream, UpstreamSettings};
use wf::{ClientSettings, ExecSettings, Runtime, RuntimeSettings, ServerSettings, Task, dns, ms};

use crate::support::start_origin;

fn parse<T: serde::de::DeserializeOwned>(text: &str) -> wf::Result<T> {
    Document::new("test", text).parse()
}

#[test]
fn every_settings_type_defaults_missing_keys_and_rejects_unknown_keys() {
    fn assert_defaults_and_strictness<
        T: serde::de::DeserializeOwned + serde::Serialize + Default + std::fmt::Debug,
    >() {
        let format_settings = |settings: T| format!("{settings:?}");
        assert_eq!(
            format_settings(parse("").unwrap()),
            format_settings(T::default())
        );
        let json = serde_json::to_string(&T::default()).unwrap();
        assert_eq!(
            format_settings(serde_json::from_str(&json).unwrap()),
            format_settings(T::default())
        );
        let error = parse::<T>("\nnames = 1").unwrap_err();
        let SettingsError { key, line, .. } = error.find().unwrap();
        assert_eq!((&**key, *line), ("names", Some(2)));
    }
    assert_defaults_and_strictness::<RuntimeSettings>();
    assert_defaults_and_strictness::<ExecSettings>();
    assert_defaults_and_strictness::<ServerSettings>();
    assert_defaults_and_strictness::<ClientSettings>();
    assert_defaults_and_strictness::<UpstreamSettings>();
}

#[test]
fn json_takes_the_same_durations_and_null_for_no_limit() {
    let json = r#"{"timeout": "1m 30s", "wait_timeout": null, "response_timeout": "0.25s"}"#;
    let settings: ClientSettings = serde_json::from_str(json).unwrap();
    assert_eq!(settings.timeout, Duration::from_secs(90));
    assert_eq!(
        (settings.wait_timeout, settings.response_timeout),
        (None, Some(ms(250)))
    );
}

#[test]
fn a_syntax_error_does_not_repeat_the_value() {
    let error = parse::<toml::Table>("password = hunter2")
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("`password`") && !error.contains("hunter2"),
        "{error}"
    );
}

#[test]
fn an_upstream_discovers_the_records_that_its_settings_name() {
    let zone = dns::Server::new(async |request: dns::Request| {
        let question = request.question();
        let record = dns::Record::new(question.name.clone(), 60, Ipv4Addr::LOCALHOST);
        Vec::from_iter((question.kind == dns::Type::A).then_some(record))
    });
    let (zone, origin) = (zone.start("127.0.0.1:0").unwrap(), start_origin("found"));
    let servers = [zone.address().to_string().parse().unwrap()];
    let resolver = dns::Resolver::new(dns::ResolverSettings::with_servers(servers));
    let runtime = Runtime::builder()
        .pollers(1)
        .with(resolver)
        .build()
        .unwrap();
    let _entered = runtime.enter();
    let port = origin.address().ip().unwrap().port();
    let settings = parse(&format!(
        "discover.addresses = {{ host = 'a.example', port = {port} }}"
    ));
    Upstream::builder("a")
        .settings(settings.unwrap())
        .register()
        .unwrap();
    assert_eq!(
        Client::new().get("http://a/").text().wait().unwrap(),
        "found /"
    );
}

/// Runs the test `name` again in a process that has `variables`, unless this is that process.
fn is_rerun_with(name: &str, variables: &[(&str, &str)]) -> bool {
    if std::env::var(variables[0].0).is_ok_and(|value| value == variables[0].1) {
        return true;
    }
    let mut test = Command::new(std::env::current_exe().unwrap());
    let output = test
        .arg(name)
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    assert!(
        String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"),
        "{output:?}"
    );
    false
}

#[test]
fn the_environment_sizes_runtimes_and_pools() {
    if is_rerun_with(
        "the_environment_sizes",
        &[("WF_POLLERS", "7"), ("WF_HANDLER_THREADS", "1")],
    ) {
        assert_eq!(wf::Handle::current().pollers().len(), 7);
        let builder = || Runtime::builder().settings(parse("pollers = 2").unwrap());
        assert_eq!(builder().build().unwrap().pollers().len(), 7);
        assert_eq!(builder().pollers(3).build().unwrap().pollers().len(), 3);

        let job = || {
            wf::blocking(|| {
                std::thread::sleep(ms(20));
                std::thread::current().id()
            })
        };
        let (first_thread, second_thread) = wf::parallel((job(), job())).wait().unwrap();
        assert_eq!(first_thread, second_thread);
    }
}

#[test]
fn a_server_reports_a_bad_variable_without_a_panic() {
    if is_rerun_with("a_server_reports_a_bad", &[("WF_COMPUTE_THREADS", "1.5")]) {
        let server = || Server::new(async |_: Request| "hello");
        let (run, start) = (server().run("127.0.0.1:0"), server().start("127.0.0.1:0"));
        for error in [run.unwrap_err(), start.unwrap_err()] {
            assert!(
                error
                    .to_string()
                    .starts_with("WF_COMPUTE_THREADS is \"1.5\""),
                "{error}"
            );
        }
    }
}
