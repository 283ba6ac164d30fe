//! Compares the CPU time per UDP query of wf's server with a receive loop on tokio and
//! hickory-proto. That loop does less work than hickory-server, which spawns a task per query.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use hickory_proto::op::{Edns, Message as PeerMessage};
use hickory_proto::rr::{RData, Record as PeerRecord, RecordType};
use wf_bench::calls::TOKIO;
use wf_bench::compare;
use wf_bench::machine::{measure_other_threads_cpu, run_on_cores};
use wf_bench::workloads::dns::encode_message;
use wf_comm::Running;
use wf_dns::{Message, Record, Request, Server, Type};

pub(crate) const V4: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));
pub(crate) const V6: IpAddr = IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1));
const CACHED_TTL: u32 = 3600;

/// Starts a server that returns one address per query. The TTL is zero unless the first label is
/// `cached`.
pub(crate) fn start_wf_server() -> Running {
    let server = Server::new(async |request: Request| {
        let question = request.question();
        let ip = if question.kind == Type::A { V4 } else { V6 };
        let is_cacheable = question.name.labels().next() == Some(b"cached");
        let ttl = if is_cacheable { CACHED_TTL } else { 0 };
        vec![Record::new(question.name.clone(), ttl, ip)]
    });
    server.start("127.0.0.1:0").unwrap()
}

async fn run_peer_server(socket: tokio::net::UdpSocket) {
    let mut buffer = [0; 4096];
    loop {
        let (length, client) = socket.recv_from(&mut buffer).await.unwrap();
        let query = PeerMessage::from_vec(&buffer[..length]).unwrap();
        let mut response = PeerMessage::response(query.id, query.op_code);
        response.edns = query.edns.map(|_| Edns::new());
        for question in query.queries {
            let is_v4 = question.query_type() == RecordType::A;
            let data = RData::from(if is_v4 { V4 } else { V6 });
            response.add_answer(PeerRecord::from_rdata(
                question.name().clone(),
                CACHED_TTL,
                data,
            ));
            response.add_query(question);
        }
        let response = response.to_vec().unwrap();
        socket.send_to(&response, client).await.unwrap();
    }
}

/// Runs the comparison. The servers inherit the caller's core, and the client runs on `load_core`.
pub(crate) fn run(load_core: usize) {
    let server = start_wf_server();
    let wf_address = server.address().ip().unwrap();
    let socket = TOKIO.block_on(tokio::net::UdpSocket::bind("127.0.0.1:0"));
    let peer_address = socket.as_ref().unwrap().local_addr().unwrap();
    TOKIO.spawn(run_peer_server(socket.unwrap()));
    for (in_flight, queries) in [(1, 3000), (64, 20_000)] {
        let run = |server| {
            move || run_on_cores(&[load_core], || measure_queries(server, in_flight, queries))
        };
        compare(
            &format!("serve over UDP, {in_flight} in flight"),
            queries,
            &mut [
                ("wf", &mut run(wf_address)),
                ("tokio + hickory", &mut run(peer_address)),
            ],
        );
    }
}

fn measure_queries(server: SocketAddr, in_flight: usize, queries: usize) -> Duration {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.connect(server).unwrap();
    let timeout = Some(Duration::from_secs(10));
    socket.set_read_timeout(timeout).unwrap();
    let query = Message::query("cached.web.wf-bench.net".parse().unwrap(), Type::A);
    let expected = [Record::new(query.questions[0].name.clone(), CACHED_TTL, V4)];
    let (mut query, mut buffer) = (encode_message(&query), [0; 512]);
    measure_other_threads_cpu(|| {
        for number in 0..queries + in_flight {
            if let Some(query_id) = number.checked_sub(in_flight) {
                let length = socket.recv(&mut buffer).unwrap();
                let response = Message::decode(&buffer[..length]).unwrap();
                assert!(response.id == query_id as u16 && response.answers == expected);
            }
            if number < queries {
                query[..2].copy_from_slice(&(number as u16).to_be_bytes());
                socket.send(&query).unwrap();
            }
        }
    })
}
