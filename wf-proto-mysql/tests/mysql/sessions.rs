//! Transactions, session state and cancellation, on real servers.

use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use wf_comm::{ClientSettings, ErrorKind};
use wf_proto_mysql::{Client, ClientError, ClientOptions};
use wf_task::Task;
use wf_testkit::wait_until;

use crate::support::{
    Fixture, assert_message_contains, build_numbers_query, get_error_code, get_mysql, query_one,
    run_on_both_servers, single_connection_settings,
};

fn get_connection_id(db: &Client) -> u64 {
    query_one(db, "SELECT CONNECTION_ID()")
}

#[test]
fn a_transaction_commits_or_rolls_back_on_drop_and_keeps_its_connection() {
    run_on_both_servers(|fixture| {
        fixture.run_sql("CREATE TABLE t (n INT)");
        let (db, before) = (&fixture.db, get_connection_id(&fixture.db));
        for n in 0..3 {
            let mut transaction = db.begin().wait().unwrap();
            transaction
                .execute("INSERT INTO t VALUES (?)", (n,))
                .wait()
                .unwrap();
            assert_eq!(
                get_error_code(transaction.execute("DO absent", ()).wait().unwrap_err()),
                1054
            );
            match n {
                0 => drop(transaction),
                1 => transaction.commit().wait().unwrap(),
                _ => transaction.rollback().wait().unwrap(),
            }
        }
        assert_eq!(db.all::<u8>("SELECT n FROM t", ()).wait().unwrap(), [1]);
        assert_eq!(get_connection_id(db), before);
        // The session was not reset, or the statement would have been prepared each time.
        assert_eq!(
            query_one::<(String, u8)>(db, "SHOW SESSION STATUS LIKE 'Com_stmt_prepare'").1,
            1
        );
    });
}

#[test]
fn a_begin_dropped_before_its_reply_leaves_no_transaction() {
    run_on_both_servers(|fixture| {
        fixture.run_sql("CREATE TABLE t (n INT)");
        for iteration in 1..=20 {
            let connection = fixture.db.pin().wait().unwrap();
            {
                let mut begin = pin!(connection.begin());
                let _ = begin.as_mut().poll(&mut Context::from_waker(Waker::noop()));
                std::thread::sleep(Duration::from_micros(u64::from(iteration) * 10));
            }
            fixture
                .db
                .execute("INSERT INTO t VALUES (1)", ())
                .wait()
                .unwrap();
            assert_eq!(
                query_one::<u8>(&fixture.admin, "SELECT COUNT(*) FROM t"),
                iteration
            );
        }
        let left_open = fixture
            .db
            .query("BEGIN; DELETE FROM t", ())
            .multi()
            .wait()
            .unwrap_err();
        assert_eq!(left_open.find(), Some(&ClientError::TransactionLeftOpen));
        assert_eq!(query_one::<u8>(&fixture.db, "SELECT COUNT(*) FROM t"), 20);
    });
}

#[test]
fn a_deadlock_victim_cannot_continue_its_transaction() {
    run_on_both_servers(|fixture| {
        fixture.run_sql(
            "CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (0, 0), (1, 0)",
        );
        const ADD: &str = "UPDATE t SET n = n + 1 WHERE id = ?";
        let transactions = [0, 1].map(|row| {
            let mut transaction = fixture.admin.begin().wait().unwrap();
            transaction.execute(ADD, (row,)).wait().unwrap();
            (transaction, row)
        });
        let tasks = transactions.map(|(mut transaction, row)| {
            wf_poller::spawn(async move {
                if let Err(error) = transaction.execute(ADD, (1 - row,)).await {
                    assert_eq!(get_error_code(error), 1213);
                    let error = transaction.execute(ADD, (row,)).await.unwrap_err();
                    assert_eq!(error.find(), Some(&ClientError::TransactionEnded));
                }
                transaction.commit().await.is_ok()
            })
        });
        assert_eq!(
            tasks
                .map(|task| u8::from(task.wait().unwrap()))
                .iter()
                .sum::<u8>(),
            1
        );
        assert_eq!(
            fixture.db.all::<u8>("SELECT n FROM t", ()).wait().unwrap(),
            [1, 1]
        );
    });
}

