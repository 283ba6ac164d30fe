//! Parses the URL of one server, in the forms that other Redis drivers accept.
//!
//! An error never quotes the URL, because a misplaced part of it may be a password.

use std::time::Duration;

use wf_comm::{ClientSettings, Endpoint, Result, Target, Transport};
use wf_uri::{Url, percent, query};

use super::error::create_url_error;
use super::handshake::Login;
use crate::codec::Version;

pub(super) const DEFAULT_PORT: u16 = 6379;
const DEFAULT_HOST: &str = "127.0.0.1";
const VALID_OPTIONS: &str = "db, user, password, protocol, client_name, ssl, timeout, \
    connect_timeout, read_timeout, write_timeout, pool_timeout, idle_timeout, conn_max_lifetime, \
    max_connections, min_idle_conns and max_retries";

pub(super) struct ServerUrl {
    pub(super) endpoint: Endpoint,
    pub(super) login: Login,
    /// The client's settings, with the URL's options applied.
    pub(super) settings: ClientSettings,
    /// The value of `sentinelMasterId`.
    pub(super) primary_name: Option<String>,
}

impl ServerUrl {
    pub(super) fn parse(text: &str, default_port: u16, settings: &ClientSettings) -> Result<Self> {
        let text = text.trim();
        let prefix = match text.as_bytes() {
            [] => return Err(create_url_error("the URL is empty")),
            [b'/', b'/', ..] => "redis:",
            [b'/', ..] => "unix://",
            _ if text.parse::<u16>().is_ok() => "redis://:",
            _ if text.contains(":/") => "",
            _ => "redis://",
        };
        let url = Url::parse(&insert_default_host(format!("{prefix}{text}")))
            .map_err(create_url_error)?;
        match url.fragment() {
            None => {}
            Some("insecure") => return Err(create_tls_option_error()),
            // The parsed host would be part of the password, and connection errors name the host.
            Some(_) => return Err(create_url_error("in a password, write # as %23")),
        }

        let (host, path) = (
            url.host().filter(|host| !host.is_empty()),
            percent::decode(url.path()),
        );
        let mut login = Login::default();
        let mut target = Target::default();
        match url.scheme() {
            "redis" | "valkey" | "rediss" | "valkeys" | "redis+ssl" | "redis+tls" => {
                target.host = host.unwrap_or(DEFAULT_HOST);
                target.port = url.port().unwrap_or(default_port);
                target.tls = !matches!(url.scheme(), "redis" | "valkey");
                if !path.trim_matches('/').is_empty() {
                    login.database = parse_number("the database", path.trim_matches('/'))?;
                }
            }
            "unix" | "redis+unix" | "valkey+unix" | "redis-socket" | "redis+socket" => {
                if path.len() <= 1 || host.is_some_and(|host| host != "localhost") {
                    return Err(create_url_error(
                        "a socket path must be absolute, as in unix:///run/redis.sock",
                    ));
                }
                target.host = &path;
                target.transport = Transport::Unix;
            }
            _ => {
                return Err(create_url_error(
                    "the scheme is not redis, rediss, valkey, valkeys, unix or redis-sentinel",
                ));
            }
        }

        let decode = |text: &str| percent::decode_bytes(text).into_owned();
        login.user = url.as_uri().username().map(decode).unwrap_or_default();
        login.password = url.as_uri().password().map(decode).unwrap_or_default();
        let options = query::pairs(url.query().unwrap_or_default());
        let options: Vec<_> = options
            .map(|(name, value)| (name.to_ascii_lowercase(), value))
            .collect();
        // Without a colon, the userinfo is the password, unless the query has one.
        if url.as_uri().password().is_none()
            && !options
                .iter()
                .any(|(name, _)| name == "pass" || name == "password")
        {
            login.password = std::mem::take(&mut login.user);
        }

        let mut parsed = Self {
            endpoint: target.into(),
            login,
            settings: settings.clone(),
            primary_name: None,
        };
        for (name, value) in options {
            parsed.apply_option(&name, &value)?;
        }
        Ok(parsed)
    }

