//! The client-side methods of a response, and the errors that name its request.

use wf_comm::client::Timings;
use wf_comm::{CommError, Error, Result};
use wf_uri::Url;

use super::decode::list_codings;
use super::error::{ClientError, ResponseError};
use super::received::Received;
use super::url::redact_url;

use crate::Status;
use crate::runtime::{Response, Upgraded};

impl Response {
    /// The peer's address, and the time spent in each phase up to the end of the head.
    /// After redirects, they are those of the last request.
    pub fn timings(&self) -> Option<&Timings> {
        Some(&self.received.as_ref()?.timings)
    }

    /// The URL that a client received this response from, after any redirects.
    pub fn url(&self) -> Option<&Url> {
        Some(&self.received.as_ref()?.request.as_ref()?.url)
    }

    /// The connection as a byte stream, after a 101 or a 2xx to CONNECT. Any
    /// other response is an error that names its status.
    pub fn upgrade(mut self) -> Result<Upgraded> {
        Upgraded::take_from(&mut self.body).ok_or_else(|| self.create_status_error())
    }

    /// The error for a status that the caller did not expect.
    #[cold]
    pub(crate) fn create_status_error(&self) -> Error {
        self.add_error_context(ClientError::Status(self.status).into())
    }

    /// Wraps `cause` in a [`ResponseError`], if a client received this response.
    #[cold]
    pub(crate) fn add_error_context(&self, cause: Error) -> Error {
        wrap_error(self.received.as_deref(), self.status, cause)
    }

    /// Returns [`add_error_context`](Self::add_error_context) as a function that a body can own.
    pub(super) fn create_error_mapper(&self) -> impl Fn(Error) -> Error + Clone + Send + use<> {
        let (received, status) = (self.received.as_deref().cloned(), self.status);
        move |cause| wrap_error(received.as_ref(), status, cause)
    }

    /// Fails if the body still has a content coding.
    pub(super) fn check_decoded(&self) -> Result<()> {
        match list_codings(&self.headers).next() {
            Some(name) => {
                Err(ClientError::EncodedBody(String::from_utf8_lossy(name).into()).into())
            }
            None => Ok(()),
        }
    }

    /// Collects the body, which must have no content coding left, and applies `parse` to it.
    pub(crate) async fn parse_body<T>(
        mut self,
        parse: impl FnOnce(&Self, &[u8]) -> Result<T>,
    ) -> Result<T> {
        let collected = std::mem::take(&mut self.body).bytes().await;
        let result = collected.and_then(|bytes| {
            if !bytes.is_empty() {
                self.check_decoded()?;
            }
            parse(&self, &bytes)
        });
        result.map_err(|error| self.add_error_context(error))
    }
}

/// Wraps `cause` in a [`ResponseError`], unless it already names the peer.
#[cold]
fn wrap_error(received: Option<&Received>, status: Status, cause: Error) -> Error {
    let names_peer = cause.find::<CommError>().is_some() || cause.find::<ResponseError>().is_some();
    match received {
        Some(Received {
            timings,
            request: Some(request),
        }) if !names_peer => {
            let error = ResponseError {
                method: request.head.method().clone(),
                url: redact_url(&request.url),
                peer: timings.address().to_string(),
                status,
                cause,
            };
            Error::new(error.cause.kind(), error)
        }
        _ => cause,
    }
}