#[test]
fn session_state_never_reaches_the_next_checkout() {
    run_on_both_servers(|fixture| {
        let name = &fixture.name;
        fixture.run_sql("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY)");
        fixture.run_sql("CREATE FUNCTION f() RETURNS INT NO SQL BEGIN SET @x = 1; RETURN 1; END");
        fixture.run_sql(&format!(
            "CREATE FUNCTION hold() RETURNS INT NO SQL RETURN GET_LOCK('{name}', 0)"
        ));
        let options = fixture
            .url()
            .parse::<ClientOptions>()
            .unwrap()
            .init("SET time_zone = '+01:00'");
        let db = Client::with_options(options, single_connection_settings());
        let state = format!(
            "SELECT CONCAT_WS(' ', @x, @@time_zone, @@autocommit + 0, @@character_set_results, DATABASE(),
             IS_FREE_LOCK('{name}'), (SELECT COUNT(*) FROM t WHERE id < 0), '😀')"
        );
        let expected_state = format!("+01:00 1 utf8mb4 {name} 1 0 😀");
        for (sql, keeps_connection) in [
            ("SET @x = 1", true),
            (" /* a */ select @x := 1", true),
            ("SELECT 1 INTO @x", true),
            ("SELECT f()", true),
            ("SELECT hold()", true),
            (
                "\nSET NAMES latin1, time_zone = '+05:00', autocommit = 0",
                true,
            ),
            ("CREATE TEMPORARY TABLE t SELECT -1 AS id", true),
            (&format!("DO GET_LOCK('{name}', 0); DO 1"), true),
            ("  use mysql", false),
            ("DO 1; /*!40000 USE mysql */", false),
        ] {
            for pinned in [false, true] {
                let before = get_connection_id(&db);
                if pinned {
                    db.pin().wait().unwrap().query(sql, ()).multi().wait()
                } else {
                    db.query(sql, ()).multi().wait()
                }
                .unwrap();
                assert_eq!(
                    query_one::<String>(&db, &state),
                    expected_state,
                    "after {sql}"
                );
                assert_eq!(
                    get_connection_id(&db) == before,
                    keeps_connection,
                    "after {sql}"
                );
            }
        }
        db.execute("INSERT INTO t VALUES ()", ()).wait().unwrap();
        assert_eq!(query_one::<u64>(&db, "SELECT LAST_INSERT_ID()"), 0);

        let mut connection = db.pin().wait().unwrap();
        connection.execute("SET @x = 5", ()).wait().unwrap();
        assert_eq!(connection.one::<u8>("SELECT @x", ()).wait().unwrap(), 5);
    });
}

#[test]
fn a_transaction_never_reads_an_earlier_checkouts_id_or_warnings() {
    run_on_both_servers(|fixture| {
        fixture.run_sql("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY)");
        let db = &fixture.db;
        for sql in ["INSERT INTO t VALUES ()", "DO 1 / 0", "DO absent"] {
            let _ = db.query(sql, ()).prepared().wait();
            let mut transaction = db.begin().wait().unwrap();
            let warnings = transaction.query("SHOW WARNINGS", ()).wait().unwrap();
            assert!(warnings[0].is_empty(), "after {sql}: {warnings:?}");
            let id = transaction.one::<u64>("SELECT LAST_INSERT_ID()", ());
            assert_eq!(id.wait().unwrap(), 0, "after {sql}");
        }
        let mut transaction = db.begin().wait().unwrap();
        transaction
            .execute("INSERT INTO t VALUES ()", ())
            .wait()
            .unwrap();
        let id = transaction.one::<u64>("SELECT LAST_INSERT_ID()", ());
        assert_eq!(id.wait().unwrap(), 2);
    });
}

