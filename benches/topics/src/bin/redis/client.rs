//! Measures the client's CPU time per call. The clients run on one core, and Redis on another.

use std::sync::Mutex;

use redis::io::tcp::TcpSettings;
use redis::{AsyncCommands, Commands, IntoConnectionInfo};
use wf_bench::calls::{Caller, TOKIO, compare, compare_interfaces, compare_user_cpu, leak_value};
use wf_bench::machine::{Cores, run_on_cores};
use wf_proto_redis::{Client, Command};
use wf_testkit::redis::Redis;

pub(crate) fn run() {
    let cores = Cores::choose();
    let server =
        run_on_cores(&[cores.other], || Redis::start(&[])).expect("redis-server is not installed");
    run_on_cores(&[cores.measured], || compare_calls(&server.url()));
}

fn compare_calls(url: &str) {
    let wf = leak_value(Client::new(url).unwrap());
    let server = url.into_connection_info().unwrap();
    let server = server.set_tcp_settings(TcpSettings::default().set_nodelay(true));
    let peer = leak_value(redis::Client::open(server).unwrap());
    let multiplexed = TOKIO.block_on(peer.get_multiplexed_async_connection());
    let multiplexed = leak_value(multiplexed.unwrap());
    let mut setup = peer.get_connection().unwrap();

    for (key, size, concurrency) in [
        ("16 B", 16, 1),
        ("4 KiB", 4096, 32),
        ("100 KiB", 100 << 10, 8),
        ("4 MiB", 4 << 20, 1),
    ] {
        let value: &[u8] = Vec::from_iter((0..size).map(|index| (index % 251) as u8)).leak();
        let () = setup.set(key, value).unwrap();
        let check = move |read: Option<Vec<u8>>| assert!(read.as_deref() == Some(value));
        let wf_call = move |_| async move { check(wf.get(key).await.unwrap()) };
        let peer_call = move |_| async move { check(multiplexed.clone().get(key).await.unwrap()) };
        let callers = [
            &Caller::on_wf("wf", wf_call),
            &Caller::on_tokio("redis", peer_call),
        ];
        if size == 16 {
            compare_user_cpu("T11 GET of 16 B", &callers);
            let idle_connections = leak_value(Mutex::new(Vec::new()));
            let blocking_call = move |_| {
                let connection = idle_connections.lock().unwrap().pop();
                let mut connection = connection.unwrap_or_else(|| peer.get_connection().unwrap());
                check(connection.get(key).unwrap());
                idle_connections.lock().unwrap().push(connection);
            };
            compare_interfaces("GET of 16 B", wf_call, callers[1], ("redis", blocking_call));
            continue;
        }
        compare(&format!("shape: GET of {key}"), concurrency, 1, &callers);
        let wf_call = move |_| async move { wf.set(key, value).await.unwrap() };
        let peer_call = move |_| async move { multiplexed.clone().set(key, value).await.unwrap() };
        let callers = [
            &Caller::on_wf("wf", wf_call),
            &Caller::on_tokio("redis", peer_call),
        ];
        compare(&format!("shape: SET of {key}"), concurrency, 1, &callers);
    }

    let format_item = |number: usize| format!("session:{}", number.pow(3));
    let items: &[String] = Vec::from_iter((0..10_000).map(format_item)).leak();
    let () = setup.rpush("list", items).unwrap();
    for (count, concurrency) in [(100, 32), (10_000, 1)] {
        let check = move |read: Vec<String>| assert!(read == items[..count]);
        let wf_call = move |_| async move {
            let range = Command::new("LRANGE").arg("list").args([0, count - 1]);
            check(wf.call(range).await.unwrap());
        };
        let last = count as isize - 1;
        let peer_call = move |_| async move {
            check(multiplexed.clone().lrange("list", 0, last).await.unwrap())
        };
        let callers = [
            &Caller::on_wf("wf", wf_call),
            &Caller::on_tokio("redis", peer_call),
        ];
        compare(
            &format!("shape: an array of {count}"),
            concurrency,
            1,
            &callers,
        );
    }

    let check = |counts: Vec<i64>| assert!(counts == [10_000; 100]);
    let wf_call = move |_| async move {
        let commands = (0..100).map(|_| Command::new("LLEN").arg("list"));
        check(wf.pipeline(commands).await.unwrap());
    };
    let peer_call = move |_| async move {
        let mut pipeline = redis::Pipeline::with_capacity(100);
        for _ in 0..100 {
            pipeline.llen("list");
        }
        check(
            pipeline
                .query_async(&mut multiplexed.clone())
                .await
                .unwrap(),
        );
    };
    let callers = [
        &Caller::on_wf("wf", wf_call),
        &Caller::on_tokio("redis", peer_call),
    ];
    compare("shape: a pipeline of 100", 8, 1, &callers);
}
