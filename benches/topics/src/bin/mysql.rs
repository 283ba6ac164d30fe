//! Compares the cost of a query with mysql_async and mysql, against one MariaDB server.
//!
//! The clients run on one core with at most 64 connections each, and the server on another core.
//! The peers' pools have reset and ping disabled, which is their fastest configuration.

use mysql::prelude::Queryable as _;
use mysql_async::prelude::Queryable as _;
use mysql_async::{OptsBuilder, Pool, PoolConstraints, PoolOpts};
use wf_bench::calls::{Caller, TOKIO, compare, compare_interfaces, compare_user_cpu, leak_value};
use wf_bench::machine::{Cores, run_on_cores};
use wf_proto_mysql::Client;
use wf_testkit::mysql::Database;

const ROW_COUNT: usize = 200_000;
const POINT_QUERY: &str = "SELECT id, name, score, visits FROM users WHERE id = ?";
const FULL_SCAN_QUERY: &str = "SELECT id, name, score, visits FROM users";
const WIDE_QUERY: &str = "SELECT * FROM wide WHERE id <= ?";
const WIDE_COLUMNS: usize = 100;
const BLOB_BYTES: usize = 1 << 20;

type User = (usize, String, f64, Option<i32>);

fn main() {
    let cores = Cores::choose();
    let start = || Database::mariadb(|_| vec!["--max-connections=500".into()]);
    let database = run_on_cores(&[cores.other], start).expect("mariadbd is not installed");
    run_on_cores(&[cores.measured], || {
        let url = format!("mysql://root@{}", database.address);
        populate_database(&url);
        let url = format!("{url}/bench");
        let limits = PoolOpts::new()
            .with_constraints(PoolConstraints::new(64, 64).unwrap())
            .with_reset_connection(false);
        let options = OptsBuilder::from_opts(url.as_str()).prefer_socket(false);
        let pool = leak_value(TOKIO.block_on(async { Pool::new(options.pool_opts(limits)) }));
        let db = leak_value(Client::new(&url).unwrap());
        compare_point_queries(db, pool, &url);
        compare_large_results(db, pool);
        compare_wide_rows(db, pool);
    });
}

fn populate_database(url: &str) {
    let format_column =
        |number| format!(", CONCAT('cell ', seq, ' of {number}') AS column_{number}");
    let columns: String = (1..WIDE_COLUMNS).map(format_column).collect();
    let setup = format!(
        "CREATE DATABASE bench; USE bench;
         CREATE TABLE users (id BIGINT UNSIGNED PRIMARY KEY, name VARCHAR(40), score DOUBLE, visits INT)
         SELECT seq AS id, CONCAT('user number ', seq) AS name, seq / 8 AS score, NULLIF(seq % 100, 0) AS visits
         FROM seq_1_to_{ROW_COUNT};
         CREATE TABLE wide (PRIMARY KEY (id)) ENGINE = MyISAM SELECT seq AS id {columns} FROM seq_1_to_1000"
    );
    let db = Client::new(url).unwrap();
    TOKIO.block_on(async { db.query(setup, ()).multi().await.unwrap() });
}

fn check_user(user: &User, id: usize) {
    assert!(user.0 == id && user.1.starts_with("user") && user.2 == id as f64 / 8.0);
}

fn check_all_users(users: &[User]) {
    assert_eq!(users.len(), ROW_COUNT);
    users
        .iter()
        .zip(1..)
        .for_each(|(user, id)| check_user(user, id));
}

fn create_callers(
    wf_call: impl wf_bench::calls::Call,
    peer_call: impl wf_bench::calls::Call,
) -> [Caller; 2] {
    [
        Caller::on_wf("wf", wf_call),
        Caller::on_tokio("mysql_async", peer_call),
    ]
}

fn compare_point_queries(db: &'static Client, pool: &'static Pool, url: &str) {
    let wf_call = move |number| async move {
        let id = number % ROW_COUNT + 1;
        check_user(&db.one(POINT_QUERY, (id as u64,)).await.unwrap(), id);
    };
    let peer_call = move |number| async move {
        let (id, mut connection) = (number % ROW_COUNT + 1, pool.get_conn().await.unwrap());
        let user = connection.exec_first(POINT_QUERY, (id,)).await;
        check_user(&user.unwrap().unwrap(), id);
    };
    let callers = create_callers(wf_call, peer_call);
    compare_user_cpu("T11 point query", &callers.each_ref());

    let limits = mysql::PoolOpts::new().with_reset_connection(false);
    let options = mysql::OptsBuilder::from_opts(mysql::Opts::from_url(url).unwrap())
        .prefer_socket(false)
        .pool_opts(limits.with_check_health(false));
    let pool = leak_value(mysql::Pool::new(options).unwrap());
    let blocking_call = move |number| {
        let id = number % ROW_COUNT + 1;
        let user = pool.get_conn().unwrap().exec_first(POINT_QUERY, (id,));
        check_user(&user.unwrap().unwrap(), id);
    };
    compare_interfaces(
        "point query",
        wf_call,
        &callers[1],
        ("mysql", blocking_call),
    );
}

