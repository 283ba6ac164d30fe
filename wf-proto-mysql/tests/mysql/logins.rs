//! Each authentication method on real servers, and the `LoginPath` that it reports.

use std::sync::atomic::{AtomicUsize, Ordering};

use wf_comm::{ErrorKind, Result};
use wf_proto_mysql::{Client, ClientOptions, Credentials, LoginError, LoginPath};
use wf_task::Task;
use wf_testkit::mysql::Database;

use crate::support::{
    Fixture, assert_message_contains, get_error_code, get_mariadb, get_mysql, query_one,
    run_on_both_servers, run_on_exclusive_servers,
};

/// Longer than the challenge, with characters that a URL must escape.
const PASSWORD: &str = "p@ss/wörd#that is longer than twenty bytes";
const ESCAPED_PASSWORD: &str = "p%40ss%2Fwörd%23that is longer than twenty bytes";

fn log_in(url: String) -> Result<LoginPath> {
    Ok(Client::new(url)?.pin().wait()?.server().wait()?.login)
}

fn is_encrypted(url: &str) -> bool {
    let status: (String, String) =
        query_one(&Client::new(url).unwrap(), "SHOW STATUS LIKE 'Ssl_cipher'");
    !status.1.is_empty()
}

/// Creates an account, and returns its URL and the parameters for TLS and for the socket.
fn create_account(server: &'static Database, method: &str) -> (Fixture, [String; 3]) {
    let fixture = Fixture::new(server);
    fixture.run_sql(&format!(
        "CREATE USER {}@'%' IDENTIFIED {method} BY '{PASSWORD}'",
        fixture.name
    ));
    let url = format!(
        "mysql://{}:{ESCAPED_PASSWORD}@{}",
        fixture.name, server.address
    );
    let tls = format!("ssl-ca={}", server.file("cert.pem").display());
    (
        fixture,
        [url, tls, format!("socket={}", server.socket.display())],
    )
}

#[test]
fn the_native_password_works_over_tcp_tls_and_a_unix_socket() {
    let Some(server) = get_mariadb() else { return };
    let (_fixture, [url, tls, socket]) = create_account(server, "");
    for parameters in [
        "",
        "ssl_mode=disabled",
        &tls,
        &socket,
        &format!("{socket}&{tls}"),
    ] {
        assert_eq!(
            log_in(format!("{url}?{parameters}")).unwrap(),
            LoginPath::Native
        );
    }
    let error = log_in(url.replace("twenty", "thirty")).unwrap_err();
    assert!(!error.to_string().contains("thirty"));
    assert_eq!(get_error_code(error), 1045);
}

#[test]
fn caching_sha2_works_cached_and_uncached_and_trusts_no_key_by_default() {
    let Some(server) = get_mysql() else { return };
    let (fixture, [url, tls, socket]) = create_account(server, "WITH caching_sha2_password");
    let get_error =
        |parameters: &str| log_in(format!("{url}?ssl_mode=disabled&{parameters}")).unwrap_err();
    assert_eq!(get_error("").find(), Some(&LoginError::UnverifiedKey));
    assert_message_contains(get_error(""), "mysqls://");
    // The client cannot distinguish a wrong password from a cache miss.
    assert_message_contains(get_error(""), "password is wrong");
    assert_eq!(get_error(&socket).find(), Some(&LoginError::Cleartext));

    let key = format!(
        "server_public_key={}",
        server.file("data/public_key.pem").display()
    );
    for (parameters, uncached_path) in [
        (tls, LoginPath::Revealed),
        (
            "useSSL=false&allowPublicKeyRetrieval=true".into(),
            LoginPath::Rsa,
        ),
        (key, LoginPath::Rsa),
        (socket + "&allow_cleartext_on_socket=1", LoginPath::Revealed),
    ] {
        // Setting the password evicts the account from the cache.
        fixture.run_sql(&format!(
            "ALTER USER {}@'%' IDENTIFIED BY '{PASSWORD}'",
            fixture.name
        ));
        assert_eq!(
            get_error_code(
                log_in(format!("{url}?{parameters}").replace("twenty", "thirty")).unwrap_err()
            ),
            1045
        );
        assert_eq!(
            log_in(format!("{url}?{parameters}")).unwrap(),
            uncached_path,
            "{parameters}"
        );
        assert_eq!(
            log_in(format!("{url}?{parameters}")).unwrap(),
            LoginPath::Cached,
            "{parameters}"
        );
        assert_eq!(log_in(url.clone()).unwrap(), LoginPath::Cached);
    }
}

