//! The argument of the authentication callback.

use wf_comm::Connection;

use crate::codec::LoginRequest;

/// A client's attempt to log in. The password never reaches the server, so the callback looks up
/// the correct one and checks whether the client has it.
#[derive(Debug)]
pub struct Login {
    pub(super) login_request: LoginRequest,
    pub(super) connection: Connection,
}

impl Login {
    /// Returns the user name that the client sent.
    pub fn user(&self) -> &str {
        &self.login_request.user
    }

    /// Returns the requested database, or an empty string.
    pub fn database(&self) -> &str {
        &self.login_request.database
    }

    /// Returns whether the client's challenge response matches `password`.
    pub fn has_password(&self, password: impl AsRef<[u8]>) -> bool {
        self.login_request.proof.matches(password.as_ref())
    }

    /// Returns the connection, to require TLS or to store context for the handler.
    pub fn connection(&self) -> &Connection {
        &self.connection
    }
}
