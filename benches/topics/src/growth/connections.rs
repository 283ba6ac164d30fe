//! Cases that run servers and clients over loopback sockets.

use wf_comm::framed;
use wf_comm::tlv::{self, Tlv};
use wf_comm::{Result, Running};
use wf_proto_http as http;
use wf_proto_kafka as kafka;
use wf_proto_mysql as mysql;
use wf_proto_redis as redis;
use wf_testkit::kafka::{MockBroker, MockBrokerState};

use super::relay;
use super::{Case, ReadSize, case, repeat_to_size};

const ANY_PORT: &str = "127.0.0.1:0";
/// An input size at which setup cost is negligible, for paths whose limits allow it.
const LARGE_INPUT_BYTES: usize = 300_000;
/// The input size for byte-by-byte delivery, which costs several system calls per byte.
const BYTEWISE_INPUT_BYTES: usize = 3200;

/// The cases that use sockets.
pub const CONNECTION_CASES: &[Case] = &[
    case!(transfer_http_heads, 6000, BYTEWISE_INPUT_BYTES),
    case!(
        transfer_http_bodies,
        LARGE_INPUT_BYTES,
        BYTEWISE_INPUT_BYTES
    ),
    case!(upload_http_chunks, LARGE_INPUT_BYTES, BYTEWISE_INPUT_BYTES),
    case!(
        pipeline_http_requests,
        LARGE_INPUT_BYTES,
        BYTEWISE_INPUT_BYTES
    ),
    case!(
        transfer_http_events,
        LARGE_INPUT_BYTES,
        BYTEWISE_INPUT_BYTES
    ),
    case!(upload_multipart, LARGE_INPUT_BYTES, BYTEWISE_INPUT_BYTES),
    case!(
        echo_websocket_message,
        LARGE_INPUT_BYTES,
        BYTEWISE_INPUT_BYTES
    ),
    case!(echo_websocket_fragments, 40_000, BYTEWISE_INPUT_BYTES),
    case!(echo_redis_array, LARGE_INPUT_BYTES, BYTEWISE_INPUT_BYTES),
    case!(echo_redis_bulk, LARGE_INPUT_BYTES, BYTEWISE_INPUT_BYTES),
    case!(send_redis_inline, 6000, BYTEWISE_INPUT_BYTES),
    case!(echo_mysql_packet, LARGE_INPUT_BYTES, BYTEWISE_INPUT_BYTES),
    case!(fetch_mysql_rows, LARGE_INPUT_BYTES, BYTEWISE_INPUT_BYTES),
    case!(query_dns_over_tcp, 6000, BYTEWISE_INPUT_BYTES),
    case!(echo_tlv_value, LARGE_INPUT_BYTES, BYTEWISE_INPUT_BYTES),
    case!(transfer_kafka_records, 50_000, BYTEWISE_INPUT_BYTES),
];

/// Sends `request` to `server`, and asserts that the response starts with `response`.
async fn send_and_check(
    server: Running,
    request: &str,
    response: &str,
    read_size: ReadSize,
) -> Result<()> {
    let stream = relay::connect(server.address());
    relay::send(&stream, request.as_bytes(), read_size).await;
    relay::assert_response(&stream, response).await;
    Ok(())
}

/// Starts an HTTP server behind a relay, and returns the server and the relay's URL.
fn start_http_server<T: http::IntoResponse + Send + 'static>(
    read_size: ReadSize,
    handler: impl AsyncFn(http::Request) -> T + Send + Sync + 'static,
) -> Result<(Running, String)> {
    let server = http::Server::new(handler).start(ANY_PORT)?;
    let relay = relay::start(server.address(), read_size);
    let url = format!("http://{}/", relay);
    Ok((server, url))
}

fn create_http_client() -> http::Client {
    let proxies = Some(http::Proxies::default());
    let options = http::ClientOptions {
        proxies,
        ..Default::default()
    };
    http::Client::with_options(options, Default::default())
}

async fn transfer_http_heads(size: usize, read_size: ReadSize) -> Result<()> {
    let (_server, url) = start_http_server(read_size, async |request| {
        let mut response = http::Response::new(http::Status::OK, "");
        response
            .headers
            .append("A", request.header("a").unwrap_or_default())?;
        Result::<_>::Ok(response)
    })?;
    let response = create_http_client()
        .get(url)
        .header("A", repeat_to_size("a", size))
        .await?;
    assert_eq!(response.header("a").map(str::len), Some(size));
    Ok(())
}