#[test]
fn sha256_password_works_through_an_auth_switch() {
    let Some(server) = get_mysql() else { return };
    let (_fixture, [url, tls, socket]) = create_account(server, "WITH sha256_password");
    assert_eq!(
        log_in(format!("{url}?ssl_mode=disabled"))
            .unwrap_err()
            .find(),
        Some(&LoginError::UnverifiedKey)
    );
    for (parameters, path) in [
        (&*tls, LoginPath::Revealed),
        ("", LoginPath::Revealed),
        (&format!("{socket}&ssl_mode=disabled"), LoginPath::Rsa),
        (
            "ssl_mode=disabled&allow_public_key_retrieval=1",
            LoginPath::Rsa,
        ),
    ] {
        assert_eq!(
            log_in(format!("{url}?{parameters}")).unwrap(),
            path,
            "{parameters}"
        );
    }
}

#[test]
fn tls_is_used_and_verified() {
    run_on_both_servers(|fixture| {
        let url = fixture.url().replace("mysql:", "mysqls:");
        let url_with_ca = format!("{url}?ssl_ca={}", fixture.server.file("cert.pem").display());
        let (_, cipher) = query_one::<(String, String)>(
            &Client::new(&url_with_ca).unwrap(),
            "SHOW STATUS LIKE 'Ssl_cipher'",
        );
        assert!(!cipher.is_empty());
        assert_eq!(log_in(url).unwrap_err().kind(), ErrorKind::Tls);
        let other_name = url_with_ca.replace("127.0.0.1", "db.test")
            + &format!("&socket={}", fixture.server.socket.display());
        assert_eq!(log_in(other_name).unwrap_err().kind(), ErrorKind::Tls);
    });
}

#[test]
fn a_provider_is_called_for_each_new_connection() {
    let Some(server) = get_mariadb() else { return };
    let (fixture, _) = create_account(server, "");
    let (user, call_count) = (fixture.name.clone(), AtomicUsize::new(0));
    let options = format!("mysql://{}", server.address)
        .parse::<ClientOptions>()
        .unwrap()
        .credentials(async move || {
            wf_poller::sleep(wf_task::ms(2)).await;
            match call_count.fetch_add(1, Ordering::Relaxed) {
                0 => Err(wf_comm::Error::other("the credentials are unavailable")),
                _ => Ok(Credentials::new(&*user, PASSWORD)),
            }
        });
    let db = Client::with_options(options, wf_comm::ClientSettings::default());
    assert_message_contains(
        db.execute("DO 1", ()).wait().unwrap_err(),
        "the credentials are unavailable",
    );
    assert_eq!(
        query_one::<String>(&db, "SELECT CURRENT_USER()"),
        format!("{}@%", fixture.name)
    );
}

#[test]
fn a_default_server_accepts_a_plain_url_with_an_empty_auth_cache() {
    run_on_exclusive_servers(|fixture| {
        let url = fixture.create_account("");
        let socket = format!("{url}?socket={}", fixture.server.socket.display());
        for url in [&url, &socket] {
            // This empties the cache of `caching_sha2_password`, as a restart does.
            fixture.run_sql("FLUSH PRIVILEGES");
            log_in(url.clone()).unwrap();
            assert_eq!(
                get_error_code(log_in(url.replace("secret", "other")).unwrap_err()),
                1045
            );
        }
        // Only MySQL generates a certificate, and no trusted root signs it.
        assert_eq!(is_encrypted(&url), !fixture.server.is_mariadb);
        for mode in ["required", "verify_ca", "verify_identity"] {
            let error = log_in(format!("{url}?ssl_mode={mode}")).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Tls, "{mode}");
        }
    });
}

#[test]
fn tls_parameters_of_other_drivers_take_effect() {
    run_on_both_servers(|fixture| {
        for (query, expected) in [
            ("", true),
            ("sslMode=PREFERRED", true),
            ("useSSL=true", true),
            ("tls=skip-verify", true),
            ("useSSL=false", false),
            ("ssl-mode=DISABLED", false),
        ] {
            assert_eq!(
                is_encrypted(&format!("{}?{query}", fixture.url())),
                expected,
                "{query}"
            );
        }
    });
}

#[test]
fn a_tls_member_of_an_upstream_is_verified_under_a_plain_url() {
    let Some(server) = get_mariadb() else { return };
    let _upstream = wf_upstream::Upstream::builder("encrypted")
        .members([format!("tls://{}", server.address)])
        .register()
        .unwrap();
    let error = log_in("mysql://root@encrypted".into()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Tls);
}
