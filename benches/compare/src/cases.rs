//! The server benchmark cases, their peers and their targets. To add a case, add an entry to
//! [`CASES`].

use crate::case::Program::{
    Example, Nginx, NginxReopening, Peer, Redis, Subject, TwoCores, TwoPollers,
};
use crate::case::Target::{AtMost, Below, Unset};
use crate::case::{Axis, Case, FILE_PATH, FLOOR, Metric, ServerSpec, Workload};
use crate::traffic::{RequestKind, Traffic};

const KIB: usize = 1024;
const WF_HELLO: ServerSpec = ServerSpec("wf", Example("http_hello"), Unset);
const COLLECT_SERVERS: &[ServerSpec] = &[
    ServerSpec("wf", Subject("collect"), Unset),
    ServerSpec("hyper", Peer("hyper-collect"), AtMost(1.0)),
];

pub(crate) const CASES: &[Case] = &[
    Case::new(
        ("t1", "Fan-out to four Redis GETs"),
        Workload::FanOut,
        Traffic::new(256),
        &[
            ServerSpec("wf", Example("redis_fanout"), Unset),
            ServerSpec("axum", Peer("axum-fanout"), AtMost(0.5)),
        ],
    ),
    Case::new(
        ("t2", "Reverse proxy, 1 KiB"),
        Workload::Proxy(KIB),
        Traffic::new(256),
        &[
            ServerSpec("wf", Example("http_proxy"), Unset),
            ServerSpec("nginx", Nginx, AtMost(0.8)),
            ServerSpec("hyper", Peer("hyper-proxy"), Unset),
        ],
    ),
    Case::new(
        ("t3", "Hello, 64 B"),
        Workload::Hello(64),
        Traffic::new(256),
        &[
            WF_HELLO,
            ServerSpec("floor", FLOOR, AtMost(1.05)),
            ServerSpec("may_minihttp", Peer("may"), Below(1.0)),
            ServerSpec("hyper", Peer("hyper"), Below(1.0)),
            ServerSpec("actix-web", Peer("actix"), Below(1.0)),
            ServerSpec("axum", Peer("axum"), Below(1.0)),
            ServerSpec("nginx", Nginx, Below(1.0)),
        ],
    ),
    Case::new(
        ("t4", "Hello, 64 B, 16 requests pipelined"),
        Workload::Hello(64),
        Traffic::new(256).pipelined(16),
        &[
            WF_HELLO,
            ServerSpec("floor", FLOOR, AtMost(1.2)),
            ServerSpec("may_minihttp", Peer("may"), Below(1.0)),
            ServerSpec("hyper", Peer("hyper"), Unset),
            ServerSpec("actix-web", Peer("actix"), Unset),
            ServerSpec("axum", Peer("axum"), Unset),
            ServerSpec("nginx", Nginx, Unset),
        ],
    ),
    Case::new(
        (
            "t5",
            "A rate-limited client while compute saturates the server's core",
        ),
        Workload::Hello(64),
        Traffic::new(1),
        &[
            WF_HELLO,
            ServerSpec("axum", Peer("axum"), AtMost(0.1)),
            ServerSpec("axum-4-threads", Peer("axum --threads-per-core=4"), Unset),
        ],
    )
    .with_metric(Metric::LatencyUnderCompute),
    Case::new(
        ("t6", "Idle after one request"),
        Workload::Hello(64),
        Traffic::new(10_000),
        &[
            WF_HELLO,
            ServerSpec("hyper", Peer("hyper"), AtMost(1.0 / 40.0)),
            ServerSpec("actix-web", Peer("actix"), Unset),
        ],
    )
    .with_metric(Metric::IdleMemory),
    Case::new(
        (
            "routing",
            "Hello, 64 B, through one of 100 routes with two parameters",
        ),
        Workload::Hello(64),
        Traffic::new(256).with_path("/users/42/orders/7"),
        &[
            ServerSpec("wf", Example("http_routes"), Unset),
            ServerSpec("wf-unrouted", Example("http_hello"), Below(1.05)),
        ],
    ),
    create_file_case("t14-file-1k", "A file of 1 KiB", KIB, 256),
    create_file_case("t14-file-64k", "A file of 64 KiB", 64 * KIB, 256),
    create_file_case("t14-file-8m", "A file of 8 MiB", 8 * KIB * KIB, 8),
    create_hello_case("t14-16b", "Hello, 16 B", 16, Traffic::new(256)),
    create_hello_case("t14-64k", "Hello, 64 KiB", 64 * KIB, Traffic::new(256)),
    create_hello_case("t14-1m", "Hello, 1 MiB", KIB * KIB, Traffic::new(32)),
    create_hello_case(
        "t14-close",
        "Hello, 64 B",
        64,
        Traffic::new(64).without_keep_alive(),
    ),
    create_hello_case("t14-c1", "Hello, 64 B", 64, Traffic::new(1)),
    create_hello_case("t14-c10k", "Hello, 64 B", 64, Traffic::new(10_000)),
    create_hello_case("t14-tls", "HTTPS, 64 B", 64, Traffic::new(256).tls()),
    create_hello_case(
        "t14-tls-64k",
        "HTTPS, 64 KiB",
        64 * KIB,
        Traffic::new(256).tls(),
    ),
    create_hello_case(
        "t14-tls-close",
        "HTTPS, 64 B, full handshakes",
        64,
        Traffic::new(64).tls().without_keep_alive(),
    ),
    create_stream_case("t14-1g", "1 GiB in chunks of 64 KiB", 16 * KIB, 64 * KIB, 1),
    create_hello_case(
        "wide-browser",
        "Hello to a browser's 14 headers",
        64,
        Traffic::new(256).with_request_kind(RequestKind::Browser {
            extra_header_count: 0,
        }),
    ),
    create_hello_case(
        "wide-headers",
        "Hello to 94 headers",
        64,
        Traffic::new(256).with_request_kind(RequestKind::Browser {
            extra_header_count: 80,
        }),
    ),
    Case::new(
        ("wide-post", "A body of 2 KiB, collected"),
        Workload::BodyLength(2 * KIB),
        Traffic::new(256).with_request_kind(RequestKind::Post(2 * KIB)),
        COLLECT_SERVERS,
    ),
    Case::new(
        ("wide-post-256k", "A body of 256 KiB, collected"),
        Workload::BodyLength(256 * KIB),
        Traffic::new(32).with_request_kind(RequestKind::Post(256 * KIB)),
        COLLECT_SERVERS,
    ),
    create_upload_case(
        "wide-upload",
        "An upload in 32 chunks of 8 KiB",
        32,
        8 * KIB,
    ),
    create_upload_case(
        "wide-upload-small",
        "An upload in 100 chunks of 100 B",
        100,
        100,
    ),
    create_stream_case(
        "wide-stream",
        "A response in 32 chunks of 8 KiB",
        32,
        8 * KIB,
        32,
    ),
    create_stream_case(
        "wide-stream-small",
        "A response in 100 chunks of 100 B",
        100,
        100,
        32,
    ),
    Case::new(
        (
            "wide-channel",
            "A response in 100 chunks of 1 KiB, from another task",
        ),
        Workload::Stream {
            chunk_count: 100,
            chunk_bytes: KIB,
        },
        Traffic::new(32),
        &[
            ServerSpec("wf", Subject("channel"), Unset),
            ServerSpec("hyper", Peer("hyper-channel"), AtMost(1.0)),
        ],
    ),
    create_pool_case("wide-pool", 256),
    create_pool_case("wide-pool-c1", 1),
    create_redis_case("wide-redis", "Redis GET, 16 B", 16, Traffic::new(256)),
    create_redis_case(
        "wide-redis-pipelined",
        "Redis GET, 16 B, 16 pipelined",
        16,
        Traffic::new(256).pipelined(16),
    ),
    create_redis_case(
        "wide-redis-64k",
        "Redis GET, 64 KiB",
        64 * KIB,
        Traffic::new(32),
    ),
    create_hello_case("curve-connections", "Hello, 64 B", 64, Traffic::new(1))
        .with_sweep(Axis::Connections, &[1, 4, 16, 64, 256, 1024, 2048]),
    create_hello_case("curve-bodies", "Hello", 16, Traffic::new(256)).with_sweep(
        Axis::BodyBytes,
        &[16, 64, 256, KIB, 4 * KIB, 16 * KIB, 64 * KIB],
    ),
    create_tail_latency_case(
        "curve-latency-20k",
        "20,000 requests per second, of which 1% are delayed by 5 ms",
        20_000,
    ),
    create_tail_latency_case(
        "curve-latency-100k",
        "100,000 requests per second, of which 1% are delayed by 5 ms",
        100_000,
    ),
    Case::new(
        ("scaling-hello", "Hello, 64 B, on one poller and on two"),
        Workload::Hello(64),
        Traffic::new(256),
        &[
            WF_HELLO,
            ServerSpec("two-pollers-one-core", TwoPollers("http_hello"), Unset),
            ServerSpec("two-pollers-two-cores", TwoCores("http_hello"), Unset),
        ],
    ),
    Case::new(
        (
            "scaling-fan-out",
            "Four Redis GETs, on one poller and on two",
        ),
        Workload::FanOut,
        Traffic::new(256),
        &[
            ServerSpec("wf", Example("redis_fanout"), Unset),
            ServerSpec("two-pollers-one-core", TwoPollers("redis_fanout"), Unset),
            ServerSpec("two-pollers-two-cores", TwoCores("redis_fanout"), Unset),
        ],
    ),
];

