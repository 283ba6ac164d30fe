//! Certificate verification, negotiation, and connection close.

use std::assert_matches;
use std::io::{Read, Write};

use wf_comm::tls::TlsError;
use wf_comm::{Delivery, ErrorKind, Fault, Phase, framed};
use wf_testkit::tls::rcgen::date_time_ymd;

use super::*;

/// Returns the error message of a handshake that must fail.
#[track_caller]
fn get_error(identity: Identity, name: &str, tls: ClientTls) -> String {
    let server = start_tls_server(ServerTls::new(identity));
    let error =
        wait(create_tls_client(&server, name, tls).call(create_message("secret"))).unwrap_err();
    assert_eq!(
        (error.kind(), get_phase_and_delivery(&error)),
        (ErrorKind::Tls, (Phase::Tls, Delivery::NotSent))
    );
    error.to_string()
}

#[track_caller]
fn assert_contains(message: impl ToString, expected: &str) {
    assert!(
        message.to_string().contains(expected),
        "{}",
        message.to_string()
    );
}

fn make_expired(mut params: CertificateParams) -> CertificateParams {
    params.not_after = date_time_ymd(2001, 1, 1);
    params
}

#[test]
fn messages_of_any_size_round_trip_and_sni_is_sent() {
    let (_runtime, authority) = (TestRuntime::new(2), CertificateAuthority::root());
    let server = start_tls_server(ServerTls::new(authority.issue_identity("*.a.test")));
    let client = create_tls_client(&server, "WWW.a.test", authority.to_client_tls());
    assert_eq!(call_with_text(&client, "name"), "www.a.test");
    for size in [0, 1, 16 << 10, 200_000, 8 << 20] {
        let payload = "0123456".repeat(size / 7 + size % 7);
        assert!(call_with_text(&client, &payload) == payload);
    }
    let server = start_tls_server(ServerTls::new(authority.issue_identity("127.0.0.1")));
    assert_eq!(
        call_with_text(
            &create_tls_client(&server, "127.0.0.1", authority.to_client_tls()),
            "name"
        ),
        "none"
    );
}

#[test]
fn invalid_certificates_are_rejected_with_the_cause() {
    let (_runtime, authority) = (TestRuntime::new(1), CertificateAuthority::root());
    let get_error = |identity| get_error(identity, "a.test", authority.to_client_tls());
    let mut future_params = create_params(&["a.test"]);
    future_params.not_before = date_time_ymd(4000, 1, 1);
    assert_contains(
        get_error(
            authority
                .issue_with(&make_expired(create_params(&["a.test"])))
                .to_identity(),
        ),
        "expired",
    );
    assert_contains(
        get_error(authority.issue_with(&future_params).to_identity()),
        "not valid yet",
    );
    assert_contains(
        get_error(authority.issue_identity("b.test")),
        "not valid for name \"a.test\"",
    );
    assert_contains(
        get_error(CertificateAuthority::root().issue_identity("a.test")),
        "not trusted",
    );
    for params in [
        create_params(&["a.test"]),
        mark_as_authority(create_params(&["a.test"])),
    ] {
        assert_contains(
            get_error(Certificate::self_signed_with(&params).to_identity()),
            "not trusted",
        );
    }
}

#[test]
fn the_default_trusts_no_private_authority() {
    let _runtime = TestRuntime::new(1);
    let message = get_error(
        CertificateAuthority::root().issue_identity("a.test"),
        "a.test",
        ClientTls::default(),
    );
    assert!(
        message.contains("not trusted") || message.contains("no trusted root"),
        "{message}"
    );
}

#[test]
fn a_self_signed_certificate_named_as_a_root_is_still_checked() {
    let _runtime = TestRuntime::new(1);
    let with_roots = |pem: &Certificate| {
        ClientTls::default().roots(Roots::from_pem(pem.chain_pem.as_bytes()).unwrap())
    };
    for params in [
        create_params(&["a.test"]),
        mark_as_authority(create_params(&["a.test"])),
    ] {
        let (valid, old) = (
            Certificate::self_signed_with(&params),
            Certificate::self_signed_with(&make_expired(params)),
        );
        let server = start_tls_server(ServerTls::new(valid.to_identity()));
        assert_eq!(
            call_with_text(
                &create_tls_client(&server, "a.test", with_roots(&valid)),
                "hello"
            ),
            "hello"
        );
        assert_contains(
            get_error(valid.to_identity(), "b.test", with_roots(&valid)),
            "not valid for name",
        );
        assert_contains(
            get_error(old.to_identity(), "a.test", with_roots(&old)),
            "expired",
        );
    }
}

