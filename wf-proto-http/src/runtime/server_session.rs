//! One server connection, which handles its requests one at a time.
//!
//! After a framing error, no further input is parsed as a request.

use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use wf_comm::observe::{Operation, Verdict};
use wf_comm::server::{Next, Respond, ServerContext, ServerProtocol, ServerSession};
use wf_comm::{Activity, Error, ErrorKind, Result, Wire};
use wf_poller::Instant;
use wf_poller::raw::RequestLabel;

use super::failure::from_peer;
use super::parts::PooledParts;
use super::transfer::{Incoming, Outgoing};
use super::upgrade::{Tunnel, Upgraded};
use super::{Http, IntoResponse, Rejection, Request, Response};
use crate::codec::{
    Connection, Date, Framing, RequestDecoder, ResponseOptions, Step, encode_response,
};
use crate::{Method, ResponseHead, Status, Version};

/// The maximum number of unread body bytes that are discarded to keep the connection open.
const DISCARD_LIMIT: u64 = 256 * 1024;

impl ServerProtocol for Http {
    type Request = Request;
    type Response = Response;
    type Session = Session;

    const NAME: &'static str = "http";
    const STATELESS: bool = true;
    const ALPN: &'static [&'static str] = &["http/1.1", "http/1.0"];

    fn describe<'a>(&self, request: &'a Request) -> Operation<'a> {
        super::observe::describe_request(request)
    }

    #[inline]
    fn label(request: &Request) -> RequestLabel {
        // This runs for every request, so the path is neither validated nor normalized. The query,
        // and a target that is not in origin form, can contain credentials.
        let path = match request.target_bytes() {
            target @ [b'/', ..] => target.split(|&byte| byte == b'?').next(),
            _ => None,
        };
        RequestLabel::new(
            request.method().as_str().as_bytes(),
            path.unwrap_or_default(),
        )
    }

    fn verdict(&self, response: &Response) -> Verdict {
        Verdict::code(response.status.as_u16(), response.status.is_server_error())
    }

    fn open(&self) -> Session {
        Session {
            http: *self,
            decoder: RequestDecoder::new(self.limits),
            method: Method::GET,
            version: Version::Http11,
            is_handler_running: false,
            is_continue_pending: false,
            close_activity: None,
            incoming: None,
            outgoing: None,
            tunnel: None,
            date: None,
            date_expires_at: Instant::ORIGIN,
        }
    }
}

impl<T: IntoResponse> Respond<T> for Http {
    #[inline(always)]
    fn respond(value: T) -> Response {
        value.into_response()
    }
}

/// The state of one connection of an HTTP server.
#[expect(
    missing_debug_implementations,
    reason = "users cannot name or reach it"
)]
pub struct Session {
    http: Http,
    decoder: RequestDecoder,
    /// The method of the current request.
    method: Method,
    version: Version,
    is_handler_running: bool,
    /// Whether the client waits for `100 Continue`.
    is_continue_pending: bool,
    /// How the connection closes after the current response, if it does.
    close_activity: Option<Activity>,
    incoming: Option<Box<Incoming>>,
    outgoing: Option<Outgoing>,
    /// Set after an upgrade, and then runs instead of `close_activity`.
    tunnel: Option<Box<Tunnel>>,
    date: Option<Date>,
    date_expires_at: Instant,
}

impl ServerSession for Session {
    type Request = Request;
    type Response = Response;

