//! The DNS examples, tested against each other and against dig.
#![cfg(feature = "comm")]

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use wf_testkit::{Process, allocate_address, find_example, find_program};

fn start_server() -> (Process, SocketAddr) {
    let address = allocate_address();
    let mut command = find_example("dns_server");
    command.args(["--pollers", "1", "--listen", &address.to_string()]);
    (Process::spawn_server(&mut command, address), address)
}

/// Runs `command`, and returns its stdout with whitespace normalized, or its stderr on failure.
fn run_command(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if !output.status.success() {
        return Err(text(output.stderr));
    }
    let normalize = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n";
    Ok(text(output.stdout).lines().map(normalize).collect())
}

fn run_cli(address: SocketAddr, arguments: &[&str]) -> Result<String, String> {
    run_command(
        find_example("dns_cli")
            .args(arguments)
            .args(["--server", &address.to_string()]),
    )
}

#[test]
fn dns_cli_prints_one_line_per_record_or_one_error_line() {
    let (mut server, address) = start_server();
    let alias = "www.example.test. 60 IN CNAME example.test.\nexample.test. 60 IN A 192.0.2.1\n";
    assert_eq!(run_cli(address, &["www.example.test"]).unwrap(), alias);
    let mail = run_cli(address, &["example.test", "--type", "mx"]).unwrap();
    assert_eq!(mail, "example.test. 60 IN MX 10 mail.example.test.\n");
    assert_eq!(
        run_cli(address, &["many.example.test"])
            .unwrap()
            .lines()
            .count(),
        100
    );
    for (arguments, cause) in [
        (&["none.example.test"][..], "does not exist (NXDOMAIN)"),
        (&["ns.example.test", "--type", "TXT"], "has no TXT record"),
        (&["192.0.2.1"], "REFUSED for 1.2.0.192.in-addr.arpa"),
        (&["a..b"], "empty label"),
        (&["a", "--type", "AAA"], "not a record type"),
        (
            &["a", "--resolv-conf", "/nowhere/resolv.conf"],
            "/nowhere/resolv.conf",
        ),
    ] {
        let error = run_cli(address, arguments).unwrap_err();
        assert!(
            error.contains(cause) && error.lines().count() == 1,
            "{error}"
        );
    }
    server.send_signal("TERM");
    assert!(server.0.wait().unwrap().success());
}

#[test]
fn dns_cli_uses_the_specified_resolv_conf() {
    let ((_server, address), file) = (start_server(), tempfile::NamedTempFile::new().unwrap());
    let lookup_with_conf = |text: &str| {
        fs::write(&file, text).unwrap();
        run_command(
            find_example("dns_cli")
                .args(["mail", "--resolv-conf"])
                .arg(file.path()),
        )
    };
    let result = lookup_with_conf(&format!(
        "nameserver {address}\nsearch other.test example.test\n"
    ));
    // As in glibc, REFUSED for the first search domain skips the second.
    assert!(result.unwrap_err().contains("REFUSED"));
    let result = lookup_with_conf(&format!("nameserver {address}\nsearch example.test\n"));
    assert_eq!(result.unwrap(), "mail.example.test. 60 IN A 192.0.2.25\n");
    assert!(
        lookup_with_conf("\nnameserver 300.0.0.1")
            .unwrap_err()
            .contains("line 2")
    );
    assert!(lookup_with_conf("").unwrap_err().contains("no name server"));
}

#[test]
fn dig_and_dns_cli_decode_the_same_responses() {
    if find_program("dig").is_none() {
        return;
    }
    let (_server, address) = start_server();
    let dig = |arguments: &[&str]| {
        let mut dig = find_program("dig").unwrap();
        dig.args([
            "-r",
            "@127.0.0.1",
            "-p",
            &address.port().to_string(),
            "+nosearch",
            "+timeout=30",
        ]);
        run_command(dig.args(arguments)).unwrap()
    };
    for (name, kind) in [
        ("example.test", "ANY"),
        ("www.example.test", "AAAA"),
        ("_http._tcp.example.test", "SRV"),
        ("many.example.test", "A"),
    ] {
        let expected = run_cli(address, &[name, "--type", kind]).unwrap();
        for mode in ["+notcp", "+tcp", "+noedns"] {
            assert_eq!(dig(&[name, kind, mode, "+noall", "+answer"]), expected);
        }
    }
    for (arguments, expected) in [
        (&["none.example.test"][..], "status: NXDOMAIN"),
        (&["many.example.test", "+ignore"], "flags: qr aa tc rd;"),
        (
            &["example.test", "+dnssec"],
            "EDNS: version: 0, flags: do; udp: 1232",
        ),
        (
            &["example.test", "+edns=1", "+noednsnegotiation"],
            "status: BADVERS",
        ),
        (&["example.test", "+opcode=15"], "status: NOTIMP"),
    ] {
        let output = dig(arguments);
        assert!(
            output.contains(expected) && !output.contains("malformed"),
            "{output}"
        );
    }
}
