//! A state-machine protocol that upgrades to TLS in mid-connection.

use std::io::Read;
use std::task::Context;

use wf_comm::client::{CallId, ClientProtocol, ClientSession, Replies};
use wf_comm::framed::Codec;
use wf_comm::server::{Next, Respond, ServerContext, ServerProtocol, ServerSession};
use wf_comm::tls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use wf_comm::tlv::{Message, Tlv};
use wf_comm::{Activity, Delivery, Endpoint, Fault, Phase, Result, Target, Wire};

use super::*;

/// TLV in plaintext, until the server has echoed `starttls`.
struct UpgradingProtocol(Endpoint);

#[derive(Default)]
struct UpgradingClientSession {
    is_upgrade_requested: bool,
    is_ready: bool,
    call: Option<CallId>,
}

impl ClientProtocol for UpgradingProtocol {
    type Request = Message;
    type Response = Message;
    type Session = UpgradingClientSession;

    const UPGRADES_TO_TLS: bool = true;

    fn open(&self, _: Target<'_>) -> UpgradingClientSession {
        UpgradingClientSession::default()
    }

    fn target<'a>(&'a self, _: &'a Message) -> Target<'a> {
        self.0.target()
    }
}

impl ClientSession for UpgradingClientSession {
    type Request = Message;
    type Response = Message;

    fn available_capacity(&self) -> usize {
        usize::from(self.call.is_none())
    }

    fn start(&mut self, call: CallId, request: &mut Message, wire: &mut Wire) -> Result<()> {
        self.call = Some(call);
        Tlv::default().encode(request, &mut wire.output)
    }

    fn advance(
        &mut self,
        wire: &mut Wire,
        replies: &mut Replies<Message>,
        _: &mut Context<'_>,
    ) -> Result<Activity> {
        if !std::mem::replace(&mut self.is_upgrade_requested, true) {
            Tlv::default().encode(&create_message("starttls"), &mut wire.output)?;
        }
        match (Tlv::default().decode(&mut wire.input)?, self.is_ready) {
            (None, false) => return Ok(Activity::Login),
            (None, true) => {}
            (Some(reply), true) => {
                replies.complete(self.call.take().ok_or(Fault::Unsolicited)?, Ok(reply))
            }
            (Some(reply), false) => {
                // This session is deliberately faulty: it would continue in plaintext if the server
                // declined.
                self.is_ready = true;
                if reply.value == "starttls" {
                    wire.start_tls();
                }
            }
        }
        Ok(if self.call.is_some() {
            Activity::Waiting
        } else {
            Activity::Idle
        })
    }
}

/// The server side, which upgrades either in the session or after its handler responds.
#[derive(Clone, Copy)]
struct UpgradingServer {
    uses_handler: bool,
}

impl ServerProtocol for UpgradingServer {
    type Request = Message;
    type Response = Message;
    type Session = Self;

    const UPGRADES_TO_TLS: bool = true;

    fn open(&self) -> Self {
        *self
    }
}

impl Respond<Message> for UpgradingServer {
    fn respond(message: Message) -> Message {
        message
    }
}

impl ServerSession for UpgradingServer {
    type Request = Message;
    type Response = Message;

    fn advance(
        &mut self,
        wire: &mut Wire,
        context: &ServerContext,
        _: &mut Context<'_>,
    ) -> Result<Next<Message>> {
        Ok(match Tlv::default().decode(&mut wire.input)? {
            Some(request) if request.value == "starttls" && !self.uses_handler => {
                self.respond(0, Ok(request), wire, context)?;
                Next::Wait(Activity::Waiting)
            }
            Some(request) => Next::Request(request),
            None => Next::Wait(Activity::Idle),
        })
    }

    fn respond(
        &mut self,
        _: u64,
        reply: Result<Message>,
        wire: &mut Wire,
        _: &ServerContext,
    ) -> Result<()> {
        let mut reply = reply?;
        reply.kind = wire.tls().is_some().into();
        if reply.value == "starttls" {
            wire.start_tls();
        }
        Tlv::default().encode(&reply, &mut wire.output)
    }
}

fn start_upgrading_servers(authority: &CertificateAuthority) -> [(Running, Counter); 2] {
    [false, true].map(|uses_handler| {
        let handled = Counter::default();
        let count = handled.clone();
        let server = wf_comm::Server::with_protocol(
            UpgradingServer { uses_handler },
            async move |request: Message| {
                if request.value != "starttls" {
                    count.increment();
                }
                request
            },
        );
        (
            server
                .tls(ServerTls::new(authority.issue_identity("127.0.0.1")))
                .start(ANY_PORT)
                .unwrap(),
            handled,
        )
    })
}

