//! Calls with a custom protocol, over real connections and with default settings.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use wf_comm::framed::{Client, Codec, Framed, Request, Server};
use wf_comm::names::{NameService, Pending, Query, Routing, RoutingKey};
use wf_comm::tls::{ClientTls, Identity, Roots, ServerTls};
use wf_comm::tlv::{Message, Tlv};
use wf_comm::{ClientSettings, CommError, ErrorKind, Input, Output, Phase, Result, Running};
use wf_poller::{Instant, deadline};
use wf_testkit::tls::Certificate;
use wf_testkit::{MockServer, RefusingAddress, poll_once, wait, wait_until};
use wf_upstream::State::{Ejected, Healthy};
use wf_upstream::{Member, Names, Policy, Upstream};

use crate::fixture::*;

/// A codec that uses a request's nonempty value as its shard key.
#[derive(Clone, Default)]
struct ShardedCodec(Tlv);

const BUSY: u32 = 503;
const HANG: u32 = 999;
/// The only idempotent request kind.
const READ: u32 = 1;

impl Codec for ShardedCodec {
    type Incoming = Message;
    type Outgoing = Message;

    fn decode(&mut self, input: &mut Input) -> Result<Option<Message>> {
        self.0.decode(input)
    }

    fn encode(&mut self, message: &Message, output: &mut Output) -> Result<()> {
        self.0.encode(message, output)
    }

    fn key<'a>(&'a self, request: &'a Message) -> RoutingKey<'a> {
        match &*request.value {
            [] => RoutingKey::None,
            key => RoutingKey::Shard(key),
        }
    }

    fn is_idempotent(&self, request: &Message) -> bool {
        request.kind == READ
    }

    fn is_failure(&self, reply: &Message) -> bool {
        reply.kind == BUSY
    }
}

struct Backend {
    server: Running,
    request_count: Arc<AtomicUsize>,
}

impl Backend {
    /// Starts a server that responds with `kind` and counts its requests.
    fn start(kind: u32) -> Self {
        let request_count = Arc::new(AtomicUsize::new(0));
        let count = request_count.clone();
        let server =
            Server::with_protocol(Framed::new(Tlv::default()), async move |_: Request<Tlv>| {
                count.fetch_add(1, Relaxed);
                if kind == HANG {
                    std::future::pending::<()>().await;
                }
                Some(Message::new(kind, ""))
            });
        Self {
            server: server.start("127.0.0.1:0").unwrap(),
            request_count,
        }
    }

    fn to_member(&self) -> Member {
        Member::new(self.server.address())
    }
}

fn create_client(name: &str) -> Client<ShardedCodec> {
    Client::new(ShardedCodec::default(), format!("{name}:1")).unwrap()
}

fn call_with_key(client: &Client<ShardedCodec>, key: &'static str) -> Result<u32> {
    wait(client.call(Message::new(0, key))).map(|reply| reply.kind)
}

fn call_with_short_deadline(client: &Client<ShardedCodec>) -> Result<u32> {
    let expiry = Instant::now() + Duration::from_millis(50);
    deadline::scope(Some(expiry), || call_with_key(client, ""))
}

#[test]
fn a_dead_member_is_ejected_without_failing_a_call() {
    let (_runtime, healthy) = (start_runtime(), Backend::start(1));
    let client = create_client("pool");
    let refusing = RefusingAddress::bind();
    let upstream = build_pool("")
        .member(refusing.address())
        .member(healthy.to_member())
        .register()
        .unwrap();
    assert!((0..20).all(|_| call_with_key(&client, "").unwrap() == 1));
    assert_eq!(get_states(&upstream), [Ejected, Healthy]);
}

#[test]
fn a_shard_key_is_never_routed_to_another_shard() {
    let (_runtime, other, replica) = (start_runtime(), Backend::start(1), Backend::start(2));
    let refusing = RefusingAddress::bind();
    let shards = [
        Member::new(refusing.address()).group(0),
        other.to_member().group(1),
    ];
    let upstream = build_pool("")
        .members(shards)
        .policy(Policy::manual(|_| 0))
        .register()
        .unwrap();
    let client = create_client("pool");
    let error = call_with_key(&client, "key").unwrap_err();
    assert_eq!(error.find::<CommError>().unwrap().phase, Phase::Connect);
    upstream.add(replica.to_member().group(0).backup()).unwrap();
    assert_eq!(call_with_key(&client, "key").unwrap(), 2);
    assert_eq!(other.request_count.load(Relaxed), 0);
}

#[test]
fn responses_classified_as_failures_eject_a_member() {
    let (_runtime, busy, healthy) = (start_runtime(), Backend::start(BUSY), Backend::start(1));
    build_pool("")
        .members([busy.to_member(), healthy.to_member()])
        .register()
        .unwrap();
    let client = create_client("pool");
    assert_eq!(
        (0..30)
            .filter(|_| call_with_key(&client, "").unwrap() == BUSY)
            .count(),
        5
    );
}

#[test]
fn a_timeout_is_a_member_failure_but_a_full_pool_and_a_cancellation_are_not() {
    let (_runtime, hung) = (start_runtime(), Backend::start(HANG));
    let member = hung
        .to_member()
        .settings(|settings| settings.max_connections = 1);
    let upstream = build_pool("")
        .member(member)
        .max_fails(1)
        .register()
        .unwrap();
    let client = create_client("pool");
    let pending_call = poll_once(client.call(Message::default()));
    wait_until("the one connection is busy", || {
        hung.request_count.load(Relaxed) == 1
    });
    let error = call_with_short_deadline(&client).unwrap_err();
    assert_eq!(error.find::<CommError>().unwrap().phase, Phase::Wait);
    drop(pending_call);
    assert_eq!(get_states(&upstream), [Healthy]);
    wait_until("the member is ejected", || {
        assert_eq!(
            call_with_short_deadline(&client).unwrap_err().kind(),
            ErrorKind::TimedOut
        );
        get_states(&upstream) == [Ejected]
    });
}

