//! Scenarios: one client and one kind of call each, behind an interface common to all tests.

mod dns;
mod http;
mod kafka;
mod mysql;
mod redis;
mod tlv;

use wf::Result;

use crate::{BackendKind, ClientConfig, ScenarioClient};

/// A client, a kind of call, and the server that it requires.
#[derive(Debug)]
pub struct Scenario {
    /// The name used in reports.
    pub name: &'static str,
    /// The kind of backend that it calls.
    pub kind: BackendKind,
    /// How many times the server may execute a call.
    pub guarantee: ExecutionGuarantee,
    /// Creates a client on the current runtime.
    pub connect: fn(ClientConfig) -> Result<ScenarioClient>,
}

/// How many times a server may execute the payload of one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExecutionGuarantee {
    /// At most once, and never if the error reports "not sent".
    AtMostOnce,
    /// At most once for each text. The call has several steps, and its error describes only the
    /// last.
    AtMostOncePerStep,
    /// Any number of times.
    Idempotent,
    /// Any number of times. The transport is UDP, so only a timeout detects a loss.
    IdempotentUdp,
}

/// Invokes `$macro` with every scenario, as `name: BackendKind, ExecutionGuarantee, function;`.
#[macro_export]
macro_rules! with_scenarios {
    ($macro:ident) => {
        $macro! {
            http_get: Http, Idempotent, http::create_get_client;
            http_post: Http, AtMostOnce, http::create_post_client;
            http_tls: Https, AtMostOnce, http::create_tls_client;
            http_streamed: Http, AtMostOnce, http::create_streaming_client;
            http_reverse_proxy: Http, AtMostOnce, http::create_reverse_proxy_client;
            websocket: Http, AtMostOncePerStep, http::create_websocket_client;
            redis_call: Redis, AtMostOnce, redis::create_call_client;
            redis_pipeline: Redis, AtMostOnce, redis::create_pipeline_client;
            redis_transaction: Redis, AtMostOnce, redis::create_transaction_client;
            redis_subscription: PubSub, Idempotent, redis::create_subscription_client;
            mysql_text: Mysql, AtMostOnce, mysql::create_text_client;
            mysql_prepared: Mysql, AtMostOnce, mysql::create_prepared_client;
            mysql_streamed: Mysql, AtMostOnce, mysql::create_streaming_client;
            mysql_transaction: Mysql, AtMostOnce, mysql::create_transaction_client;
            mysql_tls: MysqlTls, AtMostOnce, mysql::create_tls_client;
            dns_udp: Dns, IdempotentUdp, dns::create_udp_client;
            dns_tcp: Dns, Idempotent, dns::create_tcp_client;
            kafka: Kafka, AtMostOncePerStep, kafka::create_client;
            tlv: Tlv, AtMostOnce, tlv::create_client;
        }
    };
}

macro_rules! define_scenarios {
    ($($name:ident: $kind:ident, $guarantee:ident, $connect:path;)+) => {
        /// All scenarios.
        pub const SCENARIOS: &[Scenario] = &[$(Scenario {
            name: stringify!($name),
            kind: BackendKind::$kind,
            guarantee: ExecutionGuarantee::$guarantee,
            connect: $connect,
        }),+];
    };
}
with_scenarios!(define_scenarios);

/// Returns the scenario called `name`. Panics if there is none.
pub fn find_scenario(name: &str) -> &'static Scenario {
    let scenario = SCENARIOS.iter().find(|scenario| scenario.name == name);
    scenario.unwrap_or_else(|| panic!("unknown scenario {name:?}"))
}
