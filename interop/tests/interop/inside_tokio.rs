//! Tests of wf's clients and flows on tokio's current-thread and multi-thread schedulers.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Builder;
use tokio::sync::{Notify, oneshot, watch};
use wf::comm::Running;
use wf::mysql::{Column, ColumnType, MySql, ResultSet};
use wf::{BoxTask, ErrorKind, Graph, Instant, Task, dns, http, ms, mysql, redis};

const LONG_TIMEOUT: Duration = Duration::from_secs(60);

/// Runs `test` as a spawned task on each scheduler, which also checks that its future is `Send`.
fn run_on_tokio<F: Future<Output = ()> + Send + 'static>(test: impl Fn() -> F) {
    for mut builder in [Builder::new_current_thread(), Builder::new_multi_thread()] {
        let runtime = builder.enable_all().build().unwrap();
        runtime.block_on(runtime.spawn(test())).unwrap();
    }
}

/// Blocks the echo servers' response to the number 0 until `is_released` is set.
#[derive(Default)]
struct ResponseBlocker {
    request_received: Notify,
    is_released: watch::Sender<bool>,
}

impl ResponseBlocker {
    async fn wait_if_zero(&self, number: u8) -> u8 {
        if number == 0 {
            self.request_received.notify_one();
            self.is_released
                .subscribe()
                .wait_for(|is_released| *is_released)
                .await
                .unwrap();
        }
        number
    }
}

type EchoClient = Box<dyn Fn(u8) -> BoxTask<'static, u8> + Send + Sync>;

fn start_http_echo(blocker: Arc<ResponseBlocker>) -> (Running, EchoClient) {
    let echo = async move |request: http::Request| {
        let number = request.path()[1..].parse().unwrap();
        blocker.wait_if_zero(number).await.to_string()
    };
    let server = http::Server::new(echo).start("127.0.0.1:0").unwrap();
    let (client, address) = (http::Client::new(), server.address().clone());
    let echo = move |number| {
        let text = client.get(format!("http://{address}/{number}")).text();
        async { Ok(text.await?.parse().unwrap()) }.boxed()
    };
    (server, Box::new(echo))
}

fn start_redis_echo(blocker: Arc<ResponseBlocker>) -> (Running, EchoClient) {
    let echo = async move |request: redis::Request| match request.name() {
        "GET" => {
            let number = request.arg::<String>(0).unwrap().parse().unwrap();
            Some(blocker.wait_if_zero(number).await.to_string())
        }
        _ => None,
    };
    let server = redis::Server::new(echo).start("127.0.0.1:0").unwrap();
    let client = redis::Client::new(format!("redis://{}", server.address())).unwrap();
    let echo = move |number: u8| {
        let value = client.get::<String>(number.to_string());
        async { Ok(value.await?.unwrap().parse().unwrap()) }.boxed()
    };
    (server, Box::new(echo))
}

fn start_mysql_echo(blocker: Arc<ResponseBlocker>) -> (Running, EchoClient) {
    let echo = async move |request: mysql::Request| {
        let number = blocker.wait_if_zero(request.param(0)?).await;
        let mut rows = ResultSet::new([Column::new("number", ColumnType::LONG_LONG)]);
        rows.push((i64::from(number),)).map(|()| rows)
    };
    let server = mysql::Server::with_protocol(MySql::with_account("app", "secret"), echo);
    let server = server.start("127.0.0.1:0").unwrap();
    let client = mysql::Client::new(format!("mysql://app:secret@{}", server.address())).unwrap();
    let echo = move |number: u8| {
        let client = client.clone();
        async move { client.one::<u8>("SELECT ?", (number,)).await }.boxed()
    };
    (server, Box::new(echo))
}

fn start_dns_echo(blocker: Arc<ResponseBlocker>) -> (Running, EchoClient) {
    let echo = async move |request: dns::Request| {
        let name = request.question().name.clone();
        let number = blocker
            .wait_if_zero(name.to_string()[1..2].parse().unwrap())
            .await;
        vec![dns::Record::new(name, 60, Ipv4Addr::new(192, 0, 2, number))]
    };
    let server = dns::Server::new(echo).start("127.0.0.1:0").unwrap();
    let servers = [server.address().to_string().parse().unwrap()];
    let resolver = dns::Resolver::new(dns::ResolverSettings::with_servers(servers));
    let echo = move |number| {
        let (resolver, name) = (resolver.clone(), format!("n{number}.example."));
        let lookup = async move {
            let response = resolver.lookup(&name, dns::Type::A).await?;
            let ip = response.ips().next().unwrap().to_string();
            Ok(ip.strip_prefix("192.0.2.").unwrap().parse().unwrap())
        };
        lookup.boxed()
    };
    (server, Box::new(echo))
}

