//! Forwarding headers and TLS in the gateway example.

use std::sync::Arc;

use wf::http::{Client, Request, Server};
use wf::tls::{ClientTls, Identity, Roots, ServerTls};
use wf::{ClientSettings, Task};

use crate::support::{Gateway, check_config, format_config, start_origin, write_certificate};

#[test]
fn forwarding_headers_pass_only_from_trusted_proxies() {
    let origin = Server::new(async |request: Request| {
        let values = ["x-forwarded-for", "x-real-ip"].map(|name| request.header(name));
        values.map(|value| value.unwrap_or("none")).join(" ")
    });
    let origin = origin.start("127.0.0.1:0").unwrap();
    let routes = format_config("a", &origin);
    let gateway = Gateway::start(&routes);
    let send_request = || {
        let request = Client::new().get(gateway.url("/"));
        let request = request.header("X-Forwarded-For", "192.0.2.1");
        let request = request.header("X-Real-IP", "192.0.2.1");
        request.text().wait().unwrap()
    };
    assert_eq!(send_request(), "127.0.0.1 none");
    gateway.reload(&format!("trusted_proxies = ['127.0.0.0/8']\n{routes}"));
    assert_eq!(send_request(), "192.0.2.1, 127.0.0.1 192.0.2.1");
    gateway.reload(&format!("trusted_proxies = ['10.0.0.1', '::1']\n{routes}"));
    assert_eq!(send_request(), "127.0.0.1 none");

    let error = check_config(&format!("trusted_proxies = ['lb']\n{routes}")).unwrap_err();
    assert!(error.contains("line 1: `trusted_proxies[0]`"), "{error}");
}

#[test]
fn tls_settings_that_would_be_unused_are_rejected() {
    let check_upstream = |lines: &str| {
        check_config(&format!(
            "routes = [{{ upstream = 'a' }}]\n[upstreams.a]\n{lines}"
        ))
    };
    for (lines, key) in [
        ("members = ['b:1']\nserver_name = 'b'", "members[0]"),
        (
            "members = ['tls://b:1', 'c:1']\nserver_name = 'b'",
            "members[1]",
        ),
        (
            "members = [{ address = 'b:1', server_name = 'b' }]",
            "members[0]",
        ),
        ("discover.srv = '_a._tcp.b'\nserver_name = 'b'", "discover"),
        (
            "members = ['tls://b:1', 'c:1']\n[client.tls]\nalpn = ['http/1.1']",
            "members[1]",
        ),
        (
            "members = ['b:1']\n[client.tls]\nalpn = ['http/1.1']",
            "client.tls",
        ),
    ] {
        let error = check_upstream(lines).expect_err(lines);
        assert!(error.contains(&format!("{key}`: ")), "{error}");
        assert!(error.contains("`tls = true`"), "{error}");
        let printed = check_upstream(&format!("tls = true\n{lines}")).unwrap();
        assert_eq!(check_config(&printed).unwrap(), printed);
    }
}

#[test]
fn the_tls_key_encrypts_requests_and_health_checks() {
    let directory = tempfile::tempdir().unwrap();
    let cert = write_certificate(&directory, "origin");
    let identity = Identity::from_files(&cert, cert.with_extension("key")).unwrap();
    let (sender, paths) = std::sync::mpsc::channel();
    let origin = Server::new(async move |request: Request| {
        let _ = sender.send(request.path().to_owned());
        request.header("x-forwarded-proto").map(str::to_owned)
    });
    let origin = origin.tls(ServerTls::new(identity));
    let origin = origin.start("127.0.0.1:0").unwrap();
    let file = format!(
        "client.tls.roots = 'origin.pem'
         upstreams.a = {{ members = ['{}'], tls = true, server_name = 'localhost' }}
         checks.a = {{ path = '/health', interval = '20ms', timeout = '1m', max_fails = 9999 }}
         routes = [{{ upstream = 'a' }}]",
        origin.address()
    );
    let gateway = Gateway::start_in(directory, &file, &[]);
    assert_eq!(gateway.get("/"), "http");
    let timeout = std::time::Duration::from_secs(30);
    while paths.recv_timeout(timeout).unwrap() != "/health" {}
}

#[test]
fn a_reload_replaces_client_roots_and_invalidates_resumable_sessions() {
    let (directory, origin) = (tempfile::tempdir().unwrap(), start_origin("a"));
    let server_cert = write_certificate(&directory, "server");
    let [old_client, new_client] = ["old", "new"].map(|name| {
        let cert = write_certificate(&directory, name);
        let identity = Identity::from_files(&cert, cert.with_extension("key")).unwrap();
        let roots = Roots::from_file(&server_cert).unwrap();
        let resolver = wf::dns::Resolver::new(wf::dns::ResolverSettings::with_servers([]));
        Client::with_settings(ClientSettings {
            tls: ClientTls::default().roots(roots).identity(identity),
            names: Some(Arc::new(resolver)),
            ..ClientSettings::default()
        })
    });
    let file = format_config("a", &origin)
        + "[tls]\ncert = 'server.pem'\nkey = 'server.key'\nclient_roots = 'old.pem'";
    let gateway = Gateway::start_in(directory, &file, &[]);
    let is_accepted = |client: &Client| {
        let request = client.get(format!("https://localhost:{}", gateway.address.port()));
        request.header("Connection", "close").text().wait().is_ok()
    };
    assert!(is_accepted(&old_client) && !is_accepted(&new_client));
    let log = gateway.reload(&file.replace("old.pem", "new.pem"));
    assert!(log.contains("awaiting_restart=0"), "{log}");
    assert!(!is_accepted(&old_client) && is_accepted(&new_client));
}
