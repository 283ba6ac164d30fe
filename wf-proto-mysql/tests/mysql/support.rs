//! The two real servers, each started once, and small helpers.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};

use wf_comm::ClientSettings;
use wf_poller::Error;
use wf_proto_mysql::{Client, ServerError};
use wf_task::Task;
use wf_testkit::mysql::Database;
use wf_testkit::tls::Certificate;

/// A certificate for 127.0.0.1, and its key.
pub(crate) static CERTIFICATE: LazyLock<Certificate> =
    LazyLock::new(|| Certificate::self_signed(&["127.0.0.1"]));

fn build_server_options(directory: &Path) -> Vec<String> {
    let write_option_file = |option: &str, name: &str, text: &str| {
        std::fs::write(directory.join(name), text).unwrap();
        format!("--{option}={}", directory.join(name).display())
    };
    vec![
        write_option_file("ssl-cert", "cert.pem", &CERTIFICATE.chain_pem),
        write_option_file("ssl-key", "key.pem", &CERTIFICATE.key_pem),
        "--max-allowed-packet=128M".into(),
        "--local-infile=1".into(),
        // A reset restores this character set, and the client must override it.
        "--character-set-server=latin1".into(),
    ]
}

pub(crate) fn get_mariadb() -> Option<&'static Database> {
    static SERVER: OnceLock<Option<Database>> = OnceLock::new();
    SERVER
        .get_or_init(|| Database::mariadb(build_server_options))
        .as_ref()
}

pub(crate) fn get_mysql() -> Option<&'static Database> {
    static SERVER: OnceLock<Option<Database>> = OnceLock::new();
    SERVER
        .get_or_init(|| Database::mysql(build_server_options))
        .as_ref()
}

/// Runs `test` on a second MariaDB and MySQL with stock settings, while no other test uses them.
/// It is for what affects every session of a server: global variables, sequences and the login cache.
pub(crate) fn run_on_exclusive_servers(test: impl Fn(Fixture)) {
    static SERVERS: LazyLock<[Option<Database>; 2]> = LazyLock::new(|| {
        [
            Database::mariadb(|_| Vec::new()),
            Database::mysql(|_| Vec::new()),
        ]
    });
    static LOCK: Mutex<()> = Mutex::new(());
    let _guard = LOCK.lock().unwrap_or_else(PoisonError::into_inner);
    for server in SERVERS.iter().flatten() {
        println!("is_mariadb: {}", server.is_mariadb);
        let fixture = Fixture::new(server);
        fixture.run_sql("SET GLOBAL init_connect = ''");
        test(fixture);
    }
}

/// An empty database on a real server.
pub(crate) struct Fixture {
    pub(crate) server: &'static Database,
    pub(crate) name: String,
    /// A client with one connection, so that each query reuses the previous session.
    pub(crate) db: Client,
    /// A second client, for setup and observation.
    pub(crate) admin: Client,
}

impl Fixture {
    pub(crate) fn new(server: &'static Database) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("test{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let url = format!("mysql://root@{}", server.address);
        let create_sql = format!("CREATE DATABASE {name} CHARACTER SET utf8mb4");
        Client::new(&url)
            .unwrap()
            .execute(create_sql, ())
            .wait()
            .unwrap();
        let url = format!("{url}/{name}");
        let (db, admin) = (
            Client::with_settings(&url, single_connection_settings()).unwrap(),
            Client::new(&url).unwrap(),
        );
        Self {
            server,
            name,
            db,
            admin,
        }
    }

    pub(crate) fn url(&self) -> String {
        format!("mysql://root@{}/{}", self.server.address, self.name)
    }

    /// Creates an account with privileges on this database only, and returns its URL.
    pub(crate) fn create_account(&self, options: &str) -> String {
        let name = &self.name;
        self.run_sql(&format!(
            "CREATE USER {name}@'%' IDENTIFIED BY 'secret' {options}; GRANT ALL ON {name}.* TO {name}@'%'"
        ));
        format!("mysql://{name}:secret@{}/{name}", self.server.address)
    }

    #[track_caller]
    pub(crate) fn run_sql(&self, sql: &str) {
        self.admin.query(sql, ()).multi().wait().unwrap();
    }
}

pub(crate) fn single_connection_settings() -> ClientSettings {
    ClientSettings {
        max_connections: 1,
        ..ClientSettings::default()
    }
}

pub(crate) fn run_on_both_servers(test: impl Fn(Fixture)) {
    for server in [get_mariadb, get_mysql]
        .into_iter()
        .filter_map(|start| start())
    {
        println!(
            "on {}",
            if server.is_mariadb {
                "MariaDB"
            } else {
                "MySQL"
            }
        );
        test(Fixture::new(server));
    }
}

#[track_caller]
pub(crate) fn query_one<T: serde::de::DeserializeOwned>(db: &Client, sql: &str) -> T {
    db.one(sql, ()).wait().unwrap()
}

#[track_caller]
pub(crate) fn get_error_code(error: Error) -> u16 {
    match error.find::<ServerError>() {
        Some(server_error) => server_error.code,
        None => panic!("not a server's error: {error}"),
    }
}

#[track_caller]
pub(crate) fn assert_message_contains(error: impl std::fmt::Display, expected: &str) {
    assert!(error.to_string().contains(expected), "{error}");
}

/// Returns a query for the numbers below ten to the power of `digits`.
pub(crate) fn build_numbers_query(digits: u32) -> String {
    let digit_rows: Vec<_> = (0..10)
        .map(|digit| format!("SELECT {digit} AS d"))
        .collect();
    let terms: Vec<_> = (0..digits)
        .map(|index| format!("t{index}.d * {}", 10u64.pow(index)))
        .collect();
    let tables: Vec<_> = (0..digits)
        .map(|index| format!("({}) t{index}", digit_rows.join(" UNION ")))
        .collect();
    // Without the hint, MySQL builds a hash table of most of the join before it sends a row.
    format!(
        "SELECT /*+ NO_BNL() */ {} AS n, 'some text to fill the row' FROM {}",
        terms.join(" + "),
        tables.join(", ")
    )
}
