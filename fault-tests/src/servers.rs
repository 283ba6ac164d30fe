//! Handlers for wf's servers. Each echoes the texts that it receives and records them in the
//! [`execution_log`].

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::{LazyLock, Mutex};

use wf::comm::framed;
use wf::comm::tlv::{self, Tlv};
use wf::http::IntoResponse;
use wf::mysql::codec::status;
use wf::mysql::{Column, ColumnType, Done, ResultSet};
use wf::redis::Value;
use wf::{Result, dns, http, mysql, redis};
use wf_testkit::tls::Certificate;

use crate::execution_log;

pub(crate) const PASSWORD: &str = "secret";
/// Size of the response to the text `large`, in bytes.
pub const LARGE_RESPONSE_BYTES: usize = 32 * 1024;
/// Environment variable that passes the result of [`get_pem`] to a child process.
pub const PEM_VARIABLE: &str = "WF_FAULT_TESTS_PEM";

/// Returns a self-signed certificate for 127.0.0.1 followed by its private key.
pub fn get_pem() -> &'static str {
    static PEM: LazyLock<String> = LazyLock::new(|| {
        std::env::var(PEM_VARIABLE).unwrap_or_else(|_| {
            let certificate = Certificate::self_signed(&["127.0.0.1"]);
            certificate.chain_pem + &certificate.key_pem
        })
    });
    &PEM
}

fn record_and_echo(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(text);
    execution_log::record_request(&text);
    match &*text {
        "large" => "x".repeat(LARGE_RESPONSE_BYTES),
        _ => text.into(),
    }
}

pub(crate) async fn handle_tlv(request: framed::Request<Tlv>) -> Option<tlv::Message> {
    Some(tlv::Message::new(
        2,
        record_and_echo(&request.message.value),
    ))
}

pub(crate) async fn handle_http(mut request: http::Request) -> Result<http::Response> {
    Ok(match request.path() {
        "/socket" => request.websocket(handle_websocket).into_response(),
        "/body" => record_and_echo(&request.bytes().await?).into_response(),
        "/stream" => {
            let text = record_and_echo(&request.bytes().await?);
            let (sender, body) = http::Body::channel();
            request.connection().spawn(async move {
                for chunk in text.as_bytes().chunks(text.len() / 3 + 1) {
                    sender.send(chunk.to_vec()).await?;
                }
                sender.finish();
                Result::<()>::Ok(())
            });
            body.into_response()
        }
        path => record_and_echo(&path.as_bytes()[1..]).into_response(),
    })
}

async fn handle_websocket(mut socket: http::WebSocket) -> Result<()> {
    while let Some(http::Message::Text(text)) = socket.next().await? {
        socket.send(record_and_echo(text.as_bytes())).await?;
    }
    Ok(())
}

/// The texts of a connection's open transaction. They are recorded only on commit.
type Transaction = Mutex<Option<Vec<Vec<u8>>>>;

pub(crate) async fn handle_redis(request: redis::Request) -> Value {
    let transaction = request.connection().context::<Transaction>();
    let mut transaction = transaction.lock().unwrap();
    match (request.name(), request.args(), &mut *transaction) {
        ("AUTH" | "SELECT", _, None) => Value::ok(),
        ("MULTI", [], pending @ None) => {
            *pending = Some(Vec::new());
            Value::ok()
        }
        ("ECHO", [text], None) => record_and_echo(text).into(),
        ("ECHO", [text], Some(queued_texts)) => {
            queued_texts.push(text.to_vec());
            Value::Status("QUEUED".into())
        }
        ("EXEC", [], pending @ Some(_)) => {
            let queued_texts = pending.take().into_iter().flatten();
            Value::Array(
                queued_texts
                    .map(|text| record_and_echo(&text).into())
                    .collect(),
            )
        }
        (name, ..) => Value::error(format!("ERR {name} is not valid in this state")),
    }
}

/// Accepts `app` with [`PASSWORD`], and any other user without a password.
pub(crate) fn create_mysql_accounts() -> mysql::MySql {
    mysql::MySql::new(async |login: mysql::Login| {
        login.user() != "app" || login.has_password(PASSWORD)
    })
}

/// A SELECT returns one row for each string literal and each parameter.
pub(crate) async fn handle_mysql(request: mysql::Request) -> Result<ResultSet> {
    let transaction = request.connection().context::<Transaction>();
    let mut transaction = transaction.lock().unwrap();
    let mut rows = ResultSet::from(Done::default());
    match (request.sql(), &mut *transaction) {
        ("BEGIN", Some(_)) => return Err(wf::Error::other("BEGIN inside an open transaction")),
        ("BEGIN", pending) => *pending = Some(Vec::new()),
        ("ROLLBACK", pending) => *pending = None,
        ("COMMIT", pending) => pending
            .take()
            .iter()
            .flatten()
            .for_each(|text| _ = record_and_echo(text)),
        (sql, pending) if sql.starts_with("SELECT") => {
            rows = ResultSet::new([Column::new("text", ColumnType::VAR_STRING)]);
            let params = (0..request.params().len()).map(|index| request.param::<&str>(index));
            for text in sql.split('\'').skip(1).step_by(2).map(Ok).chain(params) {
                let text = text?;
                match pending {
                    Some(queued_texts) => rows
                        .push((text,))
                        .map(|()| queued_texts.push(text.into()))?,
                    None => rows.push((record_and_echo(text.as_bytes()),))?,
                }
            }
        }
        // Statements that the client issues itself to reset a session.
        _ => {}
    }
    let mut ok_packet = Done::default();
    if transaction.is_some() {
        ok_packet.status |= status::IN_TRANSACTION;
    }
    rows.finish(ok_packet);
    Ok(rows)
}

/// Returns the IPv4 and IPv6 addresses of the name whose first label is `text`.
pub(crate) fn derive_addresses(text: &str) -> [IpAddr; 2] {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    let hash = hasher.finish();
    let (ipv4_bits, ipv6_bits) = (hash as u32, u128::from(hash) << 64);
    [
        Ipv4Addr::from(ipv4_bits).into(),
        Ipv6Addr::from(ipv6_bits).into(),
    ]
}

pub(crate) async fn handle_dns(request: dns::Request) -> Vec<dns::Record> {
    let question = request.question();
    let text = record_and_echo(question.name.labels().next().unwrap_or_default());
    let data: dns::Data = match question.kind {
        dns::Type::A => derive_addresses(&text)[0].into(),
        dns::Type::AAAA => derive_addresses(&text)[1].into(),
        _ => dns::Txt::new(text.as_bytes().chunks(255)).into(),
    };
    vec![dns::Record::new(question.name.clone(), 60, data)]
}
