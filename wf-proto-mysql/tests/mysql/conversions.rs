//! Computed `BIT` values, JSON documents, and fields that serde buffers.

use serde::Deserialize;
use serde_json::json;
use wf_proto_mysql::{Date, ValueError};
use wf_task::Task;

use crate::support::{assert_message_contains, query_one, run_on_both_servers};

#[test]
fn a_computed_bit_value_is_exact_or_an_error() {
    run_on_both_servers(|fixture| {
        fixture.run_sql("CREATE TABLE t (m BIT(16), narrow BIT(8), flag BIT(1), wide BIT(64))");
        // 53 is the byte of the digit 5, and 12594 the two bytes of "12".
        for number in [0u64, 5, 12, 53, 300, 12594, 65535] {
            let (narrow, flag, wide) = (number % 256, number % 2, u64::MAX - number);
            fixture.run_sql(&format!(
                "DELETE FROM t; INSERT INTO t VALUES ({number}, {narrow}, {flag}, {wide})"
            ));
            for (expression, expected, may_be_ambiguous) in [
                ("m", number, false),
                ("narrow", narrow, false),
                ("COALESCE(m, m)", number, number < 100),
                ("COALESCE(wide, wide)", wide, false),
                ("MAX(flag)", flag, false),
                ("MAX(m)", number, true),
                ("IF(flag < 2, m, m)", number, true),
                ("IF(flag < 2, narrow, m)", narrow, true),
                ("(SELECT m FROM t)", number, true),
            ] {
                let sql = format!("SELECT {expression} AS bits FROM t");
                for query in [
                    fixture.db.query(&sql, ()),
                    fixture.db.query(&sql, ()).prepared(),
                ] {
                    match query.one::<u64>().wait() {
                        Ok(actual) => assert_eq!(actual, expected, "{sql}"),
                        Err(error) => {
                            assert!(may_be_ambiguous, "{sql} for {number}: {error}");
                            assert_message_contains(&error, "`bits`");
                            assert_message_contains(&error, "CAST");
                        }
                    }
                }
            }
        }
        assert_eq!(
            query_one::<Vec<u8>>(&fixture.db, "SELECT COALESCE(m, m) FROM t"),
            [255, 255]
        );
    });
}

#[derive(Debug, PartialEq, Deserialize)]
struct Profile {
    tags: Vec<String>,
    score: f64,
}

#[test]
fn a_json_column_is_parsed_unless_it_is_read_as_text() {
    #[derive(Deserialize)]
    struct User {
        doc: Profile,
    }
    run_on_both_servers(|fixture| {
        const TEXT: &str = r#"{"tags": ["a"], "score": 1.5}"#;
        fixture.run_sql(&format!(
            "CREATE TABLE t (doc JSON, plain TEXT); INSERT INTO t VALUES ('{TEXT}', '[1]')"
        ));
        let profile = Profile {
            tags: vec!["a".into()],
            score: 1.5,
        };
        let sql = "SELECT doc, plain, JSON_ARRAY(1, 300) AS list, JSON_EXTRACT('[true]', '$[0]') AS yes FROM t";
        for query in [
            fixture.db.query(sql, ()),
            fixture.db.query(sql, ()).prepared(),
        ] {
            let sets = query.wait().unwrap();
            let row = sets[0].rows().next().unwrap();
            assert_eq!(row.get("doc"), Ok(json!({"tags": ["a"], "score": 1.5})));
            assert_eq!(row.get("plain"), Ok(json!("[1]")));
            assert_eq!(row.get("list"), Ok(vec![1, 300]));
            assert_eq!(row.get("list"), Ok((1, 300)));
            assert_eq!(row.get("yes"), Ok(true));
            assert_eq!(row.get("doc"), Ok(TEXT));
            assert_eq!(row.get("doc"), Ok(Vec::from(TEXT)));
            assert_eq!(row.decode::<User>().unwrap().doc, profile);
            assert_eq!(
                row.get::<Profile>("list").unwrap_err().column(),
                Some("list")
            );
        }
        assert_eq!(
            query_one::<Profile>(&fixture.db, "SELECT doc FROM t"),
            profile
        );
        assert_eq!(
            query_one::<User>(&fixture.db, "SELECT doc FROM t").doc,
            profile
        );
    });
}

#[test]
fn flattened_fields_convert_as_direct_ones_do() {
    #[derive(Debug, PartialEq, Deserialize)]
    enum Role {
        Admin,
    }
    #[derive(Debug, PartialEq, Deserialize)]
    struct Fields {
        count: u8,
        active: bool,
        optional: Option<bool>,
        price: f64,
        ratio: f32,
        label: String,
        raw: Vec<u8>,
        role: Role,
        day: Date,
        text: String,
        doc: Profile,
    }
    #[derive(Debug, Deserialize)]
    struct Outer {
        #[serde(flatten)]
        fields: Fields,
    }
    const COLUMNS: [(&str, &str, &str); 11] = [
        ("count", "1", "300"),
        ("active", "TRUE", "NULL"),
        ("optional", "NULLIF(n, 0)", "2"),
        ("price", "1.50", "9007199254740993"),
        ("ratio", "0.5e0", "0.1e0"),
        ("label", "7", "x'ff'"),
        ("raw", "x'00ff'", "1"),
        ("role", "'Admin'", "'Guest'"),
        ("day", "DATE '2024-01-02'", "'soon'"),
        ("text", "JSON_ARRAY(1)", "NULL"),
        (
            "doc",
            "JSON_OBJECT('tags', JSON_ARRAY(), 'score', 2)",
            "JSON_ARRAY(1)",
        ),
    ];
    run_on_both_servers(|fixture| {
        let build_sql = |invalid_column: &str| {
            let columns = COLUMNS.map(|(name, valid, invalid)| {
                format!(
                    "{} AS `{name}`",
                    if name == invalid_column {
                        invalid
                    } else {
                        valid
                    }
                )
            });
            format!(
                "SELECT {} FROM (SELECT 0 n UNION SELECT 1) t",
                columns.join(", ")
            )
        };
        let expected: Vec<Fields> = fixture.db.all(build_sql(""), ()).wait().unwrap();
        let flattened: Vec<Outer> = fixture.db.all(build_sql(""), ()).wait().unwrap();
        assert_eq!(
            Vec::from_iter(flattened.into_iter().map(|row| row.fields)),
            expected
        );
        for (name, ..) in COLUMNS {
            let error = fixture
                .db
                .all::<Outer>(build_sql(name), ())
                .wait()
                .expect_err(name);
            assert_eq!(
                error.find::<ValueError>().unwrap().column(),
                Some(name),
                "{error}"
            );
        }
    });
}
