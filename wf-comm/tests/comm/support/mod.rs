//! Test fixtures: settings macros, echo servers and a mock name service.

mod codec;
mod connection;

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use wf_comm::framed::{Client, Framed, Request, Server};
use wf_comm::names::{NameService, Outcome, Pending};
use wf_comm::tlv::Message;
use wf_comm::{
    ClientSettings, CommError, Delivery, Error, Fault, Listen, Phase, Running, ServerSettings,
    stream,
};

pub(crate) use codec::{TestCodec, create_message};
pub(crate) use connection::{TlvConnection, encode_frame, read_and_close};
pub(crate) use wf_testkit::{
    MockConnection, MockServer, RefusingAddress, StartedFuture, TEST_TIMEOUT, TestRuntime,
    UnresponsiveAddress, poll_once, run_until_idle, wait, wait_until,
};

pub(crate) const ANY_PORT: &str = "127.0.0.1:0";
/// A timeout that a test lets expire.
pub(crate) const SHORT_TIMEOUT: Duration = Duration::from_millis(50);
pub(crate) const SECOND: Duration = Duration::from_secs(1);

/// Default client settings, with some fields changed.
macro_rules! client_settings {
    ($($field:ident: $value:expr),* $(,)?) => {
        wf_comm::ClientSettings { $($field: $value,)* ..Default::default() }
    };
}

/// Default server settings, with some fields changed.
macro_rules! server_settings {
    ($($field:ident: $value:expr),* $(,)?) => {
        wf_comm::ServerSettings { $($field: $value,)* ..Default::default() }
    };
}

pub(crate) use {client_settings, server_settings};

/// A one-time signal that the test sets with `open`.
#[derive(Clone)]
pub(crate) struct Latch(stream::Sender<()>, Arc<Mutex<Option<stream::Receiver<()>>>>);

impl Default for Latch {
    fn default() -> Self {
        let (sender, receiver) = stream::channel(1);
        Self(sender, Arc::new(Mutex::new(Some(receiver))))
    }
}

impl Latch {
    pub(crate) fn open(&self) {
        self.1.lock().unwrap().take();
    }

    pub(crate) fn is_open(&self) -> bool {
        self.0.is_closed()
    }

    pub(crate) async fn wait_until_open(&self) {
        self.0.closed().await;
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Counter(Arc<AtomicUsize>);

impl Counter {
    pub(crate) fn increment(&self) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }

    pub(crate) fn get(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }

    #[track_caller]
    pub(crate) fn wait_for_count(&self, count: usize) {
        wait_until("a count is reached", || self.get() >= count);
    }
}

/// An echo service. A request that starts with `hold` waits for `latch`.
#[derive(Clone, Default)]
pub(crate) struct EchoService {
    pub(crate) latch: Latch,
    pub(crate) opened: Counter,
    pub(crate) started: Counter,
    pub(crate) finished: Counter,
}

pub(crate) trait Handler:
    AsyncFn(Request<TestCodec>) -> Option<Message> + Send + Sync + 'static
{
}

impl<H: AsyncFn(Request<TestCodec>) -> Option<Message> + Send + Sync + 'static> Handler for H {}

impl EchoService {
    pub(crate) fn create_server(
        &self,
        codec: TestCodec,
    ) -> Server<TestCodec, impl Handler + use<>> {
        let (echo, opened) = (self.clone(), self.opened.clone());
        let framed = Framed::new(codec).on_open(move |_| opened.increment());
        Server::with_protocol(framed, async move |request: Request<TestCodec>| {
            echo.started.increment();
            if request.message.value.starts_with(b"hold") {
                echo.latch.wait_until_open().await;
            }
            assert_ne!(request.message.value, "panic in the handler");
            echo.finished.increment();
            Some(request.message)
        })
    }
}

pub(crate) fn start_echo_server(
    codec: TestCodec,
    settings: ServerSettings,
) -> (Running, EchoService) {
    start_echo_server_at(ANY_PORT, codec, settings)
}

pub(crate) fn start_echo_server_at(
    listen: impl Into<Listen>,
    codec: TestCodec,
    settings: ServerSettings,
) -> (Running, EchoService) {
    let echo = EchoService::default();
    (
        echo.create_server(codec)
            .settings(settings)
            .start(listen)
            .unwrap(),
        echo,
    )
}

pub(crate) fn start_server(codec: TestCodec, handler: impl Handler) -> Running {
    let server = Server::with_protocol(Framed::new(codec), handler);
    server.start(ANY_PORT).unwrap()
}

pub(crate) fn create_client(
    codec: TestCodec,
    server: impl ToString,
    settings: ClientSettings,
) -> Client<TestCodec> {
    Client::with_settings(codec, server.to_string(), settings).unwrap()
}

/// Sends `text` and returns the text of the response.
#[track_caller]
pub(crate) fn call_with_text(client: &Client<TestCodec>, text: &str) -> String {
    unwrap_text(wait(client.call(create_message(text))))
}

#[track_caller]
pub(crate) fn unwrap_text(reply: Result<Message, Error>) -> String {
    String::from_utf8(reply.unwrap().value.to_vec()).unwrap()
}

/// Returns the phase and delivery status of a failed call.
#[track_caller]
pub(crate) fn get_phase_and_delivery(error: &Error) -> (Phase, Delivery) {
    let details = error
        .find::<CommError>()
        .expect("the error contains no `CommError`");
    (details.phase, details.delivery)
}

/// Returns the setting that caused `error`, and asserts that the message names it.
#[track_caller]
pub(crate) fn get_setting_name(error: &Error) -> &'static str {
    let Some(Fault::TimedOut { setting, .. } | Fault::TooLarge { setting, .. }) = error.find()
    else {
        panic!("no setting in: {error}");
    };
    assert!(error.to_string().contains(setting), "{error}");
    setting
}

/// Resolves every name to the same addresses, once `latch` is open.
#[derive(Clone, Default)]
pub(crate) struct MockNameService {
    addresses: Vec<SocketAddr>,
    pub(crate) latch: Latch,
    pub(crate) lookups: Counter,
    pub(crate) outcomes: Arc<Mutex<Vec<(SocketAddr, Outcome)>>>,
}

impl MockNameService {
    pub(crate) fn blocked(addresses: &[SocketAddr]) -> Self {
        let addresses = addresses.to_vec();
        Self {
            addresses,
            ..Self::default()
        }
    }

    pub(crate) fn resolving_to(addresses: &[SocketAddr]) -> Self {
        let names = Self::blocked(addresses);
        names.latch.open();
        names
    }

    pub(crate) fn to_setting(&self) -> Option<Arc<dyn NameService>> {
        Some(Arc::new(self.clone()))
    }
}

impl std::fmt::Debug for MockNameService {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.addresses.fmt(f)
    }
}

impl NameService for MockNameService {
    fn resolve(&self, _: &str, _: u16) -> Pending<Vec<SocketAddr>> {
        self.lookups.increment();
        let names = self.clone();
        Box::pin(async move {
            names.latch.wait_until_open().await;
            Ok(names.addresses)
        })
    }

    fn report_outcome(&self, address: SocketAddr, outcome: Outcome) {
        self.outcomes.lock().unwrap().push((address, outcome));
    }
}