/// Creates a case in which wf's CPU time must not exceed that of nginx or hyper.
const fn create_hello_case(
    name: &'static str,
    title: &'static str,
    body_bytes: usize,
    traffic: Traffic,
) -> Case {
    Case::new(
        (name, title),
        Workload::Hello(body_bytes),
        traffic,
        &[
            WF_HELLO,
            ServerSpec("nginx", Nginx, AtMost(1.0)),
            ServerSpec("hyper", Peer("hyper"), AtMost(1.0)),
        ],
    )
}

const fn create_file_case(
    name: &'static str,
    title: &'static str,
    size: usize,
    connections: usize,
) -> Case {
    Case::new(
        (name, title),
        Workload::File(size),
        Traffic::new(connections).with_path(FILE_PATH),
        &[
            ServerSpec("wf", Example("http_files"), Unset),
            ServerSpec("nginx", Nginx, AtMost(1.0)),
            ServerSpec("nginx-reopening", NginxReopening, Unset),
        ],
    )
}

const fn create_upload_case(
    name: &'static str,
    title: &'static str,
    chunk_count: usize,
    chunk_bytes: usize,
) -> Case {
    Case::new(
        (name, title),
        Workload::BodyLength(chunk_count * chunk_bytes),
        Traffic::new(32).with_request_kind(RequestKind::Chunks {
            chunk_count,
            chunk_bytes,
        }),
        &[
            ServerSpec("wf", Subject("upload"), Unset),
            ServerSpec("hyper", Peer("hyper-upload"), AtMost(1.0)),
        ],
    )
}

