//! The opening handshake, on either side (RFC 6455, section 4).

use base64::prelude::{BASE64_STANDARD, Engine};
use sha1::{Digest, Sha1};
use wf_comm::Result;

use super::error::WebSocketError;
use super::settings::WebSocketSettings;
use super::socket::{CloseGuard, WebSocket};
use crate::runtime::origin::is_listed;
use crate::{Client, Fetch, Headers, Method, Rejection, Request, Response, Status};

const KEY: &str = "Sec-WebSocket-Key";
const ACCEPT: &str = "Sec-WebSocket-Accept";
const VERSION: &str = "Sec-WebSocket-Version";
const PROTOCOL: &str = "Sec-WebSocket-Protocol";

fn compute_accept_key(key: &str) -> String {
    let hash = Sha1::new_with_prefix(key).chain_update("258EAFA5-E914-47DA-95CA-C5AB0DC85B11");
    BASE64_STANDARD.encode(hash.finalize())
}

impl Request {
    /// Accepts a WebSocket, and returns the response for the handler to return. `work` runs in its
    /// own task, with no deadline. If it fails or panics, the socket closes with code 1011. When the
    /// server stops, the socket gets `stop_timeout` to finish, and then closes with code 1001.
    ///
    /// ```
    /// use wf_proto_http::{Request, Server};
    ///
    /// let server = Server::new(async |request: Request| {
    ///     request.websocket(async |mut socket| {
    ///         while let Some(message) = socket.next().await? {
    ///             socket.send(message).await?;
    ///         }
    ///         Ok(())
    ///     })
    /// });
    /// ```
    pub fn websocket<F>(&self, work: impl FnOnce(WebSocket) -> F) -> Result<Response>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.websocket_with(&WebSocketSettings::default(), work)
    }

    /// Like [`websocket`](Self::websocket), with custom `settings`.
    pub fn websocket_with<F>(
        &self,
        settings: &WebSocketSettings,
        work: impl FnOnce(WebSocket) -> F,
    ) -> Result<Response>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let accept_key = compute_accept_key(self.check_handshake(settings)?);
        let offered = parse_offered_protocols(self.headers());
        let is_offered = |name: &&String| offered.iter().any(|offer| offer == name.as_bytes());
        let protocol = settings.protocols.iter().find(is_offered);
        let server = self.connection().server().clone();

        let response = self.upgrade("websocket", |stream| {
            let socket = WebSocket::new(stream, Some(server), settings, protocol.cloned());
            let guard = CloseGuard::new(&socket);
            let work = work(socket);
            async move { work.await.inspect_err(|_| guard.fail()) }
        })?;
        let mut response = response.with_header(ACCEPT, accept_key)?;
        if let Some(protocol) = protocol {
            response.headers.append(PROTOCOL, protocol)?;
        }
        Ok(response)
    }

    /// Validates the handshake request, and returns its `Sec-WebSocket-Key`.
    fn check_handshake(&self, settings: &WebSocketSettings) -> Result<&str> {
        if *self.method() != Method::GET {
            return Err(Rejection::method_not_allowed("GET").into());
        }
        let mut headers = self.check_offer("websocket")?;
        if self.header(VERSION) != Some("13") {
            headers.append(VERSION, "13")?;
            let rejection =
                Rejection::new(Status::UPGRADE_REQUIRED, "the WebSocket version must be 13");
            return Err(rejection.with_headers(headers).into());
        }
        if let Some(origin) = self
            .headers()
            .get_bytes("origin")
            .map(String::from_utf8_lossy)
            && !is_same_origin(self, &origin)
            && !is_listed(&settings.origins, &origin)
        {
            return Err(Rejection::forbidden_origin().into());
        }
        let is_nonce = |key: &&str| {
            BASE64_STANDARD
                .decode(key)
                .is_ok_and(|nonce| nonce.len() == 16)
        };
        let key = self.header(KEY).filter(is_nonce);
        key.ok_or_else(|| Rejection::bad_request(KEY, "it must be 16 bytes in base64").into())
    }
}

/// Returns the subprotocols that the request `headers` offer.
fn parse_offered_protocols(headers: &Headers) -> Vec<Vec<u8>> {
    let lines = headers.get_all(PROTOCOL);
    let items = lines.flat_map(|line| line.split(|&byte| byte == b','));
    items.map(|item| item.trim_ascii().to_vec()).collect()
}

/// Returns whether `origin` is the origin of the server that received `request`.
fn is_same_origin(request: &Request, origin: &str) -> bool {
    let (Some((scheme, authority)), Some(host)) =
        (origin.split_once("://"), request.header("host"))
    else {
        return false;
    };
    // A page loaded over plaintext can be forged by the network, so it must not open a secure
    // socket. The reverse is allowed, because a proxy may have terminated TLS without a header.
    let is_secure = request.connection().tls().is_some()
        || request.headers().has_token("x-forwarded-proto", "https");
    let default_port = match &*scheme.to_ascii_lowercase() {
        "https" | "wss" => ":443",
        "http" | "ws" if !is_secure => ":80",
        _ => return false,
    };
    let [authority, host] =
        [authority, host].map(|text| text.strip_suffix(default_port).unwrap_or(text));
    authority.eq_ignore_ascii_case(host)
}

impl Client {
    /// Opens a WebSocket to a `ws`, `wss`, `http` or `https` URL.
    pub async fn websocket(&self, url: impl AsRef<str>) -> Result<WebSocket> {
        let url = url.as_ref().trim_start();
        let fetch = match url.split_once(':') {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("ws") => {
                self.get(format!("http:{rest}"))
            }
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("wss") => {
                self.get(format!("https:{rest}"))
            }
            _ => self.get(url),
        };
        fetch.websocket(&WebSocketSettings::default()).await
    }
}

impl Fetch {
    /// Sends this GET, to an `http` or `https` URL, as a WebSocket's handshake.
    pub async fn websocket(self, settings: &WebSocketSettings) -> Result<WebSocket> {
        let key = BASE64_STANDARD.encode(rand::random::<[u8; 16]>());
        let mut fetch = self
            .upgrade("websocket")
            .header(VERSION, "13")
            .header(KEY, &key);
        if !settings.protocols.is_empty() {
            fetch = fetch.header(PROTOCOL, settings.protocols.join(", "));
        }
        let offered = fetch
            .request_headers()
            .map(parse_offered_protocols)
            .unwrap_or_default();
        let response = fetch.await?;
        if response.status != Status::SWITCHING_PROTOCOLS {
            return Err(response.create_status_error());
        }
        let (headers, protocol) = (
            &response.headers,
            response.header(PROTOCOL).map(str::to_owned),
        );
        let reason = if !headers.has_token("upgrade", "websocket")
            || !headers.has_token("connection", "upgrade")
        {
            "the server switched to another protocol"
        } else if headers.get(ACCEPT) != Some(&compute_accept_key(&key)) {
            "Sec-WebSocket-Accept does not match the key"
        } else if headers.contains("sec-websocket-extensions") {
            "the server chose an extension that was not offered"
        } else if protocol
            .as_ref()
            .is_some_and(|name| !offered.iter().any(|offer| offer == name.as_bytes()))
        {
            "the server chose a subprotocol that was not offered"
        } else {
            return Ok(WebSocket::new(
                response.upgrade()?,
                None,
                settings,
                protocol,
            ));
        };
        Err(response.add_error_context(WebSocketError::Handshake(reason).into()))
    }
}
