//! Statements, results and sizes, on real servers.

use wf_proto_mysql::{Client, ClientError, Done, ServerError};
use wf_task::Task;
use wf_upstream::{Policy, Upstream};

use crate::support::{
    Fixture, assert_message_contains, build_numbers_query, get_error_code, get_mariadb, get_mysql,
    query_one, run_on_both_servers, single_connection_settings,
};

#[test]
fn writes_report_their_counts_and_errors_their_code_and_state() {
    run_on_both_servers(|Fixture { db, .. }| {
        db.execute(
            "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, name TEXT)",
            (),
        )
        .wait()
        .unwrap();
        let injection = "'); DROP TABLE t; -- \\";
        let done = db
            .execute("INSERT INTO t (name) VALUES (?), (?)", (injection, "b"))
            .wait()
            .unwrap();
        assert_eq!(
            (done.affected_rows, done.last_insert_id, done.warnings),
            (2, 1, 0)
        );
        assert_message_contains(done.info, "Records: 2");
        assert_eq!(
            db.all::<String>("SELECT name FROM t", ()).wait().unwrap(),
            [injection, "b"]
        );
        let Done { warnings, .. } = db
            .execute("INSERT IGNORE INTO t (id) VALUES (1)", ())
            .wait()
            .unwrap();
        assert_eq!(warnings, 1);

        let error = db
            .execute("INSERT INTO t (id) VALUES (?)", (1,))
            .wait()
            .unwrap_err();
        let server_error = error.find::<ServerError>().unwrap();
        assert_eq!(
            (server_error.code, server_error.state.as_deref()),
            (1062, Some("23000"))
        );
        assert_message_contains(error, "Duplicate entry");
        assert_eq!(
            get_error_code(db.execute("SELEKT ?", (1,)).wait().unwrap_err()),
            1064
        );
        for _ in 0..2 {
            assert_message_contains(
                db.execute("SELECT ?, ?", (1,)).wait().unwrap_err(),
                "takes 2 parameters",
            );
        }
        let error = db.one::<u8>("SELECT id FROM t", ()).wait().unwrap_err();
        assert_eq!(error.find(), Some(&ClientError::RowCount(2)));
        assert_eq!(
            db.optional::<u8>("SELECT id FROM t WHERE id = ?", (9,))
                .wait()
                .unwrap(),
            None
        );
    });
}

#[test]
fn several_statements_run_only_with_multi_and_a_later_error_is_reported() {
    run_on_both_servers(|Fixture { db, .. }| {
        for _ in 0..2 {
            assert_eq!(
                get_error_code(db.query("SELECT 1; SELECT 2", ()).wait().unwrap_err()),
                1064
            );
            let sets = db
                .query("SELECT 1; DO 0; SELECT 2, 3", ())
                .multi()
                .wait()
                .unwrap();
            assert_eq!(
                sets.iter()
                    .map(|set| set.columns().len())
                    .collect::<Vec<_>>(),
                [1, 0, 2]
            );
        }
        let failing_query = || {
            db.query("SELECT 1; SELECT * FROM absent; SELECT 3", ())
                .multi()
        };
        assert_eq!(
            get_error_code(failing_query().one::<u8>().wait().unwrap_err()),
            1146
        );
        let mut rows = failing_query().stream().wait().unwrap();
        assert_eq!(rows.next().wait().unwrap().unwrap().get(0), Ok(1));
        assert_eq!(get_error_code(rows.next().wait().unwrap_err()), 1146);
        assert_eq!(
            db.query("SELECT 4; SELECT 5", ())
                .multi()
                .one::<u8>()
                .wait()
                .unwrap(),
            4
        );
        assert_eq!(query_one::<u8>(&db, "SELECT 6"), 6);
    });
}

#[test]
fn a_procedure_returns_each_result_and_its_output_parameters() {
    run_on_both_servers(|Fixture { db, .. }| {
        db.execute(
            "CREATE PROCEDURE p(a INT, OUT b INT) BEGIN SELECT a; SELECT a + 1; SET b = a + 2; END",
            (),
        )
        .wait()
        .unwrap();
        let sets = db.query("CALL p(?, ?)", (1, 0)).wait().unwrap();
        let values: Vec<Vec<u8>> = sets.iter().map(|set| set.decode().unwrap()).collect();
        assert_eq!(values, [vec![1], vec![2], vec![3], vec![]]);
    });
}

