//! A handler that forwards each request to the server that it names.

use std::fmt;
use std::sync::Arc;

use wf_comm::{ClientSettings, Endpoint, Result, Target};

use super::connector::Connector;
use super::{relay, strip_request, take_absolute_target, with_default_max_connections};
use crate::runtime::client::protocol::{PreparedRequest, Protocol, get_origin};
use crate::runtime::parts::Parts;
use crate::runtime::{ClientOptions, Rejection, Request, Response};
use crate::{Method, Status};

/// The Via value of each forwarded message (RFC 9110, section 7.6.3).
const VIA: &str = "1.1 wf";

/// A forward proxy, for a handler to call. It serves requests for absolute
/// URLs, and opens tunnels for CONNECT.
#[derive(Clone)]
pub struct ForwardProxy {
    client: wf_comm::Client<Protocol>,
    connector: wf_comm::Client<Connector>,
    allows: Arc<Policy>,
}

type Policy = dyn Fn(&Method, Target<'_>) -> bool + Send + Sync;

impl ForwardProxy {
    /// A proxy to the servers that `allows` accepts; any other returns 403.
    /// `allows` receives the host as the client wrote it, before DNS resolution.
    pub fn new(allows: impl Fn(&Method, Target<'_>) -> bool + Send + Sync + 'static) -> Self {
        Self::with_settings(allows, ClientSettings::default())
    }

    /// Like [`new`](Self::new), with custom client `settings`.
    pub fn with_settings(
        allows: impl Fn(&Method, Target<'_>) -> bool + Send + Sync + 'static,
        settings: ClientSettings,
    ) -> Self {
        // The origins are untrusted, so only the client's own trace headers are sent.
        let options = ClientOptions {
            send_trace: false,
            ..ClientOptions::default()
        };
        let client = Protocol::new(options).into_client(with_default_max_connections(settings));
        Self {
            connector: wf_comm::Client::new(Connector, client.settings().clone()),
            client,
            allows: Arc::new(allows),
        }
    }

    /// Forwards `request`, and returns the response once its head has arrived.
    /// Returned from a handler, an error becomes a 502, or a 504 for a timeout.
    pub async fn forward(&self, request: Request) -> Result<Response> {
        let Parts {
            mut head,
            body,
            connection,
            ..
        } = request.0.into_parts();
        if *head.method() == Method::CONNECT {
            let server = format!("tcp://{}", head.target()).parse::<Endpoint>();
            let server = server.map_err(|error| Rejection::new(Status::BAD_REQUEST, error))?;
            self.check_allowed(head.method(), server.target())?;
            return Ok(Response::new(
                Status::OK,
                self.connector.call(server).await?,
            ));
        }
        if !head.target().starts_with(|c: char| c.is_ascii_alphabetic()) {
            let reason = "this is a proxy, so the target must be an absolute URL";
            return Err(Rejection::new(Status::BAD_REQUEST, reason).into());
        }
        let url = take_absolute_target(&mut head)?;
        self.check_allowed(head.method(), get_origin(&url))?;
        strip_request(&mut head, &body)?;
        head.headers_mut().append("Via", VIA)?;
        let response = relay(
            &self.client,
            PreparedRequest::new(head, url, body),
            &connection,
        )
        .await?;
        response.with_header("Via", VIA)
    }

    fn check_allowed(&self, method: &Method, server: Target<'_>) -> Result<()> {
        if (self.allows)(method, server) {
            return Ok(());
        }
        let reason = format!("this proxy does not serve {server}");
        Err(Rejection::new(Status::FORBIDDEN, reason).into())
    }
}

impl fmt::Debug for ForwardProxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ForwardProxy").finish_non_exhaustive()
    }
}
