//! Transactions that the server ends, or that are cancelled while they hold locks.

use std::time::Duration;

use wf_comm::{ClientSettings, ErrorKind};
use wf_proto_mysql::{Client, ClientError};
use wf_task::Task;
use wf_testkit::{poll_once, wait_until};

use crate::support::{
    assert_message_contains, query_one, run_on_both_servers, single_connection_settings,
};

#[test]
fn rollback_reports_that_a_statement_committed_earlier_writes() {
    run_on_both_servers(|fixture| {
        fixture.run_sql("CREATE TABLE t (n INT)");
        fixture.run_sql(
            "CREATE PROCEDURE restart_it() BEGIN START TRANSACTION; INSERT INTO t VALUES (0); END",
        );
        fixture.run_sql(
            "CREATE PROCEDURE fail_it() BEGIN START TRANSACTION; SIGNAL SQLSTATE '45000'; END",
        );
        fixture.run_sql("CREATE PROCEDURE chain_it() BEGIN SET autocommit = 0; COMMIT; INSERT INTO t VALUES (0); END");
        for sql in [
            "CALL restart_it()",
            "CALL fail_it()",
            "CALL chain_it()",
            "BEGIN",
            "COMMIT AND CHAIN",
            "CREATE TABLE IF NOT EXISTS u (n INT)",
            "DROP TABLE absent",
        ] {
            fixture.run_sql("DELETE FROM t");
            let mut transaction = fixture.db.begin().wait().unwrap();
            transaction
                .execute("INSERT INTO t VALUES (1)", ())
                .wait()
                .unwrap();
            let _ = transaction.execute(sql, ()).wait();
            let rollback = transaction.rollback().wait();
            assert_message_contains(rollback.expect_err(sql), "were committed");
            let rows = fixture.db.all::<u8>("SELECT n FROM t", ()).wait();
            assert_eq!(rows.unwrap(), [1], "after {sql}");
        }
        let mut transaction = fixture.db.begin().wait().unwrap();
        transaction.execute("CALL restart_it()", ()).wait().unwrap();
        let error = transaction.commit().wait().unwrap_err();
        assert_eq!(error.find(), Some(&ClientError::TransactionEnded));
    });
}

#[test]
fn rollback_succeeds_after_statements_that_commit_nothing() {
    run_on_both_servers(|fixture| {
        fixture.run_sql("CREATE TABLE t (n INT); CREATE PROCEDURE p() INSERT INTO t VALUES (2)");
        for statements in [
            &["CALL p()", "SAVEPOINT a", "ROLLBACK TO a", "CALL p()"][..],
            &["CREATE TEMPORARY TABLE u (n INT)", "CALL p()", "SET @x = 1"],
            &[
                "CALL absent()",
                "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
            ],
            &["ROLLBACK"],
        ] {
            let mut connection = fixture.db.pin().wait().unwrap();
            let isolation = "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE";
            connection.execute(isolation, ()).wait().unwrap();
            let mut transaction = connection.begin().wait().unwrap();
            transaction
                .execute("INSERT INTO t VALUES (1)", ())
                .wait()
                .unwrap();
            for sql in statements {
                let result = transaction.execute(sql, ()).wait();
                assert_eq!(result.is_err(), sql.contains("absent"), "{sql}");
            }
            transaction.rollback().wait().unwrap();
            assert_eq!(query_one::<u8>(&fixture.db, "SELECT COUNT(*) FROM t"), 0);
        }
    });
}

#[test]
fn a_transaction_that_times_out_on_a_row_lock_releases_its_locks_without_draining() {
    run_on_both_servers(|fixture| {
        const UPDATE: &str = "UPDATE t SET n = n + 1 WHERE id = ?";
        fixture.run_sql(
            "CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 0), (2, 0)",
        );
        let settings = ClientSettings {
            drain_timeout: Duration::from_secs(3600),
            ..single_connection_settings()
        };
        let db = Client::with_settings(fixture.url(), settings).unwrap();
        let mut blocker = fixture.admin.begin().wait().unwrap();
        blocker.execute(UPDATE, (2,)).wait().unwrap();
        let mut transaction = db.begin().wait().unwrap();
        transaction.execute(UPDATE, (1,)).wait().unwrap();
        let blocked = transaction
            .execute(UPDATE, (2,))
            .timeout(Duration::from_millis(500));
        assert_eq!(blocked.wait().unwrap_err().kind(), ErrorKind::TimedOut);

        // The server would end the lock wait only after 50 s.
        let update = fixture
            .db
            .execute(UPDATE, (1,))
            .timeout(Duration::from_secs(20));
        update.wait().unwrap();
        transaction.commit().wait().unwrap_err();
        assert_eq!(
            query_one::<u8>(&fixture.db, "SELECT n FROM t WHERE id = 1"),
            1
        );
    });
}

#[test]
fn rollback_fails_after_a_procedure_that_commits_and_then_deadlocks() {
    run_on_both_servers(|fixture| {
        fixture.run_sql(
            "CREATE TABLE t (id INT PRIMARY KEY, n INT); CREATE TABLE audit (n INT);
             INSERT INTO t VALUES (1, 0), (2, 0);
             CREATE PROCEDURE p() BEGIN
             START TRANSACTION; UPDATE t SET n = 1 WHERE id = 1; UPDATE t SET n = 1 WHERE id = 2; END",
        );
        // The server rolls back the transaction that has written fewer rows.
        let mut blocker = fixture.admin.begin().wait().unwrap();
        let writes = "UPDATE t SET n = 2 WHERE id = 2; INSERT INTO audit VALUES (0), (0), (0), (0), (0), (0)";
        blocker.query(writes, ()).multi().wait().unwrap();
        let mut transaction = fixture.db.begin().wait().unwrap();
        let insert = transaction.execute("INSERT INTO audit VALUES (1)", ());
        insert.wait().unwrap();
        let call = poll_once(transaction.execute("CALL p()", ()));
        wait_until("the procedure waits for the second row", || {
            let sql = "SELECT COUNT(*) FROM information_schema.processlist
                       WHERE db = DATABASE() AND info = 'UPDATE t SET n = 1 WHERE id = 2'";
            query_one(&fixture.admin, sql)
        });
        let update = blocker.execute("UPDATE t SET n = 2 WHERE id = 1", ());
        update.wait().unwrap();
        assert_message_contains(call.wait().unwrap_err(), "1213");
        blocker.rollback().wait().unwrap();

        let rollback = transaction.rollback().wait();
        assert_eq!(query_one::<u8>(&fixture.db, "SELECT n FROM audit"), 1);
        assert_message_contains(rollback.unwrap_err(), "may have been committed");
    });
}
