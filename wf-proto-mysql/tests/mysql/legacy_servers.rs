//! Real servers that lack a capability, as old ones and some proxies do.

use std::io::{self, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;

use wf_proto_mysql::Client;
use wf_task::Task;
use wf_testkit::{MockConnection, wait_until};

use crate::support::{Fixture, query_one, run_on_both_servers, single_connection_settings};

const CLIENT_SESSION_TRACK: u32 = 1 << 23;
const CLIENT_DEPRECATE_EOF: u32 = 1 << 24;

/// Returns a client whose connections pass through a relay that hides `capability`.
fn connect_without(capability: u32, fixture: &Fixture) -> Client {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let server_address = fixture.server.address;
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            thread::spawn(move || relay_connection(client, server_address, capability));
        }
    });
    let url = format!("mysql://root@{address}/{}", fixture.name);
    Client::with_settings(url, single_connection_settings()).unwrap()
}

/// Clears `capability`, one of bits 16 to 31, in the greeting, and forwards all other bytes.
fn relay_connection(client: TcpStream, server_address: SocketAddr, capability: u32) {
    let mut server = MockConnection::connect(server_address);
    let header = server.receive(4);
    let mut greeting = server.receive(header[0].into());
    let flags_offset = greeting.iter().position(|&byte| byte == 0).unwrap() + 19;
    let [_, _, low_mask, high_mask] = (!capability).to_le_bytes();
    greeting[flags_offset] &= low_mask;
    greeting[flags_offset + 1] &= high_mask;
    (&client).write_all(&[header, greeting].concat()).unwrap();
    let server = server.into_stream();
    let forward_bytes = |mut source: &TcpStream, mut sink: &TcpStream| {
        let _ = (sink.set_nodelay(true), io::copy(&mut source, &mut sink));
        let _ = sink.shutdown(Shutdown::Both);
    };
    thread::scope(|scope| {
        scope.spawn(|| forward_bytes(&client, &server));
        forward_bytes(&server, &client);
    });
}

#[test]
fn with_eof_packets_results_end_correctly_and_no_state_crosses_checkouts() {
    run_on_both_servers(|fixture| {
        fixture.run_sql(
            "CREATE PROCEDURE p(OUT n INT) SET n = 3;
             CREATE FUNCTION f() RETURNS INT NO SQL RETURN @x := 1",
        );
        let db = connect_without(CLIENT_DEPRECATE_EOF, &fixture);
        let connection_id = query_one::<u64>(&db, "SELECT CONNECTION_ID()");
        for number in 0..3 {
            let row = db.one::<u8>("SELECT ? + 0", (number,));
            assert_eq!(row.wait().unwrap(), number);
        }
        let sets = db.query("CALL p(?)", (0,)).wait().unwrap();
        assert_eq!((sets.len(), sets[0].decode::<u8>().unwrap()), (2, vec![3]));
        assert_eq!(query_one::<u8>(&db, "SELECT f()"), 1);
        assert_eq!(query_one::<Option<u8>>(&db, "SELECT @x"), None);
        assert_eq!(
            query_one::<u64>(&db, "SELECT CONNECTION_ID()"),
            connection_id
        );
    });
}

#[test]
fn without_session_tracking_no_insert_id_variable_or_lock_crosses_checkouts() {
    run_on_both_servers(|fixture| {
        let name = &fixture.name;
        fixture.run_sql(&format!(
            "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY);
             CREATE TRIGGER audit BEFORE INSERT ON t FOR EACH ROW SET @who = 'me';
             CREATE FUNCTION take_lock() RETURNS INT NO SQL RETURN GET_LOCK('{name}', 0)"
        ));
        let db = connect_without(CLIENT_SESSION_TRACK, &fixture);
        let insert_row = || db.execute("INSERT INTO t VALUES ()", ()).wait().unwrap();
        insert_row();
        assert_eq!(query_one::<u64>(&db, "SELECT LAST_INSERT_ID()"), 0);
        insert_row();
        assert_eq!(query_one::<Option<String>>(&db, "SELECT @who"), None);

        let connection_id = query_one::<u64>(&db, "SELECT CONNECTION_ID()");
        insert_row();
        let mut transaction = db.begin().wait().unwrap();
        let ids = transaction.one::<(u64, u64)>("SELECT LAST_INSERT_ID(), CONNECTION_ID()", ());
        assert_eq!(ids.wait().unwrap(), (0, connection_id));
        transaction.commit().wait().unwrap();

        assert!(query_one::<bool>(&db, "SELECT take_lock()"));
        wait_until("the lock is released", || {
            query_one(&fixture.admin, &format!("SELECT IS_FREE_LOCK('{name}')"))
        });
    });
}
