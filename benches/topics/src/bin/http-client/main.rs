//! Compares the HTTP client's CPU time per request with reqwest and ureq.
//!
//! The clients run on one core, and the server process on another.

mod server;

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use wf_bench::calls::{Call, Caller, compare, compare_interfaces, compare_user_cpu, leak_value};
use wf_bench::machine::{Backend, Cores, raise_descriptor_limit, run_on_cores};
use wf_comm::ClientSettings;
use wf_proto_http::{Body, Client};

const KIB: usize = 1024;
const MIB: usize = KIB * KIB;
/// The chunk size of a streamed body.
const CHUNK_BYTES: usize = 4 * KIB;

fn get_body(size: usize) -> &'static [u8] {
    static BODY_BYTES: LazyLock<Vec<u8>> =
        LazyLock::new(|| (0..16 * MIB).map(|index| (index % 251) as u8).collect());
    &BODY_BYTES[..size]
}

/// A wf client and a reqwest client with the same TLS configuration.
#[derive(Clone, Copy)]
struct Clients(&'static Client, &'static reqwest::Client);

impl Clients {
    fn new(certificate: &str, enable_resumption: bool) -> Self {
        let mut roots = rustls::RootCertStore::empty();
        let certificate = CertificateDer::from_pem_slice(certificate.as_bytes());
        roots.add(certificate.unwrap()).unwrap();
        let create_tls_config = || {
            let provider = rustls::crypto::aws_lc_rs::default_provider();
            let builder = rustls::ClientConfig::builder_with_provider(provider.into());
            let builder = builder.with_safe_default_protocol_versions().unwrap();
            let builder = builder.with_root_certificates(roots.clone());
            let mut config = builder.with_no_client_auth();
            if !enable_resumption {
                config.resumption = rustls::client::Resumption::disabled();
            }
            config
        };
        let settings = ClientSettings {
            tls: Arc::new(create_tls_config()).into(),
            ..ClientSettings::default()
        };
        let options = wf_proto_http::ClientOptions {
            proxies: Some(wf_proto_http::Proxies::from_vars(|_| None)),
            ..Default::default()
        };
        let peer = reqwest::Client::builder().no_proxy();
        let peer = peer
            .tls_backend_preconfigured(create_tls_config())
            .build()
            .unwrap();
        Self(
            leak_value(Client::with_options(options, settings)),
            leak_value(peer),
        )
    }

    fn get(self, url: &'static str, size: usize) -> (impl Call, Caller) {
        let (Self(wf, peer), expected) = (self, get_body(size));
        let wf_call =
            move |_| async move { assert!(wf.get(url).bytes().await.unwrap() == expected) };
        let peer_call = move |_| async move {
            let response = peer.get(url).send().await.unwrap();
            assert!(response.error_for_status().unwrap().bytes().await.unwrap() == expected);
        };
        (wf_call, Caller::on_tokio("reqwest", peer_call))
    }

    fn read_chunks(self, url: &'static str, size: usize) -> [Caller; 2] {
        let Self(wf, peer) = self;
        let wf_call = move |_| async move {
            let (mut response, mut expected) = (wf.get(url).await.unwrap(), get_body(size));
            while let Some(chunk) = response.body.next().await.unwrap() {
                expected = expected.strip_prefix(&chunk[..]).unwrap();
            }
            assert!(expected.is_empty());
        };
        let peer_call = move |_| async move {
            let (mut response, mut expected) =
                (peer.get(url).send().await.unwrap(), get_body(size));
            while let Some(chunk) = response.chunk().await.unwrap() {
                expected = expected.strip_prefix(&chunk[..]).unwrap();
            }
            assert!(expected.is_empty());
        };
        [
            Caller::on_wf("wf", wf_call),
            Caller::on_tokio("reqwest", peer_call),
        ]
    }

