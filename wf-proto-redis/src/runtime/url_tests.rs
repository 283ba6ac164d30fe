//! Compares the URL parser with the forms that other drivers accept.

use std::fmt::Write;

use wf_comm::{ClientSettings, Result};

use super::servers::{Deployment, Servers};
use crate::codec::Version;

/// Returns the server of `url`, and every value that differs from its default.
fn summarize(url: &str) -> Result<String> {
    let defaults = ClientSettings::default();
    let (url, deployment) = Servers::from(url).parse(&defaults)?;
    let mut summary = match deployment {
        Deployment::Sentinel {
            sentinels,
            primary_name,
        } => {
            let addresses = sentinels.iter().map(|url| url.endpoint.to_string());
            format!("{primary_name} via {}", Vec::from_iter(addresses).join(","))
        }
        _ => url.endpoint.to_string(),
    };
    let login = url.login;
    for (is_set, text) in [
        (url.endpoint.target().tls, "tls".into()),
        (
            !login.user.is_empty(),
            format!("user={}", login.user.escape_ascii()),
        ),
        (
            !login.password.is_empty(),
            format!("password={}", login.password.escape_ascii()),
        ),
        (login.database > 0, format!("db={}", login.database)),
        (login.version == Version::Resp3, "resp3".into()),
        (
            !login.client_name.is_empty(),
            format!("name={}", login.client_name),
        ),
    ] {
        if is_set {
            write!(summary, " {text}").unwrap();
        }
    }
    let [defaults, settings] = [defaults, url.settings].map(|settings| format!("{settings:?}"));
    for (default, setting) in defaults.split([',', '{']).zip(settings.split([',', '{'])) {
        if default != setting {
            summary += setting;
        }
    }
    Ok(summary)
}

#[test]
fn urls_of_other_drivers_have_the_same_meaning() {
    #[rustfmt::skip]
    let cases = [
        ("all", "redis://h", "h:6379"),
        ("all", "redis://ann:p%40ss@h:1/2", "h:1 user=ann password=p@ss db=2"),
        ("all", "rediss://:pw@[::1]:1/", "[::1]:1 tls password=pw"),
        ("all", "redis://:@my_host", "my_host:6379"),
        // redis-py, go-redis and redis-rs read this as a user without a password.
        ("redis-cli, Lettuce", "redis://sesame@h", "h:6379 password=sesame"),
        ("redis-py", "redis://ann:@h", "h:6379 user=ann"),
        ("redis-py", "redis://ann@h?password=pw", "h:6379 user=ann password=pw"),
        ("redis-py", "redis://:p@s:s+@h", "h:6379 password=p@s:s+"),
        ("redis-cli, redis-py", "REDIS://", "127.0.0.1:6379"),
        ("redis-cli, redis-py", "redis://:pw@/3", "127.0.0.1:6379 password=pw db=3"),
        ("redis-py, go-redis", "redis://:6380", "127.0.0.1:6380"),
        ("redis-py, go-redis", "redis://h/1?db=2&protocol=3&client_name=a", "h:6379 db=2 resp3 name=a"),
        ("redis-py, go-redis", "unix://ann:pw@/run/r.sock?db=1", "unix:/run/r.sock user=ann password=pw db=1"),
        ("redis-py", "redis://h?db=&decode_responses=True&health_check_interval=30", "h:6379"),
        ("redis-py", "redis://h?socket_timeout=0.5&socket_connect_timeout=2", "h:6379 connect_timeout: 2s response_timeout: Some(500ms)"),
        ("redis-py", "rediss://h?ssl_cert_reqs=required&max_connections=5", "h:6379 tls max_connections: 5"),
        ("go-redis", "redis://h?dial_timeout=3&read_timeout=1m30s&max_retries=-1", "h:6379 retries: 0 connect_timeout: 3s response_timeout: Some(90s)"),
        ("go-redis", "redis://h?pool_size=9&min_idle_conns=1&conn_max_idle_time=5m", "h:6379 max_connections: 9 min_connections: 1 keep_alive: 300s"),
        ("ioredis", "6380", "127.0.0.1:6380"),
        ("ioredis", "h:6380", "h:6380"),
        ("ioredis", "//:pw@h:1", "h:1 password=pw"),
        ("ioredis", "/tmp/r.sock?db=2", "unix:/tmp/r.sock db=2"),
        ("ioredis", "redis://h?family=0&connectionName=a&connectTimeout=250&tls=true", "h:6379 tls name=a connect_timeout: 250ms"),
        ("Lettuce", "redis+ssl://h?database=4&clientName=a&timeout=10s&verifyPeer=FULL", "h:6379 tls db=4 name=a timeout: 10s"),
        ("Lettuce", "redis-socket://pw@/run/r.sock", "unix:/run/r.sock password=pw"),
        ("Lettuce", "redis-sentinel://pw@a,b:1/2#Main", "Main via a:26379,b:1 password=pw db=2"),
        ("Lettuce", "rediss-sentinel://a?sentinelMasterId=Main", "Main via a:26379 tls"),
        ("redis-rs", "valkeys://h/1?protocol=resp3", "h:6379 tls db=1 resp3"),
        ("redis-rs", "valkey+unix:///r.sock?user=ann&pass=pw", "unix:/r.sock user=ann password=pw"),
        ("redis-rs", "unix:/r.sock", "unix:/r.sock"),
    ];
    for (drivers, url, expected) in cases {
        let actual = summarize(url).unwrap_or_else(|error| error.to_string());
        assert_eq!(actual, expected, "{url} ({drivers})");
    }
}

#[test]
fn an_unsupported_url_is_an_error_that_names_the_fix_and_no_password() {
    for (url, expected) in [
        ("rediss://:s3cret@h#insecure", "ClientSettings::tls"),
        (
            "rediss://:s3cret@h?ssl_cert_reqs=none",
            "ClientSettings::tls",
        ),
        ("rediss://:s3cret@h?skip_verify=true", "ClientSettings::tls"),
        ("rediss://:s3cret@h?ssl=false", "ssl must be true"),
        ("redis://:s3cret@h?keyPrefix=a:", "the options are db, user"),
        ("redis://:s3cret@h?timeout=5", "with a unit"),
        ("redis://:s3cret@h/-1", "the database"),
        ("redis://:s3cret@h?protocol=4", "2 or 3"),
        ("redis://s3cret?x@h", "unknown option"),
        ("unix://tmp/s3cret.sock", "absolute"),
        ("redis-sentinel://s3cret@h", "#name"),
        ("redis-sentinel://s3cret#x@h#main", "%23"),
    ] {
        let message = summarize(url).unwrap_err().to_string();
        assert!(
            message.contains(expected) && !message.contains("s3cret"),
            "{url}: {message}"
        );
    }
}