#[test]
fn found_rows_reflects_only_the_current_checkout() {
    run_on_both_servers(|fixture| {
        fixture.run_sql("CREATE TABLE t (n INT); INSERT INTO t VALUES (1), (2), (3), (4), (5)");
        for (statement, expected) in [
            // Only MySQL counts the row that `DO` evaluates.
            ("DO 1", u64::from(!fixture.server.is_mariadb)),
            ("INSERT INTO t VALUES (6)", 0),
            // Only MySQL counts the rows that an update matches.
            (
                "UPDATE t SET n = 0 WHERE n < 4",
                if fixture.server.is_mariadb { 0 } else { 3 },
            ),
            (
                "SELECT SQL_CALC_FOUND_ROWS * FROM t WHERE n IN (1, 2) LIMIT 1",
                2,
            ),
            ("SELECT n FROM t WHERE n = 1 INTO @n", 1),
        ] {
            fixture.db.query("SELECT * FROM t", ()).wait().unwrap();
            let mut transaction = fixture.db.begin().wait().unwrap();
            transaction.query(statement, ()).wait().unwrap();
            let count = transaction.one::<u64>("SELECT FOUND_ROWS()", ()).wait();
            assert_eq!(count.unwrap(), expected, "after {statement}");
        }
        fixture.db.query("SELECT * FROM t", ()).wait().unwrap();
        assert_eq!(query_one::<u64>(&fixture.db, "SELECT FOUND_ROWS()"), 0);
    });
}

#[test]
fn a_lock_from_a_trigger_or_a_view_is_released_periodically_and_by_always_reset() {
    run_on_both_servers(|fixture| {
        let lock = format!("GET_LOCK('{}', 0)", fixture.name);
        fixture.run_sql(&format!(
            "CREATE TABLE t (n INT); CREATE VIEW v AS SELECT {lock} AS n;
             CREATE TRIGGER hold BEFORE INSERT ON t FOR EACH ROW DO {lock}"
        ));
        let db = Client::with_settings(
            fixture.url() + "?always_reset=true",
            single_connection_settings(),
        )
        .unwrap();
        let (before, is_free) = (
            get_connection_id(&db),
            format!("SELECT IS_FREE_LOCK('{}')", fixture.name),
        );
        for sql in ["INSERT INTO t VALUES (1)", "SELECT * FROM v"] {
            db.query(sql, ()).wait().unwrap();
            assert!(query_one::<bool>(&db, &is_free), "after {sql}");
        }
        // The lock is also released by default, on a busy session and on an idle one.
        for (sql, is_busy) in [
            ("INSERT INTO t VALUES (1)", true),
            ("SELECT * FROM v", false),
        ] {
            fixture.db.query(sql, ()).wait().unwrap();
            wait_until(sql, || {
                assert!(!is_busy || query_one::<u8>(&fixture.db, "SELECT 1") == 1);
                query_one(&db, &is_free)
            });
        }
        assert_eq!(get_connection_id(&db), before);
    });
}

#[test]
fn a_pinned_connection_keeps_its_lock_when_the_periodic_cleanup_is_due() {
    run_on_both_servers(|fixture| {
        let runtime = wf_testkit::TestRuntime::new(1);
        let db = Client::with_settings(fixture.url(), single_connection_settings()).unwrap();
        let mut pinned = (get_connection_id(&db), db.pin().wait().unwrap()).1;
        let lock_sql = format!("SELECT GET_LOCK('{}', 0)", fixture.name);
        assert!(pinned.one::<bool>(lock_sql, ()).wait().unwrap());
        runtime.advance(Duration::from_secs(2));
        let is_free = format!("SELECT IS_FREE_LOCK('{}')", fixture.name);
        assert!(!pinned.one::<bool>(is_free, ()).wait().unwrap());
    });
}

#[test]
fn a_failed_statement_or_a_dropped_database_leaves_no_session_state() {
    run_on_both_servers(|fixture| {
        let Fixture { db, name, .. } = &fixture;
        fixture.run_sql("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)");
        fixture.run_sql("CREATE TRIGGER note BEFORE INSERT ON t FOR EACH ROW SET @x = NEW.id");
        let duplicate = db.execute("INSERT INTO t VALUES (1)", ()).wait();
        assert_eq!(get_error_code(duplicate.unwrap_err()), 1062);
        assert_eq!(query_one::<Option<u8>>(db, "SELECT @x"), None);

        let recreate = format!("DROP DATABASE {name}; CREATE DATABASE {name}");
        db.query(recreate, ()).multi().wait().unwrap();
        assert_eq!(query_one::<String>(db, "SELECT DATABASE()"), *name);
    });
}