const fn create_stream_case(
    name: &'static str,
    title: &'static str,
    chunk_count: usize,
    chunk_bytes: usize,
    connections: usize,
) -> Case {
    Case::new(
        (name, title),
        Workload::Stream {
            chunk_count,
            chunk_bytes,
        },
        Traffic::new(connections),
        &[
            ServerSpec("wf", Subject("stream"), Unset),
            ServerSpec("hyper", Peer("hyper-stream"), AtMost(1.0)),
        ],
    )
}

const fn create_pool_case(name: &'static str, connections: usize) -> Case {
    Case::new(
        (name, "Hello, 64 B, from the handler pool"),
        Workload::Hello(64),
        Traffic::new(connections),
        &[
            ServerSpec("wf", Subject("pool"), Unset),
            ServerSpec("axum", Peer("axum-pool"), AtMost(1.0)),
        ],
    )
}

const fn create_redis_case(
    name: &'static str,
    title: &'static str,
    size: usize,
    traffic: Traffic,
) -> Case {
    Case::new(
        (name, title),
        Workload::RedisGet(size),
        traffic.with_request_kind(RequestKind::Redis),
        &[
            ServerSpec("wf", Example("redis_server"), Unset),
            ServerSpec("redis-server", Redis, AtMost(1.0)),
        ],
    )
}

/// Creates a tail-latency case. nginx is omitted because it cannot delay a response.
const fn create_tail_latency_case(name: &'static str, title: &'static str, rate: u32) -> Case {
    Case::new(
        (name, title),
        Workload::Hello(64),
        Traffic::new(256),
        &[
            ServerSpec("wf", Subject("tail"), Unset),
            ServerSpec("hyper", Peer("hyper-tail"), AtMost(1.0)),
        ],
    )
    .with_metric(Metric::LatencyAtRate(rate))
}
