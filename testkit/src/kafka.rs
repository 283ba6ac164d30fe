//! A mock Kafka broker with one partition, `t/0`. It supports TLS, SASL, deduplication for
//! idempotent producers, and responses that a test specifies as raw bytes.

use std::collections::{HashMap, VecDeque};
use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::{Buf, BufMut};

/// The user name of the only account.
pub const USER: &str = "a=b,c";
/// The password of [`USER`].
pub const PASSWORD: &str = "pencil";

/// A fault to inject into a Produce request.
#[derive(Debug)]
pub enum ProduceFault {
    /// Append the batch, and close the connection without a response.
    CloseAfterAppend,
    /// Respond with this error code.
    ErrorResponse(i16),
}

/// The configuration and state of a mock broker.
#[derive(Debug, Default)]
pub struct MockBrokerState {
    /// The TLS configuration, or `None` for plaintext.
    pub tls: Option<Arc<rustls::ServerConfig>>,
    /// The only SASL mechanism offered. If set, authentication is required.
    pub mechanism: Option<&'static str>,
    /// Whether the final SCRAM message has an invalid server signature.
    pub forges_signature: bool,
    /// The SASL session lifetime in milliseconds, or zero for no limit.
    pub session_ms: i64,
    /// Faults for the next Produce requests, in order.
    pub produce_faults: VecDeque<ProduceFault>,
    /// The port to advertise in metadata instead of the broker's own, such as a proxy's.
    pub advertised_port: Option<u16>,
    /// The offset of the first record.
    pub first_offset: i64,
    /// The record batches, as Fetch returns them.
    pub log: Vec<Vec<u8>>,
    /// The producer id and first offset of each aborted transaction.
    pub aborted_transactions: Vec<(i64, i64)>,
    /// Raw bytes to send instead of every response.
    pub raw_response: Option<Vec<u8>>,
    /// Number of successful authentications.
    pub login_count: usize,
    /// Number of producer ids assigned.
    pub producer_id_count: i64,
    /// The base sequence, record count and base offset of the last batch, by producer id.
    pub last_batches: HashMap<i64, (i32, i32, i64)>,
}

/// A mock broker that runs until the process exits.
#[derive(Debug)]
pub struct MockBroker {
    /// The listening address, as `host:port`.
    pub address: String,
    /// The broker's state, which a test may modify while it runs.
    pub state: Arc<Mutex<MockBrokerState>>,
}

impl MockBroker {
    /// Starts a broker on a free loopback port.
    pub fn start(state: MockBrokerState) -> Self {
        Self::start_on(TcpListener::bind("127.0.0.1:0").unwrap(), state)
    }

    /// Starts a broker on `listener`.
    pub fn start_on(listener: TcpListener, state: MockBrokerState) -> Self {
        let (address, state) = (listener.local_addr().unwrap(), Arc::new(Mutex::new(state)));
        let shared_script = state.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (state, tls) = (
                    shared_script.clone(),
                    shared_script.lock().unwrap().tls.clone(),
                );
                thread::spawn(move || match tls {
                    Some(config) => {
                        let tls = rustls::ServerConnection::new(config).unwrap();
                        serve_connection(
                            rustls::StreamOwned::new(tls, socket),
                            &state,
                            address.port(),
                        )
                    }
                    None => serve_connection(socket, &state, address.port()),
                });
            }
        });
        let address = address.to_string();
        Self { address, state }
    }
}

/// Appends `text` with a 16-bit length prefix.
pub fn put_string(out: &mut Vec<u8>, text: &str) {
    out.put_i16(text.len() as i16);
    out.put_slice(text.as_bytes());
}

/// Appends `values` as big-endian 32-bit integers.
pub fn put_i32s(out: &mut Vec<u8>, values: &[i32]) {
    values.iter().for_each(|&value| out.put_i32(value));
}

/// Appends the start of a response's topic array: topic `t`, partition 0 and `error`.
fn write_partition_header(out: &mut Vec<u8>, error: i16) {
    out.put_i32(1);
    put_string(out, "t");
    put_i32s(out, &[1, 0]);
    out.put_i16(error);
}

