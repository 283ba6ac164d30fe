//! Starts the server that a scenario calls.

use std::net::{SocketAddr, TcpListener};
use std::time::UNIX_EPOCH;

use wf::comm::{Running, framed, tlv::Tlv};
use wf::tls::{Identity, ServerTls};
use wf::{Result, ServerSettings, dns, http, mysql, redis};
use wf_testkit::kafka::{MockBroker, MockBrokerState};
use wf_testkit::mysql::Database;
use wf_testkit::redis::Redis;

use crate::execution_log;
use crate::servers::{self, PASSWORD, get_pem};

/// The protocol that a backend serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum BackendKind {
    /// HTTP and WebSocket.
    Http,
    /// HTTP and WebSocket over TLS.
    Https,
    /// Redis commands.
    Redis,
    /// Redis subscriptions, which only `redis-server` supports.
    PubSub,
    /// MySQL.
    Mysql,
    /// MySQL with a TLS upgrade.
    MysqlTls,
    /// DNS over UDP and TCP.
    Dns,
    /// Kafka.
    Kafka,
    /// Type-length-value framing.
    Tlv,
}

/// A running server.
#[derive(Debug)]
pub enum Backend {
    /// A wf server on the current runtime.
    Wf(Running),
    /// The mock Kafka broker of `wf-testkit`.
    Kafka(MockBroker),
    /// `redis-server`.
    Redis(Redis),
    /// `mariadbd`.
    MariaDb(Database),
}

impl Backend {
    /// Starts a server in this process. Returns `None` if `kind` has no in-process server.
    pub fn start_in_process(
        kind: BackendKind,
        listen_address: &str,
        settings: ServerSettings,
    ) -> Result<Option<Self>> {
        macro_rules! start {
            ($server:expr) => {
                Self::Wf($server.settings(settings).start(listen_address)?)
            };
        }
        let create_tls =
            || Identity::from_pem(get_pem().as_bytes(), get_pem().as_bytes()).map(ServerTls::new);
        let create_mysql = || {
            mysql::Server::with_protocol(servers::create_mysql_accounts(), servers::handle_mysql)
        };
        Ok(Some(match kind {
            BackendKind::Http => start!(http::Server::new(servers::handle_http)),
            BackendKind::Https => {
                start!(http::Server::new(servers::handle_http).tls(create_tls()?))
            }
            BackendKind::Redis => start!(redis::Server::new(servers::handle_redis)),
            BackendKind::PubSub => return Ok(None),
            BackendKind::Mysql => start!(create_mysql()),
            BackendKind::MysqlTls => start!(create_mysql().tls(create_tls()?)),
            BackendKind::Dns => start!(dns::Server::new(servers::handle_dns)),
            BackendKind::Tlv => start!(framed::Server::<Tlv, _>::new(servers::handle_tlv)),
            BackendKind::Kafka => {
                // A time-based first offset prevents a restarted broker from reusing offsets.
                let now = UNIX_EPOCH.elapsed().unwrap_or_default();
                let script = MockBrokerState {
                    first_offset: now.as_micros() as i64,
                    ..MockBrokerState::default()
                };
                Self::Kafka(MockBroker::start_on(
                    TcpListener::bind(listen_address)?,
                    script,
                ))
            }
        }))
    }

    /// Starts the external server for `kind`. Returns `None` if there is none or it is not
    /// installed.
    pub fn start_external(kind: BackendKind) -> Option<Self> {
        match kind {
            BackendKind::Redis | BackendKind::PubSub => {
                Redis::start(&[&format!("requirepass {PASSWORD}")]).map(Self::Redis)
            }
            BackendKind::Mysql => Database::mariadb(|directory| {
                let init_path = directory.join("init.sql");
                let sql = format!("CREATE USER IF NOT EXISTS app IDENTIFIED BY '{PASSWORD}';");
                std::fs::write(&init_path, sql).expect("failed to write init.sql");
                let init_option = format!("--init-file={}", init_path.display());
                vec![init_option, "--skip-name-resolve".into()]
            })
            .map(Self::MariaDb),
            _ => None,
        }
    }

    /// Returns the listening address.
    pub fn address(&self) -> SocketAddr {
        match self {
            Self::Wf(server) => server.address().ip().expect("expected an IP address"),
            Self::Kafka(broker) => broker.address.parse().expect("expected an IP address"),
            Self::Redis(server) => server.address,
            Self::MariaDb(server) => server.address,
        }
    }

    /// Makes a Kafka broker advertise the port of `proxy` in its metadata.
    pub fn advertise_proxy(&self, proxy: SocketAddr) {
        if let Self::Kafka(broker) = self {
            broker.state.lock().unwrap().advertised_port = Some(proxy.port());
        }
    }

    /// Stops the server. Returns whether its requests are recorded in the [`execution_log`].
    pub fn stop(self) -> bool {
        if let Self::Kafka(broker) = &self {
            execution_log::record_embedded_texts(&broker.state.lock().unwrap().log.concat());
        }
        matches!(self, Self::Wf(_) | Self::Kafka(_))
    }
}
