//! The requests that the load generator sends, and its connection parameters.

/// The request and connection parameters of a case.
#[derive(Clone, Copy)]
pub(crate) struct Traffic {
    pub(crate) request_kind: RequestKind,
    pub(crate) path: &'static str,
    pub(crate) connections: usize,
    /// The pipeline depth: the number of requests per write.
    pub(crate) pipeline: usize,
    pub(crate) keep_alive: bool,
    pub(crate) tls: bool,
}

/// The type of each request.
#[derive(Clone, Copy)]
pub(crate) enum RequestKind {
    /// A GET with only a Host header.
    Minimal,
    /// A GET with typical browser headers and `extra_header_count` additional headers.
    Browser { extra_header_count: usize },
    /// A POST with a body of this length in bytes.
    Post(usize),
    /// A POST with a chunked body.
    Chunks {
        chunk_count: usize,
        chunk_bytes: usize,
    },
    /// A Redis `GET` of [`STORED_KEY`].
    Redis,
}

pub(crate) const STORED_KEY: &str = "user:4211:session";

const BROWSER_HEADERS: &str = "\
    User-Agent: Mozilla/5.0 (Macintosh; Intel Mac OS X 14.6; rv:131.0) Gecko/20100101 Firefox/131.0\r\n\
    Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8\r\n\
    Accept-Language: de-CH,de;q=0.8,en-US;q=0.5,en;q=0.3\r\n\
    Accept-Encoding: gzip, deflate, br, zstd\r\n\
    Referer: https://shop.example.org/search?q=garden+chairs&sort=price&page=2\r\n\
    Cookie: sid=9b7e41d2c08a4f6e8d35a1c7f2b90e64; basket=3; _pk_id=1a2b3c4d5e6f7a8b.1727000000; locale=de-CH\r\n\
    Upgrade-Insecure-Requests: 1\r\n\
    Sec-Fetch-Dest: document\r\n\
    Sec-Fetch-Mode: navigate\r\n\
    Sec-Fetch-Site: same-origin\r\n\
    Sec-Fetch-User: ?1\r\n\
    DNT: 1\r\n\
    Priority: u=0, i\r\n";

impl Traffic {
    pub(crate) const fn new(connections: usize) -> Self {
        Self {
            request_kind: RequestKind::Minimal,
            path: "/",
            connections,
            pipeline: 1,
            keep_alive: true,
            tls: false,
        }
    }

    pub(crate) const fn pipelined(mut self, depth: usize) -> Self {
        self.pipeline = depth;
        self
    }

    pub(crate) const fn without_keep_alive(mut self) -> Self {
        self.keep_alive = false;
        self
    }

    pub(crate) const fn with_path(mut self, path: &'static str) -> Self {
        self.path = path;
        self
    }

    pub(crate) const fn tls(mut self) -> Self {
        self.tls = true;
        self
    }

    pub(crate) const fn with_request_kind(mut self, request_kind: RequestKind) -> Self {
        self.request_kind = request_kind;
        self
    }

    /// Encodes one batch of `pipeline` requests.
    pub(crate) fn encode_requests(self, host: impl std::fmt::Display) -> String {
        let close = if self.keep_alive {
            ""
        } else {
            "Connection: close\r\n"
        };
        let format_head = |method, fields: &str| {
            let path = self.path;
            format!("{method} {path} HTTP/1.1\r\nHost: {host}\r\n{close}{fields}\r\n")
        };
        let request = match self.request_kind {
            RequestKind::Minimal => format_head("GET", ""),
            RequestKind::Browser { extra_header_count } => {
                let format_header =
                    |n| format!("X-Forwarded-Claim-{n}: {}\r\n", "c".repeat(8 + n % 40));
                let extra_headers: String = (0..extra_header_count).map(format_header).collect();
                format_head("GET", &[BROWSER_HEADERS, &extra_headers].concat())
            }
            RequestKind::Post(length) => {
                format_head("POST", &format!("Content-Length: {length}\r\n")) + &"u".repeat(length)
            }
            RequestKind::Chunks {
                chunk_count,
                chunk_bytes,
            } => {
                let chunks = format!("{chunk_bytes:x}\r\n{}\r\n", "u".repeat(chunk_bytes))
                    .repeat(chunk_count);
                format_head("POST", "Transfer-Encoding: chunked\r\n") + &chunks + "0\r\n\r\n"
            }
            RequestKind::Redis => encode_redis_request(&["GET", STORED_KEY]),
        };
        request.repeat(self.pipeline)
    }
}

pub(crate) fn encode_redis_request(arguments: &[&str]) -> String {
    let strings: String = arguments.iter().copied().map(encode_bulk_string).collect();
    format!("*{}\r\n{strings}", arguments.len())
}

pub(crate) fn encode_bulk_string(text: &str) -> String {
    format!("${}\r\n{text}\r\n", text.len())
}
