//! The server, with this crate's client. The examples' tests cover third-party drivers.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use wf_comm::tls::{ClientTls, Identity, Roots, ServerTls};
use wf_comm::{ClientSettings, Error, Running};
use wf_proto_mysql::codec::status;
use wf_proto_mysql::{
    Client, Column, ColumnType, Done, Login, MySql, Reply, Request, ResultSet, RowStream, Server,
    ServerError, Value,
};
use wf_task::Task;
use wf_testkit::wait_until;

use crate::support::{
    CERTIFICATE, assert_message_contains, get_error_code, query_one, single_connection_settings,
};

async fn handle_request(request: Request) -> Result<Reply, Error> {
    let mut set = ResultSet::new([Column::new("a", ColumnType::TINY)]);
    Ok(match request.sql() {
        "panic" => panic!("a private detail"),
        "error" => ServerError::new(1146, "42S02", "no such table").into(),
        "ok" => Done {
            affected_rows: 3,
            last_insert_id: 1 << 40,
            ..Done::default()
        }
        .into(),
        "BEGIN" => Done {
            status: status::IN_TRANSACTION,
            ..Done::default()
        }
        .into(),
        "COMMIT" => Done::default().into(),
        "out_of_range" => set.push((128,)).map(|()| set).into(),
        "truncate" => {
            let (sender, rows) = RowStream::channel();
            let mut batch = ResultSet::partial(set.columns().clone());
            batch.push((1,))?;
            sender.push(batch);
            rows.into()
        }
        "identity" => {
            let mut identity = ResultSet::new([Column::new("identity", ColumnType::VAR_STRING)]);
            identity.push((format!("{}/{}", request.user(), request.login_database()),))?;
            vec![Done::default().into(), identity].into()
        }
        _ => {
            let column = |value: &Value<'_>| match value {
                Value::UInt(_) => Column::new("p", value.column_type()).unsigned(),
                _ => Column::new("p", value.column_type()),
            };
            let mut echo = ResultSet::new(request.params().iter().map(column).collect::<Vec<_>>());
            echo.push(request.params())?;
            echo.into()
        }
    })
}

fn start_server(protocol: MySql) -> (Running, Client) {
    let server = Server::with_protocol(protocol, handle_request)
        .start("127.0.0.1:0")
        .unwrap();
    let url = format!("mysql://app:secret@{}/shop", server.address());
    (
        server,
        Client::with_settings(url, single_connection_settings()).unwrap(),
    )
}

fn create_protocol() -> MySql {
    MySql::with_account("app", "secret")
}

#[test]
fn only_the_correct_password_is_accepted() {
    let (server, db) = start_server(create_protocol());
    assert_eq!(query_one::<String>(&db, "identity"), "app/shop");
    for credentials in ["app:wrong", "app", "other:secret", ""] {
        let db = Client::new(format!("mysql://{credentials}@{}", server.address())).unwrap();
        assert_eq!(
            get_error_code(db.execute("ok", ()).wait().unwrap_err()),
            1045
        );
    }
}

#[test]
fn the_callback_can_wait_and_can_require_tls() {
    let protocol = MySql::new(async |login: Login| {
        wf_poller::yield_now().await;
        login.connection().tls().is_some() && login.has_password("secret")
    });
    let (chain, key) = (
        CERTIFICATE.chain_pem.as_bytes(),
        CERTIFICATE.key_pem.as_bytes(),
    );
    let tls = ServerTls::new(Identity::from_pem(chain, key).unwrap());
    let server = Server::with_protocol(protocol, handle_request)
        .tls(tls)
        .start("127.0.0.1:0")
        .unwrap();
    let run_query = |scheme, query| {
        let settings = ClientSettings {
            tls: ClientTls::default().roots(Roots::from_pem(chain).unwrap()),
            ..single_connection_settings()
        };
        Client::with_settings(
            format!("{scheme}://a:secret@{}?{query}", server.address()),
            settings,
        )?
        .execute("ok", ())
        .wait()
    };
    assert_eq!(run_query("mysqls", "").unwrap().affected_rows, 3);
    assert_eq!(run_query("mysql", "").unwrap().affected_rows, 3);
    assert_eq!(
        get_error_code(run_query("mysql", "ssl_mode=disabled").unwrap_err()),
        1045
    );
}

#[test]
fn errors_panics_and_truncated_streams_reach_the_client_and_keep_the_connection() {
    let (_server, db) = start_server(create_protocol());
    let mut connection = db.pin().wait().unwrap();
    let mut get_error = |sql| connection.execute(sql, ()).wait().unwrap_err();
    assert_message_contains(get_error("error"), "1146 (42S02): no such table");
    assert_message_contains(
        get_error("out_of_range"),
        "column `a`: 128 is out of the column's range",
    );
    assert_message_contains(get_error("truncate"), "truncated");
    assert_message_contains(get_error("panic"), "1105 (HY000): internal error");
    assert_eq!(
        connection.execute("ok", ()).wait().unwrap().last_insert_id,
        1 << 40
    );
}

