//! Connection strings as the manuals of other drivers write them.

use wf_proto_mysql::{Client, ClientOptions};
use wf_task::Task;

use crate::support::{query_one, run_on_both_servers, single_connection_settings};

/// The driver, its connection string, and the TLS mode that results.
const ACCEPTED: &[(&str, &str, &str)] = &[
    (
        "wf",
        " MySQL://u:secret@DB/shop?Charset=UTF8MB4\n",
        "Preferred",
    ),
    ("wf", "mysqls://u:secret@db/shop", "Verified"),
    (
        "wf",
        "mysqls://u:secret@db/shop?ssl_mode=preferred",
        "Verified",
    ),
    (
        "Connector/J",
        "jdbc:mysql://db:3306/shop?user=u&password=p@secret&sslMode=PREFERRED",
        "Preferred",
    ),
    (
        "Connector/J",
        "mysql://u:secret@db/shop?useSSL=false&allowPublicKeyRetrieval=true",
        "Disabled",
    ),
    (
        "Connector/J",
        "mysql://db/shop?useUnicode=true&characterEncoding=UTF-8&prepStmtCacheSize=250",
        "Preferred",
    ),
    (
        "Connector/J",
        "mysql://db/shop?connectionCollation=utf8mb4_bin&sslMode=VERIFY_IDENTITY",
        "Verified",
    ),
    ("Connector/J", "mysql://db/shop?useSSL=true", "Unverified"),
    (
        "Connector/J",
        "mysql://db/shop?useSSL=true&verifyServerCertificate=true",
        "Verified",
    ),
    (
        "Connector/J",
        "mysql://db/shop?useSSL=true&requireSSL=true&verifyServerCertificate=false",
        "Unverified",
    ),
    (
        "Connector/J",
        "mysql://db/shop?useSSL=false&verifyServerCertificate=false",
        "Disabled",
    ),
    (
        "MariaDB Connector/J",
        "jdbc:mariadb://db/shop?sslMode=disable",
        "Disabled",
    ),
    (
        "MariaDB Connector/J",
        "jdbc:mariadb://db/shop?sslMode=trust",
        "Unverified",
    ),
    (
        "MariaDB Connector/J",
        "jdbc:mariadb://db/shop?sslMode=verify-full",
        "Verified",
    ),
    (
        "MariaDB Connector/J",
        "jdbc:mariadb://db/shop?useSsl=true",
        "Verified",
    ),
    (
        "go-sql-driver",
        "u:se/cr?et@tcp(db:3306)/shop?charset=utf8mb4,utf8&tls=true",
        "Verified",
    ),
    (
        "go-sql-driver",
        "u@tcp(db)/shop?collation=utf8mb4_unicode_ci&tls=preferred",
        "Preferred",
    ),
    (
        "go-sql-driver",
        "mysql://u:secret@tcp(db:3306)/shop?tls=skip-verify",
        "Unverified",
    ),
    (
        "go-sql-driver",
        "tcp(db)/shop?tls=false&time_zone=%27%2B00%3A00%27",
        "Disabled",
    ),
    (
        "sqlx",
        "mysql://u:secret@db/shop?ssl-mode=required&statement-cache-capacity=10",
        "Verified",
    ),
    (
        "sqlx",
        "mariadb://u:secret@db/shop?charset=utf8mb4&timezone=%2B08:00",
        "Preferred",
    ),
    (
        "mysql_async",
        "mysql://u:secret@db/shop?require_ssl=true&stmt_cache_size=32",
        "Verified",
    ),
    (
        "mysql_async",
        "mysql://db/shop?require_ssl=true&verify_ca=false&verify_identity=false",
        "Unverified",
    ),
    (
        "SQLAlchemy",
        "mysql+pymysql://u:secret@db/shop?charset=utf8mb4&ssl_disabled=True",
        "Disabled",
    ),
    (
        "SQLAlchemy",
        "mariadb+pymysql://u:secret@db/shop?ssl_verify_cert=true",
        "Verified",
    ),
    (
        "node mysql2",
        "mysql://u:secret@db/shop?charset=UTF8MB4_GENERAL_CI&timezone=Z",
        "Preferred",
    ),
    (
        "node mysql2",
        r#"mysql://u:secret@db/shop?ssl={"rejectUnauthorized":true}"#,
        "Verified",
    ),
    (
        "node mysql2",
        r#"mysql://u:secret@db/shop?ssl={"rejectUnauthorized": false}"#,
        "Unverified",
    ),
];

