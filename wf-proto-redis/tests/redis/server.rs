//! The server, over raw sockets.

use std::io::read_to_string;
use std::time::Duration;

use wf_proto_redis::{Request, Server, ServerError, Value};
use wf_testkit::MockConnection;

async fn handle_request(request: Request) -> Result<Value, ServerError> {
    Ok(match request.name() {
        "AUTH" if request.args()[1] == "pw" => Value::ok(),
        "ECHO" => request.arg::<i64>(0)?.into(),
        "SLOW" => {
            wf_poller::sleep(Duration::from_millis(5)).await;
            "slow".into()
        }
        "ASKED" => request.is_asking().into(),
        "PANIC" => panic!("injected handler panic"),
        _ => Value::error("ERR no"),
    })
}

/// Sends `input` in one write, and returns all output, with `|` for each line ending.
fn send_commands(input: &str) -> String {
    let server = Server::new(handle_request).start("127.0.0.1:0").unwrap();
    let mut connection = MockConnection::connect(server.address());
    connection.send(input).shutdown_write();
    read_to_string(connection).unwrap().replace("\r\n", "|")
}

#[test]
fn pipelined_commands_receive_replies_in_order() {
    let output = send_commands("slow\r\n*2\r\n$4\r\nEcHo\r\n$1\r\n1\r\n\r\nPANIC\necho 2\n");
    assert_eq!(output, "$4|slow|:1|-ERR internal error|:2|");
    assert_eq!(
        send_commands(&"ECHO 1\r\n".repeat(5000)),
        ":1|".repeat(5000)
    );
    assert_eq!(
        send_commands("ECHO\n"),
        "-ERR wrong number of arguments for 'ECHO' command|"
    );
    assert_eq!(
        send_commands("ASKING\nASKED\nASKED\nQUIT\nECHO 1\n"),
        "+OK|:1|:0|+OK|"
    );
}

#[test]
fn hello_switches_the_version_only_if_it_is_accepted() {
    assert_eq!(
        send_commands("HELLO 4\nHELLO 3 AUTH ann bad\nASKED\n"),
        "-NOPROTO unsupported protocol version|-ERR no|:0|"
    );
    let output = send_commands("hello 3 auth ann pw setname x\nASKED\n");
    assert!(
        output.starts_with("%6|") && output.ends_with("|#f|"),
        "{output}"
    );
}

#[test]
fn invalid_input_receives_one_error_and_closes_the_connection() {
    for invalid_input in [
        "*1\r\n$999999999\r\n",
        "*99999999\r\n",
        "*1\r\n*1\r\n",
        "*x\r\n",
        "'\n",
    ] {
        let output = send_commands(&format!("ECHO 1\n{invalid_input}ECHO 2\n"));
        assert!(output.starts_with(":1|-ERR Protocol error: "), "{output}");
        assert_eq!(output.matches('|').count(), 2, "{output}");
    }
    assert_eq!(
        send_commands("POST / HTTP/1.1\r\nHost: x\r\n\r\nECHO 1\r\n"),
        ""
    );
}