#[test]
fn parameters_of_every_type_round_trip() {
    let (_server, db) = start_server(create_protocol());
    let values = [
        Value::Null,
        Value::Int(i64::MIN),
        Value::UInt(u64::MAX),
        Value::Float(f32::MAX),
        Value::Double(f64::MIN_POSITIVE),
        Value::Decimal("-1.50".into()),
        Value::Text("😀".into()),
        Value::Bytes(vec![0xff; 17 << 20].into()),
        Value::Date("2024-02-29".parse().unwrap()),
        Value::DateTime("9999-12-31 23:59:59.999999".parse().unwrap()),
        Value::Time("-838:59:58.5".parse().unwrap()),
    ];
    let sets = db
        .query("echo '?' /* ? */ ?,?,?,?,?,?,?,?,?,?,? -- ?", &values)
        .wait()
        .unwrap();
    assert!(sets[0].rows().next().unwrap().values().unwrap() == values);
}

#[test]
fn statements_packets_and_idle_time_have_limits() {
    let mut limits = create_protocol();
    limits.max_statements = 2;
    limits.max_packet_bytes = 1000;
    let (_server, db) = start_server(limits);
    // After each error the client closes its statements and retries.
    for n in 0..10 {
        assert_eq!(
            db.one::<u8>(format!("echo ? -- {n}"), (n,)).wait().unwrap(),
            n
        );
    }
    assert_eq!(
        get_error_code(db.execute("x".repeat(2000), ()).wait().unwrap_err()),
        1153
    );

    let mut limits = create_protocol();
    limits.idle_timeout = Duration::from_millis(50);
    let (_server, db) = start_server(limits);
    db.query("ok", ()).idempotent().wait().unwrap();
    wait_until("the server closes the connection", || {
        db.load().connections == 0
    });
}

#[test]
fn kills_share_one_connection_outside_the_pool() {
    let log = Arc::new(Mutex::new(Vec::new()));
    let handler_log = log.clone();
    let handler = async move |request: Request| {
        handler_log.lock().unwrap().push((
            request.sql().to_owned(),
            request.connection().peer().clone(),
        ));
        if request.sql() == "hang" {
            request.connection().closed().await;
        }
        Done::default()
    };
    let server = Server::with_protocol(create_protocol(), handler)
        .start("127.0.0.1:0")
        .unwrap();
    let settings = ClientSettings {
        drain_timeout: Duration::ZERO,
        ..ClientSettings::default()
    };
    let db = Client::with_settings(format!("mysql://app:secret@{}", server.address()), settings)
        .unwrap();
    let queries: Vec<_> = (0..10)
        .map(|_| wf_poller::spawn(db.execute("hang", ())).abort_on_drop())
        .collect();
    wait_until("all queries are running", || {
        log.lock().unwrap().len() == 10
    });
    drop(queries);
    wait_until("all queries are killed", || log.lock().unwrap().len() == 20);
    let log = log.lock().unwrap();
    assert!(
        log[10..]
            .iter()
            .all(|(sql, peer)| sql.starts_with("KILL QUERY ") && *peer == log[10].1)
    );
}

#[test]
fn a_connection_that_finds_the_server_read_only_is_closed() {
    let handler = async |request: Request| {
        let peer = request.connection().peer().to_string();
        ServerError::new(request.sql()[3..].parse().unwrap(), "HY000", peer)
    };
    let server = Server::with_protocol(create_protocol(), handler)
        .start("127.0.0.1:0")
        .unwrap();
    let url = format!("mysql://app:secret@{}", server.address());
    let db = Client::with_settings(url, single_connection_settings()).unwrap();
    let get_peer = |error_code| {
        let error = db
            .execute(format!("DO {error_code}"), ())
            .wait()
            .unwrap_err();
        error.find::<ServerError>().unwrap().message.clone()
    };
    for read_only in ["1290", "1836"] {
        let before = get_peer("1105");
        assert_eq!(get_peer(read_only), before);
        assert_ne!(get_peer("1105"), before);
    }
}

#[test]
fn default_client_settings_keep_the_limit_of_64_connections() {
    let server = Server::with_protocol(create_protocol(), handle_request)
        .start("127.0.0.1:0")
        .unwrap();
    let url = format!("mysql://app:secret@{}", server.address());
    let db = Client::with_settings(url, ClientSettings::default()).unwrap();
    let _connections: Vec<_> = (0..64).map(|_| db.pin().wait().unwrap()).collect();
    let result = db.pin().timeout(Duration::from_millis(200)).wait();
    assert_eq!(result.unwrap_err().kind(), wf_comm::ErrorKind::TimedOut);
    assert_eq!(db.load().connections, 64);
}

#[test]
fn a_stopping_server_closes_idle_sessions_and_lets_a_transaction_commit() {
    let runtime = wf_testkit::TestRuntime::paused(1);
    let (server, db) = start_server(create_protocol());
    let other = Client::new(format!("mysql://app:secret@{}", server.address())).unwrap();
    let _idle = other.pin().wait().unwrap();
    // The session now reports `Listening`.
    runtime.advance(Duration::from_secs(11));
    let transaction = db.begin().wait().unwrap();
    server.begin_stop();
    let mut step_count = 0;
    wait_until("the idle session is closed", || {
        if step_count < 15 {
            step_count += 1;
            runtime.advance(Duration::from_millis(100));
        }
        step_count == 15 && server.connections() == 1
    });
    transaction.commit().wait().unwrap();
}
