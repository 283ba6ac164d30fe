//! Tests of the sqlx example against a temporary PostgreSQL server, and of sqlx against an
//! unresponsive server.

use std::fs;
use std::io::Read;
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use sqlx::{Connection, PgConnection};
use tempfile::TempDir;
use wf::Task;
use wf::http::{Client, Status};
use wf_testkit::{Process, allocate_address, find_example, wait_until};

/// The UID and GID of the server when the test runs as root, which PostgreSQL does not allow.
const NOBODY_ID: u32 = 65534;

struct Postgres {
    process: Process,
    url: String,
    _directory: TempDir,
}

/// Returns the directory of the server executables. Debian installs them in a per-version directory
/// outside `PATH`.
fn find_bin_directory() -> Option<PathBuf> {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten();
    let directories = versions.flatten().map(|version| version.path().join("bin"));
    directories
        .filter(|bin| bin.join("initdb").is_file())
        .max()
        .or_else(|| {
            let initdb = wf_testkit::find_program("initdb")?;
            Some(Path::new(initdb.get_program()).parent()?.into())
        })
}

impl Postgres {
    fn start() -> Option<Self> {
        let (bin_directory, directory) = (find_bin_directory()?, tempfile::tempdir().unwrap());
        let is_root = directory.path().metadata().unwrap().uid() == 0;
        if is_root {
            chown(&directory, Some(NOBODY_ID), Some(NOBODY_ID)).unwrap();
        }
        let create_command = |name| {
            let mut command = Command::new(bin_directory.join(name));
            command
                .env_clear()
                .current_dir(&directory)
                .args(["-D", "data"]);
            if is_root {
                command.uid(NOBODY_ID).gid(NOBODY_ID);
            }
            command
        };
        let initdb_output = create_command("initdb")
            .args(["--username=app", "--auth=trust", "--no-sync"])
            .output();
        let initdb_output = initdb_output.unwrap();
        let stderr_text = String::from_utf8_lossy(&initdb_output.stderr);
        assert!(
            initdb_output.status.success(),
            "initdb failed: {stderr_text}"
        );

        let address = allocate_address();
        let mut server = create_command("postgres");
        server.args([
            "-F",
            "-h",
            "127.0.0.1",
            "-k",
            "",
            "-p",
            &address.port().to_string(),
        ]);
        let server = Self {
            process: Process::spawn_server(server.stderr(Stdio::null()), address),
            url: format!("postgres://app@{address}/postgres?sslmode=disable"),
            _directory: directory,
        };
        wait_until("PostgreSQL accepts queries", || {
            server.count_sleeping_queries().is_ok()
        });
        Some(server)
    }

    /// Returns the number of queries that are executing `pg_sleep`.
    fn count_sleeping_queries(&self) -> sqlx::Result<i64> {
        let url = self.url.clone();
        let count = wf::tokio::run(async move {
            sqlx::query_scalar("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'")
                .fetch_one(&mut PgConnection::connect(&url).await?)
                .await
        });
        count.wait().unwrap()
    }

    /// Starts the example with `--deadline` set to `deadline`, and returns its process and URL.
    fn start_example(&self, deadline: &str) -> (Process, String) {
        let (mut command, address) = (find_example("sqlx_handler"), allocate_address());
        command.args([
            &self.url,
            "--deadline",
            deadline,
            "--listen",
            &address.to_string(),
        ]);
        (
            Process::spawn_server(&mut command, address),
            format!("http://{address}"),
        )
    }
}

impl Drop for Postgres {
    /// Sends SIGQUIT, because SIGKILL would leak the server's child processes and shared memory.
    fn drop(&mut self) {
        self.process.send_signal("QUIT");
        let _ = self.process.0.wait();
    }
}

#[test]
fn handler_queries_through_sqlx_and_its_deadline_cancels_the_query() {
    let Some(postgres) = Postgres::start() else {
        return;
    };
    let client = Client::new();
    let (_long_deadline_server, url) = postgres.start_example("60000");
    let response = client.get(format!("{url}/0")).text().wait();
    assert_eq!(response.unwrap(), "app slept");

    // Retry, because under CPU load the deadline may expire before the query starts or is observed.
    let (_short_deadline_server, url) = postgres.start_example("300");
    wait_until("a query is observed in pg_sleep", || {
        let request = wf::spawn(client.get(format!("{url}/3600")).into_future());
        let was_observed = (0..10).any(|_| postgres.count_sleeping_queries().unwrap() > 0);
        assert_eq!(
            request.wait().unwrap().unwrap().status,
            Status::GATEWAY_TIMEOUT
        );
        was_observed
    });
    wait_until("the query is cancelled", || {
        postgres.count_sleeping_queries().unwrap() == 0
    });
}

#[test]
fn sqlx_connects_through_the_bridge_and_disconnects_when_dropped() {
    let unresponsive_listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!(
        "postgres://app@{}/db?sslmode=disable",
        unresponsive_listener.local_addr().unwrap()
    );
    let login = wf::spawn(wf::tokio::run(async move {
        PgConnection::connect(&url).await.map(drop)
    }));
    let (mut stream, mut startup) = (unresponsive_listener.accept().unwrap().0, [0; 8]);
    stream.read_exact(&mut startup).unwrap();
    assert_eq!(startup[4..6], [0, 3], "the protocol's major version");
    login.abort();
    stream.read_to_end(&mut Vec::new()).unwrap();
}
