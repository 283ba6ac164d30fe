//! Interoperability with openssl and curl, and with the key formats that openssl writes.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use wf_comm::framed::Codec;
use wf_comm::{Bytes, Input, Output, Result};
use wf_testkit::{Process, allocate_address, find_program};

use super::*;

#[derive(Clone, Default)]
struct LineCodec;

impl Codec for LineCodec {
    type Incoming = Bytes;
    type Outgoing = Bytes;

    fn decode(&mut self, input: &mut Input) -> Result<Option<Bytes>> {
        let end = input.iter().position(|&byte| byte == b'\n');
        Ok(end.map(|end| input.take(end + 1)))
    }

    fn encode(&mut self, line: &Bytes, output: &mut Output) -> Result<()> {
        output.share(line);
        Ok(())
    }
}

fn create_command(name: &str, directory: &Path, arguments: &str) -> Option<Command> {
    let mut command = find_program(name)?;
    command.current_dir(directory).args(arguments.split(' '));
    Some(command)
}

/// Runs `command` with `input` on stdin, asserts that it succeeds, and returns its stdout.
#[track_caller]
fn run_command(mut command: Command, input: &str) -> String {
    let piped = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = piped.spawn().unwrap();
    child
        .stdin
        .take()
        .unwrap()
        .write_all(input.as_bytes())
        .unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Runs openssl with the arguments `generate` to write `key.pem`, and creates a self-signed
/// `cert.pem`.
fn create_openssl_files(generate: &str) -> Option<(tempfile::TempDir, Identity, Roots)> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path();
    let sign = "req -x509 -text -key key.pem -out cert.pem -subj /CN=a.test -addext subjectAltName=IP:127.0.0.1";
    for arguments in [generate, sign] {
        run_command(create_command("openssl", path, arguments)?, "");
    }
    let identity = Identity::from_files(path.join("cert.pem"), path.join("key.pem")).unwrap();
    let roots = Roots::from_file(path.join("cert.pem")).unwrap();
    Some((directory, identity, roots))
}

const SEC1: &str = "ecparam -genkey -name prime256v1 -out key.pem";

#[test]
fn every_kind_of_key_that_openssl_writes_is_served() {
    let _runtime = TestRuntime::new(1);
    for generate in [
        SEC1,
        "genrsa -traditional -out key.pem 2048",
        "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-384 -out key.pem",
        "genpkey -algorithm ed25519 -out key.pem",
    ] {
        let Some((_directory, identity, roots)) = create_openssl_files(generate) else {
            return;
        };
        let server = start_tls_server(ServerTls::new(identity));
        let client = create_tls_client(&server, "127.0.0.1", ClientTls::default().roots(roots));
        assert_eq!(call_with_text(&client, generate), generate);
    }
}

#[test]
fn s_client_and_curl_connect_to_a_server() {
    let _runtime = TestRuntime::new(1);
    let Some((directory, identity, _)) = create_openssl_files(SEC1) else {
        return;
    };
    // The response is delimited by the close, so both clients need `close_notify`.
    let server = Server::new(async |request: Request<LineCodec>| {
        request.message.trim_ascii().is_empty().then(|| {
            request.peer.close();
            Bytes::from("HTTP/1.0 200 OK\r\n\r\nhello")
        })
    });
    let server = server
        .tls(ServerTls::new(identity))
        .start(ANY_PORT)
        .unwrap();
    let address = server.address();
    for version in ["-tls1_2", "-tls1_3"] {
        let arguments = format!(
            "s_client -connect {address} {version} -CAfile cert.pem -verify_return_error -quiet"
        );
        assert!(
            run_command(
                create_command("openssl", directory.path(), &arguments).unwrap(),
                "\n"
            )
            .ends_with("hello")
        );
    }
    let arguments = format!("-sS --max-time 30 --cacert cert.pem https://{address}/");
    if let Some(curl) = create_command("curl", directory.path(), &arguments) {
        assert_eq!(run_command(curl, ""), "hello");
    }
}

