//! The HTTP client.

pub(super) mod affinity;
mod auth;
mod decode;
mod error;
mod events;
mod fetch;
mod forward_proxy;
mod options;
mod prepared;
pub(super) mod protocol;
mod proxies;
mod received;
mod redirect;
mod response;
mod response_future;
mod session;
mod state;
mod url;

use wf_comm::ClientSettings;
use wf_comm::client::Load;

use self::protocol::Protocol;
use crate::Method;

pub use error::{ClientError, ResponseError};
pub use events::{EventReader, ReceivedEvent};
pub use fetch::Fetch;
pub use options::ClientOptions;
pub use proxies::Proxies;
pub(super) use received::Received;
pub use response_future::ResponseFuture;

/// An HTTP/1.1 client, with a pool of connections to each server. Clones share
/// the pools, and its requests work on any thread or executor.
///
/// A URL's host may be the name of an upstream.
#[derive(Clone, Debug)]
pub struct Client(wf_comm::Client<Protocol>);

macro_rules! methods {
    ($($name:ident $method:ident),+) => {$(
        #[doc = concat!("Starts a ", stringify!($method), " request.")]
        pub fn $name(&self, url: impl AsRef<str>) -> Fetch {
            self.request(Method::$method, url)
        }
    )+};
}

impl Client {
    /// A client with the default settings.
    pub fn new() -> Self {
        Self::with_settings(ClientSettings::default())
    }

    /// A client with the limits, timeouts and TLS configuration in `settings`.
    pub fn with_settings(settings: ClientSettings) -> Self {
        Self::with_options(ClientOptions::default(), settings)
    }

    /// A client with HTTP-specific `options` and transport `settings`.
    pub fn with_options(mut options: ClientOptions, settings: ClientSettings) -> Self {
        // The environment's proxy cannot resolve the names of a custom name service.
        if settings.names.is_some() {
            options.proxies.get_or_insert_default();
        }
        Self(Protocol::new(options).into_client(settings))
    }

    methods!(get GET, head HEAD, post POST, put PUT, patch PATCH, delete DELETE);

    /// Starts a request. `url` is parsed as by [`wf_uri::Url::parse`], and its dot segments are
    /// resolved. An invalid `url` fails the request when it is run.
    pub fn request(&self, method: Method, url: impl AsRef<str>) -> Fetch {
        Fetch::new(self.0.to_local(), method, url.as_ref())
    }

    /// Starts a CONNECT request to the URL `proxy`, for a tunnel to `host_port`.
    /// [`Response::upgrade`](super::Response::upgrade) returns the stream.
    pub fn connect(&self, proxy: impl AsRef<str>, host_port: &str) -> Fetch {
        Fetch::connect(self.0.to_local(), proxy.as_ref(), host_port)
    }

    /// The number of connections, and of requests that wait for one.
    #[doc(alias = "pool_stats")]
    pub fn load(&self) -> Load {
        self.0.load()
    }
}

impl Default for Client {
    fn default() -> Self {
        Self::new()
    }
}
