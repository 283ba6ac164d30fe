//! A mock broker that advertises the versions of Kafka 4.0, so the client sends its newest version
//! of each request. It has a topic `t`, and a group with one member.
//!
//! Its messages are encoded manually, which checks the generated types. It parses each request to
//! the last byte, and closes the connection on an invalid one.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use bytes::{Buf, BufMut};

use wf_testkit::kafka::{get_end_offset, put_i32s, put_string};

/// Each API key, its minimum and maximum advertised version, and the one version that is
/// implemented.
const APIS: [[i16; 4]; 13] = [
    [0, 3, 12, 8],
    [1, 4, 17, 11],
    [2, 1, 10, 3],
    [3, 4, 13, 8],
    [8, 2, 9, 7],
    [9, 1, 9, 5],
    [10, 0, 6, 2],
    [11, 2, 9, 5],
    [12, 0, 4, 3],
    [13, 0, 5, 2],
    [14, 0, 5, 3],
    [18, 0, 4, 0],
    [22, 0, 5, 3],
];

#[derive(Default)]
pub(super) struct BrokerState {
    /// The batches of each partition.
    pub(super) logs: Vec<Vec<Vec<u8>>>,
    pub(super) committed: BTreeMap<i32, i64>,
    /// The member id of each JoinGroup request.
    pub(super) joins: Vec<String>,
    pub(super) member: Option<String>,
    pub(super) heartbeat_count: usize,
    /// The number of fetches that get a response without partitions, as when a quota is exceeded.
    pub(super) throttled_fetch_count: usize,
    /// A batch that is appended to partition 0 right after a timestamp lookup.
    pub(super) late_batch: Option<Vec<u8>>,
    /// While set, a Produce request blocks, as it would on a slow replica.
    pub(super) is_slow: bool,
    pub(super) produce_count: usize,
    /// The key and the body of each request.
    pub(super) requests: Vec<(i16, Vec<u8>)>,
    /// The API key of requests that get no response, or only a header with `declared_len`.
    pub(super) ignored_key: Option<i16>,
    pub(super) declared_len: Option<i32>,
    /// The error codes for the topic, and for every join.
    pub(super) topic_error: i16,
    pub(super) join_error: Option<i16>,
    generation: i32,
}

pub(super) struct LatestBroker {
    pub(super) address: String,
    state: Arc<Mutex<BrokerState>>,
}

impl LatestBroker {
    pub(super) fn start(partitions: usize) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let state = Arc::new(Mutex::new(BrokerState {
            logs: vec![Vec::new(); partitions],
            ..BrokerState::default()
        }));
        let shared = state.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let state = shared.clone();
                thread::spawn(move || while serve(&socket, &state).is_some() {});
            }
        });
        Self { address, state }
    }

    pub(super) fn lock_state(&self) -> MutexGuard<'_, BrokerState> {
        self.state.lock().unwrap()
    }
}

/// Reads one request and writes its response.
pub(super) fn serve(mut socket: &TcpStream, state: &Mutex<BrokerState>) -> Option<()> {
    let port = socket.local_addr().ok()?.port().into();
    let mut length = [0; 4];
    socket.read_exact(&mut length).ok()?;
    let mut request = vec![0; u32::from_be_bytes(length).min(1 << 21) as usize];
    socket.read_exact(&mut request).ok()?;
    let request = &mut &request[..];
    let (key, version, id) = (request.get_i16(), request.get_i16(), request.get_i32());
    APIS.iter().find(|api| (api[0], api[3]) == (key, version))?;
    read_string(request);
    let mut guard = state.lock().unwrap();
    guard.requests.push((key, request.to_vec()));
    if guard.ignored_key == Some(key) {
        let header = guard
            .declared_len
            .map(|length| [length + 4, id].map(i32::to_be_bytes));
        return header.map_or(Some(()), |header| {
            socket.write_all(header.as_flattened()).ok()
        });
    }
    drop(guard);
    state.lock().unwrap().produce_count += usize::from(key == 0);
    while key == 0 && state.lock().unwrap().is_slow {
        thread::sleep(super::ms(2));
    }
    let mut output = Vec::new();
    put_i32s(&mut output, &[0, id]);
    if key == 22 {
        // Flexible headers. The response header has an unknown tagged field.
        assert_eq!(request.get_u8(), 0);
        output.put_slice(&[1, 9, 2, 0xab, 0xcd]);
    }
    if !matches!(key, 0 | 18) {
        output.put_i32(0); // throttle_time_ms
    }
    let mut state = state.lock().unwrap();
    match key {
        8..=14 => state.handle_group_request(key, request, &mut output, port),
        _ => state.handle_request(key, request, &mut output, port),
    }
    drop(state);
    assert!(
        request.is_empty(),
        "request {key} has trailing bytes: {request:?}"
    );
    let length = output.len() as u32 - 4;
    output[..4].copy_from_slice(&length.to_be_bytes());
    socket.write_all(&output).ok()
}