async fn transfer_http_bodies(size: usize, read_size: ReadSize) -> Result<()> {
    let (_server, url) = start_http_server(read_size, async |mut request| request.bytes().await)?;
    let echo = create_http_client()
        .post(url)
        .body(repeat_to_size("a", size))
        .bytes()
        .await?;
    assert_eq!(echo.len(), size);
    Ok(())
}

async fn upload_http_chunks(size: usize, read_size: ReadSize) -> Result<()> {
    let handler = async |mut request: http::Request| request.bytes().await.map(|_| "");
    let request = format!(
        "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n{}0\r\n\r\n",
        repeat_to_size("1\r\na\r\n", size)
    );
    send_and_check(
        http::Server::new(handler).start(ANY_PORT)?,
        &request,
        "HTTP/1.1 200",
        read_size,
    )
    .await
}

async fn pipeline_http_requests(size: usize, read_size: ReadSize) -> Result<()> {
    const GET: &str = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";
    let server = http::Server::new(async |_: http::Request| "").start(ANY_PORT)?;
    let stream = relay::connect(server.address());
    let requests = repeat_to_size(GET, size) + "GET / HTTP/1.0\r\n\r\n";
    let mut responses = stream.try_clone()?;
    let reader = std::thread::spawn(move || {
        let mut received = Vec::new();
        while std::io::copy(&mut responses, &mut received).is_err() {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        String::from_utf8_lossy(&received).matches("200 OK").count()
    });
    relay::send(&stream, requests.as_bytes(), read_size).await;
    while !reader.is_finished() {
        wf_poller::sleep(std::time::Duration::from_millis(1)).await;
    }
    assert_eq!(reader.join().ok(), Some(size / GET.len() + 1));
    Ok(())
}

async fn transfer_http_events(size: usize, read_size: ReadSize) -> Result<()> {
    let (_server, url) = start_http_server(read_size, async move |request| {
        request.events(async move |events| events.send(&repeat_to_size("a", size)).await)
    })?;
    let event = create_http_client().get(url).events().await?.next().await?;
    assert_eq!(event.map(|event| event.data.len()), Some(size));
    Ok(())
}

async fn upload_multipart(size: usize, read_size: ReadSize) -> Result<()> {
    let (_server, url) = start_http_server(read_size, async |mut request| {
        let (mut parts, mut total) = (request.multipart()?, 0);
        while let Some(part) = parts.next().await? {
            total += part.bytes().await?.len();
        }
        Result::<_>::Ok(total.to_string())
    })?;
    let fetch = create_http_client()
        .post(url)
        .header("Content-Type", "multipart/form-data; boundary=b");
    let upload = format!(
        "--b\r\nA: a\r\n\r\n{}\r\n--b--",
        repeat_to_size("\r\n--", size)
    );
    assert_eq!(fetch.body(upload).text().await?, size.to_string());
    Ok(())
}

async fn echo_once(request: http::Request) -> Result<http::Response> {
    request.websocket(async |mut socket| match socket.next().await? {
        Some(message) => socket.send(message).await,
        None => Ok(()),
    })
}

async fn echo_websocket_message(size: usize, read_size: ReadSize) -> Result<()> {
    let (_server, url) = start_http_server(read_size, echo_once)?;
    let (mut socket, text) = (
        create_http_client().websocket(url).await?,
        repeat_to_size("é", size),
    );
    socket.send(text.as_str()).await?;
    assert!(socket.next().await? == Some(text.into()));
    Ok(())
}

async fn echo_websocket_fragments(size: usize, read_size: ReadSize) -> Result<()> {
    let server = http::Server::new(echo_once).start(ANY_PORT)?;
    let stream = relay::connect_websocket(&server).await;
    let fragments = b"\0\x81\0\0\0\0a".repeat(size / 7);
    let frames = [&b"\x01\x80\0\0\0\0"[..], &fragments, b"\x80\x80\0\0\0\0"].concat();
    relay::send(&stream, &frames, read_size).await;
    relay::assert_response(&stream, "\u{fffd}~").await;
    Ok(())
}

fn start_redis_echo_server() -> Result<Running> {
    let handler = async |request: redis::Request| match request.name() {
        "COUNT" => redis::Value::ok(),
        _ => redis::Value::Array(
            request
                .args()
                .iter()
                .cloned()
                .map(redis::Value::Bulk)
                .collect(),
        ),
    };
    redis::Server::new(handler).start(ANY_PORT)
}

async fn echo_redis_arguments(arguments: Vec<String>, read_size: ReadSize) -> Result<()> {
    let server = start_redis_echo_server()?;
    let relay = relay::start(server.address(), read_size);
    let client = redis::Client::new(format!("redis://{}", relay))?;
    let echo: Vec<String> = client
        .call(redis::Command::new("ECHO").args(&arguments))
        .await?;
    assert!(echo == arguments);
    Ok(())
}

async fn echo_redis_array(size: usize, read_size: ReadSize) -> Result<()> {
    echo_redis_arguments(vec!["a".into(); size / 7], read_size).await
}

async fn echo_redis_bulk(size: usize, read_size: ReadSize) -> Result<()> {
    echo_redis_arguments(vec![repeat_to_size("a", size)], read_size).await
}

async fn send_redis_inline(size: usize, read_size: ReadSize) -> Result<()> {
    let command = format!("COUNT{}\r\n", repeat_to_size(" a 'b'", size));
    send_and_check(start_redis_echo_server()?, &command, "+OK", read_size).await
}

/// Queries a server that returns `row_count` rows, each of which contains `sql`.
async fn echo_mysql_query(sql: String, row_count: usize, read_size: ReadSize) -> Result<()> {
    let handler = async move |request: mysql::Request| {
        let column = mysql::Column::new("a", mysql::ColumnType::VAR_STRING);
        let mut set = mysql::ResultSet::new([column]);
        (0..row_count)
            .try_for_each(|_| set.push((request.sql(),)))
            .map(|()| set)
    };
    let account = mysql::MySql::with_account("u", "p");
    let server = mysql::Server::with_protocol(account, handler).start(ANY_PORT)?;
    let relay = relay::start(server.address(), read_size);
    let db = mysql::Client::new(format!("mysql://u:p@{}", relay))?;
    let rows: Vec<String> = db.all(&sql, ()).await?;
    assert!(rows.len() == row_count && rows.iter().all(|row| *row == sql));
    Ok(())
}

async fn echo_mysql_packet(size: usize, read_size: ReadSize) -> Result<()> {
    echo_mysql_query(
        format!("SELECT {}", repeat_to_size("f('\\'') /* */,", size)),
        1,
        read_size,
    )
    .await
}

async fn fetch_mysql_rows(size: usize, read_size: ReadSize) -> Result<()> {
    echo_mysql_query("SELECT".into(), size / 11, read_size).await
}

async fn query_dns_over_tcp(size: usize, read_size: ReadSize) -> Result<()> {
    let handler = async |request: wf_dns::Request| request.message().additionals.clone();
    let server = wf_dns::Server::new(handler).start(format!("tcp://{ANY_PORT}"))?;
    let relay = relay::start(server.address(), read_size);
    let mut query = wf_dns::Message::query("a".parse()?, wf_dns::Type::A);
    query.additionals = super::decoders::create_dns_records(size)?;
    let (count, name_server) = (query.additionals.len(), format!("tcp://{}", relay).parse()?);
    assert_eq!(
        wf_dns::Client::new()
            .call(&name_server, query)
            .await?
            .answers
            .len(),
        count
    );
    Ok(())
}

async fn echo_tlv_value(size: usize, read_size: ReadSize) -> Result<()> {
    let handler = async |request: framed::Request<Tlv>| Some(request.message);
    let server = framed::Server::new(handler).start(ANY_PORT)?;
    let relay = relay::start(server.address(), read_size);
    let client = framed::Client::new(Tlv::default(), relay.to_string())?;
    let echo = client
        .call(tlv::Message::new(0, repeat_to_size("a", size)))
        .await?;
    assert_eq!(echo.value.len(), size);
    Ok(())
}

async fn transfer_kafka_records(size: usize, read_size: ReadSize) -> Result<()> {
    let listener = relay::listen();
    let relay = relay::start(listener.local_addr()?, read_size);
    let advertised_port = Some(relay.port());
    MockBroker::start_on(
        listener,
        MockBrokerState {
            advertised_port,
            ..MockBrokerState::default()
        },
    );
    let (client, count) = (kafka::Client::new(relay.to_string())?, size / 10);
    let producer_settings = kafka::ProducerSettings {
        // A long linger puts all records in one batch, which `close` sends.
        linger: std::time::Duration::from_secs(60),
        ..Default::default()
    };
    let producer = kafka::Producer::with_settings(&client, producer_settings)?;
    for _ in 0..count {
        producer
            .enqueue(kafka::Record::new("t", "a").timestamp(0))
            .await?;
    }
    producer.close().await?;
    let consumer_settings = kafka::ConsumerSettings {
        start: kafka::Position::Offset(0),
        ..Default::default()
    };
    let mut consumer = kafka::Consumer::assign(
        &client,
        None,
        [kafka::Partition::new("t", 0)],
        consumer_settings,
    )?;
    for offset in 0..count {
        assert_eq!(consumer.next().await?.offset(), offset as i64);
    }
    Ok(())
}
