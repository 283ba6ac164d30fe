//! The MySQL examples, with real servers and third-party clients.
#![cfg(feature = "mysql")]

use std::io::Write;
use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use wf_testkit::mysql::{Database, mysql_program};
use wf_testkit::{Process, allocate_address, find_example, find_program, report_missing};

fn get_mariadb() -> Option<&'static Database> {
    static SERVER: OnceLock<Option<Database>> = OnceLock::new();
    SERVER
        .get_or_init(|| Database::mariadb(|_| Vec::new()))
        .as_ref()
}

/// Runs `command`, and returns its stdout on success or its stderr on failure.
fn run_command(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap();
    let to_text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() {
        Ok(to_text(output.stdout))
    } else {
        Err(to_text(output.stderr))
    }
}

fn run_cli(url: &str, arguments: &[&str]) -> Result<String, String> {
    run_command(find_example("mysql_cli").arg(url).args(arguments))
}

fn start_example(name: &str, arguments: &[&str]) -> (Process, SocketAddr) {
    let (mut command, address) = (find_example(name), allocate_address());
    command
        .args(["--pollers", "1", "--listen", &address.to_string()])
        .args(arguments);
    (Process::spawn_server(&mut command, address), address)
}

fn run_shell(client: &Command, address: SocketAddr, arguments: &[&str]) -> Result<String, String> {
    let port = address.port().to_string();
    let common_arguments = ["--no-defaults", "-BN", "-h127.0.0.1", "-udemo", "-P", &port];
    run_command(
        Command::new(client.get_program())
            .args(common_arguments)
            .args(arguments),
    )
}

fn run_pymysql(role: &str, address: SocketAddr) {
    // Debian's package is for the system's Python, which may not be the first on the path.
    let has_pymysql = |python: &&str| {
        Command::new(python)
            .args(["-c", "import pymysql"])
            .output()
            .is_ok_and(|output| output.status.success())
    };
    let Some(python) = ["python3", "/usr/bin/python3"]
        .into_iter()
        .find(has_pymysql)
    else {
        return report_missing("PyMySQL");
    };
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mysql/pymysql_client.py");
    let output =
        run_command(Command::new(python).args([script, role, &address.port().to_string()]));
    assert_eq!(output.unwrap_or_else(|error| panic!("{error}")), "ok\n");
}

#[test]
fn the_shell_prints_what_the_servers_own_client_does() {
    let Some(server) = get_mariadb() else { return };
    let url = format!("mysql://root@{}", server.address);
    let sql = r"SELECT 1, NULL, 'a\tb\n\\😀', 1.50, 1e300, CAST('2024-01-02' AS DATETIME(3)); DO 0; SELECT -2;";
    assert_eq!(
        run_cli(&url, &[sql]),
        run_command(server.client().unwrap().args(["-e", sql]))
    );
    assert_eq!(
        run_cli(&url, &["SELECT ?, ? + 1", "it's", "-5"]).unwrap(),
        "it's\t-4\n"
    );

    let mut command = find_example("mysql_cli");
    let mut child = command
        .args([&url, "-"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    child
        .stdin
        .take()
        .unwrap()
        .write_all(b"\xef\xbb\xbf-- first\r\nSELECT 7;\r\n\r\n")
        .unwrap();
    assert_eq!(child.wait_with_output().unwrap().stdout, b"7\n");

    let error = run_cli(&url, &["SELECT\nFROM\nnothing"]).unwrap_err();
    assert!(
        error.contains("1064 (42000)") && error.lines().count() == 1,
        "{error}"
    );
}

#[test]
fn third_party_clients_work_against_the_server() {
    let (_server, address) = start_example("mysql_server", &[]);
    for client in [find_program("mariadb"), mysql_program("mysql")]
        .into_iter()
        .flatten()
    {
        for plugin in ["mysql_native_password", "caching_sha2_password"] {
            let (plugin, sql) = (
                format!("--default-auth={plugin}"),
                "USE any; select * from planets where id=3",
            );
            assert_eq!(
                run_shell(&client, address, &["-pdemo", &plugin, "-e", sql]).unwrap(),
                "3\tEarth\t1\tMoon\n"
            );
            assert!(
                run_shell(&client, address, &["-pwrong", &plugin, "-e", sql])
                    .unwrap_err()
                    .contains("1045")
            );
        }
        assert!(
            run_shell(&client, address, &["-pdemo", "-e", "SELECT 1"])
                .unwrap_err()
                .contains("1064")
        );
    }
    let prepared = run_cli(
        &format!("mysql://demo:demo@{address}"),
        &["SELECT * FROM planets WHERE id = ?", "1"],
    );
    assert_eq!(prepared.unwrap(), "1\tMercury\t0.39\tNULL\n");
    run_pymysql("server", address);
}

#[test]
fn the_proxy_keeps_a_separate_session_for_each_client() {
    let Some(server) = get_mariadb() else { return };
    let upstream = format!("mysql://root@{}", server.address);
    run_cli(
        &upstream,
        &["CREATE DATABASE shop CHARACTER SET utf8mb4; CREATE TABLE shop.t (a BLOB, b TEXT)"],
    )
    .unwrap();
    let (_proxy, address) = start_example(
        "mysql_proxy",
        &[
            "--upstream",
            &upstream,
            "--user",
            "demo",
            "--password",
            "demo",
        ],
    );
    let url = format!("mysql://demo:demo@{address}/shop");
    assert_eq!(
        run_cli(&url, &["SET @a = 1; SELECT @a; SELECT DATABASE()"]).unwrap(),
        "1\nshop\n"
    );
    assert_eq!(run_cli(&url, &["SELECT @a, ?", "b"]).unwrap(), "NULL\tb\n");
    let client = find_program("mariadb").unwrap();
    assert_eq!(
        run_shell(&client, address, &["-pdemo", "-e", "SET @a = 2; SELECT @a"]).unwrap(),
        "2\n"
    );
    run_pymysql("proxy", address);
}