fn read_string(request: &mut &[u8]) -> String {
    let length = request.get_i16().max(0) as usize;
    String::from_utf8(request.copy_to_bytes(length).into()).unwrap()
}

fn read_bytes(request: &mut &[u8]) -> Vec<u8> {
    let length = request.get_i32() as usize;
    request.copy_to_bytes(length).into()
}

fn put_bytes_field(output: &mut Vec<u8>, bytes: &[u8]) {
    output.put_i32(bytes.len() as i32);
    output.put_slice(bytes);
}

/// Copies a request's topic list to the response. `handle_partition` processes the fields after
/// each partition index.
fn for_each_partition(
    request: &mut &[u8],
    output: &mut Vec<u8>,
    mut handle_partition: impl FnMut(usize, &mut &[u8], &mut Vec<u8>),
) {
    let copy = |request: &mut &[u8], output: &mut Vec<u8>| {
        let value = request.get_i32();
        output.put_i32(value);
        value
    };
    for _ in 0..copy(request, output) {
        put_string(output, &read_string(request));
        for _ in 0..copy(request, output) {
            handle_partition(copy(request, output) as usize, request, output);
        }
    }
}

impl BrokerState {
    fn get_end_offset(&self, index: usize) -> i64 {
        self.logs[index]
            .last()
            .map_or(0, |last| get_end_offset(last))
    }

    fn append(&mut self, index: usize, mut batch: Vec<u8>) -> i64 {
        let offset = self.get_end_offset(index);
        batch[..8].copy_from_slice(&offset.to_be_bytes());
        self.logs[index].push(batch);
        offset
    }

    /// Returns the offset of the first batch with a timestamp of at least `time`.
    fn find_offset_by_time(&mut self, index: usize, time: i64) -> i64 {
        let mut batches = self.logs[index].iter();
        let matching_batch = batches.find(|batch| (&batch[35..]).get_i64() >= time);
        let offset = matching_batch.map_or(-1, |batch| (&batch[..]).get_i64());
        if let Some(batch) = self.late_batch.take() {
            self.append(0, batch);
        }
        offset
    }

    fn handle_request(&mut self, key: i16, request: &mut &[u8], output: &mut Vec<u8>, port: i32) {
        match key {
            18 => {
                output.put_i16(0);
                output.put_i32(APIS.len() as i32);
                let entries = APIS.iter().flat_map(|api| &api[..3]);
                entries.for_each(|&number| output.put_i16(number));
            }
            3 => {
                assert_eq!((request.get_i32(), &*read_string(request)), (1, "t"));
                request.advance(3);
                put_i32s(output, &[1, 1]);
                put_string(output, "127.0.0.1");
                output.put_i32(port);
                put_string(output, "rack");
                put_string(output, "cluster");
                put_i32s(output, &[1, 1]);
                output.put_i16(self.topic_error);
                put_string(output, "t");
                output.put_u8(0);
                output.put_i32(self.logs.len() as i32);
                for index in (0..self.logs.len() as i32).rev() {
                    output.put_i16(0);
                    // The leader and its epoch; all replicas, those in sync, and those offline.
                    put_i32s(output, &[index, 1, 7, 2, 1, 2, 1, 1, 1, 2]);
                }
                put_i32s(output, &[i32::MIN, i32::MIN]);
            }
            22 => {
                let (transactional_id, _) = (request.get_u8(), request.get_i32());
                let previous_id = (request.get_i64(), request.get_i16());
                assert_eq!(
                    (transactional_id, previous_id, request.get_u8()),
                    (0, (-1, -1), 0)
                );
                output.put_i16(0);
                output.put_i64(1);
                output.put_bytes(0, 3);
            }
            0 => {
                request.advance(8);
                for_each_partition(request, output, |index, request, output| {
                    let batch = read_bytes(request);
                    let (error, offset) = if index < self.logs.len() {
                        (0, self.append(index, batch))
                    } else {
                        (3, -1)
                    };
                    output.put_i16(error);
                    output.put_i64(offset);
                    put_i32s(output, &[-1, -1, 0, 0, 0]);
                    output.put_i16(-1);
                });
                output.put_i32(0);
            }
            2 => {
                request.advance(5);
                for_each_partition(request, output, |index, request, output| {
                    output.put_i16(0);
                    output.put_i64(-1);
                    output.put_i64(match request.get_i64() {
                        -2 => 0,
                        -1 => self.get_end_offset(index),
                        time => self.find_offset_by_time(index, time),
                    });
                });
            }
            _ => self.fetch(request, output),
        }
    }