#[test]
fn statements_are_reused_and_closed_when_evicted() {
    run_on_both_servers(|fixture| {
        for (capacity, cached_count) in [(0, 0), (4, 4)] {
            let db = Client::with_settings(
                format!("{}?statement_cache={capacity}", fixture.url()),
                single_connection_settings(),
            )
            .unwrap();
            let get_counter = |name: &str| {
                query_one::<(String, u32)>(
                    &db,
                    &format!("SHOW SESSION STATUS LIKE 'Com_stmt_{name}'"),
                )
                .1
            };
            for n in 0..20 {
                assert_eq!(
                    db.one::<u8>(format!("SELECT ? + {n}"), (1,))
                        .wait()
                        .unwrap(),
                    n + 1
                );
                db.execute("DO ?", (n,)).wait().unwrap();
            }
            let prepared = if capacity == 0 { 40 } else { 21 };
            assert_eq!(get_counter("prepare") - get_counter("reprepare"), prepared);
            assert_eq!(get_counter("close"), prepared - cached_count);
        }
    });
}

#[test]
fn packets_of_16_mib_and_more_are_sent_and_received() {
    const MAX_FRAGMENT: usize = 0xff_ffff;
    run_on_both_servers(|Fixture { db, .. }| {
        // The first fills a packet exactly with its command, and the second with its row.
        for size in [
            MAX_FRAGMENT - "?SELECT ''".len(),
            MAX_FRAGMENT - 4,
            MAX_FRAGMENT + 1,
        ] {
            let text = "x".repeat(size);
            assert!(query_one::<String>(&db, &format!("SELECT '{text}'")) == text);
        }
        let text = "y".repeat(2 * MAX_FRAGMENT);
        assert!(db.one::<String>("SELECT ?", (&text,)).wait().unwrap() == text);
        assert_eq!(query_one::<u8>(&db, "SELECT 1"), 1);
    });
}

#[test]
fn a_collected_result_has_a_limit_and_a_stream_has_none() {
    run_on_both_servers(|fixture| {
        let db = Client::with_settings(
            format!("{}?max_result_bytes=100000", fixture.url()),
            single_connection_settings(),
        )
        .unwrap();
        assert_message_contains(
            db.query(build_numbers_query(5), ()).wait().unwrap_err(),
            "max_result_bytes",
        );
        assert_eq!(sum_streamed_rows(&db, 5), (0..100_000).sum::<u64>());
    });
}

#[test]
fn an_incrementally_decoded_result_is_complete_or_an_error() {
    run_on_both_servers(|fixture| {
        let db = Client::with_settings(fixture.url(), single_connection_settings()).unwrap();
        let ordered = format!("{} ORDER BY n", build_numbers_query(4));
        let query = || db.query(format!("{ordered}; SELECT 1, 2"), ()).multi();
        let rows: Vec<(u32, String)> = query().all().wait().unwrap();
        assert!(rows.iter().map(|row| row.0).eq(0..10_000));
        assert_message_contains(
            query().all::<(u8, String)>().wait().unwrap_err(),
            "256 does not fit u8",
        );
        let failing_query = db.query(format!("{ordered}; SELEKT"), ()).multi();
        assert_eq!(
            get_error_code(failing_query.all::<(u32, String)>().wait().unwrap_err()),
            1064
        );
    });
}

fn sum_streamed_rows(db: &Client, digits: u32) -> u64 {
    let task = async {
        let (mut rows, mut sum) = (db.query(build_numbers_query(digits), ()).stream().await?, 0);
        while let Some(row) = rows.next().await? {
            sum += row.get::<u64>(0)?;
        }
        assert!(rows.done().is_some());
        wf_poller::Result::<u64>::Ok(sum)
    };
    task.wait().unwrap()
}

