use std::net::Ipv4Addr;
use std::time::Duration;

use tracing::{Instrument, info_span};
use wf::http::{Request, Router, Server};
use wf::observe::{self, Settings, SpanId, TraceContext, TraceId};
use wf::prelude::*;
use wf::{HandlerPool, dns, mysql, redis};

use crate::support::*;

/// Emits a span named `mark` with `location` and the current trace id.
fn emit_marker(location: &str) -> Result<()> {
    let trace = observe::trace().map(|trace| trace.trace_id().to_string());
    drop(info_span!("mark", location, trace));
    Ok(())
}

#[test]
fn span_and_trace_propagate_to_every_kind_of_thread() {
    let _guard = lock_and_apply(Settings::LOCAL);
    let runtime = wf::Runtime::builder().pollers(2).build().unwrap();
    let flow = async {
        wf::spawn(async { emit_marker("spawn") }).await??;
        async { Ok::<_, Error>(()) }.start(|_| emit_marker("callback").unwrap());
        async { emit_marker("detach") }.detach(Duration::from_secs(60));
        let branches =
            ["branch 1", "branch 2"].map(|location| async move { emit_marker(location) });
        Parallel::from_iter(branches).spread().await?;
        go("rank", || emit_marker("go")).await??;
        blocking(|| emit_marker("blocking")).await??;
        wf::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/README.md")).await?;
        observe::apart(|| wf::spawn(async { emit_marker("apart") })).await?
    };
    let flow = observe::work("flow", None, async {
        flow.instrument(info_span!("user")).await
    });
    runtime.block_on(flow).unwrap().unwrap();

    let trace = &wait_for_span(&[("path", "work"), ("otel.name", "flow")])["trace_id"];
    for location in ["spawn", "callback", "detach", "branch 1", "branch 2"] {
        wait_for_span(&[
            ("location", location),
            ("path", "work/user/mark"),
            ("trace", trace),
        ]);
    }
    for location in ["go", "blocking"] {
        wait_for_span(&[
            ("location", location),
            ("path", "work/user/job/mark"),
            ("trace", trace),
        ]);
    }
    wait_for_span(&[("wf.pool", "compute"), ("otel.name", "rank")]);
    wait_for_span(&[("wf.pool", "file"), ("path", "work/user/job")]);
    assert!(!wait_for_span(&[("location", "apart"), ("path", "mark")]).contains_key("trace"));
    assert_eq!(observe::trace(), None);
}

#[test]
fn nothing_is_recorded_by_default() {
    let _guard = lock_and_apply(Settings::default());
    let handler = async |_: Request| go("untraced", || format!("{:?}", observe::trace())).await;
    let server = Server::new(handler).start(ANY_PORT).unwrap();
    let text = create_client()
        .get(format_url(&server, "/untraced-path"))
        .text()
        .wait();
    assert_eq!(text.unwrap(), "None");
    let spans = format!("{:?}", get_closed_spans());
    assert!(!spans.contains("untraced"));
}

#[test]
fn http_spans_record_the_route_and_status_without_secrets() {
    let _guard = lock_and_apply(Settings::LOCAL);
    let users = Router::new().get("/users/{id}", async |_| {
        emit_marker("handler").map(|()| "found")
    });
    let server = Router::new().nest("/v1", users).server();
    let server = server.handler_pool(HandlerPool::new(1));
    let server = server.start(ANY_PORT).unwrap();
    let address = server.address().ip().unwrap();
    let request = create_client().get(format!("http://me:SECRET@{address}/v1/users/7?key=SECRET"));
    request.header("Cookie", "SECRET").wait().unwrap();

    wait_for_span(&[
        ("path", "request"),
        ("otel.kind", "server"),
        ("otel.name", "GET /v1/users/{id}"),
        ("http.request.method", "GET"),
        ("http.route", "/v1/users/{id}"),
        ("url.path", "/v1/users/7"),
        ("client.address", "127.0.0.1"),
        ("http.response.status_code", "200"),
    ]);
    wait_for_span(&[
        ("path", "call"),
        ("otel.kind", "client"),
        ("url.path", "/v1/users/7"),
        ("server.port", &address.port().to_string()),
        ("http.response.status_code", "200"),
    ]);
    wait_for_span(&[("location", "handler"), ("path", "request/job/mark")]);
    assert!(!format!("{:?}", get_closed_spans()).contains("SECRET"));

    // A 404 is an error in the client span only.
    assert_eq!(get_status(&server, "/none"), 404);
    wait_for_span(&[("name", "call"), ("error.type", "404")]);
    assert!(
        !wait_for_span(&[("name", "request"), ("url.path", "/none")]).contains_key("error.type")
    );
}