    #[inline(always)]
    fn advance(
        &mut self,
        wire: &mut Wire,
        context: &ServerContext,
        cx: &mut Context<'_>,
    ) -> Result<Next<Request>> {
        let spare = PooledParts::reclaim();
        if (self.incoming.is_some() || self.outgoing.is_some())
            && let Some(activity) = self.transfer_bodies(wire, cx)?
        {
            return Ok(Next::Wait(activity));
        }
        if self.is_handler_running {
            return Ok(Next::Wait(Activity::Waiting));
        }
        if let Some(close_activity) = self.close_activity {
            let tunnel = self.tunnel.as_mut().map(|tunnel| tunnel.transfer(wire, cx));
            return Ok(Next::Wait(tunnel.unwrap_or(Ok(close_activity))?));
        }
        if wire.input.is_empty() {
            return Ok(Next::Wait(Activity::Idle));
        }
        let (mut view, used) = match self.decoder.decode(&wire.input) {
            Ok(Step::Done { value, used }) => (value, used),
            Ok(Step::NeedMore) => return Ok(Next::Wait(self.on_partial_head(wire))),
            Err(error) => {
                self.method = Method::GET;
                return Err(from_peer(error));
            }
        };
        let (framing, expects_continue) = (view.framing, view.expects_continue);
        self.close_activity = (!view.keep_alive).then_some(Activity::Closed);
        self.method = view.method().clone();
        self.version = view.version();
        self.is_handler_running = true;
        let mut request = Request(PooledParts::new(spare, &mut view, context.connection()));
        wire.input.consume(used);
        if !framing.is_empty() {
            let (body, incoming) = Incoming::start(framing, &self.http, true, wire);
            request.0.body = body;
            self.incoming = incoming;
            self.is_continue_pending = expects_continue && self.incoming.is_some();
            // A framing error in the buffered input is rejected before the handler runs.
            self.receive_body(wire, cx)?;
        }
        Ok(Next::Request(request))
    }

    #[inline(always)]
    fn respond(
        &mut self,
        _: u64,
        mut response: Result<Response>,
        wire: &mut Wire,
        context: &ServerContext,
    ) -> Result<()> {
        if self.incoming.is_some() {
            self.on_early_response(wire);
        }
        // Pipelined requests that have already arrived still receive responses.
        if context.is_stopping() && wire.input.is_empty() || context.connection().is_closing() {
            self.close_activity = self.close_activity.or(Some(Activity::Closing));
        }
        match &mut response {
            Ok(response) => self.write_response(response, wire),
            Err(error) => self.write_error(error.clone(), wire),
        }
        Ok(())
    }

    fn fail(&mut self, error: &Error, wire: &mut Wire) {
        if let Some(tunnel) = self.tunnel.take() {
            return tunnel.fail(error);
        }
        let rejection = Rejection::from_request_error(error.clone());
        let is_body_incomplete = self
            .incoming
            .take()
            .inspect(|body| body.fail(rejection.clone()))
            .is_some();
        let is_response_pending = if is_body_incomplete {
            self.is_handler_running
        } else {
            !self.is_handler_running && self.outgoing.is_none()
        };
        let is_client_error = matches!(
            error.kind(),
            ErrorKind::Protocol | ErrorKind::TooLarge | ErrorKind::TimedOut
        ) || error.find::<crate::HttpError>().is_some();
        self.outgoing = None;
        if is_response_pending && is_client_error {
            self.close_activity = Some(Activity::Closing);
            self.write_error(rejection, wire);
        }
    }
}

impl Session {
    #[cold]
    fn on_partial_head(&mut self, wire: &mut Wire) -> Activity {
        self.method = Method::GET;
        // Some clients follow a body with a blank line, which starts no request.
        if *wire.input == *b"\r\n" {
            wire.input.consume(2);
            self.decoder = RequestDecoder::new(self.http.limits);
            return Activity::Idle;
        }
        Activity::Receiving
    }

    /// Advances the streamed bodies. Returns the activity that they are blocked on, if any.
    fn transfer_bodies(
        &mut self,
        wire: &mut Wire,
        cx: &mut Context<'_>,
    ) -> Result<Option<Activity>> {
        let receiving = self.receive_body(wire, cx)?;
        match self.outgoing.as_mut().map(|body| body.transfer(wire, cx)) {
            Some(Ok(false)) => return Ok(receiving.or(Some(Activity::Sending))),
            Some(Ok(true)) => self.outgoing = None,
            Some(Err(error)) => {
                tracing::warn!(%error, "a response body failed");
                return Ok(Some(Activity::Aborted));
            }
            None => {}
        }
        Ok(receiving)
    }

