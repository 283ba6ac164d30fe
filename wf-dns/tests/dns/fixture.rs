//! Mock name servers, and helpers for lookups on a paused clock.

use std::net::{SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use wf_comm::Running;
use wf_dns::{Answer, IntoReply, Message, NameServer, Question, Rcode, Request, ResolverSettings};
use wf_dns::{Record, ResolvConf, Resolver, Server, Source, Type};
use wf_poller::{JoinHandle, Result};
use wf_testkit::{MockConnection, TEST_TIMEOUT, TestRuntime, poll_once};

use crate::{build_answer, build_negative_response, encode_message, parse_ip};

/// Advances the clock in increments of `step` until `task` completes, and returns its output.
pub(crate) fn advance_until_complete<T>(
    runtime: &TestRuntime,
    step: Duration,
    task: JoinHandle<T>,
) -> T {
    let mut task = poll_once(task);
    runtime.advance_until(step, || task.is_finished());
    task.wait().unwrap()
}

/// DNS framing on a TCP connection.
pub(crate) trait DnsConnection {
    fn send_message(&mut self, message: &Message);
    fn receive_message(&mut self) -> Message;
}

impl DnsConnection for MockConnection {
    fn send_message(&mut self, message: &Message) {
        self.send(encode_frame(message));
    }

    fn receive_message(&mut self) -> Message {
        let length = u16::from_be_bytes(self.receive(2).try_into().unwrap());
        Message::decode(&self.receive(length.into())).unwrap()
    }
}

pub(crate) fn encode_frame(message: &Message) -> Vec<u8> {
    let bytes = encode_message(message);
    [&(bytes.len() as u16).to_be_bytes()[..], &bytes].concat()
}

/// Spawns a lookup of type `kind`, or of both address families if that is `None`.
pub(crate) fn spawn_lookup(
    resolver: &Resolver,
    name: &str,
    kind: Option<Type>,
) -> JoinHandle<Result<Answer>> {
    let (resolver, name) = (resolver.clone(), name.to_owned());
    wf_poller::spawn(async move {
        match kind {
            Some(kind) => resolver.lookup(&name, kind).await,
            None => resolver.lookup_ip(&name).await,
        }
    })
}

/// Formats the addresses in `result`, or its error.
pub(crate) fn format_result(result: Result<Answer>) -> String {
    match result {
        Ok(answer) => answer
            .ips()
            .map(|ip| ip.to_string())
            .collect::<Vec<_>>()
            .join(" "),
        Err(error) => error.to_string(),
    }
}

/// Builds settings from `servers` and additional resolv.conf `lines`.
pub(crate) fn build_settings(servers: &[SocketAddr], lines: &str) -> ResolverSettings {
    let mut conf = ResolvConf::parse(lines);
    conf.servers = servers.iter().copied().map(NameServer::from).collect();
    ResolverSettings {
        resolv_conf: Source::Fixed(conf),
        ..ResolverSettings::with_servers([])
    }
}

/// Answers `question` with `address` and a TTL of 60 s, or with NODATA for another record type.
pub(crate) fn answer_with(address: &str, question: &Question) -> Message {
    let record = Record::new(question.name.clone(), 60, parse_ip(address));
    if record.kind() == question.kind {
        build_answer([record])
    } else {
        build_negative_response(Rcode::NOERROR, 60)
    }
}

pub(crate) struct MockNameServer {
    pub(crate) address: SocketAddr,
    log: Arc<Mutex<Vec<String>>>,
    _server: Running,
}

impl MockNameServer {
    pub(crate) fn new<T: IntoReply + Send + 'static>(
        reply: impl Fn(&Question) -> T + Send + Sync + 'static,
    ) -> Self {
        let log = Arc::<Mutex<Vec<String>>>::default();
        let shared_log = log.clone();
        let server = Server::new(async move |request: Request| {
            let (question, transport) = (
                request.question(),
                if request.is_datagram() { "" } else { " tcp" },
            );
            shared_log
                .lock()
                .unwrap()
                .push(format!("{:#} {}{transport}", question.name, question.kind));
            reply(question)
        });
        let server = server.start("127.0.0.1:0").unwrap();
        Self {
            address: server.address().ip().unwrap(),
            log,
            _server: server,
        }
    }

    pub(crate) fn create_resolver(&self, lines: &str) -> Resolver {
        Resolver::new(build_settings(&[self.address], lines))
    }

    /// Returns the queries received so far, formatted as `db.test A` or `db.test A tcp`.
    pub(crate) fn received_queries(&self) -> Vec<String> {
        self.log.lock().unwrap().clone()
    }
}

/// A UDP socket on which a test sends and receives individual messages.
pub(crate) struct MockUdpSocket(pub(crate) UdpSocket);

impl MockUdpSocket {
    pub(crate) fn new() -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
        Self(socket)
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    pub(crate) fn receive_message(&self) -> (Message, SocketAddr) {
        let mut bytes = [0; 4096];
        let (length, peer) = self.0.recv_from(&mut bytes).unwrap();
        (Message::decode(&bytes[..length]).unwrap(), peer)
    }

    pub(crate) fn send_message(&self, message: &Message, peer: SocketAddr) {
        self.0.send_to(&encode_message(message), peer).unwrap();
    }

    pub(crate) fn send_answer(&self, (query, peer): &(Message, SocketAddr), address: &str) {
        self.send_message(&build_reply(query, address), *peer);
    }
}

/// Builds a complete response to `query` that contains `address`.
pub(crate) fn build_reply(query: &Message, address: &str) -> Message {
    let Message {
        answers,
        authorities,
        ..
    } = answer_with(address, &query.questions[0]);
    Message {
        answers,
        authorities,
        ..query.reply()
    }
}
