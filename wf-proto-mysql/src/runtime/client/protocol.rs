//! The client's implementation of the communicator's protocol interface.

use std::sync::Arc;

use wf_comm::Target;
use wf_comm::client::{ClientProtocol, RetryPolicy};
use wf_comm::observe::{Operation, Verdict};

use super::config::SessionConfig;
use super::request::{Request, Response, Scope};
use super::session::Session;
use crate::error::ServerError;

pub(super) struct Protocol(pub(super) Arc<SessionConfig>);

impl ClientProtocol for Protocol {
    type Request = Request;
    type Response = Response;
    type Session = Session;

    const NAME: &'static str = "mysql";
    /// A MySQL server accepts only 151 connections by default.
    const MAX_CONNECTIONS: usize = 64;

    const UPGRADES_TO_TLS: bool = true;

    fn describe<'a>(&self, request: &'a Request) -> Operation<'a> {
        crate::runtime::observe::describe(request.sql())
    }

    fn verdict(&self, response: &Response) -> Verdict {
        match response {
            Response::Failed(error) => match error.find::<ServerError>() {
                Some(error) => Verdict::code(error.code, true),
                None => Verdict::error(error),
            },
            _ => Verdict::OK,
        }
    }

    fn open(&self, target: Target<'_>) -> Session {
        Session::new(self.0.clone(), target)
    }

    #[inline]
    fn target<'a>(&'a self, request: &'a Request) -> Target<'a> {
        match &request.scope {
            Scope::Cancel(target) => target.endpoint.target(),
            _ => self.0.options.endpoint.target(),
        }
    }

    fn retry_policy(&self, request: &Request) -> RetryPolicy {
        if request.is_idempotent {
            RetryPolicy::Always
        } else {
            RetryPolicy::IfNotSent
        }
    }
}