/// Returns the offset after the last record of `batch`.
pub fn get_end_offset(batch: &[u8]) -> i64 {
    (&batch[..]).get_i64() + i64::from((&batch[23..]).get_i32()) + 1
}

fn serve_connection(
    mut socket: impl Read + Write,
    state: &Mutex<MockBrokerState>,
    port: u16,
) -> Option<()> {
    let (mut transcript, mut is_authenticated) = (String::new(), false);
    loop {
        let mut length = [0; 4];
        socket.read_exact(&mut length).ok()?;
        let mut request = vec![0; u32::from_be_bytes(length).min(1 << 21) as usize];
        socket.read_exact(&mut request).ok()?;
        let mut request = &request[..];
        let (api_key, version, correlation_id) =
            (request.get_i16(), request.get_i16(), request.get_i32());
        let client_id_len = request.get_i16();
        request.advance(client_id_len as usize);
        let (mut guard, mut body) = (state.lock().unwrap(), Vec::new());
        let (state, out) = (&mut *guard, &mut body);
        if let Some(noise) = &state.raw_response {
            socket.write_all(noise).ok()?;
            continue;
        }
        let mut is_empty_fetch = false;
        match api_key {
            18 => {
                out.put_i16(if version == 0 { 0 } else { 35 });
                let apis = [
                    [0, 3, 3],
                    [1, 4, 4],
                    [2, 2, 2],
                    [3, 1, 1],
                    [17, 0, 1],
                    [18, 0, 0],
                    [22, 0, 0],
                    [36, 0, 1],
                ];
                out.put_i32(apis.len() as i32);
                apis.as_flattened().iter().for_each(|&n| out.put_i16(n));
            }
            17 => {
                let offered = state.mechanism?;
                out.put_i16(if request[2..] == *offered.as_bytes() {
                    0
                } else {
                    33
                });
                out.put_i32(1);
                put_string(out, offered);
            }
            36 => {
                let message = str::from_utf8(&request[4..]).ok()?;
                let server_message = authenticate(state, &mut transcript, message);
                is_authenticated = server_message
                    .as_ref()
                    .is_some_and(|text| !text.starts_with("r="));
                state.login_count += usize::from(is_authenticated);
                out.put_i16(if server_message.is_some() { 0 } else { 58 });
                put_string(
                    out,
                    if server_message.is_some() {
                        ""
                    } else {
                        "wrong password"
                    },
                );
                let server_message = server_message.unwrap_or_default();
                out.put_i32(server_message.len() as i32);
                out.put_slice(server_message.as_bytes());
                if version > 0 {
                    out.put_i64(state.session_ms);
                }
            }
            _ if state.mechanism.is_some() && !is_authenticated => return None,
            3 => {
                put_i32s(out, &[1, 1]);
                put_string(out, "127.0.0.1");
                out.put_i32(state.advertised_port.unwrap_or(port).into());
                out.put_i16(-1);
                put_i32s(out, &[1, 1]);
                out.put_i16(0);
                put_string(out, "t");
                out.put_slice(&[0, 0, 0, 0, 1, 0, 0]);
                put_i32s(out, &[0, 1, 1, 1, 1, 1]);
            }
            22 => {
                state.producer_id_count += 1;
                out.put_slice(&[0; 6]);
                out.put_i64(state.producer_id_count);
                out.put_i16(0);
            }
            0 => {
                let (error, offset) = handle_produce(state, &request[27..])?;
                write_partition_header(out, error);
                out.put_i64(offset);
                put_i32s(out, &[-1, -1, 0]);
            }
            2 => {
                out.put_i32(0);
                write_partition_header(out, 0);
                put_i32s(out, &[-1, -1, 0, 0]);
            }
            1 => {
                let fetch_offset = (&request[32..]).get_i64();
                out.put_i32(0);
                write_partition_header(out, 0);
                out.put_i64(state.first_offset + (1 << 20));
                out.put_i64(state.first_offset + (1 << 20));
                out.put_i32(state.aborted_transactions.len() as i32);
                for &(producer, first) in &state.aborted_transactions {
                    out.put_i64(producer);
                    out.put_i64(first);
                }
                let batches = state
                    .log
                    .iter()
                    .filter(|batch| get_end_offset(batch) > fetch_offset);
                let mut log: Vec<u8> = batches.flatten().copied().collect();
                is_empty_fetch = log.is_empty();
                // The response ends with a truncated batch, as a real broker's may.
                log.extend_from_within(..log.len().min(30));
                out.put_i32(log.len() as i32);
                out.put_slice(&log);
            }
            _ => return None,
        }
        drop(guard);
        // Delay an empty fetch, as a real broker does, so that the consumer does not busy-loop.
        if is_empty_fetch {
            thread::sleep(Duration::from_millis(10));
        }
        let mut response = Vec::new();
        put_i32s(&mut response, &[body.len() as i32 + 4, correlation_id]);
        socket.write_all(&[response, body].concat()).ok()?;
    }
}

