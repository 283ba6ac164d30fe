use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use tempfile::TempDir;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::Registry;
use wf::comm::Running;
use wf::http::{Client, ClientOptions, Proxies, Request, Server};
use wf::observe::Settings;
use wf::{ClientSettings, Task};
use wf_testkit::wait_until;

pub(crate) const ANY_PORT: &str = "127.0.0.1:0";
pub(crate) const ALL_ENABLED: Settings = Settings {
    accept_trace: true,
    send_trace: true,
    ..Settings::LOCAL
};

static CLOSED_SPANS: Mutex<Vec<Fields>> = Mutex::new(Vec::new());

/// A span's fields, with its `name` and the `path` of span names from the root.
#[derive(Clone, Debug, Default)]
pub(crate) struct Fields(pub(crate) BTreeMap<&'static str, String>);

impl Fields {
    pub(crate) fn contains_all(&self, expected: &[(&str, &str)]) -> bool {
        let has_field =
            |&(name, value): &(&str, &str)| self.0.get(name).is_some_and(|actual| actual == value);
        expected.iter().all(has_field)
    }
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name(), value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

struct Recorder;

impl Layer<Registry> for Recorder {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, cx: Context<'_, Registry>) {
        let span = cx.span(id).unwrap();
        let path: Vec<_> = span.scope().from_root().map(|span| span.name()).collect();
        let mut fields = Fields([("name", span.name().into()), ("path", path.join("/"))].into());
        attributes.record(&mut fields);
        span.extensions_mut().insert(fields);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, cx: Context<'_, Registry>) {
        let span = cx.span(id).unwrap();
        values.record(span.extensions_mut().get_mut::<Fields>().unwrap());
    }

    fn on_close(&self, id: Id, cx: Context<'_, Registry>) {
        let fields = cx.span(&id).unwrap().extensions_mut().remove();
        CLOSED_SPANS.lock().unwrap().extend(fields);
    }
}

/// Applies `settings`, and returns the guard that serializes the tests.
pub(crate) fn lock_and_apply(settings: Settings) -> MutexGuard<'static, ()> {
    static TEST_LOCK: Mutex<()> = Mutex::new(());
    static SUBSCRIBE: Once = Once::new();
    SUBSCRIBE.call_once(|| Registry::default().with(Recorder).init());
    let guard = TEST_LOCK.lock().unwrap_or_else(PoisonError::into_inner);
    CLOSED_SPANS.lock().unwrap().clear();
    settings.apply();
    guard
}

pub(crate) fn get_closed_spans() -> Vec<Fields> {
    CLOSED_SPANS.lock().unwrap().clone()
}

/// Waits until a span with the `expected` fields has closed, and returns all its fields.
#[track_caller]
pub(crate) fn wait_for_span(expected: &[(&str, &str)]) -> BTreeMap<&'static str, String> {
    let mut matching_span = None;
    wait_until(&format!("a span with {expected:?} closes"), || {
        matching_span = get_closed_spans()
            .into_iter()
            .find(|fields| fields.contains_all(expected));
        matching_span.is_some()
    });
    matching_span.unwrap().0
}

pub(crate) fn create_client_options() -> ClientOptions {
    ClientOptions {
        proxies: Some(Proxies::default()),
        ..ClientOptions::default()
    }
}

pub(crate) fn create_client() -> Client {
    Client::with_options(create_client_options(), ClientSettings::default())
}

pub(crate) fn format_url(server: &Running, target: &str) -> String {
    format!("http://{}{target}", server.address())
}

pub(crate) fn get_status(server: &Running, target: &str) -> u16 {
    let response = create_client().get(format_url(server, target)).wait();
    response.unwrap().status.as_u16()
}

/// Returns a unique Unix socket address that has no listener, and its directory.
pub(crate) fn create_unused_address() -> (TempDir, String) {
    let directory = TempDir::new().unwrap();
    let address = format!("unix:{}/socket", directory.path().display());
    (directory, address)
}

/// Starts a server whose handler does not return until the client closes the connection.
pub(crate) fn start_hanging_server() -> Running {
    let handler = async |request: Request| request.connection().closed().await;
    Server::new(handler).start(ANY_PORT).unwrap()
}
