//! Every column type at its extremes, and conversions that would lose data.

use wf_proto_mysql::{Date, DateTime, Time, Value, ValueError};
use wf_task::Task;

use crate::support::{assert_message_contains, query_one, run_on_both_servers};

const NINES: &str = "99999999999999999999999999999999999.999999999999999999999999999999";

/// A type, and literals for its minimum and maximum values.
const TYPES: &[(&str, &str, &str)] = &[
    ("TINYINT", "-128", "127"),
    ("TINYINT UNSIGNED", "0", "255"),
    ("SMALLINT", "-32768", "32767"),
    ("SMALLINT UNSIGNED", "0", "65535"),
    ("MEDIUMINT", "-8388608", "8388607"),
    ("MEDIUMINT UNSIGNED", "0", "16777215"),
    ("INT", "-2147483648", "2147483647"),
    ("INT UNSIGNED", "0", "4294967295"),
    ("BIGINT", "-9223372036854775808", "9223372036854775807"),
    ("BIGINT UNSIGNED", "0", "18446744073709551615"),
    ("FLOAT", "-3.40282e38", "1.1755e-38"),
    (
        "DOUBLE",
        "-1.7976931348623157e308",
        "2.2250738585072014e-308",
    ),
    ("DECIMAL(65,30)", "-0.000000000000000000000000000001", NINES),
    ("DATE", "'0000-00-00'", "'9999-12-31'"),
    (
        "DATETIME(6)",
        "'1000-01-01 00:00:00'",
        "'9999-12-31 23:59:59.999999'",
    ),
    ("DATETIME", "'0000-00-00 00:00:00'", "'2024-02-29 00:00:00'"),
    (
        "TIMESTAMP(3) NULL",
        "'1970-01-01 00:00:01'",
        "'2038-01-19 03:14:07.999'",
    ),
    ("TIME(6)", "'-838:59:59'", "'-00:00:00.000001'"),
    ("TIME", "'00:00:00'", "'838:59:59'"),
    ("YEAR", "1901", "2155"),
    ("BIT(1)", "0", "1"),
    ("BIT(64)", "1", "x'ffffffffffffffff'"),
    ("CHAR(4)", "''", "'é€😀z'"),
    ("VARCHAR(300)", "'NULL'", "REPEAT('😀', 300)"),
    ("VARCHAR(9) CHARACTER SET latin1", "''", "'é'"),
    ("BINARY(3)", "''", "x'fffbfe'"),
    ("VARBINARY(300)", "''", "REPEAT(x'fb', 251)"),
    ("TINYBLOB", "''", "REPEAT(x'ff', 255)"),
    ("BLOB", "''", "REPEAT(x'fe', 65535)"),
    ("MEDIUMBLOB", "x'00'", "REPEAT(x'80', 65536)"),
    ("LONGTEXT", "'a\\\\b''c\"'", "REPEAT('é', 70000)"),
    ("ENUM('a','é')", "'a'", "'é'"),
    ("SET('a','b')", "''", "'a,b'"),
    ("JSON", "'null'", "'{\"k\": [1, \"😀\"]}'"),
    ("GEOMETRY", "POINT(0, 0)", "POINT(-1.5, 1e300)"),
];

fn format_value(value: &Value<'_>, decimals: u8) -> Vec<u8> {
    value
        .as_bytes()
        .map_or_else(|| format!("{value:.*}", decimals.into()).into(), Vec::from)
}

#[test]
fn every_type_at_its_extremes_agrees_with_the_servers_own_client() {
    run_on_both_servers(|fixture| {
        let mut types = TYPES.to_vec();
        types.push(if fixture.server.is_mariadb {
            (
                "UUID",
                "'00000000-0000-0000-0000-000000000000'",
                "'123e4567-e89b-12d3-a456-426655440000'",
            )
        } else {
            (
                "VECTOR(2)",
                "STRING_TO_VECTOR('[0,0]')",
                "STRING_TO_VECTOR('[-1.5,3e38]')",
            )
        });
        let join_columns = |item: &dyn Fn(usize) -> String| {
            (0..types.len()).map(item).collect::<Vec<_>>().join(",")
        };
        let session = "SET sql_mode = 'STRICT_ALL_TABLES', time_zone = '+00:00'";
        let run_reference_client = |sql: String| {
            let sql = format!("{session}; {sql}");
            let output = fixture
                .server
                .client()
                .unwrap()
                .args(["--raw", &fixture.name, "-e", &sql])
                .output()
                .unwrap();
            assert!(
                output.status.success(),
                "{}",
                String::from_utf8_lossy(&output.stderr)
            );
            output.stdout
        };
        run_reference_client(format!(
            "CREATE TABLE given ({}); CREATE TABLE copied LIKE given; INSERT INTO given VALUES ({}), ({}), ({})",
            join_columns(&|index| format!("c{index} {}", types[index].0)),
            join_columns(&|index| types[index].1.into()),
            join_columns(&|index| types[index].2.into()),
            join_columns(&|_| "NULL".into()),
        ));
        let expected = run_reference_client("SELECT * FROM given".into());

        let mut db = fixture.db.pin().wait().unwrap();
        db.execute(session, ()).wait().unwrap();
        let text = db.query("SELECT * FROM given", ()).wait().unwrap();
        let binary = db
            .query("SELECT * FROM given", ())
            .prepared()
            .wait()
            .unwrap();
        for set in [&text[0], &binary[0]] {
            let mut rest = &expected[..];
            for row in set.rows() {
                for (index, value) in row.values().unwrap().iter().enumerate() {
                    let actual = format_value(value, set.columns()[index].decimals);
                    let reference = rest.split_off(..=actual.len()).unwrap();
                    assert!(
                        reference.starts_with(&actual)
                            && b"\t\n".contains(&reference[actual.len()]),
                        "{}: {value:.40}",
                        types[index].0
                    );
                }
                let insert = format!(
                    "INSERT INTO copied VALUES ({})",
                    join_columns(&|_| "?".into())
                );
                db.execute(insert, row.values().unwrap()).wait().unwrap();
            }
            assert!(rest.is_empty());
            assert!(
                run_reference_client("SELECT * FROM copied; DELETE FROM copied".into()) == expected
            );
        }
    });
}

