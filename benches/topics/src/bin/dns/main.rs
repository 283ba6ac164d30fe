//! Compares wf-dns with hickory. Arguments such as `decode` select cases.

mod lookups;
mod servers;

use std::hint::black_box;
use std::time::Duration;

use hickory_proto::op::Message as PeerMessage;
use wf_bench::machine::{Backend, Cores, run_on_cores};
use wf_bench::workloads::dns::{create_messages, encode_message};
use wf_bench::{compare, measure_elapsed};
use wf_dns::Message;

fn measure_repeated<T>(rounds: usize, mut work: impl FnMut() -> T) -> Duration {
    measure_elapsed(|| (0..rounds).for_each(|_| drop(black_box(work()))))
}

fn main() {
    let cores = Cores::choose();
    let backend = Backend::start(cores.other, || {
        let server = servers::start_wf_server();
        let address = server.address().to_string();
        (server, address)
    });
    compare_codecs();
    run_on_cores(&[cores.measured], || {
        lookups::run(backend.startup_info.parse().unwrap());
        servers::run(cores.other);
    });
}

fn compare_codecs() {
    for (label, wf_message) in create_messages() {
        let bytes = encode_message(&wf_message);
        let peer_message = PeerMessage::from_vec(&bytes).unwrap();
        // Verify that a round trip through hickory's decoder and encoder is lossless.
        assert_eq!(
            Message::decode(&peer_message.to_vec().unwrap()).unwrap(),
            wf_message
        );
        let rounds = 400_000 / bytes.len();
        compare(
            &format!("decode {label} ({} B)", bytes.len()),
            rounds,
            &mut [
                ("wf", &mut || {
                    measure_repeated(rounds, || Message::decode(black_box(&bytes)).unwrap())
                }),
                ("hickory", &mut || {
                    measure_repeated(rounds, || PeerMessage::from_vec(black_box(&bytes)).unwrap())
                }),
            ],
        );
        compare(
            &format!("encode {label}"),
            rounds,
            &mut [
                ("wf", &mut || {
                    measure_repeated(rounds, || encode_message(black_box(&wf_message)))
                }),
                ("hickory", &mut || {
                    measure_repeated(rounds, || black_box(&peer_message).to_vec().unwrap())
                }),
            ],
        );
    }
}