#[test]
fn spans_record_panics_errors_and_cancellation() {
    let _guard = lock_and_apply(Settings::LOCAL);
    let server = Server::new(async |_: Request| -> &str { panic!("injected panic") });
    assert_eq!(get_status(&server.start(ANY_PORT).unwrap(), "/"), 500);
    wait_for_span(&[("name", "request"), ("error.type", "panicked")]);
    assert!(
        go("panicking", || -> u8 { panic!("injected panic") })
            .wait()
            .is_err()
    );
    wait_for_span(&[("name", "job"), ("error.type", "panicked")]);

    let server = start_hanging_server();
    let call = wf::spawn(
        create_client()
            .get(format_url(&server, "/dropped"))
            .into_future(),
    )
    .abort_on_drop();
    wf_testkit::wait_until("the call arrives", || {
        let entries = wf::block_on(observe::in_flight()).unwrap();
        entries
            .iter()
            .any(|entry| entry.subject.detail == "/dropped")
    });
    drop(call);
    wait_for_span(&[
        ("url.path", "/dropped"),
        ("error.type", "cancelled"),
        ("otel.status_code", "ERROR"),
    ]);

    let (_directory, unreachable_address) = create_unused_address();
    let upstream = wf::upstream::Upstream::builder("unreachable").member(&*unreachable_address);
    upstream.register().unwrap();
    assert!(
        create_client()
            .get("http://unreachable/refused")
            .wait()
            .is_err()
    );
    let refused = wait_for_span(&[("url.path", "/refused"), ("error.type", "io")]);
    assert_eq!(refused["wf.member"], unreachable_address);
    let attempts = wf::ClientSettings::default().retries + 1;
    assert_eq!(refused["wf.attempts"], attempts.to_string());
}

/// Waits for a server span and a client span with `fields`.
#[track_caller]
fn wait_for_span_pair(fields: &[(&str, &str)]) {
    for side in ["server", "client"] {
        wait_for_span(&[fields, &[("otel.kind", side)]].concat());
    }
}

#[test]
fn redis_spans_record_the_command_without_arguments() {
    let _guard = lock_and_apply(Settings::LOCAL);
    let handler = async |request: redis::Request| match request.name() {
        "GET" => redis::Value::error("WRONGTYPE SECRET"),
        _ => redis::Value::ok(),
    };
    let server = redis::Server::new(handler).start(ANY_PORT).unwrap();
    let client = redis::Client::new(format!("redis://:SECRET@{}", server.address())).unwrap();
    client.set("SECRET", "SECRET").wait().unwrap();
    assert!(client.get::<String>("SECRET").wait().is_err());
    let ping = || redis::Command::new("ping").arg("SECRET");
    for count in [1, 2] {
        let replies = client.pipeline::<Vec<String>>((0..count).map(|_| ping()));
        replies.wait().unwrap();
    }
    wait_for_span_pair(&[("db.operation.name", "PING")]);
    wait_for_span(&[("db.operation.name", "BATCH")]);
    wait_for_span_pair(&[("db.system.name", "redis"), ("db.operation.name", "SET")]);
    wait_for_span_pair(&[("db.operation.name", "GET"), ("error.type", "WRONGTYPE")]);
    assert!(!format!("{:?}", get_closed_spans()).contains("SECRET"));
}

