//! No session state crosses checkouts, even where the SQL text does not show the change.

use wf_proto_mysql::{Client, ClientOptions};
use wf_task::Task;

use crate::support::{
    Fixture, assert_message_contains, get_error_code, get_mariadb, query_one, run_on_both_servers,
    run_on_exclusive_servers, single_connection_settings,
};

fn connect(url: &str) -> Client {
    Client::with_settings(url, single_connection_settings()).unwrap()
}

#[test]
fn a_role_set_by_a_stored_program_does_not_reach_the_next_checkout() {
    run_on_both_servers(|fixture| {
        let (url, name) = (fixture.create_account(""), &fixture.name);
        fixture.run_sql(&format!(
            "CREATE ROLE {name}_role; GRANT {name}_role TO {name}@'%';
             CREATE PROCEDURE p() SQL SECURITY INVOKER SET ROLE {name}_role"
        ));
        fixture.run_sql("CREATE FUNCTION f() RETURNS INT NO SQL SQL SECURITY INVOKER BEGIN CALL p(); RETURN 1; END");
        fixture.run_sql("CREATE SQL SECURITY INVOKER VIEW v AS SELECT f() AS n");
        for query in ["", "?always_reset=true"] {
            let db = connect(&format!("{url}{query}"));
            let get_role = || query_one::<Option<String>>(&db, "SELECT CURRENT_ROLE()");
            let expected = get_role();
            for sql in ["CALL p()", "SELECT f()", "SELECT * FROM v"] {
                db.query(sql, ()).wait().unwrap();
                assert_eq!(get_role(), expected, "after {sql}");
                db.query(sql, ()).wait().unwrap();
                let role = db
                    .begin()
                    .wait()
                    .unwrap()
                    .one("SELECT CURRENT_ROLE()", ())
                    .wait();
                assert_eq!(expected, role.unwrap(), "in a transaction after {sql}");
            }
        }
    });
}

#[test]
fn a_database_selected_inside_another_statement_does_not_reach_the_next_checkout() {
    let Some(fixture) = get_mariadb().map(Fixture::new) else {
        return;
    };
    let sql = "SET STATEMENT max_statement_time=5 FOR USE mysql";
    fixture.db.execute(sql, ()).wait().unwrap();
    assert_eq!(
        query_one::<String>(&fixture.db, "SELECT DATABASE()"),
        fixture.name
    );

    // A prepared statement is bound to the database in which it was prepared.
    let other = Fixture::new(fixture.server);
    fixture.run_sql("CREATE TABLE t SELECT 1 AS n");
    other.run_sql("CREATE TABLE t SELECT 2 AS n");
    let mut connection = fixture.db.pin().wait().unwrap();
    for (name, expected) in [(&fixture.name, 1), (&other.name, 2)] {
        connection
            .execute(sql.replace("mysql", name), ())
            .wait()
            .unwrap();
        let row = connection.one::<u8>("SELECT n FROM t WHERE ?", (1,));
        assert_eq!(row.wait().unwrap(), expected);
    }
}