#[test]
fn connection_strings_of_other_drivers_are_accepted() {
    for (driver, url, tls_mode) in ACCEPTED {
        let options: ClientOptions = url
            .parse()
            .unwrap_or_else(|error| panic!("{driver}: {url}: {error}"));
        let text = format!("{options:?}");
        let expected = format!(r#"db:3306", database: "shop", tls_mode: {tls_mode}"#);
        assert!(
            text.contains(&expected) && !text.contains("secret"),
            "{driver}: {url}: {text}"
        );
    }
}

#[test]
fn accounts_sockets_collations_and_time_zones_of_other_drivers_take_effect() {
    run_on_both_servers(|fixture| {
        fixture.create_account("");
        let (name, address, socket) = (
            &fixture.name,
            fixture.server.address,
            fixture.server.socket.display(),
        );
        let query = "collation=utf8mb4_unicode_ci&timezone=+08:00";
        for url in [
            format!("jdbc:mysql://{address}/{name}?user={name}&password=secret&{query}"),
            format!("{name}:secret@tcp({address})/{name}?{query}"),
            format!("{name}:secret@unix({socket})/{name}?{query}"),
            format!("mysql+pymysql://{name}:secret@/{name}?unix_socket={socket}&{query}"),
            format!("mysql://{name}:secret@localhost/{name}?socketPath={socket}&{query}"),
        ] {
            let db = Client::with_settings(&url, single_connection_settings()).unwrap();
            // The session is reset after this.
            db.execute("SET @x = 1", ()).wait().unwrap();
            let sql = "SELECT CONCAT_WS(' ', CURRENT_USER(), DATABASE(), @@collation_connection, @@time_zone)";
            assert_eq!(
                query_one::<String>(&db, sql),
                format!("{name}@% {name} utf8mb4_unicode_ci +08:00")
            );
        }
    });
}

#[test]
fn an_invalid_url_is_explained_without_its_password() {
    for (url, expected) in [
        ("mysql://u:se/cret@db/x", "%2F"),
        ("mysql://u:12/cret@db/x", "%2F"),
        ("mysql://u:12?cret@db/x", "%3F"),
        ("mysql://u:12?cret=1&user=x@db/x", "%3F"),
        ("mysql://u:12#cret@db/x", "%23"),
        ("mysql://u:s@e?cret@db/x", "%3F"),
        ("http://u:secret@db", "scheme"),
        ("mysql://u:secret@db?sslmode=sometimes", "preferred"),
        ("mysqls://u:secret@db?sslmode=disabled", "conflict"),
        ("mysqls://u:secret@db?useSSL=false", "conflict"),
        ("mysqls://u:secret@db?tls=skip-verify", "conflict"),
        (
            "mysql://u:secret@db?ssl_mode=disabled&ssl_ca=ca.pem",
            "conflict",
        ),
        (
            "mysql://u:secret@db?ssl_ca=ca.pem&ssl_mode=disabled",
            "conflict",
        ),
        (
            "mysql://u:secret@db?sslmode=disabled&sslmode=required",
            "conflict",
        ),
        ("mysql://u:secret@db?ssl_cert=client.pem", "ssl_key"),
        ("mysql://u:secret@db?charset=latin1", "utf8mb4"),
        ("mysql://u:secret@db?collation=latin1_bin", "utf8mb4"),
        (
            "mysql://u:secret@db?collation=utf8mb4_bin,autocommit=0",
            "utf8mb4",
        ),
        ("mysql://u:secret@db?timezone=a',sql_mode='", "time zone"),
        ("mysql://u:secret@db?pool=1", "`pool`"),
        ("mysql://u:secret@db?autoReconnect=true", "statement_cache"),
        ("u:secret@tcp(db)/x?parseTime=true", "ssl_mode"),
    ] {
        let error = Client::new(url).unwrap_err().to_string();
        assert!(
            error.contains(expected) && !error.contains("cret"),
            "{url}: {error}"
        );
    }
}
