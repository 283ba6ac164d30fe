//! Counts the allocations on the single poller of the runtime under test.

use wf::Task;
use wf::comm::Running;
use wf::http::{self, Request, ReverseProxy, Router, Server};
use wf::redis::{self, Blob};
use wf_testkit::{CountingAllocator, TestRuntime};

use super::{LoadClient, ROUND_COUNT, average_per_round, start_redis_stub};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

const ANY_PORT: &str = "127.0.0.1:0";

fn start_hello_server() -> wf::Result<Running> {
    Server::new(async |_: Request| "hello").start(ANY_PORT)
}

/// Returns the allocations per round of `depth` pipelined requests to the server from
/// `start_server`.
fn count_server_allocations(
    depth: usize,
    body: &'static str,
    start_server: impl FnOnce() -> wf::Result<Running>,
) -> u64 {
    let runtime = TestRuntime::new(1);
    let server = runtime.block_on(async { start_server() }).unwrap().unwrap();
    let take_allocations = || {
        runtime
            .spawn(async { CountingAllocator::take() })
            .wait()
            .unwrap()
    };
    let mut client = LoadClient::connect(server.address(), "/users/42", depth, body);
    client.run_all_rounds();
    assert!(take_allocations().allocation_count > 0);
    client.run_all_rounds();
    average_per_round(take_allocations().allocation_count)
}

/// Returns the allocations per `call` on the client from `create_client`.
fn count_client_allocations<C: Send + Sync + 'static, F: Future<Output = wf::Result<()>> + Send>(
    create_client: impl FnOnce() -> C + Send + 'static,
    call: impl Fn(&C) -> F + Send + 'static,
) -> u64 {
    let measurement = async move {
        let client = create_client();
        for _ in 0..2 {
            CountingAllocator::take();
            for _ in 0..ROUND_COUNT {
                call(&client).await.unwrap();
            }
        }
        CountingAllocator::take()
    };
    let runtime = TestRuntime::new(1);
    average_per_round(runtime.spawn(measurement).wait().unwrap().allocation_count)
}

#[test]
fn hello_allocates_once_per_read() {
    assert_eq!(count_server_allocations(1, "hello", start_hello_server), 1);
    assert_eq!(count_server_allocations(16, "hello", start_hello_server), 1);
}

#[test]
fn a_route_with_a_parameter_adds_one_allocation() {
    let router = Router::new().get("/users/{id}", async |request| {
        request.param::<u64>("id").map(|_| "hello")
    });
    assert_eq!(
        count_server_allocations(1, "hello", || router.server().start(ANY_PORT)),
        2
    );
}

#[test]
fn proxied_request_allocates_five_times() {
    let origin = start_hello_server().unwrap();
    let start_server = || {
        let proxy = ReverseProxy::new(format!("http://{}", origin.address()))?;
        Server::new(async move |request| proxy.forward(request).await).start(ANY_PORT)
    };
    assert_eq!(count_server_allocations(1, "hello", start_server), 5);
}

#[test]
fn request_with_four_redis_calls_allocates_three_times() {
    let redis_server = start_redis_stub();
    let start_server = || {
        let redis = redis::Client::new(format!("redis://{}", redis_server.address()))?;
        let fan_out = async move |_: Request| {
            let get = |key| redis.get::<Blob>(key);
            let (a, b, c, d) = wf::parallel((get("a"), get("b"), get("c"), get("d"))).await?;
            Ok::<_, wf::Error>(
                [&a, &b, &c, &d]
                    .map(|value| value.as_deref().unwrap())
                    .concat(),
            )
        };
        Server::new(fan_out).start(ANY_PORT)
    };
    assert_eq!(count_server_allocations(1, "vvvv", start_server), 3);
}

#[test]
fn a_redis_call_with_a_small_value_allocates_nothing() {
    let redis_server = start_redis_stub();
    let url = format!("redis://{}", redis_server.address());
    let get = |redis: &redis::Client| {
        let call = redis.get::<Blob>("key");
        async { call.await.map(|value| assert_eq!(&*value.unwrap(), b"v")) }
    };
    assert_eq!(
        count_client_allocations(move || redis::Client::new(url).unwrap(), get),
        0
    );
}

#[test]
fn http_call_allocates_four_times() {
    let origin = start_hello_server().unwrap();
    let url = format!("http://{}/", origin.address());
    let get = move |client: &http::Client| {
        let call = client.get(&url).bytes();
        async { call.await.map(|body| assert_eq!(body, "hello")) }
    };
    assert_eq!(count_client_allocations(http::Client::new, get), 4);
}