    /// Returns callers that upload `size` bytes. The server validates the request body.
    fn post(self, url: &'static str, size: usize, chunked: bool) -> [Caller; 2] {
        let (Self(wf, peer), payload) = (self, get_body(size));
        let wrap_chunk = |chunk| Ok::<_, wf_poller::Error>(Bytes::from_static(chunk));
        let chunks =
            move || futures_util::stream::iter(payload.chunks(CHUNK_BYTES).map(wrap_chunk));
        let wf_call = move |_| {
            let body = if chunked {
                Body::from_stream(chunks())
            } else {
                payload.into()
            };
            async move { assert!(wf.post(url).body(body).bytes().await.unwrap().is_empty()) }
        };
        let peer_call = move |_| {
            let body = if chunked {
                reqwest::Body::wrap_stream(chunks())
            } else {
                payload.into()
            };
            async move {
                let response = peer.post(url).body(body).send().await.unwrap();
                response.error_for_status().unwrap().bytes().await.unwrap();
            }
        };
        [
            Caller::on_wf("wf", wf_call),
            Caller::on_tokio("reqwest", peer_call),
        ]
    }
}

fn main() {
    let cores = Cores::choose();
    raise_descriptor_limit(4000).unwrap();
    let backend = Backend::start(cores.other, server::serve);
    run_on_cores(&[cores.measured], || run(&backend.startup_info));
}

fn run(startup_info: &str) {
    let fields: Vec<_> = startup_info.splitn(3, ' ').collect();
    let [http, https] = [("http", fields[0]), ("https", fields[1])].map(|(scheme, address)| {
        move |action: &str, size: usize| -> &'static str {
            format!("{scheme}://{address}/{action}/{size}?fields=name").leak()
        }
    });
    let (clients, clients_without_resumption) = (
        Clients::new(fields[2], true),
        Clients::new(fields[2], false),
    );

    let url = http("get", KIB);
    let (wf_call, peer_call) = clients.get(url, KIB);
    compare_user_cpu(
        "T11 GET of 1 KiB",
        &[&Caller::on_wf("wf", wf_call), &peer_call],
    );

    let agent = ureq::Agent::config_builder().proxy(None);
    let agent = agent.max_idle_connections(64);
    let agent = leak_value(agent.max_idle_connections_per_host(64).build().new_agent());
    let blocking_call = move |_| {
        let read = agent.get(url).call().unwrap().body_mut().read_to_vec();
        assert!(read.unwrap() == get_body(KIB));
    };
    compare_interfaces("GET of 1 KiB", wf_call, &peer_call, ("ureq", blocking_call));

    for (case, clients, url, action, size, concurrency) in [
        ("GET with 40 headers", clients, http, "headers", KIB, 32),
        ("GET of 64 KiB", clients, http, "get", 64 * KIB, 32),
        ("GET of 1 MiB", clients, http, "get", MIB, 4),
        ("GET of 16 MiB", clients, http, "get", 16 * MIB, 1),
        ("GET of 1 MiB in chunks", clients, http, "chunks", MIB, 4),
        ("a new connection", clients, http, "close", KIB, 8),
        ("HTTPS GET of 1 KiB", clients, https, "get", KIB, 32),
        ("HTTPS GET of 1 MiB", clients, https, "get", MIB, 4),
        ("a resumed handshake", clients, https, "close", KIB, 8),
        (
            "a full handshake",
            clients_without_resumption,
            https,
            "close",
            KIB,
            8,
        ),
    ] {
        let (wf_call, peer_call) = clients.get(url(action, size), size);
        let callers = [&Caller::on_wf("wf", wf_call), &peer_call];
        compare(&format!("shape: {case}"), concurrency, 1, &callers);
    }
    let upload = |size, chunked| clients.post(http("post", size), size, chunked);
    let stream = |action, size| clients.read_chunks(http(action, size), size);
    for (case, callers, concurrency) in [
        ("stream 16 MiB", stream("get", 16 * MIB), 1),
        ("stream 1 MiB in chunks", stream("chunks", MIB), 4),
        ("POST of 1 KiB", upload(KIB, false), 32),
        ("POST of 1 MiB", upload(MIB, false), 4),
        ("POST of 1 MiB in chunks", upload(MIB, true), 4),
    ] {
        compare(
            &format!("shape: {case}"),
            concurrency,
            1,
            &callers.each_ref(),
        );
    }
}