#[test]
fn a_result_dropped_partway_never_reaches_the_next_query() {
    run_on_both_servers(|Fixture { db, .. }| {
        for digits in [4, 8] {
            let mut rows = db
                .query(build_numbers_query(digits), ())
                .stream()
                .wait()
                .unwrap();
            assert!(rows.next().wait().unwrap().is_some());
            drop(rows);
            assert_eq!(query_one::<String>(&db, "SELECT 'next'"), "next");
        }
    });
}

#[test]
fn a_query_past_its_deadline_is_killed_and_its_connection_replaced() {
    run_on_both_servers(|fixture| {
        let settings = ClientSettings {
            drain_timeout: Duration::from_millis(20),
            ..single_connection_settings()
        };
        // Unlike `SLEEP`, this does not detect a client disconnect.
        let endless_sql = "SELECT BENCHMARK(1000000000000, SHA2('wf', 256))";
        for tls in [false, true] {
            let ca = format!("?ssl_ca={}", fixture.server.file("cert.pem").display());
            let db =
                Client::with_settings(fixture.url() + if tls { &ca } else { "" }, settings.clone())
                    .unwrap();
            let cancelled_id = get_connection_id(&db);
            let is_running = || {
                let sql =
                    "SELECT COUNT(*) FROM information_schema.processlist WHERE id = ? AND info = ?";
                fixture
                    .admin
                    .one::<bool>(sql, (cancelled_id, endless_sql))
                    .wait()
                    .unwrap()
            };
            if tls {
                let query = wf_poller::spawn(db.execute(endless_sql, ())).abort_on_drop();
                wait_until("the query runs", is_running);
                drop(query);
            } else {
                let result = db
                    .execute(endless_sql, ())
                    .timeout(Duration::from_millis(300))
                    .wait();
                assert_eq!(result.unwrap_err().kind(), ErrorKind::TimedOut);
            }
            assert_eq!(query_one::<u8>(&db, "SELECT 1"), 1);
            wait_until("the query is killed", || !is_running());
            assert!(!tls || get_connection_id(&db) != cancelled_id);
        }
    });
}

#[test]
fn a_cancelled_query_that_ends_within_drain_timeout_keeps_its_connection() {
    run_on_both_servers(|fixture| {
        let settings = ClientSettings {
            drain_timeout: Duration::from_secs(60),
            ..single_connection_settings()
        };
        let db = Client::with_settings(fixture.url(), settings).unwrap();
        fixture.run_sql("CREATE TABLE t (n INT)");
        let (before, mut locker) = (get_connection_id(&db), fixture.admin.pin().wait().unwrap());
        locker.execute("LOCK TABLES t WRITE", ()).wait().unwrap();
        db.query("SELECT * FROM t", ())
            .timeout(Duration::from_millis(50))
            .wait()
            .unwrap_err();
        drop(locker);
        assert_eq!(get_connection_id(&db), before);
    });
}

#[test]
fn a_pinned_connection_is_never_replaced_and_reports_why_the_server_closed_it() {
    let Some(fixture) = get_mysql().map(Fixture::new) else {
        return;
    };
    let mut connection = fixture.db.pin().wait().unwrap();
    connection
        .execute("SET wait_timeout = 1", ())
        .wait()
        .unwrap();
    wait_until("the server closes it", || {
        fixture.db.load().connections == 0
    });
    for _ in 0..2 {
        let error = connection.execute("DO 1", ()).wait().unwrap_err();
        assert_message_contains(&error, "inactivity");
        assert_eq!(get_error_code(error), 4031);
    }
    assert_eq!(query_one::<u8>(&fixture.db, "SELECT 1"), 1);
}

#[test]
fn a_panic_in_decoding_a_large_result_keeps_the_connection() {
    #[derive(Debug)]
    struct Panicking;
    impl<'de> serde::Deserialize<'de> for Panicking {
        fn deserialize<D: serde::Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
            panic!("a bug in the row's type")
        }
    }
    run_on_both_servers(|fixture| {
        let before = get_connection_id(&fixture.db);
        let error = fixture
            .db
            .all::<Panicking>(build_numbers_query(5), ())
            .wait()
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Panicked);
        assert_eq!(get_connection_id(&fixture.db), before);
    });
}