    fn receive_body(&mut self, wire: &mut Wire, cx: &Context<'_>) -> Result<Option<Activity>> {
        let Some(body) = &mut self.incoming else {
            return Ok(None);
        };
        self.is_continue_pending &= wire.input.is_empty();
        if self.is_continue_pending {
            // `100 Continue` is deferred until the handler reads, so a rejection avoids the upload.
            if body.poll_demand(cx) != Poll::Ready(true) {
                return Ok(Some(Activity::Paused));
            }
            self.is_continue_pending = false;
            write_continue(wire);
        }
        let activity = body.transfer(wire, cx)?;
        if activity.is_some()
            && body
                .discard_len()
                .is_some_and(|bytes| bytes > DISCARD_LIMIT)
        {
            self.close_activity = Some(Activity::Closing);
        } else if activity.is_some() {
            return Ok(activity);
        }
        self.incoming = None;
        Ok(None)
    }

    /// Decides whether to keep reading a request body that is incomplete when its response is
    /// ready.
    #[cold]
    fn on_early_response(&mut self, wire: &mut Wire) {
        let was_continue_pending = std::mem::take(&mut self.is_continue_pending);
        match self.incoming.as_ref().and_then(|body| body.discard_len()) {
            // A client that has not received `100 Continue` may or may not send the body.
            Some(bytes) if was_continue_pending || bytes > DISCARD_LIMIT => {
                self.incoming = None;
                self.close_activity = Some(Activity::Closing);
            }
            None if was_continue_pending => write_continue(wire),
            _ => {}
        }
    }

    #[inline(always)]
    fn write_response(&mut self, response: &mut Response, wire: &mut Wire) {
        let (status, content_type) = (response.status, response.content_type);
        let (headers, body) = (std::mem::take(&mut response.headers), &mut response.body);
        let framing = match (body.length(), self.version) {
            (Some(length), _) => Framing::Length(length),
            (None, Version::Http11) => Framing::Chunked,
            (None, Version::Http10) => Framing::UntilClose,
        };
        // After these, even a rejected CONNECT, the client's next bytes may not be HTTP.
        let switches_protocol = status.is_informational() || self.method == Method::CONNECT;
        let has_connection_close = !headers.is_empty() && headers.has_token("connection", "close");
        if switches_protocol || has_connection_close || framing == Framing::UntilClose {
            self.close_activity = self.close_activity.or(Some(Activity::Closing));
            if status == Status::SWITCHING_PROTOCOLS || switches_protocol && status.is_success() {
                self.tunnel = Upgraded::take_from(body).map(Tunnel::new);
            }
        }
        if wire.now() >= self.date_expires_at {
            self.refresh_date(wire.now());
        }
        let options = ResponseOptions {
            method: &self.method,
            framing,
            connection: match (self.close_activity, self.version) {
                (Some(_), _) if self.tunnel.is_some() => Connection::Unstated,
                (Some(_), _) => Connection::Close,
                (None, Version::Http10) => Connection::KeepAlive,
                (None, Version::Http11) => Connection::Unstated,
            },
            date: self.date.as_ref().map(Date::value),
            content_type: content_type.copied(),
        };
        let head = ResponseHead {
            status,
            version: Version::Http11,
            headers,
        };
        let framing = encode_response(wire.output.buffer(), &head, &options);
        if let Some(outgoing) = Outgoing::start(body, framing, wire) {
            self.outgoing = Some(outgoing);
        }
        self.is_handler_running = false;
    }

    #[cold]
    fn write_error(&mut self, error: Error, wire: &mut Wire) {
        self.write_response(&mut error.into_response(), wire);
    }

    #[cold]
    fn refresh_date(&mut self, now: Instant) {
        let time = SystemTime::now();
        let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).ok();
        // If the system clock is out of range, no Date is sent (RFC 9110, section 6.6.1).
        self.date =
            since_epoch.and_then(|_| Date::new(httpdate::fmt_http_date(time).as_bytes()).ok());
        let subsec_nanos = since_epoch.map_or(0, |time| time.subsec_nanos());
        self.date_expires_at = now + Duration::from_nanos(u64::from(1_000_000_000 - subsec_nanos));
    }
}

fn write_continue(wire: &mut Wire) {
    wire.output.write(b"HTTP/1.1 100 Continue\r\n\r\n");
}