#[test]
fn init_connect_settings_survive_a_failed_statement() {
    run_on_exclusive_servers(|fixture| {
        fixture.run_sql("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)");
        fixture.run_sql(r#"SET GLOBAL init_connect = "SET time_zone = '+09:00', @tenant = 7""#);
        let db = connect(&fixture.create_account(""));
        for _ in 0..2 {
            let duplicate = db.execute("INSERT INTO t VALUES (1)", ()).wait();
            assert_eq!(get_error_code(duplicate.unwrap_err()), 1062);
            assert_eq!(query_one::<String>(&db, "SELECT @@time_zone"), "+09:00");
            assert_eq!(query_one::<Option<u8>>(&db, "SELECT @tenant"), Some(7));
        }
    });
}

#[test]
fn the_statement_timeout_of_an_account_survives_a_reset() {
    let Some(fixture) = get_mariadb().map(Fixture::new) else {
        return;
    };
    let db = connect(&fixture.create_account("WITH MAX_STATEMENT_TIME 700"));
    db.execute("SET @x = 1", ()).wait().unwrap();
    assert_eq!(query_one::<u32>(&db, "SELECT @@max_statement_time"), 700);
}

#[test]
fn a_variable_set_by_a_trigger_that_then_fails_does_not_reach_the_next_checkout() {
    run_on_both_servers(|fixture| {
        fixture.run_sql("CREATE TABLE t (n INT)");
        fixture.run_sql(
            "CREATE TRIGGER audit BEFORE INSERT ON t FOR EACH ROW
             BEGIN DECLARE x INT; SET @who = 'me'; SELECT n INTO x FROM (SELECT 1 n UNION SELECT 2) u; END",
        );
        let failed = fixture.db.execute("INSERT INTO t VALUES (1)", ()).wait();
        assert_eq!(get_error_code(failed.unwrap_err()), 1172);
        assert_eq!(
            query_one::<Option<String>>(&fixture.db, "SELECT @who"),
            None
        );
    });
}

#[test]
fn the_last_value_of_a_sequence_does_not_reach_the_next_checkout() {
    run_on_exclusive_servers(|fixture| {
        if !fixture.server.is_mariadb {
            return;
        }
        fixture.run_sql("CREATE SEQUENCE s; CREATE TABLE t (id INT DEFAULT NEXTVAL(s))");
        let url = fixture.create_account("");
        // With `init_connect` the connection is replaced, and otherwise it is reset.
        for init_connect in ["", "DO 1"] {
            fixture.run_sql(&format!("SET GLOBAL init_connect = '{init_connect}'"));
            for sql in [
                "INSERT INTO t VALUES ()",
                "SELECT NEXTVAL(s)",
                "SELECT NEXT VALUE FOR s",
            ] {
                let db = connect(&url);
                db.query(sql, ()).wait().unwrap();
                assert_eq!(query_one::<u8>(&db, "SELECT 1"), 1);
                let mut transaction = db.begin().wait().unwrap();
                let last_value = transaction.one::<Option<u64>>("SELECT LASTVAL(s)", ());
                assert_eq!(last_value.wait().unwrap(), None, "after {sql}");
                transaction.query(sql, ()).wait().unwrap();
                let last_value = transaction.one::<Option<u64>>("SELECT LASTVAL(s)", ());
                assert!(last_value.wait().unwrap().is_some());
                transaction.commit().wait().unwrap();
                assert_eq!(query_one::<Option<u64>>(&db, "SELECT LASTVAL(s)"), None);
            }
        }
    });
}

#[test]
fn found_rows_of_an_earlier_checkout_shows_neither_in_a_routine_nor_after_a_subquery() {
    run_on_both_servers(|fixture| {
        fixture.run_sql("CREATE TABLE t (n INT); INSERT INTO t VALUES (1), (2), (3), (4), (5)");
        fixture.run_sql("CREATE FUNCTION f() RETURNS INT NO SQL RETURN FOUND_ROWS()");
        for query in ["", "?always_reset=true"] {
            let db = connect(&(fixture.url() + query));
            assert_eq!(query_one::<u64>(&db, "SELECT f()"), 0);
            db.query("SELECT * FROM t", ()).wait().unwrap();
            assert_eq!(query_one::<u64>(&db, "SELECT f()"), 0);
            db.query("SELECT * FROM t", ()).wait().unwrap();
            let mut connection = db.pin().wait().unwrap();
            connection.execute("DO (SELECT 1)", ()).wait().unwrap();
            let count = connection.one::<u64>("SELECT FOUND_ROWS()", ()).wait();
            // Only MySQL counts the row that `DO` evaluates.
            assert_eq!(count.unwrap(), u64::from(!fixture.server.is_mariadb));
        }
    });
}

#[test]
fn a_lock_taken_by_a_trigger_does_not_reach_the_next_checkout() {
    run_on_both_servers(|fixture| {
        let name = &fixture.name;
        fixture.run_sql(&format!(
            "CREATE TABLE t (n INT);
             CREATE TRIGGER hold BEFORE INSERT ON t FOR EACH ROW DO GET_LOCK('{name}', 0)"
        ));
        fixture
            .db
            .execute("INSERT INTO t VALUES (1)", ())
            .wait()
            .unwrap();
        assert!(query_one::<bool>(
            &fixture.db,
            &format!("SELECT IS_FREE_LOCK('{name}')")
        ));
    });
}

#[test]
fn a_lock_taken_by_an_init_statement_is_held_at_every_checkout() {
    run_on_both_servers(|fixture| {
        let name = &fixture.name;
        let options: ClientOptions = fixture.url().parse().unwrap();
        let db = Client::with_options(
            options.init(format!("DO GET_LOCK('{name}', 0)")),
            single_connection_settings(),
        );
        let is_held = format!("SELECT IS_USED_LOCK('{name}') <=> CONNECTION_ID()");
        for _ in 0..3 {
            assert!(query_one::<bool>(&db, &is_held));
        }
    });
}

#[test]
fn a_lock_that_would_end_with_its_query_is_rejected_before_it_is_sent() {
    run_on_both_servers(|fixture| {
        let db = &fixture.db;
        fixture.run_sql("CREATE TABLE t (get_lock INT)");
        for query in [
            db.query("SELECT GET_LOCK('job', 0)", ()),
            db.query("select get_lock (?, ?);", ("job", 0)),
            db.query("LOCK TABLES t WRITE", ()),
            db.query("FLUSH TABLES t WITH READ LOCK", ()),
        ] {
            let error = query.wait().unwrap_err();
            assert_message_contains(&error, "pin");
            assert_message_contains(&error, "not sent");
        }
        for sql in [
            "SELECT get_lock, 'GET_LOCK(1)' FROM t LOCK IN SHARE MODE",
            r"SELECT 'it\'s GET_LOCK(1)'",
            "SELECT GET_LOCK('job', 0), RELEASE_LOCK('job')",
            "LOCK TABLES t WRITE; DELETE FROM t; UNLOCK TABLES",
            "CREATE FUNCTION f() RETURNS INT NO SQL RETURN GET_LOCK('job', 0)",
        ] {
            db.query(sql, ()).multi().wait().unwrap();
        }
    });
}

#[test]
fn point_queries_and_writes_on_the_pool_cost_one_statement_each() {
    run_on_both_servers(|fixture| {
        let runtime = wf_testkit::TestRuntime::new(1);
        // The periodic cleanup never becomes due.
        runtime.pause();
        fixture.run_sql("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, n INT)");
        let db = connect(&fixture.url());
        let count_statements = || query_one::<(String, u32)>(&db, "SHOW STATUS LIKE 'Questions'").1;
        let before = count_statements();
        for id in 1..=10 {
            db.execute("INSERT INTO t (n) VALUES (?)", (id,))
                .wait()
                .unwrap();
            let row = db.one::<u8>("SELECT COALESCE(n, 0) FROM t WHERE id = ?", (id,));
            assert_eq!(row.wait().unwrap(), id);
        }
        assert_eq!(count_statements() - before, 21);
    });
}

#[test]
fn the_last_value_of_a_newly_created_sequence_does_not_reach_the_next_checkout() {
    run_on_exclusive_servers(|fixture| {
        if !fixture.server.is_mariadb {
            return;
        }
        // With a paused clock, the cached search for sequences never expires.
        let _runtime = wf_testkit::TestRuntime::paused(1);
        fixture.run_sql("CREATE TABLE t (id INT)");
        let db = connect(&fixture.create_account(""));
        let insert_and_begin = || {
            db.execute("INSERT INTO t VALUES ()", ()).wait().unwrap();
            db.begin().wait().unwrap()
        };
        insert_and_begin().commit().wait().unwrap();
        fixture.run_sql("CREATE SEQUENCE s; ALTER TABLE t MODIFY id INT DEFAULT NEXTVAL(s)");
        let mut transaction = insert_and_begin();
        let last_value = transaction.one::<Option<u64>>("SELECT LASTVAL(s)", ());
        assert_eq!(last_value.wait().unwrap(), None);
    });
}