#[test]
#[ignore = "takes a minute, and must be the only test in the process"]
fn ten_million_rows_stream_in_constant_memory() {
    let read_peak_kib = || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let line = status
            .lines()
            .find(|line| line.starts_with("VmHWM"))
            .unwrap();
        line.split_whitespace()
            .nth(1)
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    run_on_both_servers(|Fixture { db, .. }| {
        sum_streamed_rows(&db, 4);
        let before = read_peak_kib();
        assert_eq!(sum_streamed_rows(&db, 7), (0..10_000_000).sum::<u64>());
        println!(
            "peak memory: {before} KiB before, {} KiB after",
            read_peak_kib()
        );
        assert!(read_peak_kib() - before < 8 << 10);
    });
}

#[test]
fn local_infile_is_rejected() {
    run_on_both_servers(|fixture| {
        fixture.run_sql("CREATE TABLE t (line TEXT)");
        let load = format!(
            "LOAD DATA LOCAL INFILE '{}' INTO TABLE t",
            fixture.server.file("cert.pem").display()
        );
        assert!([3948, 4166].contains(&get_error_code(
            fixture.db.execute(load, ()).wait().unwrap_err()
        )));
        assert_eq!(query_one::<u8>(&fixture.db, "SELECT COUNT(*) FROM t"), 0);
    });
}

#[test]
fn reads_spread_over_an_upstream_and_a_transaction_stays_on_one_member() {
    let (Some(first), Some(second)) = (get_mariadb(), get_mysql()) else {
        return;
    };
    let members = [first, second].map(|server| server.address.to_string());
    let _replicas = Upstream::builder("replicas")
        .policy(Policy::RoundRobin)
        .members(members)
        .register()
        .unwrap();
    let db = Client::new("mysql://root@replicas").unwrap();
    let ports: std::collections::BTreeSet<u16> =
        (0..4).map(|_| query_one(&db, "SELECT @@port")).collect();
    assert_eq!(ports.len(), 2);
    let mut transaction = db.begin().wait().unwrap();
    let mut get_session_id = || {
        transaction
            .one::<(u16, u64)>("SELECT @@port, CONNECTION_ID()", ())
            .wait()
            .unwrap()
    };
    assert_eq!([get_session_id(), get_session_id()], [get_session_id(); 2]);
}

#[test]
fn a_statement_whose_columns_change_is_decoded_with_the_new_columns() {
    run_on_both_servers(|fixture| {
        let db = &fixture.db;
        fixture.run_sql("CREATE TABLE t (a INT); INSERT INTO t VALUES (-1)");
        let other = Client::new(fixture.url()).unwrap();
        let get_first_row = || {
            let sets = db.query("SELECT * FROM t WHERE ?", (1,)).wait().unwrap();
            format!("{:?}", sets[0].rows().next().unwrap())
        };
        for (change, row) in [
            ("DO 0", r#"{"a": Int(-1)}"#),
            ("ALTER TABLE t MODIFY a DOUBLE", r#"{"a": Double(-1.0)}"#),
            ("ALTER TABLE t CHANGE a b CHAR(9)", r#"{"b": Text("-1")}"#),
            ("ALTER TABLE t ADD c INT", r#"{"b": Text("-1"), "c": Null}"#),
        ] {
            other.query(change, ()).wait().unwrap();
            for _ in 0..3 {
                assert_eq!(get_first_row(), row);
                // The cached columns of another statement must not be used for this one.
                assert_eq!(db.one::<u8>("SELECT ? + 0", (7,)).wait().unwrap(), 7);
            }
        }
        for _ in 0..2 {
            assert_eq!(db.one::<String>("SELECT ?", ("x",)).wait().unwrap(), "x");
        }
        if query_one::<String>(db, "SELECT VERSION()").contains("MariaDB") {
            for _ in 0..2 {
                assert_eq!(db.one::<i8>("SELECT ?", (-3,)).wait().unwrap(), -3);
            }
            let omitted = "SHOW SESSION STATUS LIKE 'Resultset_metadata_skipped'";
            assert!(db.one::<(String, u32)>(omitted, ()).wait().unwrap().1 >= 8);
        }
    });
}
