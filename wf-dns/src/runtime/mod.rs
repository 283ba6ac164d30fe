//! The resolver, the client and the server, built on the public API of `wf-comm`.

mod answer;
mod cache;
mod client;
mod files;
mod framing;
mod lookup;
mod resolver;
mod server;
mod settings;
mod telemetry;

pub use answer::{Answer, LookupError};
pub use client::Client;
pub use resolver::Resolver;
pub use server::{Dns, IntoReply, Request, Server};
pub use settings::{ResolverSettings, Source};

use wf_poller::{Error, ErrorKind};

use crate::{DnsError, TextError};

impl From<DnsError> for Error {
    fn from(error: DnsError) -> Self {
        let kind = match error {
            DnsError::TooLarge { .. } => ErrorKind::TooLarge,
            DnsError::BadRcode => ErrorKind::InvalidInput,
            _ => ErrorKind::Protocol,
        };
        Self::new(kind, error)
    }
}

impl From<TextError> for Error {
    fn from(error: TextError) -> Self {
        Self::new(ErrorKind::InvalidInput, error)
    }
}