#[test]
fn mutual_tls_admits_only_clients_of_the_named_authority() {
    let (_runtime, authority, clients) = (
        TestRuntime::new(1),
        CertificateAuthority::root(),
        CertificateAuthority::root(),
    );
    let server = start_tls_server(
        ServerTls::new(authority.issue_identity("a.test")).client_roots(clients.to_roots()),
    );
    let with_identity = |identity| authority.to_client_tls().identity(identity);
    assert_eq!(
        call_with_text(
            &create_tls_client(
                &server,
                "a.test",
                with_identity(clients.issue_identity("me"))
            ),
            "certificates"
        ),
        "1"
    );
    for (tls, alert) in [
        (authority.to_client_tls(), "CertificateRequired"),
        (with_identity(authority.issue_identity("me")), "UnknownCA"),
    ] {
        assert_contains(
            wait(create_tls_client(&server, "a.test", tls).call(create_message("hello")))
                .unwrap_err(),
            alert,
        );
    }
}

#[test]
fn alpn_selects_the_servers_preferred_protocol() {
    let (_runtime, authority) = (TestRuntime::new(1), CertificateAuthority::root());
    let server = start_tls_server(
        ServerTls::new(authority.issue_identity("a.test")).alpn(["test/2", "test/1"]),
    );
    let with_alpn =
        |list: &[&str]| create_tls_client(&server, "a.test", authority.to_client_tls().alpn(list));
    assert_eq!(
        call_with_text(&with_alpn(&["test/1", "test/2"]), "alpn"),
        "test/2"
    );
    assert_eq!(call_with_text(&with_alpn(&[]), "alpn"), "none");
    assert_contains(
        wait(with_alpn(&["other"]).call(create_message("alpn"))).unwrap_err(),
        "NoApplicationProtocol",
    );
}

#[test]
fn certificates_are_chosen_by_name() {
    let (_runtime, authority) = (TestRuntime::new(1), CertificateAuthority::root());
    let identities = ["127.0.0.1", "a.test", "*.b.test"].map(|name| authority.issue_identity(name));
    let server = start_tls_server(ServerTls::by_name(identities));
    for name in ["a.test", "www.b.test", "127.0.0.1"] {
        assert_eq!(
            call_with_text(
                &create_tls_client(&server, name, authority.to_client_tls()),
                name
            ),
            name
        );
    }
}

#[test]
fn certificates_reload_live_and_a_bad_file_changes_nothing() {
    let (_runtime, old, new) = (
        TestRuntime::new(1),
        CertificateAuthority::root(),
        CertificateAuthority::root(),
    );
    let directory = tempfile::tempdir().unwrap();
    let (chain, key) = (
        directory.path().join("fullchain.pem"),
        directory.path().join("privkey.pem"),
    );
    let (first, second) = (
        old.issue_with(&create_params(&["a.test"])),
        new.issue_with(&create_params(&["a.test"])),
    );
    std::fs::write(&chain, first.chain_pem).unwrap();
    std::fs::write(&key, first.key_pem).unwrap();
    let tls = ServerTls::new(Identity::from_files(&chain, &key).unwrap());
    let server = start_tls_server(tls.clone());

    std::fs::write(&chain, second.chain_pem).unwrap();
    let error = tls.reload().unwrap_err();
    assert_matches!(error.find(), Some(TlsError::KeyMismatch));
    assert_contains(error, "fullchain.pem");
    let connected = create_tls_client(&server, "a.test", old.to_client_tls());
    assert_eq!(call_with_text(&connected, "before"), "before");

    std::fs::write(&key, second.key_pem).unwrap();
    tls.reload().unwrap();
    assert_eq!(
        call_with_text(
            &create_tls_client(&server, "a.test", new.to_client_tls()),
            "after"
        ),
        "after"
    );
    assert_eq!(call_with_text(&connected, "undisturbed"), "undisturbed");
}

#[test]
fn a_second_connection_resumes_the_session() {
    let (_runtime, authority) = (TestRuntime::new(2), CertificateAuthority::root());
    let (server, tls) = (
        start_tls_server(ServerTls::new(authority.issue_identity("a.test"))),
        authority.to_client_tls(),
    );
    let resumed = || {
        call_with_text(
            &create_tls_client(&server, "a.test", tls.clone()),
            "resumed",
        )
    };
    assert_eq!([resumed(), resumed()], ["false", "true"]);
}

