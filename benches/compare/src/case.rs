//! Types that define a server benchmark case.

use crate::check::ExpectedResponse;
use crate::traffic::{Traffic, encode_bulk_string};

/// A server benchmark, which produces one table in the report.
#[derive(Clone, Copy)]
pub(crate) struct Case {
    /// The prefix before the first hyphen is the family name, which selects all cases in the
    /// family.
    pub(crate) name: &'static str,
    pub(crate) title: &'static str,
    pub(crate) metric: Metric,
    pub(crate) workload: Workload,
    pub(crate) traffic: Traffic,
    /// The servers to compare; wf is at index 0.
    pub(crate) servers: &'static [ServerSpec],
    /// If set, the case is a curve: the comparison is repeated for each value of this parameter.
    pub(crate) sweep: Option<(Axis, &'static [usize])>,
}

/// The parameter that a curve varies.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Axis {
    Connections,
    BodyBytes,
}

/// The metric to which a case's targets apply.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Metric {
    /// CPU time per response, under the maximum load that one core can generate.
    Cost,
    /// The p99 latency of a rate-limited client while compute jobs saturate the server's core.
    LatencyUnderCompute,
    /// Latency at this rate in requests per second, with 1% of the requests delayed by 5 ms.
    LatencyAtRate(u32),
    /// Resident memory per idle connection.
    IdleMemory,
}

/// The server's workload per request.
#[derive(Clone, Copy)]
pub(crate) enum Workload {
    /// Responds with a body of this length in bytes.
    Hello(usize),
    /// Responds with a file of this length in bytes.
    File(usize),
    /// Forwards the request to a backend whose response body has this length in bytes.
    Proxy(usize),
    /// Responds with the concatenated values of [`REDIS_ENTRIES`].
    FanOut,
    /// Responds with the length of the request body, which is this number of bytes.
    BodyLength(usize),
    /// Responds with `chunk_count` chunks of `chunk_bytes` bytes.
    Stream {
        chunk_count: usize,
        chunk_bytes: usize,
    },
    /// Responds to a Redis `GET` with a value of this length in bytes.
    RedisGet(usize),
}

/// A server's name, its executable, and wf's target relative to it.
pub(crate) struct ServerSpec(
    pub(crate) &'static str,
    pub(crate) Program,
    pub(crate) Target,
);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Program {
    /// A `wf-engine` example with one poller.
    Example(&'static str),
    /// An example with two pollers, both on the server's core.
    TwoPollers(&'static str),
    /// An example with two pollers, on the server's and the load generator's cores.
    TwoCores(&'static str),
    /// A subcommand of `wf-subjects`.
    Subject(&'static str),
    /// A subcommand of `wf-peers`, followed by any space-separated arguments.
    Peer(&'static str),
    Nginx,
    /// nginx without `open_file_cache`, so that it detects file changes immediately, as wf does.
    NginxReopening,
    Redis,
}

/// A bound on the ratio of wf's measurement to the peer's.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    Unset,
    AtMost(f64),
    Below(f64),
}

/// The minimum fraction of compute throughput to retain while the rate-limited client runs.
pub(crate) const MIN_COMPUTE_RETAINED: f64 = 0.9;

/// The values are distinct, so that a response with misordered values fails validation.
pub(crate) const REDIS_ENTRIES: [(&str, &str); 4] = [
    ("a", "aaaaaaaaaaaaaaaa"),
    ("b", "bbbbbbbbbbbbbbbb"),
    ("c", "cccccccccccccccc"),
    ("d", "dddddddddddddddd"),
];

pub(crate) const FLOOR: Program = Program::Peer("floor");
pub(crate) const FILE_PATH: &str = "/body.txt";

impl Case {
    /// Creates a case that measures CPU time per response.
    pub(crate) const fn new(
        (name, title): (&'static str, &'static str),
        workload: Workload,
        traffic: Traffic,
        servers: &'static [ServerSpec],
    ) -> Self {
        Self {
            name,
            title,
            metric: Metric::Cost,
            workload,
            traffic,
            servers,
            sweep: None,
        }
    }

    pub(crate) const fn with_metric(mut self, metric: Metric) -> Self {
        self.metric = metric;
        self
    }

    pub(crate) const fn with_sweep(mut self, axis: Axis, points: &'static [usize]) -> Self {
        self.sweep = Some((axis, points));
        self
    }

    /// Returns the case with the `axis` parameter set to `point`.
    pub(crate) fn with_point(mut self, axis: Axis, point: usize) -> Self {
        match axis {
            Axis::Connections => self.traffic.connections = point,
            Axis::BodyBytes => self.workload = Workload::Hello(point),
        }
        self
    }
}

impl Axis {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Connections => "Connections",
            Self::BodyBytes => "Body, bytes",
        }
    }
}

impl Workload {
    /// Returns the string that forms the expected body when repeated
    /// [`repeat_count`](Self::repeat_count) times.
    pub(crate) fn create_body(self) -> String {
        match self {
            Self::Hello(length) | Self::File(length) | Self::Proxy(length) => "x".repeat(length),
            Self::Stream { chunk_bytes, .. } => "x".repeat(chunk_bytes),
            Self::FanOut => REDIS_ENTRIES.map(|(_, value)| value).concat(),
            Self::BodyLength(length) => length.to_string(),
            Self::RedisGet(length) => encode_bulk_string(&"x".repeat(length)),
        }
    }

    pub(crate) fn repeat_count(self) -> usize {
        match self {
            Self::Stream { chunk_count, .. } => chunk_count,
            _ => 1,
        }
    }

    pub(crate) fn create_expected_response(self) -> ExpectedResponse {
        match self {
            Self::RedisGet(_) => ExpectedResponse::from_bytes(&self.create_body()),
            _ => ExpectedResponse::from_http_body(&self.create_body(), self.repeat_count()),
        }
    }
}

/// Returns whether `selector` equals `name` or its family name, or is `targets` and the family is
/// one of t1 to t14.
pub(crate) fn matches_selector(name: &str, selector: &str) -> bool {
    let family = name.split('-').next().unwrap_or(name);
    let number = family.strip_prefix('t').map(str::parse::<u8>);
    let group = matches!(number, Some(Ok(_))).then_some("targets");
    let mut names = [name, family].into_iter().chain(group);
    names.any(|name| selector.eq_ignore_ascii_case(name))
}