fn compare_large_results(db: &'static Client, pool: &'static Pool) {
    let create_collecting_callers = |prepared| {
        let wf_call = move |_| async move {
            let query = db.query(FULL_SCAN_QUERY, ());
            let query = if prepared { query.prepared() } else { query };
            check_all_users(&query.all().await.unwrap());
        };
        let peer_call = move |_| async move {
            let mut connection = pool.get_conn().await.unwrap();
            let users = if prepared {
                connection.exec(FULL_SCAN_QUERY, ()).await
            } else {
                connection.query(FULL_SCAN_QUERY).await
            };
            check_all_users(&users.unwrap());
        };
        create_callers(wf_call, peer_call)
    };
    let wf_call = move |_| async move {
        let (mut rows, mut id) = (
            db.query(FULL_SCAN_QUERY, ())
                .prepared()
                .stream()
                .await
                .unwrap(),
            0,
        );
        while let Some(row) = rows.next().await.unwrap() {
            id += 1;
            check_user(&row.decode().unwrap(), id);
        }
        assert_eq!(id, ROW_COUNT);
    };
    let peer_call = move |_| async move {
        let mut connection = pool.get_conn().await.unwrap();
        let (mut rows, mut id) = (connection.exec_iter(FULL_SCAN_QUERY, ()).await.unwrap(), 0);
        while let Some(row) = rows.next().await.unwrap() {
            id += 1;
            check_user(&mysql_async::from_row(row), id);
        }
        assert_eq!(id, ROW_COUNT);
    };
    for (label, callers) in [
        ("binary", create_collecting_callers(true)),
        ("text", create_collecting_callers(false)),
        ("streamed", create_callers(wf_call, peer_call)),
    ] {
        let case = format!("shape: a row of {ROW_COUNT}, {label}");
        compare(&case, 1, ROW_COUNT, &callers.each_ref());
    }
}

fn compare_wide_rows(db: &'static Client, pool: &'static Pool) {
    let check = |rows: Vec<Vec<String>>, count| {
        assert_eq!(rows.len(), count);
        for (row, id) in rows.iter().zip(1..) {
            let last = &row[WIDE_COLUMNS - 1];
            assert!(last[5..last.len() - 6].parse() == Ok(id) && row[0].parse() == Ok(id));
        }
    };
    for (count, concurrency) in [(1, 32), (1000, 1)] {
        let wf_call = move |_| async move {
            check(db.all(WIDE_QUERY, (count as u64,)).await.unwrap(), count);
        };
        let peer_call = move |_| async move {
            let mut connection = pool.get_conn().await.unwrap();
            let convert_row = |row: mysql_async::Row| {
                let format_cell = |cell| match cell {
                    mysql_async::Value::Int(id) => id.to_string(),
                    mysql_async::Value::UInt(id) => id.to_string(),
                    text => mysql_async::from_value(text),
                };
                row.unwrap().into_iter().map(format_cell).collect()
            };
            let rows = connection.exec_map(WIDE_QUERY, (count,), convert_row).await;
            check(rows.unwrap(), count);
        };
        let case = format!("shape: a row of {WIDE_COLUMNS} columns, {count} per query");
        compare(
            &case,
            concurrency,
            count,
            &create_callers(wf_call, peer_call).each_ref(),
        );
    }

    let blob: &[u8] = vec![b'b'; BLOB_BYTES].leak();
    let wf_call = move |_| async move {
        let (read,): (Vec<u8>,) = db.one("SELECT ?", (blob,)).await.unwrap();
        assert!(read == blob);
    };
    let peer_call = move |_| async move {
        let mut connection = pool.get_conn().await.unwrap();
        let read: Option<Vec<u8>> = connection.exec_first("SELECT ?", (blob,)).await.unwrap();
        assert!(read.unwrap() == blob);
    };
    let callers = create_callers(wf_call, peer_call);
    compare("shape: 1 MiB round trip", 1, 1, &callers.each_ref());
}
