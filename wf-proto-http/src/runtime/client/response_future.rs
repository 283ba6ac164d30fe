//! The future of a request. It adds the default headers, selects the proxy, follows redirects and
//! decompresses the response.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use wf_comm::client::{Call, LocalClient};
use wf_comm::{CommError, Error, Fault, Result};
use wf_poller::{Instant, deadline};

use super::auth::encode_url_credentials;
use super::error::ClientError;
use super::prepared::PreparedRequest;
use super::protocol::Protocol;
use super::{decode, forward_proxy, proxies, redirect};
use crate::runtime::Response;
use crate::{Headers, Method};

/// The future of a [`Fetch`](super::Fetch).
#[derive(Debug)]
#[must_use = "a request does nothing unless awaited"]
pub struct ResponseFuture {
    client: LocalClient<Protocol>,
    hop: Result<(Call<Protocol>, Arc<PreparedRequest>)>,
    max_redirects: u32,
    redirect_count: u32,
    start_time: Option<Instant>,
    /// Whether the client added Accept-Encoding, and so decompresses the response.
    decompresses: bool,
}

impl ResponseFuture {
    #[inline]
    pub(super) fn new(
        client: LocalClient<Protocol>,
        request: Result<PreparedRequest>,
        max_redirects: u32,
    ) -> Self {
        let mut decompresses = false;
        let hop = request.and_then(|mut request| {
            // The URL's credentials override the client's default headers.
            add_credentials(&mut request)?;
            let (options, headers) = (&client.protocol().options, request.head.headers_mut());
            add_default_headers(headers, &options.headers)?;
            decompresses = options.decompress && decode::add_accept_encoding(headers)?;
            start_call(&client, request)
        });
        Self {
            client,
            hop,
            max_redirects,
            redirect_count: 0,
            start_time: None,
            decompresses,
        }
    }
}

impl Future for ResponseFuture {
    type Output = Result<Response>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<Response>> {
        let this = self.get_mut();
        loop {
            let (hop, request) = this.hop.as_mut().map_err(|error| Error::clone(error))?;
            let start_time = *this.start_time.get_or_insert_with(Instant::now_cached);
            // Without this scope, each redirect would restart the default timeout.
            let mut response = if this.redirect_count > 0 && deadline::current().is_none() {
                let limit = this.client.settings().timeout;
                let result = deadline::scope(Some(start_time + limit), || Pin::new(hop).poll(cx));
                ready!(result).map_err(|error| attribute_to_default_timeout(error, limit))?
            } else {
                ready!(Pin::new(hop).poll(cx))?
            };
            if let Some(received) = &mut response.received {
                received.request = Some(request.clone());
            }
            let next_request = if this.max_redirects > 0 && response.status.is_redirection() {
                let next_request = redirect::build_next_request(request, &response);
                next_request.map_err(|error| response.add_error_context(error))?
            } else {
                None
            };
            // Taking the body also frees it while the response holds the request.
            let was_streamed = request.body.lock().take().is_none();
            let Some(mut next_request) = next_request else {
                if this.decompresses {
                    decode::decompress_body(&mut response, &this.client.protocol().options);
                }
                return Poll::Ready(Ok(response));
            };
            if was_streamed {
                // The default timeout does not count a streamed upload.
                this.start_time = None;
            }
            this.redirect_count += 1;
            if this.redirect_count > this.max_redirects {
                let error = ClientError::TooManyRedirects {
                    limit: this.max_redirects,
                };
                return Poll::Ready(Err(response.add_error_context(error.into())));
            }
            add_credentials(&mut next_request)?;
            this.hop = start_call(&this.client, next_request);
        }
    }
}

#[inline]
fn start_call(
    client: &LocalClient<Protocol>,
    mut request: PreparedRequest,
) -> Result<(Call<Protocol>, Arc<PreparedRequest>)> {
    if *request.head.method() != Method::CONNECT {
        let configured = client.protocol().options.proxies.as_ref();
        let names = client.settings().names.as_deref();
        let is_upstream = |host: &str| names.is_some_and(|names| names.is_upstream(host));
        let proxy = proxies::select_proxy(configured, &request.url, is_upstream)?;
        request.proxy = proxy.map(|proxy| forward_proxy::adapt_proxy(proxy, &request));
        if request.proxy.is_none() {
            request
                .head
                .headers_mut()
                .remove(forward_proxy::PROXY_AUTHORIZATION);
        }
    }
    let request = Arc::new(request);
    Ok((client.call(request.clone()), request))
}

/// Turns the URL's credentials into a header, unless there is one.
#[inline]
fn add_credentials(request: &mut PreparedRequest) -> Result<()> {
    let Some(credentials) = encode_url_credentials(&request.url) else {
        return Ok(());
    };
    let name = match *request.head.method() {
        Method::CONNECT => forward_proxy::PROXY_AUTHORIZATION,
        _ => "Authorization",
    };
    if !request.head.headers().contains(name) {
        request.head.headers_mut().append(name, credentials)?;
    }
    Ok(())
}

#[inline]
fn add_default_headers(headers: &mut Headers, defaults: &Headers) -> Result<()> {
    if headers.is_empty() {
        headers.clone_from(defaults);
        return Ok(());
    }
    let explicit_count = headers.len();
    for (name, value) in defaults.iter() {
        let has_same_name = |(other, _): (&str, _)| other.eq_ignore_ascii_case(name);
        if !headers.iter().take(explicit_count).any(has_same_name) {
            headers.append(name, value)?;
        }
    }
    Ok(())
}

/// Rewrites a deadline error to name the default `timeout` setting, which set the deadline.
#[cold]
fn attribute_to_default_timeout(error: Error, limit: Duration) -> Error {
    match (error.find::<CommError>(), error.find()) {
        (Some(details), Some(Fault::Deadline)) => {
            let (mut details, setting) = (details.clone(), "timeout");
            details.cause = Fault::TimedOut { setting, limit }.into();
            details.into()
        }
        _ => error,
    }
}
