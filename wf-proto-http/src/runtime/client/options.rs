//! The HTTP-specific options of a client.

use super::proxies::Proxies;
use crate::runtime::Http;
use crate::{Headers, Status};

const USER_AGENT: &str = concat!("wf/", env!("CARGO_PKG_VERSION"));

/// HTTP-specific options, for [`Client::with_options`](super::Client::with_options).
#[derive(Clone, Debug)]
pub struct ClientOptions {
    /// The limits on messages.
    pub http: Http,
    /// Headers for each request that has none of that name. Default: User-Agent and Accept.
    pub headers: Headers,
    /// The forward proxies. Default: `None`, for [the environment's](Proxies::from_env),
    /// unless the client is given a name service of its own.
    pub proxies: Option<Proxies>,
    /// Statuses, such as 503 and 429, that count as failures of an upstream's member, and make an
    /// idempotent request fail over. Default: none.
    pub failures: Vec<Status>,
    /// Whether to send Accept-Encoding and decompress responses, unless a request has its own
    /// Accept-Encoding or a Range. Default: `true`.
    pub decompress: bool,
    /// The maximum decoded size of a compressed body, even a streamed one. Default: 1 GiB.
    pub max_decoded_bytes: u64,
    /// Whether this client sends trace headers, if the process [enables
    /// them](wf_poller::observe::Settings::send_trace). Default: `true`.
    pub send_trace: bool,
}

impl Default for ClientOptions {
    fn default() -> Self {
        let mut headers = Headers::new();
        for (name, value) in [("User-Agent", USER_AGENT), ("Accept", "*/*")] {
            headers
                .append(name, value)
                .expect("the default headers are valid");
        }
        Self {
            http: Http::default(),
            headers,
            proxies: None,
            failures: Vec::new(),
            decompress: true,
            max_decoded_bytes: 1 << 30,
            send_trace: true,
        }
    }
}
