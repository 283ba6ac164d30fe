//! The server's authentication callback and limits.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use super::login::Login;

pub(super) type AuthenticateFuture = Pin<Box<dyn Future<Output = bool>>>;

/// The authentication callback of a [`Server`](crate::Server), and MySQL-specific limits.
#[derive(Clone)]
pub struct MySql {
    /// The version in the greeting, by which drivers choose their SQL. Default: `8.0.0-wf`.
    pub version: Arc<str>,
    /// The size limit of one command, and of all of a connection's prepared statements. Default: 64
    /// MiB.
    pub max_packet_bytes: usize,
    /// The limit on one connection's prepared statements. Default: 4,096.
    pub max_statements: usize,
    /// How long an authenticated client may stay idle. It replaces a `keep_alive` of over ten
    /// seconds, since a session holds state. Default: 8 hours.
    pub idle_timeout: Duration,
    pub(super) authenticate: Arc<dyn Fn(Login) -> AuthenticateFuture + Send + Sync>,
}

impl MySql {
    /// Accepts the logins for which `authenticate` returns true. It runs on a poller, within
    /// `receive_timeout`.
    pub fn new(authenticate: impl AsyncFn(Login) -> bool + Send + Sync + 'static) -> Self {
        let authenticate = Arc::new(authenticate);
        Self {
            version: "8.0.0-wf".into(),
            max_packet_bytes: 64 << 20,
            max_statements: 4096,
            idle_timeout: Duration::from_secs(8 * 60 * 60),
            authenticate: Arc::new(move |login| {
                let authenticate = authenticate.clone();
                Box::pin(async move { authenticate(login).await })
            }),
        }
    }

    /// Accepts one account.
    pub fn with_account(user: impl Into<String>, password: impl Into<Vec<u8>>) -> Self {
        let (user, password) = (user.into(), password.into());
        Self::new(async move |login: Login| login.has_password(&password) & (login.user() == user))
    }
}

impl fmt::Debug for MySql {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MySql")
            .field("version", &self.version)
            .field("max_packet_bytes", &self.max_packet_bytes)
            .field("max_statements", &self.max_statements)
            .field("idle_timeout", &self.idle_timeout)
            .finish_non_exhaustive()
    }
}
