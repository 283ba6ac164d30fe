//! What is enabled without `Settings::apply`. Each test runs in its own process, which has no
//! subscriber and no applied settings.

use tracing::Level;
use wf::Task;
use wf::http::Router;
use wf::observe::{self, Settings};
use wf_testkit::usage::run_isolated;

use crate::support::*;

fn install_subscriber(level: Level) {
    let subscriber = tracing_subscriber::fmt().with_writer(std::io::sink);
    subscriber.with_max_level(level).init();
}

/// Returns the name of the span in which a handler runs.
fn get_handler_span_name() -> String {
    let handler = async |_| {
        let span = tracing::Span::current();
        span.metadata().map_or("none", |metadata| metadata.name())
    };
    let server = Router::new().get("/", handler).server().start(ANY_PORT);
    let server = server.unwrap();
    create_client()
        .get(format_url(&server, "/"))
        .text()
        .wait()
        .unwrap()
}

#[test]
fn creating_a_page_enables_its_data_collection() {
    run_isolated(|| {
        let router = Router::new()
            .get("/metrics", observe::metrics_page())
            .get("/in-flight", observe::in_flight_page());
        let server = router.server().start(ANY_PORT).unwrap();
        let get_page = |path| {
            create_client()
                .get(format_url(&server, path))
                .text()
                .wait()
                .unwrap()
        };
        let (in_flight_list, metrics) = (get_page("/in-flight"), get_page("/metrics"));
        assert!(
            in_flight_list.contains("GET /in-flight from"),
            "{in_flight_list}"
        );
        assert!(metrics.contains(r#"route="/in-flight""#), "{metrics}");
        assert!(!Settings::current().spans);
    });
}

#[test]
fn debug_subscriber_enables_spans() {
    run_isolated(|| {
        install_subscriber(Level::DEBUG);
        assert_eq!(get_handler_span_name(), "request");
    });
}

#[test]
fn info_subscriber_leaves_spans_disabled() {
    run_isolated(|| {
        install_subscriber(Level::INFO);
        assert_eq!(get_handler_span_name(), "none");
        assert_eq!(Settings::current(), Settings::default());
    });
}

#[test]
fn applied_settings_override_the_subscriber() {
    run_isolated(|| {
        install_subscriber(Level::DEBUG);
        Settings::default().apply();
        assert_eq!(get_handler_span_name(), "none");
    });
}