    /// Applies the query option `name`, which is in lower case.
    fn apply_option(&mut self, name: &str, value: &str) -> Result<()> {
        let Self {
            login, settings, ..
        } = self;
        let seconds = || parse_duration(name, value, Some(1.0));
        let milliseconds = || parse_duration(name, value, Some(1e-3));
        match (name, &*value.to_ascii_lowercase()) {
            ("db" | "database", "") => {}
            ("db" | "database", _) => login.database = parse_number(name, value)?,
            ("user" | "username", _) => login.user = value.into(),
            ("pass" | "password", _) => login.password = value.into(),
            ("protocol", "2" | "resp2") => login.version = Version::Resp2,
            ("protocol", "3" | "resp3") => login.version = Version::Resp3,
            ("protocol", _) => return Err(create_url_error("protocol must be 2 or 3")),
            ("client_name" | "clientname" | "connectionname", _) => {
                login.client_name = value.into()
            }
            ("sentinelmasterid", _) => self.primary_name = Some(value.into()),

            ("ssl" | "tls", "true" | "1") => {
                let mut target = self.endpoint.target();
                target.tls = true;
                self.endpoint = target.into();
            }
            ("ssl" | "tls", "false" | "0") if !self.endpoint.target().tls => {}
            ("ssl" | "tls", _) => {
                return Err(create_url_error(format!(
                    "{name} must be true, or false with a scheme without TLS"
                )));
            }
            ("ssl_cert_reqs", "required" | "cert_required")
            | ("ssl_check_hostname", "true" | "1")
            | ("verifypeer", "full")
            | ("skip_verify", "false" | "0") => {}
            (
                "ssl_cert_reqs" | "ssl_check_hostname" | "verifypeer" | "skip_verify"
                | "ssl_ca_certs" | "ssl_certfile" | "ssl_keyfile",
                _,
            ) => {
                return Err(create_tls_option_error());
            }

            // A bare number means milliseconds to Lettuce and seconds to redis-py.
            ("timeout", _) => settings.timeout = parse_duration(name, value, None)?,
            ("commandtimeout", _) => settings.timeout = milliseconds()?,
            ("connect_timeout" | "socket_connect_timeout" | "dial_timeout", _) => {
                settings.connect_timeout = seconds()?
            }
            ("connecttimeout", _) => settings.connect_timeout = milliseconds()?,
            ("read_timeout" | "socket_timeout", _) => settings.response_timeout = Some(seconds()?),
            ("write_timeout", _) => settings.send_timeout = seconds()?,
            ("pool_timeout", _) => settings.wait_timeout = Some(seconds()?),
            ("idle_timeout" | "conn_max_idle_time", _) => settings.keep_alive = seconds()?,
            ("conn_max_lifetime" | "max_conn_age", _) => settings.max_age = seconds()?,
            ("max_connections" | "pool_size" | "max_active_conns", _) => {
                settings.max_connections = parse_number(name, value)?
            }
            ("min_idle_conns", _) => settings.min_connections = parse_number(name, value)?,
            ("max_retries", "-1") => settings.retries = 0,
            ("max_retries", _) => settings.retries = parse_number(name, value)?,

            // These tune another driver's internals, and change no result here.
            (
                "decode_responses"
                | "encoding"
                | "health_check_interval"
                | "socket_keepalive"
                | "retry_on_timeout"
                | "lib_name"
                | "lib_version"
                | "libraryname"
                | "libraryversion"
                | "pool_fifo"
                | "max_idle_conns"
                | "min_retry_backoff"
                | "max_retry_backoff"
                | "family"
                | "keepalive"
                | "nodelay"
                | "lazyconnect",
                _,
            ) => {}
            _ => {
                return Err(create_url_error(format!(
                    "the query has an unknown option; the options are {VALID_OPTIONS}"
                )));
            }
        }
        Ok(())
    }
}

/// Inserts `DEFAULT_HOST` before a port without a host, which `Url` rejects.
fn insert_default_host(mut url: String) -> String {
    if let Some((scheme, rest)) = url.split_once("://") {
        let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
        let host_offset = authority.rfind('@').map_or(0, |index| index + 1);
        if authority[host_offset..].starts_with(':') {
            url.insert_str(scheme.len() + "://".len() + host_offset, DEFAULT_HOST);
        }
    }
    url
}

fn create_tls_option_error() -> wf_comm::Error {
    create_url_error(
        "a URL cannot configure or disable certificate verification; set `ClientSettings::tls`",
    )
}

fn parse_number<T: std::str::FromStr>(name: &str, value: &str) -> Result<T> {
    value
        .parse()
        .map_err(|_| create_url_error(format!("{name} must be a non-negative integer")))
}

/// Parses a duration such as `1m30s`, or a number of `default_unit` seconds. A number that is not
/// positive disables the timeout.
fn parse_duration(name: &str, value: &str, default_unit: Option<f64>) -> Result<Duration> {
    let duration = match value.parse::<f64>() {
        Ok(..=0.0) => Some(Duration::MAX),
        Ok(number) => default_unit.and_then(|unit| Duration::try_from_secs_f64(number * unit).ok()),
        Err(_) => humantime::parse_duration(value).ok(),
    };
    duration.ok_or_else(|| {
        create_url_error(format!(
            "{name} must be a duration with a unit, such as 5s or 500ms"
        ))
    })
}
