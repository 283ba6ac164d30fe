//! The server's side of the handshake.
//!
//! It accepts the hash of `mysql_native_password` or of `caching_sha2_password`, whichever the
//! client prefers, and switches any other client to the first. It never requests the cleartext
//! password.

use alloc::string::String;
use alloc::vec::Vec;

use super::auth::{CACHING_SHA2, NATIVE, Nonce};
use super::capability::*;
use super::{Framer, Proof};
use crate::ProtocolError;
use crate::wire::{Reader, UTF8MB4, WriteFields, status, to_string_lossy};

/// A client's login request.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LoginRequest {
    /// The user name.
    pub user: String,
    /// The requested database, or empty.
    pub database: String,
    /// Whether a query may hold several statements.
    pub multi_statements: bool,
    /// The client's response to the challenge.
    pub proof: Proof,
}

/// What to do after [`ServerLogin::handle`].
#[derive(Debug)]
pub enum ServerStep {
    /// Send the output, and handle the next packet.
    Continue,
    /// Run the TLS handshake, and handle the next packet.
    StartTls,
    /// Authenticate the request, and then write an error, or [`ServerLogin::accept`] and an OK.
    Authenticate(LoginRequest),
}

/// One login, from the greeting to the OK or error packet.
#[derive(Debug)]
pub struct ServerLogin {
    nonce: Nonce,
    offers_tls: bool,
    has_tls: bool,
    pending_request: Option<LoginRequest>,
}

impl ServerLogin {
    /// Writes the greeting. `random` must be unpredictable, and new for each connection.
    pub fn greet(
        version: &str,
        connection_id: u32,
        random: [u8; 20],
        offers_tls: bool,
        framer: &mut Framer,
        out: &mut Vec<u8>,
    ) -> Self {
        // Clients read the challenge as a C string, and some as ASCII.
        let nonce = random.map(|byte| b'0' + byte % 64);
        let offered =
            COMMON | CONNECT_WITH_DB | MULTI_STATEMENTS | if offers_tls { SSL } else { 0 };
        let [a, b, c, d] = offered.to_le_bytes();
        framer.write(out, |out| {
            out.push(10);
            out.write_nul_terminated(version.as_bytes());
            out.extend(connection_id.to_le_bytes());
            out.write_nul_terminated(&nonce[..8]);
            out.extend([a, b, UTF8MB4, status::AUTOCOMMIT as u8, 0, c, d, 21]);
            out.extend([0; 10]);
            out.write_nul_terminated(&nonce[8..]);
            out.write_nul_terminated(NATIVE);
        });
        Self {
            nonce,
            offers_tls,
            has_tls: false,
            pending_request: None,
        }
    }

    /// Handles one `payload` from the client, and writes any response to `out`.
    pub fn handle(
        &mut self,
        payload: &[u8],
        framer: &mut Framer,
        out: &mut Vec<u8>,
    ) -> Result<ServerStep, ProtocolError> {
        if let Some(mut login_request) = self.pending_request.take() {
            // One NUL byte means no password.
            login_request.proof.response = if payload == [0] {
                Vec::new()
            } else {
                payload.into()
            };
            return Ok(ServerStep::Authenticate(login_request));
        }
        let mut reader = Reader(payload);
        let flags = reader.read_u32()?;
        if flags & PROTOCOL_41 == 0 {
            return Err(ProtocolError::TooOld);
        }
        reader.take(28)?;
        if flags & SSL != 0 && !self.has_tls {
            self.has_tls = true;
            return if self.offers_tls && reader.0.is_empty() {
                Ok(ServerStep::StartTls)
            } else {
                Err(ProtocolError::Malformed("request for TLS"))
            };
        }
        let user = to_string_lossy(reader.read_nul_terminated());
        let response = match flags & LONG_AUTH_DATA {
            0 => reader
                .read_u8()
                .and_then(|length| reader.take(length.into()))?,
            _ => reader.read_length_prefixed()?,
        };
        let mut read_optional_field =
            |flag| (flags & flag != 0).then(|| reader.read_nul_terminated());
        let database = to_string_lossy(read_optional_field(CONNECT_WITH_DB).unwrap_or_default());
        let plugin = read_optional_field(PLUGIN_AUTH)
            .filter(|name| !name.is_empty())
            .unwrap_or(NATIVE);
        // A client whose plugin differs from the greeting's may omit its auth response.
        let is_sha2_hash = plugin == CACHING_SHA2 && response.len() == 32;
        let login_request = LoginRequest {
            user,
            database,
            multi_statements: flags & MULTI_STATEMENTS != 0,
            proof: Proof {
                is_native: plugin != CACHING_SHA2,
                nonce: self.nonce,
                response: response.into(),
            },
        };
        if plugin == NATIVE || is_sha2_hash {
            return Ok(ServerStep::Authenticate(login_request));
        }
        let is_native = login_request.proof.is_native;
        framer.write(out, |out| {
            out.push(0xfe);
            out.write_nul_terminated(if is_native { NATIVE } else { CACHING_SHA2 });
            out.write_nul_terminated(&self.nonce);
        });
        self.pending_request = Some(login_request);
        Ok(ServerStep::Continue)
    }

    /// Writes what must precede the OK packet that accepts `login_request`.
    pub fn accept(login_request: &LoginRequest, framer: &mut Framer, out: &mut Vec<u8>) {
        if !login_request.proof.is_native && login_request.proof.response.len() == 32 {
            framer.write(out, |out| out.extend([1, 3]));
        }
    }
}
