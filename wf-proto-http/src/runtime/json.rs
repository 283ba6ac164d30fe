//! JSON bodies.

use serde::Serialize;
use serde::de::DeserializeOwned;
use wf_comm::{Error, ErrorKind, Result};

use super::{Fetch, IntoResponse, Rejection, Request, Response};
use crate::codec::DefaultValue;

const JSON: &DefaultValue<'_> = &DefaultValue::from_static("application/json");

/// A value that a handler returns as JSON.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Json<T>(pub T);

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        let encoded = serde_json::to_vec(&self.0).map_err(Error::other);
        encoded
            .map(|bytes| Response::with_default_content_type(bytes, JSON))
            .into_response()
    }
}

fn parse_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    // RFC 8259, section 8.1: a parser may ignore a byte-order mark.
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    serde_json::from_slice(bytes).map_err(|error| {
        // Tracking the field path is slower, so it is done in a second pass, only after an error.
        let mut deserializer = serde_json::Deserializer::from_slice(bytes);
        match serde_path_to_error::deserialize::<_, T>(&mut deserializer) {
            Err(error_with_path) => Error::new(ErrorKind::Protocol, error_with_path),
            Ok(_) => Error::new(ErrorKind::Protocol, error),
        }
    })
}

impl Request {
    /// Takes the body and reads it as JSON. Returned from a handler, an error becomes a 400 that
    /// names the field.
    ///
    /// A request with an Origin header must have a JSON Content-Type, or is rejected with 415,
    /// since any site can make a browser post other types.
    pub async fn json<T: DeserializeOwned>(&mut self) -> Result<T> {
        let is_json =
            |declared: String| declared == "application/json" || declared.ends_with("+json");
        if self.headers().contains("origin") && !self.media_type().is_some_and(is_json) {
            return Err(Rejection::unsupported_media_type("application/json").into());
        }
        parse_json(&self.bytes().await?)
            .map_err(|error| Rejection::bad_request("JSON", error).into())
    }
}

impl Response {
    /// Reads the body as JSON.
    pub async fn json<T: DeserializeOwned>(self) -> Result<T> {
        self.parse_body(|_, bytes| parse_json(bytes)).await
    }
}

impl Fetch {
    /// Sends the request, and reads the body of a 2xx response as JSON.
    pub async fn json<T: DeserializeOwned>(self) -> Result<T> {
        self.await?.success()?.json().await
    }
}