#[test]
fn a_client_connects_to_s_server_with_mutual_tls() {
    let _runtime = TestRuntime::new(1);
    let Some((directory, identity, roots)) = create_openssl_files(SEC1) else {
        return;
    };
    for version in ["-tls1_2", "-tls1_3"] {
        let address = allocate_address();
        let arguments = format!(
            "s_server -accept {address} {version} -rev -cert cert.pem -key key.pem -Verify 1 -verify_return_error -CAfile cert.pem"
        );
        let mut openssl = create_command("openssl", directory.path(), &arguments).unwrap();
        let _server = Process::spawn_server(openssl.stderr(Stdio::null()), address);
        let tls = ClientTls::default()
            .roots(roots.clone())
            .identity(identity.clone());
        let client = Client::with_settings(
            LineCodec,
            format!("tls://{address}"),
            client_settings!(tls: tls),
        )
        .unwrap();
        assert_eq!(wait(client.call("hello\n".into())).unwrap(), "olleh\n");
    }
}

/// Writes `key.pem` and a self-signed X.509 v1 `v1.pem`. Returns `None` without an openssl that can.
pub(super) fn create_v1_certificate() -> Option<tempfile::TempDir> {
    let (directory, ..) = create_openssl_files(SEC1)?;
    let run_openssl = |arguments| {
        Some(run_command(
            create_command("openssl", directory.path(), arguments)?,
            "",
        ))
    };
    let version = run_openssl("version")?;
    // From 3.2 on, openssl writes v3 unless it is passed `-x509v1`.
    if ["OpenSSL 1.", "OpenSSL 3.0.", "OpenSSL 3.1.", "LibreSSL"]
        .iter()
        .any(|prefix| version.starts_with(prefix))
    {
        run_openssl("req -new -key key.pem -subj /CN=a.test -out request.pem")?;
        run_openssl("x509 -req -in request.pem -signkey key.pem -out v1.pem")?;
    } else {
        run_openssl("req -x509v1 -config /dev/null -key key.pem -subj /CN=a.test -out v1.pem")?;
    }
    Some(directory)
}

#[test]
fn an_x509_v1_identity_is_rejected_with_its_path_and_the_fix() {
    let Some(directory) = create_v1_certificate() else {
        return;
    };
    let [chain, key] = ["v1.pem", "key.pem"].map(|name| directory.path().join(name));
    let error = Identity::from_files(chain, key).unwrap_err().to_string();
    for expected in ["v1.pem", "X.509 v3", "subjectAltName"] {
        assert!(error.contains(expected), "{error}");
    }
    assert!(!error.contains("peer"), "{error}");
}

#[test]
fn ssl_cert_file_is_trusted_like_explicit_roots_and_named_in_errors() {
    const SERVER_VARIABLE: &str = "WF_TEST_TLS_SERVER";
    let _runtime = TestRuntime::new(1);
    if let Ok(address) = std::env::var(SERVER_VARIABLE) {
        let result = wait(
            create_client(TestCodec::PLAIN, address, client_settings!())
                .call(create_message("connected")),
        );
        match result {
            Ok(response) => println!("{:?}", response.value),
            Err(error) => println!("{error}"),
        }
        return;
    }
    let Some((directory, identity, _)) = create_openssl_files(SEC1) else {
        return;
    };
    let server = start_tls_server(ServerTls::new(identity));
    for (file, expected) in [
        ("cert.pem", "connected"),
        ("missing.pem", "SSL_CERT_FILE: reading missing.pem"),
        ("key.pem", "SSL_CERT_FILE=key.pem: no PEM certificate"),
        // An empty value names no file, so only `SSL_CERT_DIR` applies.
        ("", "connected"),
    ] {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child
            .args(["--nocapture", "ssl_cert_file_is_trusted"])
            .current_dir(directory.path())
            .env(SERVER_VARIABLE, format!("tls://{}", server.address()))
            .env("SSL_CERT_FILE", file)
            .env_remove("SSL_CERT_DIR")
            .envs(file.is_empty().then_some(("SSL_CERT_DIR", ".")));
        let output = run_command(child, "");
        assert!(output.contains(expected), "{output}");
    }
}