#[test]
fn mysql_spans_record_only_the_statement_keyword_on_pooled_and_pinned_connections() {
    let _guard = lock_and_apply(Settings::LOCAL);
    let handler = async |request: mysql::Request| {
        if request.sql().contains("insert") {
            Err(mysql::ServerError::new(1062, "23000", "SECRET"))
        } else {
            Ok(mysql::Done::default())
        }
    };
    let accounts = mysql::MySql::with_account("me", "SECRET");
    let server = mysql::Server::with_protocol(accounts, handler);
    let server = server.start(ANY_PORT).unwrap();
    let client = mysql::Client::new(format!("mysql://me:SECRET@{}", server.address())).unwrap();
    let queries = async {
        client.query("UPDATE t SET a = ?", ("SECRET",)).await?;
        let mut pinned = client.pin().await?;
        pinned.query("/* SECRET */ insert 'SECRET'", ()).await
    };
    assert!(queries.wait().is_err());
    wait_for_span_pair(&[("db.system.name", "mysql"), ("db.operation.name", "UPDATE")]);
    wait_for_span_pair(&[
        ("db.operation.name", "INSERT"),
        ("db.response.status_code", "1062"),
    ]);
    wait_for_span(&[("name", "call"), ("otel.name", "pin")]);
    assert!(!format!("{:?}", get_closed_spans()).contains("SECRET"));
}

#[cfg(feature = "kafka")]
#[test]
fn kafka_spans_record_the_api_and_a_batch_has_its_own_trace() {
    use wf::kafka::{Client, Producer, Record};
    use wf_testkit::kafka::MockBroker;

    let _guard = lock_and_apply(Settings::LOCAL);
    let broker = MockBroker::start(Default::default());
    let send_operation = observe::work("sending", None, async {
        let client = Client::new(&broker.address)?;
        client.metadata(&["t"]).await?;
        let producer = Producer::new(&client);
        producer.send(Record::new("t", "SECRET")).await?;
        Ok::<_, Error>(producer)
    });
    let _producer = send_operation.wait().unwrap();
    let trace = &wait_for_span(&[("otel.name", "sending")])["trace_id"];
    let wait_for_call_span = |path, name| {
        let system = ("messaging.system", "kafka");
        wait_for_span(&[system, ("messaging.operation.name", name), ("path", path)])
    };
    assert_eq!(
        wait_for_call_span("work/call", "Metadata")["trace_id"],
        *trace
    );
    assert_ne!(wait_for_call_span("call", "Produce")["trace_id"], *trace);
    assert!(!format!("{:?}", get_closed_spans()).contains("SECRET"));
}

#[test]
fn dns_spans_record_the_question() {
    let _guard = lock_and_apply(Settings::LOCAL);
    let handler = async |request: dns::Request| {
        let name = request.question().name.clone();
        vec![dns::Record::new(name, 60, Ipv4Addr::LOCALHOST)]
    };
    let server = dns::Server::new(handler).start(ANY_PORT).unwrap();
    let name: dns::Name = "seen.test.".parse().unwrap();
    let query = dns::Message::query(name.clone(), dns::Type::A);
    let (client, address) = (dns::Client::new(), server.address().to_string());
    client
        .call(&address.parse().unwrap(), query)
        .wait()
        .unwrap();
    wait_for_span_pair(&[("otel.name", "A"), ("dns.question.name", &name.to_string())]);
}

#[test]
fn an_exporter_can_choose_the_ids() {
    let _guard = lock_and_apply(Settings::LOCAL);
    let create_context = |span| TraceContext::new(TraceId(0xe4), SpanId(span), true);
    // The id source is process-wide and permanent, so it applies only to this test's trace.
    let id_source = move |_: &_, remote: Option<&_>| {
        create_context(2).filter(|_| remote == create_context(1).as_ref())
    };
    assert!(observe::take_ids_from(id_source));
    let observed_context = observe::work("exported", create_context(1), async { observe::trace() });
    assert_eq!(wf::block_on(observed_context).unwrap(), create_context(2));
    wait_for_span(&[("otel.name", "exported"), ("span_id", "0000000000000002")]);
}
