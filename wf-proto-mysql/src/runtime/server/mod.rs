//! The MySQL server.

mod config;
mod handshake;
mod login;
mod message;
mod session;
mod statements;

use wf_comm::observe::{self, Operation};
use wf_comm::server::{Respond, ServerProtocol};

pub use config::MySql;
pub use login::Login;
pub use message::{Reply, Request};

/// A server of the MySQL protocol. Its handler takes a [`Request`], which is a
/// query or the execution of a prepared statement, and returns anything that
/// converts to a [`Reply`]. Create one with `with_protocol` and [`MySql::new`].
pub type Server<H> = wf_comm::Server<MySql, H>;

impl ServerProtocol for MySql {
    type Request = Request;
    type Response = Reply;
    type Session = session::Session;

    const NAME: &'static str = "mysql";
    const UPGRADES_TO_TLS: bool = true;

    fn describe<'a>(&self, request: &'a Request) -> Operation<'a> {
        super::observe::describe(request.sql_bytes()).with_connection(request.connection())
    }

    fn verdict(&self, response: &Reply) -> observe::Verdict {
        match &response.0 {
            message::Content::Error(error) => observe::Verdict::code(error.code, true),
            _ => observe::Verdict::OK,
        }
    }

    fn open(&self) -> Self::Session {
        session::Session::new(self.clone())
    }
}

impl<T: Into<Reply>> Respond<T> for MySql {
    fn respond(value: T) -> Reply {
        value.into()
    }
}