#[test]
fn a_conversion_that_would_lose_data_names_its_column() {
    run_on_both_servers(|fixture| {
        fixture.run_sql(
            "CREATE TABLE t (bits BIT(12), tenth FLOAT); INSERT INTO t VALUES (2049, 0.1)",
        );
        let sql = "SELECT 300 AS wide, -1 AS negative, 1.50 AS half, 2.00 AS whole, NULL AS nothing, 0.1e0 AS fine,
            9007199254740993 AS odd, x'ff' AS raw, TIMESTAMP '2024-01-02 03:04:05.5' AS moment,
            DATE '2024-01-02' AS day, TIME '-100:00:01' AS span, bits, tenth FROM t";
        for query in [
            fixture.db.query(sql, ()),
            fixture.db.query(sql, ()).prepared(),
        ] {
            let sets = query.wait().unwrap();
            let row = sets[0].rows().next().unwrap();
            let assert_column =
                |column, error: ValueError| assert_eq!(error.column(), Some(column), "{error}");
            assert_column("wide", row.get::<u8>("wide").unwrap_err());
            assert_column("wide", row.get::<bool>(0).unwrap_err());
            assert_column("negative", row.get::<u64>("negative").unwrap_err());
            assert_column("half", row.get::<i64>("half").unwrap_err());
            assert_column("nothing", row.get::<String>("nothing").unwrap_err());
            assert_column("fine", row.get::<f32>("fine").unwrap_err());
            assert_column("odd", row.get::<f64>("odd").unwrap_err());
            assert_column("raw", row.get::<String>("raw").unwrap_err());
            assert_column("moment", row.get::<Date>("moment").unwrap_err());
            assert_message_contains(row.get::<u8>("absent").unwrap_err(), "no column \"absent\"");
            assert_message_contains(row.decode::<(u16, i8)>().unwrap_err(), "13 columns");

            assert_eq!(
                (row.get("WIDE"), row.get("half"), row.get("whole")),
                (Ok(300u16), Ok(1.5f64), Ok(2u8))
            );
            assert_eq!(
                (row.get("half"), row.get("nothing"), row.get("raw")),
                (Ok("1.50"), Ok(None::<u8>), Ok(vec![255u8]))
            );
            assert_eq!(
                (row.get("bits"), row.get("tenth")),
                (Ok(2049u16), Ok(0.1f32))
            );
            assert_eq!(
                row.get::<DateTime>("moment"),
                "2024-01-02T03:04:05.5".parse()
            );
            assert_eq!(row.get::<DateTime>("day"), "2024-01-02".parse());
            assert_eq!(row.get::<Time>("span"), "-100:00:01".parse());
        }
    });
}

#[test]
fn rows_decode_to_structs_tuples_and_plain_values() {
    #[derive(Debug, PartialEq, serde::Deserialize)]
    enum Role {
        Admin,
    }
    #[derive(Debug, PartialEq, serde::Deserialize)]
    struct User {
        name: String,
        id: u32,
        role: Role,
        mail: Option<String>,
    }
    run_on_both_servers(|fixture| {
        let user = fixture.db.one::<User>(
            "SELECT ? AS id, 'x' AS unused, ? AS name, 'Admin' AS role, ? AS mail",
            (7, "Ada", None::<&str>),
        );
        assert_eq!(
            user.wait().unwrap(),
            User {
                id: 7,
                name: "Ada".into(),
                role: Role::Admin,
                mail: None
            }
        );
        assert_message_contains(
            fixture
                .db
                .one::<User>("SELECT 1 AS id", ())
                .wait()
                .unwrap_err(),
            "missing field `name`",
        );
        assert_eq!(
            query_one::<(bool, char)>(&fixture.db, "SELECT 1, 'é'"),
            (true, 'é')
        );
        assert_eq!(
            query_one::<Vec<u8>>(&fixture.db, "SELECT x'00ff'"),
            [0, 255]
        );
    });
}

#[test]
fn a_single_column_converts_to_its_bytes_and_a_large_integer_only_to_an_equal_float() {
    run_on_both_servers(|fixture| {
        let db = &fixture.db;
        let text = "SELECT '123'";
        assert_eq!(db.one::<Vec<u8>>(text, ()).wait().unwrap(), b"123");
        assert_eq!(db.one::<Vec<String>>(text, ()).wait().unwrap(), ["123"]);
        let bytes = "SELECT x'00ff10'";
        assert_eq!(db.one::<[u8; 3]>(bytes, ()).wait().unwrap(), [0, 255, 16]);
        db.one::<[u8; 2]>(bytes, ()).wait().unwrap_err();

        let read_float = |number: u64| db.one::<f64>(format!("SELECT {number}"), ()).wait().ok();
        assert_eq!(read_float(1 << 60), Some((1u64 << 60) as f64));
        assert_eq!(read_float(1_152_921_504_606_847_000), None);
    });
}