    fn fetch(&mut self, request: &mut &[u8], output: &mut Vec<u8>) {
        assert_eq!(request.get_i32(), -1, "`replica_id` must be -1");
        request.advance(13);
        assert_eq!(
            (request.get_i32(), request.get_i32()),
            (0, -1),
            "the request must not use a fetch session"
        );
        output.put_bytes(0, 6);
        let topics = output.len();
        for_each_partition(request, output, |index, request, output| {
            assert_eq!(request.get_i32(), -1, "`current_leader_epoch` must be -1");
            let (from, end) = (request.get_i64(), self.get_end_offset(index));
            request.advance(12);
            output.put_i16((from > end).into());
            [end, end, 0]
                .into_iter()
                .for_each(|offset| output.put_i64(offset));
            put_i32s(output, &[-1, -1]);
            let batches = self.logs[index]
                .iter()
                .filter(|batch| get_end_offset(batch) > from);
            put_bytes_field(output, &batches.flatten().copied().collect::<Vec<_>>());
        });
        request.advance(6);
        if self.throttled_fetch_count > 0 {
            self.throttled_fetch_count -= 1;
            output.truncate(topics);
            output.put_i32(0);
        }
    }

    /// Reads the generation and member id from `request`, and returns the error code for them.
    fn validate_member(&self, request: &mut &[u8]) -> i16 {
        let (generation, member, _) = (
            request.get_i32(),
            read_string(request),
            read_string(request),
        );
        match &self.member {
            None if generation == -1 => 0,
            Some(known) if *known == member && generation == self.generation => 0,
            Some(known) if *known == member => 22,
            _ => 25,
        }
    }

    fn handle_group_request(
        &mut self,
        key: i16,
        request: &mut &[u8],
        output: &mut Vec<u8>,
        port: i32,
    ) {
        assert_eq!(read_string(request), "g");
        match key {
            10 => {
                request.advance(1);
                put_i32s(output, &[0xffff, 1]);
                put_string(output, "127.0.0.1");
                output.put_i32(port);
            }
            11 => self.join(request, output),
            14 => {
                output.put_i16(self.validate_member(request));
                assert_eq!(
                    (request.get_i32(), Some(read_string(request))),
                    (1, self.member.clone())
                );
                put_bytes_field(output, &read_bytes(request));
            }
            12 => {
                self.heartbeat_count += 1;
                output.put_i16(self.validate_member(request));
            }
            13 => {
                let member_id = read_string(request);
                self.member.take_if(|member| *member == member_id);
                output.put_i16(0);
            }
            8 => {
                let error = self.validate_member(request);
                for_each_partition(request, output, |index, request, output| {
                    let (offset, _, _) =
                        (request.get_i64(), request.get_i32(), read_string(request));
                    self.committed
                        .extend((error == 0).then_some((index as i32, offset)));
                    output.put_i16(error);
                });
            }
            _ => {
                for_each_partition(request, output, |index, _, output| {
                    output.put_i64(*self.committed.get(&(index as i32)).unwrap_or(&-1));
                    put_i32s(output, &[-1, 0]);
                });
                output.put_i16(0);
            }
        }
    }

    fn join(&mut self, request: &mut &[u8], output: &mut Vec<u8>) {
        request.advance(8);
        let (id, _, _) = (
            read_string(request),
            read_string(request),
            read_string(request),
        );
        let entries = (0..request.get_i32()).map(|_| (read_string(request), read_bytes(request)));
        let (assignor, subscription) = entries.collect::<Vec<_>>().remove(0);
        self.joins.push(id.clone());
        if self.member.as_ref() != Some(&id) || self.join_error.is_some() {
            // MEMBER_ID_REQUIRED with a new id, or UNKNOWN_MEMBER_ID.
            let new_id = id.is_empty().then(|| format!("m{}", self.joins.len()));
            output.put_i16(
                self.join_error
                    .unwrap_or(if id.is_empty() { 79 } else { 25 }),
            );
            put_i32s(output, &[-1, 0]);
            put_string(output, new_id.as_ref().unwrap_or(&id));
            self.member = new_id;
            return output.put_i32(0);
        }
        self.generation += 1;
        output.put_i16(0);
        output.put_i32(self.generation);
        [&assignor, &id, &id]
            .iter()
            .for_each(|field| put_string(output, field));
        output.put_i32(1);
        put_string(output, &id);
        output.put_i16(-1);
        put_bytes_field(output, &subscription);
    }
}