type StartEchoFn = fn(Arc<ResponseBlocker>) -> (Running, EchoClient);

const ECHO_FACTORIES: [StartEchoFn; 4] = [
    start_http_echo,
    start_redis_echo,
    start_mysql_echo,
    start_dns_echo,
];

#[test]
fn every_client_returns_a_response_and_enforces_its_timeout() {
    run_on_tokio(|| async {
        for start in ECHO_FACTORIES {
            let (_server, echo) = start(Arc::default());
            assert_eq!(echo(7).await.unwrap(), 7);
            let error = echo(0).timeout(ms(20)).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::TimedOut, "{error}");
        }
    });
}

#[test]
fn response_to_a_cancelled_call_is_not_delivered_to_the_next_call() {
    run_on_tokio(|| async {
        for start in ECHO_FACTORIES {
            let blocker = Arc::<ResponseBlocker>::default();
            let (_server, echo) = start(blocker.clone());
            let blocked_call = tokio::spawn(echo(0));
            blocker.request_received.notified().await;
            blocked_call.abort();
            assert!(blocked_call.await.unwrap_err().is_cancelled());
            blocker.is_released.send_replace(true);
            assert_eq!(echo(7).await.unwrap(), 7);
        }
    });
}

#[test]
fn dropping_a_call_on_tokio_closes_its_connection() {
    run_on_tokio(|| async {
        let (events, mut observed) = tokio::sync::mpsc::unbounded_channel();
        let server = http::Server::new(async move |request: http::Request| {
            events.send("arrived").unwrap();
            request.connection().closed().await;
            events.send("closed").unwrap();
        });
        let server = server.start("127.0.0.1:0").unwrap();
        let client = http::Client::new();
        let call = client.get(format!("http://{}", server.address())).text();
        tokio::select! {
            response = call.timeout(LONG_TIMEOUT * 60) => panic!("{response:?}"),
            event = observed.recv() => assert_eq!(event, Some("arrived")),
        }
        assert_eq!(observed.recv().await, Some("closed"));
    });
}

#[test]
fn flows_propagate_the_deadline() {
    run_on_tokio(|| async {
        let deadline = Instant::now() + LONG_TIMEOUT;
        let deadline_after_sleep = async {
            wf::sleep(ms(1)).await;
            tokio::time::sleep(ms(1)).await;
            Ok(wf::deadline::current())
        };
        let mut graph = Graph::new();
        let branches = wf::parallel((
            deadline_after_sleep,
            wf::go("read-deadline", wf::deadline::current),
        ));
        let branches = graph.node("both", branches);
        let final_node = graph.after("all", branches, |(first, second)| async move {
            Ok([first, second, wf::deadline::current()])
        });
        let observed = graph.run(final_node).deadline(deadline).await.unwrap();
        assert_eq!(observed, [Some(deadline); 3]);
        assert_eq!(wf::deadline::current(), None);
    });
}

#[test]
fn timed_out_or_dropped_flow_drops_its_branches() {
    let create_flow = |drop_guard: oneshot::Sender<()>| {
        let guarded_branch = async move {
            let _drop_guard = drop_guard;
            wf::sleep(Duration::MAX).await;
        };
        let mut graph = Graph::new();
        let node = graph.node(
            "pending",
            wf::parallel((guarded_branch, wf::sleep(Duration::MAX))),
        );
        graph.run(node)
    };
    run_on_tokio(|| async move {
        let (drop_guard, drop_receiver) = oneshot::channel();
        let error = create_flow(drop_guard).timeout(ms(5)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut);
        drop_receiver.await.unwrap_err();

        let (drop_guard, drop_receiver) = oneshot::channel();
        tokio::time::timeout(ms(5), create_flow(drop_guard))
            .await
            .unwrap_err();
        drop_receiver.await.unwrap_err();
    });
}

#[test]
fn example_prints_its_page_and_both_timeout_errors() {
    let output = wf_testkit::find_example("inside_tokio").output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(
        text.starts_with("Ada: engines, looms\nwf's timeout: "),
        "{text}"
    );
    assert!(text.contains("\ntokio's timeout: "), "{text}");
}