#[test]
fn both_sides_send_close_notify() {
    let (runtime, authority, mock_server) = (
        TestRuntime::paused(1),
        CertificateAuthority::root(),
        MockServer::bind(),
    );
    let server = start_tls_server(ServerTls::new(authority.issue_identity("a.test")));
    // Without close_notify, rustls fails the read.
    let [mut closed, mut idle] =
        [(); 2].map(|()| wrap_in_tls_client(&authority, MockConnection::connect(server.address())));
    assert_eq!(
        [closed.round_trip("close"), idle.round_trip("hello")],
        ["closing", "hello"]
    );
    assert_eq!(closed.read(&mut [0]).unwrap(), 0);
    runtime.advance(75 * SECOND);
    assert_eq!(idle.read(&mut [0]).unwrap(), 0);

    let client = create_client(
        TestCodec::PLAIN,
        format!("tls://{}", mock_server.address()),
        client_settings!(tls: authority.to_client_tls()),
    );
    let call = poll_once(client.call(create_message("hello")));
    let mut connection = wrap_in_tls_server(&authority, mock_server.accept());
    connection.echo_request();
    call.wait().unwrap();
    drop(client);
    assert_eq!(connection.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_stream_without_close_notify_is_an_error() {
    let (runtime, authority, mock_server) = (
        TestRuntime::paused(1),
        CertificateAuthority::root(),
        MockServer::bind(),
    );
    for sends_close_notify in [true, false] {
        let (address, settings) = (
            format!("tls://{}", mock_server.address()),
            client_settings!(tls: authority.to_client_tls()),
        );
        let connecting = runtime
            .spawn(async move { framed::connect(TestCodec::PLAIN, &address, settings).await });
        let mut connection = wrap_in_tls_server(&authority, mock_server.accept());
        let (_sender, mut receiver) = wait(connecting).unwrap().unwrap();
        connection.write_message(&create_message("news"));
        let mut stream = connection.into_stream();
        if sends_close_notify {
            stream.conn.send_close_notify();
        }
        stream.flush().unwrap();
        drop(stream);
        assert_eq!(wait(receiver.next()).unwrap(), Some(create_message("news")));
        match wait(receiver.next()) {
            Ok(end) => assert!(end.is_none() && sends_close_notify),
            Err(error) => {
                assert!(error.find() == Some(&Fault::ClosedByPeer) && !sends_close_notify)
            }
        }
    }
}

#[test]
fn a_tls_server_applies_backpressure_to_a_peer_that_never_reads() {
    let (runtime, authority) = (TestRuntime::paused(1), CertificateAuthority::root());
    let server = start_tls_server(ServerTls::new(authority.issue_identity("a.test")));
    let mut connection = wrap_in_tls_client(&authority, MockConnection::connect(server.address()));
    connection.round_trip("hello");
    let rustls::StreamOwned { mut conn, sock } = connection.into_stream();
    sock.set_nonblocking(true).unwrap();
    let (request, mut total, mut blocked_count) =
        (encode_frame(&create_message("x".repeat(30_000))), 0, 0);
    while blocked_count < 20 {
        if !conn.wants_write() {
            conn.writer().write_all(&request).unwrap();
        }
        match conn.write_tls(&mut &sock) {
            Ok(count) => {
                total += count;
                blocked_count = 0;
            }
            Err(_) => {
                blocked_count += 1;
                run_until_idle(&runtime);
            }
        }
        assert!(total < 128 << 20, "the server reads without limit");
    }
    runtime.advance_until(10 * SECOND, || server.connections() == 0);
}

#[test]
fn a_plaintext_peer_fails_the_tls_handshake() {
    let (_runtime, authority, mock_server) = (
        TestRuntime::new(1),
        CertificateAuthority::root(),
        MockServer::bind(),
    );
    let server = start_tls_server(ServerTls::new(authority.issue_identity("a.test")));
    let mut connection = MockConnection::connect(server.address());
    connection.write_message(&create_message("hello"));
    wait_until("the connection is rejected", || {
        connection.is_readable() && server.connections() == 0
    });

    let client = create_client(
        TestCodec::PLAIN,
        format!("tls://{}", mock_server.address()),
        client_settings!(tls: authority.to_client_tls()),
    );
    let call = poll_once(client.call(create_message("secret")));
    let mut connection = mock_server.accept();
    connection.send(b"HTTP/1.1 400 Bad Request\r\n\r\n");
    assert_eq!(
        get_phase_and_delivery(&call.wait().unwrap_err()),
        (Phase::Tls, Delivery::NotSent)
    );

    let server = EchoService::default()
        .create_server(TestCodec::PLAIN)
        .tls(ServerTls::new(authority.issue_identity("a.test")));
    assert_eq!(
        server.start("udp://127.0.0.1:0").unwrap_err().find(),
        Some(&Fault::NoTls)
    );
}

#[test]
fn pem_loads_as_tools_and_editors_write_it() {
    let (_runtime, root) = (TestRuntime::new(1), CertificateAuthority::root());
    let intermediate = root.issue_intermediate();
    let leaf = intermediate.issue_with(&create_params(&["a.test"]));
    let full = format!("{}\n{}", leaf.chain_pem, intermediate.certificate_pem);
    let forms: [fn(&str) -> String; 7] = [
        |pem| pem.into(),
        |pem| pem.replace('\n', "\r\n"),
        |pem| pem.trim_end().into(),
        |pem| format!("\u{feff}{pem}"),
        |pem| pem.replace('\n', " \t\n  "),
        |pem| format!("Bag Attributes\n    friendlyName: a\nsubject=CN = a.test\n{pem}\n\n"),
        |pem| {
            format!(
                "-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n{pem}"
            )
        },
    ];
    for form in forms {
        let both = form(&format!("{}{full}", leaf.key_pem));
        for (chain, key) in [(&form(&full), &form(&leaf.key_pem)), (&both, &both)] {
            let server = start_tls_server(ServerTls::new(
                Identity::from_pem(chain.as_bytes(), key.as_bytes()).unwrap(),
            ));
            let tls = ClientTls::default()
                .roots(Roots::from_pem(form(&root.certificate_pem).as_bytes()).unwrap());
            assert_eq!(
                call_with_text(&create_tls_client(&server, "a.test", tls), "hello"),
                "hello"
            );
        }
    }
}

#[test]
fn invalid_pem_is_rejected_with_the_cause() {
    let Certificate {
        chain_pem: chain,
        key_pem: key,
    } = Certificate::self_signed_with(&create_params(&["a.test"]));
    let get_error =
        |chain: &str, key: &str| Identity::from_pem(chain.as_bytes(), key.as_bytes()).unwrap_err();
    assert_contains(get_error(&key, &chain), "no PEM certificate");
    assert_contains(get_error(&chain, &chain), "no PEM private key");
    assert_contains(
        get_error(&chain, &key.replace("PRIVATE", "ENCRYPTED PRIVATE")),
        "encrypted",
    );
    assert_contains(get_error(&chain[..100], &key), "malformed");
    assert_contains(
        Roots::from_file("/no/such/ca.pem").unwrap_err(),
        "/no/such/ca.pem",
    );
}

#[test]
fn reloading_client_roots_rejects_old_clients_even_if_they_resume() {
    let (_runtime, authority) = (TestRuntime::new(1), CertificateAuthority::root());
    let (old_issuer, new_issuer) = (CertificateAuthority::root(), CertificateAuthority::root());
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &old_issuer.certificate_pem).unwrap();
    let without_roots = ServerTls::new(authority.issue_identity("a.test"));
    let tls = (without_roots.clone()).client_roots(Roots::from_file(&file).unwrap());
    let server = start_tls_server(tls.clone());
    let [old_client, new_client] = [&old_issuer, &new_issuer].map(|issuer| {
        authority
            .to_client_tls()
            .identity(issuer.issue_identity("me"))
    });
    let call = |tls: &ClientTls| {
        wait(create_tls_client(&server, "a.test", tls.clone()).call(create_message("resumed")))
    };
    assert_eq!(unwrap_text(call(&old_client)), "false");
    tls.reload().unwrap();
    assert_eq!(unwrap_text(call(&old_client)), "true");

    std::fs::write(&file, &new_issuer.certificate_pem).unwrap();
    tls.reload().unwrap();
    assert_contains(call(&old_client).unwrap_err(), "UnknownCA");
    assert_eq!(unwrap_text(call(&new_client)), "false");

    tls.replace_from(&without_roots.client_roots(old_issuer.to_roots()));
    assert_contains(call(&new_client).unwrap_err(), "UnknownCA");
    assert_eq!(unwrap_text(call(&old_client)), "false");
}
