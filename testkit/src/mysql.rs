//! Real MariaDB and MySQL servers, each with its own port and temporary data.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use crate::{allocate_address, find_program, report_missing, wait_until};

/// Runs the server until stdin closes, which happens however the test ends. Each input line kills
/// or restarts the server, and is acknowledged with an output line.
const SUPERVISOR_SCRIPT: &str = r#"directory=$1; shift
trap '' INT TERM PIPE
while :; do
  : >"$directory/log"
  "$@" </dev/null >>"$directory/log" 2>&1 &
  echo
  read -r _; more=$?
  kill -9 $!; wait
  [ $more = 0 ] && echo && read -r _ || break
done
rm -rf "$directory""#;

const LOW_RESOURCE_OPTIONS: [&str; 5] = [
    "--innodb-buffer-pool-size=64M",
    "--innodb-doublewrite=0",
    "--innodb-flush-log-at-trx-commit=0",
    "--performance-schema=OFF",
    "--skip-log-bin",
];

/// A running server, on which `root` has no password. It is killed when this value is dropped or
/// the process exits.
#[derive(Debug)]
pub struct Database {
    /// The listening address.
    pub address: SocketAddr,
    /// The path of the Unix socket.
    pub socket: PathBuf,
    /// Whether the server is MariaDB.
    pub is_mariadb: bool,
    directory: PathBuf,
    supervisor: Child,
    is_running: bool,
}

/// Returns a command for the program `name` of the MySQL installation in `WF_MYSQL_DIR`.
pub fn mysql_program(name: &str) -> Option<Command> {
    let Some(root) = env::var_os("WF_MYSQL_DIR") else {
        report_missing("MySQL (WF_MYSQL_DIR)");
        return None;
    };
    Some(Command::new(Path::new(&root).join("bin").join(name)))
}

impl Database {
    /// Starts the `mariadbd` on `PATH`. `options` receives the server's temporary directory.
    pub fn mariadb(options: impl FnOnce(&Path) -> Vec<String>) -> Option<Self> {
        let (install, server) = (
            find_program("mariadb-install-db")?,
            find_program("mariadbd")?,
        );
        let install_options = [
            "--auth-root-authentication-method=normal",
            "--skip-test-db",
            "--skip-name-resolve",
        ];
        Some(Self::start(
            true,
            (install, &install_options),
            server,
            &["--innodb-log-file-size=64M"],
            options,
        ))
    }

    /// Starts MySQL as [`mariadb`](Self::mariadb) starts MariaDB; see [`mysql_program`].
    pub fn mysql(options: impl FnOnce(&Path) -> Vec<String>) -> Option<Self> {
        let (install, server) = (mysql_program("mysqld")?, mysql_program("mysqld")?);
        let server_options = ["--innodb-redo-log-capacity=64M", "--mysqlx=OFF"];
        Some(Self::start(
            false,
            (install, &["--initialize-insecure"]),
            server,
            &server_options,
            options,
        ))
    }

    fn start(
        is_mariadb: bool,
        (mut install, install_options): (Command, &[&str]),
        server: Command,
        server_options: &[&str],
        options: impl FnOnce(&Path) -> Vec<String>,
    ) -> Self {
        let address = allocate_address();
        let directory =
            env::temp_dir().join(format!("wf-db-{}-{}", std::process::id(), address.port()));
        fs::create_dir(&directory).expect("a directory for the server");
        let path_option =
            |option: &str, name: &str| format!("--{option}={}", directory.join(name).display());
        let mut common_options = vec![
            "--no-defaults".into(),
            path_option("datadir", "data"),
            path_option("tmpdir", ""),
        ];
        common_options.extend(
            LOW_RESOURCE_OPTIONS
                .iter()
                .chain(server_options)
                .map(|option| option.to_string()),
        );
        // This option is required for root, and invalid for other users.
        let owner = std::os::unix::fs::MetadataExt::uid(
            &fs::metadata(&directory).expect("the directory exists"),
        );
        common_options.extend((owner == 0).then(|| "--user=root".into()));
        let install_output = install
            .args(&common_options)
            .args(install_options)
            .output()
            .expect("the installer runs");
        assert!(install_output.status.success(), "{install_output:?}");

        let supervisor = Command::new("sh")
            .args(["-c", SUPERVISOR_SCRIPT, "sh"])
            .arg(&directory)
            .arg(server.get_program())
            .args(common_options)
            .args([
                "--bind-address=127.0.0.1",
                &format!("--port={}", address.port()),
            ])
            .args([
                path_option("socket", "socket"),
                path_option("pid-file", "pid"),
            ])
            .args(options(&directory))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .expect("sh runs");
        let mut database = Self {
            address,
            socket: directory.join("socket"),
            is_mariadb,
            directory,
            supervisor,
            is_running: false,
        };
        database.wait_until_ready();
        database
    }

    /// Kills the server with SIGKILL.
    pub fn kill(&mut self) {
        if std::mem::take(&mut self.is_running) {
            self.signal_supervisor();
            self.wait_for_supervisor();
        }
    }

    /// Restarts the server on the same port and data, after killing it if it is running.
    pub fn restart(&mut self) {
        self.kill();
        self.signal_supervisor();
        self.wait_until_ready();
    }

    fn signal_supervisor(&mut self) {
        let input = self.supervisor.stdin.as_mut().expect("a pipe");
        input.write_all(b"\n").expect("the supervisor runs");
    }

    fn wait_for_supervisor(&mut self) {
        let output = self.supervisor.stdout.as_mut().expect("a pipe");
        output.read_exact(&mut [0]).expect("the supervisor runs");
    }

    fn wait_until_ready(&mut self) {
        self.wait_for_supervisor();
        self.is_running = true;
        wait_until("the database is ready", || {
            let log = fs::read_to_string(self.file("log")).unwrap_or_default();
            assert!(!log.contains("Aborting"), "{log}");
            log.contains("ready for connections") && TcpStream::connect(self.address).is_ok()
        });
    }

    /// Returns the path of `name` in the temporary directory. The server's own files are under
    /// `data/`.
    pub fn file(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }

    /// Returns a command for the server's own client, as `root`, with tab-separated output.
    pub fn client(&self) -> Option<Command> {
        let mut client = if self.is_mariadb {
            find_program("mariadb")?
        } else {
            mysql_program("mysql")?
        };
        client
            .args([
                "--no-defaults",
                "-uroot",
                "--batch",
                "--skip-column-names",
                "--default-character-set=utf8mb4",
                "--socket",
            ])
            .arg(&self.socket);
        Some(client)
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // `wait` closes the supervisor's stdin first.
        let _ = self.supervisor.wait();
    }
}