fn create_upgrading_client(
    authority: &CertificateAuthority,
    server: impl std::fmt::Display,
) -> wf_comm::Client<UpgradingProtocol> {
    let protocol = UpgradingProtocol(format!("tls://{server}").parse().unwrap());
    wf_comm::Client::new(protocol, client_settings!(tls: authority.to_client_tls()))
}

#[test]
fn both_sides_upgrade_in_mid_connection() {
    let (_runtime, authority) = (TestRuntime::paused(1), CertificateAuthority::root());
    for (server, _) in start_upgrading_servers(&authority) {
        let reply = wait(
            create_upgrading_client(&authority, server.address()).call(create_message("secret")),
        );
        assert_eq!(reply.unwrap(), Message::new(1, "secret"));
    }
}

#[test]
fn a_server_rejects_plaintext_injected_before_the_handshake() {
    let (_runtime, authority) = (TestRuntime::paused(1), CertificateAuthority::root());
    for (server, handled) in start_upgrading_servers(&authority) {
        let mut connection = MockConnection::connect(server.address());
        connection.send(
            [create_message("starttls"), create_message("injected")]
                .each_ref()
                .map(encode_frame)
                .concat(),
        );
        assert_eq!(connection.read_message().value, "starttls");
        assert_eq!(handled.get(), 0);
        connection.read_to_end(&mut Vec::new()).unwrap();
        assert_eq!(handled.get(), 0);
    }
}

#[test]
fn a_client_rejects_injected_plaintext_and_a_declined_upgrade() {
    let (_runtime, authority, mock_server) = (
        TestRuntime::paused(1),
        CertificateAuthority::root(),
        MockServer::bind(),
    );
    for responses in [&["starttls", "injected"][..], &["no"]] {
        let call = poll_once(
            create_upgrading_client(&authority, mock_server.address())
                .call(create_message("secret")),
        );
        let mut connection = mock_server.accept();
        connection.read_message();
        connection.send(
            responses
                .iter()
                .flat_map(|&payload| encode_frame(&create_message(payload)))
                .collect::<Vec<_>>(),
        );
        let error = call.wait().unwrap_err();
        assert_eq!(
            get_phase_and_delivery(&error),
            (Phase::Tls, Delivery::NotSent),
            "{error}"
        );
        let mut rest = Vec::new();
        connection.read_to_end(&mut rest).unwrap();
        assert!(!rest.windows(6).any(|bytes| bytes == b"secret"));
    }
}

#[test]
fn an_upgrade_on_a_plaintext_address_verifies_the_signature_but_not_the_certificate() {
    let _runtime = TestRuntime::new(1);
    let self_signed = Certificate::self_signed_with(&create_params(&["other.test"]));
    let v1 = super::programs::create_v1_certificate().map(|directory| {
        let read = |name| std::fs::read_to_string(directory.path().join(name)).unwrap();
        (read("v1.pem"), read("key.pem"))
    });
    let other_key = Certificate::self_signed_with(&create_params(&["other.test"])).key_pem;
    for (chain, key) in v1
        .into_iter()
        .chain([(self_signed.chain_pem, self_signed.key_pem)])
    {
        for version in rustls::ALL_VERSIONS {
            let call = |key: &str| {
                let chain = vec![CertificateDer::from_pem_slice(chain.as_bytes()).unwrap()];
                let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
                let key = create_provider()
                    .key_provider
                    .load_private_key(key)
                    .unwrap();
                let resolver = SingleCertAndKey::from(CertifiedKey::new(chain, key));
                let config = rustls::ServerConfig::builder_with_provider(create_provider())
                    .with_protocol_versions(&[version])
                    .unwrap()
                    .with_no_client_auth()
                    .with_cert_resolver(Arc::new(resolver));
                let protocol = UpgradingServer {
                    uses_handler: false,
                };
                let server =
                    wf_comm::Server::with_protocol(protocol, async |request: Message| request);
                let server = server.tls(Arc::new(config).into()).start(ANY_PORT).unwrap();
                let protocol = UpgradingProtocol(server.address().to_string().parse().unwrap());
                wait(
                    wf_comm::Client::new(protocol, client_settings!())
                        .call(create_message("secret")),
                )
            };
            assert_eq!(call(&key).unwrap(), Message::new(1, "secret"));
            let error = call(&other_key).unwrap_err().to_string();
            assert!(error.contains("Signature"), "{error}");
        }
    }
}