#[test]
fn members_with_their_own_settings_share_no_connections() {
    let (_runtime, backend) = (start_runtime(), Backend::start(1));
    let upstream = build_pool("")
        .member(backend.to_member())
        .register()
        .unwrap();
    let client = create_client("pool");
    let count_connections_with = |member: Member| {
        upstream.set_all([member]).unwrap();
        call_with_key(&client, "").unwrap();
        client.load().connections
    };
    assert_eq!(count_connections_with(backend.to_member()), 1);
    assert_eq!(
        count_connections_with(backend.to_member().settings(|_: &mut ClientSettings| {})),
        2
    );
}

#[test]
fn a_hung_address_fails_over_to_the_next_address_of_its_host() {
    let server_runtime = start_runtime();
    let (hung, healthy) = (Backend::start(HANG), Backend::start(1));
    let runtime = start_runtime_with_resolver(StaticResolver(
        [&hung, &healthy]
            .map(|backend| backend.server.address().ip().unwrap())
            .into(),
    ));
    let client = create_client("host");
    wait_until("the second address responds", || {
        call_with_short_deadline(&client).is_ok()
    });
    drop((runtime, server_runtime));
}

#[test]
fn a_custom_router_can_be_asynchronous() {
    let (_runtime, backend) = (start_runtime(), Backend::start(7));
    Upstream::builder("pool")
        .member(backend.to_member())
        .register()
        .unwrap();
    let policy = |_: &Query<'_>| {
        Routing::Pending(Box::pin(async {
            wf_poller::sleep(Duration::from_millis(1)).await;
            route_call()
        }))
    };
    Names::current().register("Slow", policy).unwrap();
    Names::current()
        .register("stuck", |_| {
            Routing::Pending(Box::pin(std::future::pending()))
        })
        .unwrap();
    assert_eq!(call_with_key(&create_client("slow"), "").unwrap(), 7);
    assert_eq!(
        call_with_short_deadline(&create_client("stuck"))
            .unwrap_err()
            .kind(),
        ErrorKind::TimedOut
    );
}

#[test]
fn each_tls_server_name_is_verified_on_a_separate_connection() {
    let _runtime = start_runtime();
    let Certificate {
        chain_pem: cert,
        key_pem: key,
    } = Certificate::self_signed(&["pool"]);
    let identity = Identity::from_pem(cert.as_bytes(), key.as_bytes()).unwrap();
    let reply = async |_: Request<Tlv>| Some(Message::new(1, ""));
    let server = Server::with_protocol(Framed::new(Tlv::default()), reply);
    let server = server.tls(ServerTls::new(identity));
    let server = server.start("127.0.0.1:0").unwrap();
    let plain = Member::new(server.address());
    let secure = Member::new(format!("tls://{}", server.address()));
    let upstream = build_pool("").register().unwrap();
    let settings = ClientSettings {
        tls: ClientTls::default().roots(Roots::from_pem(cert.as_bytes()).unwrap()),
        ..ClientSettings::default()
    };
    for (name, member) in [("tls://pool:1", plain), ("pool:1", secure)] {
        let client =
            Client::with_settings(ShardedCodec::default(), name, settings.clone()).unwrap();
        upstream.set_all([member.clone()]).unwrap();
        assert_eq!(call_with_key(&client, "").unwrap(), 1);
        upstream.set_all([member.server_name("other")]).unwrap();
        assert_eq!(
            call_with_key(&client, "").unwrap_err().kind(),
            ErrorKind::Tls
        );
    }
}

#[test]
fn with_a_response_timeout_a_hung_member_fails_no_idempotent_call() {
    let (_runtime, hung, healthy) = (start_runtime(), Backend::start(HANG), Backend::start(1));
    let timeout = Some(Duration::from_millis(20));
    let hung = hung
        .to_member()
        .settings(move |settings| settings.response_timeout = timeout);
    let upstream = build_pool("")
        .members([hung, healthy.to_member()])
        .register()
        .unwrap();
    let client = create_client("pool");
    assert!((0..20).all(|_| wait(client.call(Message::new(READ, ""))).unwrap().kind == 1));
    assert_eq!(get_states(&upstream), [Ejected, Healthy]);
}

#[test]
fn an_already_expired_deadline_is_not_a_member_failure() {
    let _runtime = start_runtime();
    let unresponsive = MockServer::bind();
    let member = format!("tls://{}", unresponsive.address());
    let upstream = build_pool("")
        .member(member)
        .max_fails(1)
        .register()
        .unwrap();
    let client = create_client("pool");
    for _ in 0..20 {
        let error =
            deadline::scope(Some(Instant::now()), || call_with_key(&client, "")).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut);
    }
    assert_eq!(get_states(&upstream), [Healthy]);
}

#[test]
fn file_descriptor_exhaustion_is_not_a_member_failure() {
    #[derive(Debug)]
    struct EmfileResolver;

    impl NameService for EmfileResolver {
        fn resolve(&self, _: &str, _: u16) -> Pending<Vec<std::net::SocketAddr>> {
            const EMFILE: i32 = 24;
            Box::pin(async { Err(std::io::Error::from_raw_os_error(EMFILE).into()) })
        }
    }

    let _runtime = start_runtime_with_resolver(EmfileResolver);
    let upstream = build_pool("ab").max_fails(1).register().unwrap();
    assert_eq!(
        call_with_key(&create_client("pool"), "")
            .unwrap_err()
            .kind(),
        ErrorKind::Io
    );
    assert_eq!(get_states(&upstream), [Healthy, Healthy]);
}