fn handle_produce(state: &mut MockBrokerState, batch: &[u8]) -> Option<(i16, i64)> {
    let fault = state.produce_faults.pop_front();
    if let Some(ProduceFault::ErrorResponse(error)) = fault {
        return Some((error, -1));
    }
    let mut producer_fields = &batch[43..];
    let (producer, _, sequence, count) = (
        producer_fields.get_i64(),
        producer_fields.get_i16(),
        producer_fields.get_i32(),
        producer_fields.get_i32(),
    );
    let (last_sequence, last_count, last_offset) = state
        .last_batches
        .get(&producer)
        .copied()
        .unwrap_or((-1, 1, 0));
    let result = if producer >= 0 && sequence == last_sequence {
        (0, last_offset)
    } else if producer >= 0 && sequence != last_sequence + last_count {
        (45, -1)
    } else {
        let offset = state
            .log
            .last()
            .map_or(state.first_offset, |last| get_end_offset(last));
        state
            .log
            .push([&offset.to_be_bytes(), &batch[8..]].concat());
        state
            .last_batches
            .insert(producer, (sequence, count, offset));
        (0, offset)
    };
    fault.is_none().then_some(result)
}

/// Returns the server's next SASL message, or `None` if authentication fails.
fn authenticate(state: &MockBrokerState, transcript: &mut String, message: &str) -> Option<String> {
    let (kdf, mac) = match state.mechanism? {
        "PLAIN" => return (message == format!("\0{USER}\0{PASSWORD}")).then(String::new),
        "SCRAM-SHA-256" => (pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256),
        _ => (pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512),
    };
    if let Some(nonce) = message.strip_prefix("n,,n=a=3Db=2Cc,r=") {
        let challenge = format!("r={nonce}more,s={},i=4096", STANDARD.encode("salt"));
        *transcript = format!("{},{challenge}", &message[3..]);
        return Some(challenge);
    }
    let (message_without_proof, proof) = message.rsplit_once(",p=")?;
    let transcript = format!("{transcript},{message_without_proof}");
    let mut salted_password = vec![0; mac.digest_algorithm().output_len()];
    pbkdf2::derive(
        kdf,
        4096.try_into().ok()?,
        b"salt",
        PASSWORD.as_bytes(),
        &mut salted_password,
    );
    let sign = |key: &[u8], text: &str| {
        hmac::sign(&hmac::Key::new(mac, key), text.as_bytes())
            .as_ref()
            .to_vec()
    };
    let hash = |key: &[u8]| {
        digest::digest(mac.digest_algorithm(), key)
            .as_ref()
            .to_vec()
    };
    let stored_key = hash(&sign(&salted_password, "Client Key"));
    let pairs = STANDARD
        .decode(proof)
        .ok()?
        .into_iter()
        .zip(sign(&stored_key, &transcript));
    let client_key: Vec<u8> = pairs.map(|(a, b)| a ^ b).collect();
    let key = sign(
        &salted_password,
        if state.forges_signature {
            ""
        } else {
            "Server Key"
        },
    );
    (hash(&client_key) == stored_key)
        .then(|| format!("v={}", STANDARD.encode(sign(&key, &transcript))))
}
