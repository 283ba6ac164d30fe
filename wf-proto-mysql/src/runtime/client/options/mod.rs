//! A client's server, account and MySQL-specific limits.

mod parameters;
mod rsa;
mod url;

use std::fmt;
use std::pin::Pin;
use std::str::FromStr;
use std::sync::Arc;

use wf_comm::tls::{Identity, Roots};
use wf_comm::{Endpoint, Error, Result, Target, Transport};

use self::parameters::Parameters;
use self::url::invalid_url;
use crate::codec::{Credentials, LoginPolicy, TlsMode};

pub(super) type CredentialsFuture = Pin<Box<dyn Future<Output = Result<Credentials>>>>;

/// A client's server, account and options, parsed from
/// `mysql://user:password@host:port/database?name=value`, or `mysqls://` for verified TLS.
///
/// | Parameter | Meaning | Default |
/// |---|---|---|
/// | `user`, `password` | The account, in place of the one before the host | |
/// | `socket` | The path of a Unix socket to use in place of the host | |
/// | `ssl_mode` | `disabled`, `preferred`, `skip_verify`, or for verified TLS `required`, `verify_ca` or `verify_identity` | `preferred` |
/// | `ssl_ca` | A PEM file of the roots to trust; requires verified TLS | the system's |
/// | `ssl_cert`, `ssl_key` | PEM files of the client's certificate and key | |
/// | `charset`, `collation` | `utf8mb4`, and one of its collations | the server's for `utf8mb4` |
/// | `time_zone` | The session's time zone | the server's |
/// | `server_public_key` | A PEM file of the server's RSA key | |
/// | `allow_public_key_retrieval` | Trust an RSA key that is received without TLS | `false` |
/// | `allow_cleartext_on_socket` | Send the cleartext password over a Unix socket | `false` |
/// | `always_reset` | Reset the session after every checkout | `false` |
/// | `statement_cache` | Prepared statements cached for each connection | 128 |
/// | `max_result_bytes` | The limit on a reply that is not streamed | 256 MiB |
///
/// Letter case, `_` and `-` are ignored in a name. The connection strings of JDBC, Go, SQLAlchemy,
/// sqlx, mysql_async and mysql2 are accepted, with their names for these parameters. Parsing reads
/// the files, and for RSA seeds the random generator, so it belongs at start-up.
#[derive(Clone)]
pub struct ClientOptions {
    pub(super) endpoint: Endpoint,
    pub(super) provider: Arc<dyn Fn() -> CredentialsFuture + Send + Sync>,
    pub(super) policy: LoginPolicy,
    pub(super) roots: Option<Roots>,
    pub(super) identity: Option<Identity>,
    pub(super) init_statements: Vec<String>,
    pub(super) always_reset: bool,
    pub(super) statement_cache: usize,
    pub(super) max_result_bytes: usize,
}

impl ClientOptions {
    /// Calls `provider` for the account of each new connection, in place of the URL's.
    /// It runs on a poller, within `login_timeout`.
    #[must_use]
    pub fn credentials(
        mut self,
        provider: impl AsyncFn() -> Result<Credentials> + Send + Sync + 'static,
    ) -> Self {
        let provider = Arc::new(provider);
        self.provider = Arc::new(move || {
            let provider = provider.clone();
            Box::pin(async move { provider().await })
        });
        self
    }

    /// Runs `sql`, such as `SET time_zone = '+00:00'`, on each new connection and
    /// again whenever one is reset.
    #[must_use]
    pub fn init(mut self, sql: impl Into<String>) -> Self {
        self.init_statements.push(sql.into());
        self
    }
}

impl FromStr for ClientOptions {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let url = url::parse_connection_string(text)?;
        let parameters = Parameters::parse(&url)?;
        let tls_mode = parameters.resolve_tls_mode()?;
        let identity = match (&parameters.ssl_cert, &parameters.ssl_key) {
            (Some(certificate), Some(key)) => Some(Identity::from_files(certificate, key)?),
            (None, None) => None,
            _ => {
                return Err(invalid_url(
                    "`ssl_cert` and `ssl_key` must be given together",
                ));
            }
        };
        let read_key = |path| {
            std::fs::read(path).map_err(|error| {
                invalid_url(format_args!(
                    "cannot read `server_public_key` {path}: {error}"
                ))
            })
        };
        let policy = LoginPolicy {
            database: wf_uri::percent::decode(url.path().trim_matches('/')).into(),
            tls_mode,
            local: false,
            allow_cleartext_on_socket: parameters.allow_cleartext_on_socket,
            allow_public_key_retrieval: parameters.allow_public_key_retrieval,
            server_public_key: parameters
                .server_public_key
                .as_ref()
                .map(read_key)
                .transpose()?,
            encrypt: Some(rsa::encrypt_password),
        };
        if policy.server_public_key.is_some() || policy.allow_public_key_retrieval {
            // Seeding the generator takes tens of milliseconds, which must not block a poller.
            let _ = aws_lc_rs::rand::fill(&mut [0]);
        }
        // A session may start TLS on a target that lacks `tls`, and is then not verified.
        let tls = tls_mode == TlsMode::Verified;
        let host = url.host().filter(|host| !host.is_empty());
        let target = match &parameters.socket {
            Some(path) => Target {
                host: path,
                transport: Transport::Unix,
                tls,
                server_name: host.or(Some("localhost")),
                ..Target::default()
            },
            None => Target {
                host: host.ok_or_else(|| invalid_url("it has no host and no `socket`"))?,
                port: url.port().unwrap_or(3306),
                tls,
                ..Target::default()
            },
        };
        let credentials = Credentials::new(parameters.user, parameters.password);
        Ok(Self {
            endpoint: target.into(),
            provider: Arc::new(move || Box::pin(std::future::ready(Ok(credentials.clone())))),
            policy,
            roots: parameters.ssl_ca.map(Roots::from_file).transpose()?,
            identity,
            init_statements: parameters.init_statements,
            always_reset: parameters.always_reset,
            statement_cache: parameters.statement_cache,
            max_result_bytes: parameters.max_result_bytes,
        })
    }
}

impl fmt::Debug for ClientOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientOptions")
            .field("server", &self.endpoint.to_string())
            .field("database", &self.policy.database)
            .field("tls_mode", &self.policy.tls_mode)
            .finish_non_exhaustive()
    }
}
