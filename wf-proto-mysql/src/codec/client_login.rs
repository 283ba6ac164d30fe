//! The client's side of the handshake.
//!
//! The password is sent only by `build_cleartext_password` and `encrypt_password`. Each checks the policy
//! first, whatever the server has requested.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use super::auth::{CACHING_SHA2, CLEAR, NATIVE, Nonce, SHA256, compute_scramble, xor};
use super::capability::*;
use super::reply::decode_error;
use super::{Framer, MAX_PACKET, ReplyDecoder};
use crate::wire::{Reader, UTF8MB4, WriteFields, to_string_lossy};
use crate::{LoginError, ProtocolError};

/// A user name and a password. `Debug` hides the password.
#[derive(Clone, Default)]
pub struct Credentials {
    user: String,
    password: Vec<u8>,
}

impl Credentials {
    /// Creates credentials. An empty `password` means no password.
    pub fn new(user: impl Into<String>, password: impl Into<Vec<u8>>) -> Self {
        Self {
            user: user.into(),
            password: password.into(),
        }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials")
            .field("user", &self.user)
            .finish_non_exhaustive()
    }
}

/// Encrypts a message to a PEM public key by RSA-OAEP with SHA-1.
pub type Encrypt = fn(key: &[u8], message: &[u8]) -> Option<Vec<u8>>;

/// Whether a client switches to TLS after the greeting, from weakest to strongest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum TlsMode {
    /// Never.
    #[default]
    Disabled,
    /// If the server offers TLS. The certificate is not verified.
    Preferred,
    /// Always. The certificate is not verified.
    Unverified,
    /// Always, with a verified certificate.
    Verified,
}

/// The database and TLS mode of a login, and how its password may be sent.
#[derive(Clone, Debug, Default)]
pub struct LoginPolicy {
    /// The default database, or empty.
    pub database: String,
    /// Whether to switch to TLS after the greeting.
    pub tls_mode: TlsMode,
    /// Whether the transport is a Unix socket, where no intermediary can replace a key.
    pub local: bool,
    /// Whether the cleartext password may be sent over a Unix socket.
    pub allow_cleartext_on_socket: bool,
    /// Whether to trust a key that is received over a network without TLS.
    pub allow_public_key_retrieval: bool,
    /// The server's RSA key, in PEM.
    pub server_public_key: Option<Vec<u8>>,
    /// The RSA implementation.
    pub encrypt: Option<Encrypt>,
}

/// How the client authenticated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoginPath {
    /// The hash of `mysql_native_password`.
    #[default]
    Native,
    /// The hash of `caching_sha2_password`, which the server had in its cache.
    Cached,
    /// The password, encrypted to the server's RSA key.
    Rsa,
    /// The password, inside TLS or over a Unix socket.
    Revealed,
}

/// Information about the server, from the login.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ServerInfo {
    /// The version in the greeting.
    pub version: String,
    /// The server's id for this connection.
    pub connection_id: u32,
    /// How the client authenticated.
    pub login: LoginPath,
    /// Whether the server can report changes to a session, and reset one.
    pub tracks_sessions: bool,
}

/// What to do after [`ClientLogin::handle`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoginStep {
    /// Send the output, and handle the next packet.
    Continue,
    /// Send the output, run the TLS handshake, and call [`ClientLogin::respond`].
    StartTls,
    /// The server has accepted the login.
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LoginState {
    Greeting,
    /// A hash of `caching_sha2_password` was sent, and the server may request full authentication.
    Sha2,
    AwaitingPublicKey,
    AwaitingResult,
}

/// One login, from the greeting to the OK or error packet.
#[derive(Debug)]
pub struct ClientLogin {
    credentials: Credentials,
    policy: LoginPolicy,
    state: LoginState,
    capabilities: u32,
    mariadb_capabilities: u32,
    nonce: Nonce,
    first_plugin: &'static [u8],
    has_switched_plugin: bool,
    info: ServerInfo,
}

impl ClientLogin {
    /// Creates a login that waits for the greeting.
    pub fn new(credentials: Credentials, policy: LoginPolicy) -> Self {
        Self {
            credentials,
            policy,
            state: LoginState::Greeting,
            capabilities: 0,
            mariadb_capabilities: 0,
            nonce: Nonce::default(),
            first_plugin: NATIVE,
            has_switched_plugin: false,
            info: ServerInfo::default(),
        }
    }

    /// Handles one `payload` from the server, and writes any response to `out`.
    pub fn handle(
        &mut self,
        payload: &[u8],
        framer: &mut Framer,
        out: &mut Vec<u8>,
    ) -> Result<LoginStep, LoginError> {
        let response = match (self.state, payload) {
            (_, [0xff, ..]) => return Err(decode_error(payload)?.into()),
            (LoginState::Greeting, _) => {
                self.read_greeting(Reader(payload))?;
                if self.uses_tls() {
                    framer.write(out, |out| self.write_preamble(out));
                    return Ok(LoginStep::StartTls);
                }
                self.respond(framer, out)?;
                return Ok(LoginStep::Continue);
            }
            (_, [0, ..]) => return Ok(LoginStep::Done),
            (_, [0xfe]) => return Err(LoginError::UnknownPlugin("mysql_old_password".into())),
            (_, [0xfe, rest @ ..]) if !self.has_switched_plugin => {
                self.has_switched_plugin = true;
                let mut rest = Reader(rest);
                let plugin = rest.read_nul_terminated();
                if [NATIVE, CACHING_SHA2, SHA256].contains(&plugin) {
                    self.nonce = rest.read_array()?;
                }
                self.build_auth_response(plugin)?
            }
            (LoginState::Sha2, [1, 3]) => {
                self.state = LoginState::AwaitingResult;
                return Ok(LoginStep::Continue);
            }
            // Over a Unix socket this plugin interprets the next packet as the cleartext password.
            (LoginState::Sha2, [1, 4]) if self.uses_tls() || self.policy.local => {
                self.build_cleartext_password(self.uses_tls())?
            }
            (LoginState::Sha2, [1, 4]) => self.encrypt_password(2)?,
            (LoginState::AwaitingPublicKey, [1, key @ ..]) => self.encrypt_to_key(key)?,
            _ => return Err(ProtocolError::Malformed("login step").into()),
        };
        framer.write(out, |out| out.extend(response));
        Ok(LoginStep::Continue)
    }

    /// Writes the handshake response, once TLS is established.
    pub fn respond(&mut self, framer: &mut Framer, out: &mut Vec<u8>) -> Result<(), LoginError> {
        let auth_response = self.build_auth_response(self.first_plugin)?;
        let (user, database) = (&self.credentials.user, &self.policy.database);
        if user.contains('\0') || database.contains('\0') {
            return Err(LoginError::ZeroByte);
        }
        framer.write(out, |out| {
            self.write_preamble(out);
            out.write_nul_terminated(user.as_bytes());
            out.write_length_prefixed(&auth_response);
            if self.capabilities & CONNECT_WITH_DB != 0 {
                out.write_nul_terminated(database.as_bytes());
            }
            if self.capabilities & PLUGIN_AUTH != 0 {
                out.write_nul_terminated(self.first_plugin);
            }
        });
        Ok(())
    }

    /// Returns the server information, and a decoder for the negotiated capabilities.
    pub fn build_outcome(&self) -> (ServerInfo, ReplyDecoder) {
        let decoder = ReplyDecoder::new(self.capabilities & DEPRECATE_EOF == 0);
        let omits_columns = self.mariadb_capabilities & CACHE_METADATA != 0;
        let has_extended_metadata = self.mariadb_capabilities & EXTENDED_METADATA != 0;
        let decoder = decoder
            .omitting_columns(omits_columns)
            .with_extended_metadata(has_extended_metadata);
        (self.info.clone(), decoder)
    }

    fn read_greeting(&mut self, mut greeting: Reader<'_>) -> Result<(), LoginError> {
        if greeting.read_u8()? != 10 {
            return Err(ProtocolError::TooOld.into());
        }
        let version = to_string_lossy(greeting.read_nul_terminated());
        // MariaDB adds this prefix for compatibility with old replicas.
        self.info.version = version.strip_prefix("5.5.5-").unwrap_or(&version).into();
        self.info.connection_id = greeting.read_u32()?;
        self.nonce[..8].copy_from_slice(&greeting.take(9)?[..8]);
        let mut offered = u32::from(greeting.read_u16()?);
        if offered & PROTOCOL_41 == 0 || offered & SECURE_CONNECTION == 0 {
            return Err(ProtocolError::TooOld.into());
        }
        greeting.take(3)?;
        offered |= u32::from(greeting.read_u16()?) << 16;
        let nonce_tail_length = usize::from(greeting.read_u8()?).max(21) - 8;
        greeting.take(6)?;
        let mariadb_offered = greeting.read_u32()?;
        if offered & LONG_PASSWORD == 0 {
            self.mariadb_capabilities = mariadb_offered & (CACHE_METADATA | EXTENDED_METADATA);
        }
        self.nonce[8..].copy_from_slice(&greeting.take(nonce_tail_length)?[..12]);
        // The account determines the plugin, and the server sends an auth switch request if it
        // differs.
        if greeting.read_nul_terminated() == CACHING_SHA2 {
            self.first_plugin = CACHING_SHA2;
        }
        let mut requested = COMMON | SESSION_TRACK | DEPRECATE_EOF;
        match self.policy.tls_mode {
            TlsMode::Disabled => {}
            // On a Unix socket, TLS only serves to carry the password of `caching_sha2_password`.
            TlsMode::Preferred
                if self.policy.local
                    && (self.first_plugin != CACHING_SHA2
                        || self.policy.allow_cleartext_on_socket) => {}
            TlsMode::Unverified | TlsMode::Verified if offered & SSL == 0 => {
                return Err(LoginError::NoTls);
            }
            _ => requested |= SSL,
        }
        if !self.policy.database.is_empty() {
            requested |= CONNECT_WITH_DB;
        }
        self.capabilities = requested & offered;
        self.info.tracks_sessions = offered & SESSION_TRACK != 0;
        Ok(())
    }

    fn uses_tls(&self) -> bool {
        self.capabilities & SSL != 0
    }

    fn write_preamble(&self, out: &mut Vec<u8>) {
        out.extend(self.capabilities.to_le_bytes());
        out.extend((MAX_PACKET as u32).to_le_bytes());
        out.push(UTF8MB4);
        out.extend([0; 19]);
        out.extend(self.mariadb_capabilities.to_le_bytes());
    }

    fn build_auth_response(&mut self, plugin: &[u8]) -> Result<Vec<u8>, LoginError> {
        let (state, path) = match plugin {
            NATIVE => (LoginState::AwaitingResult, LoginPath::Native),
            CACHING_SHA2 => (LoginState::Sha2, LoginPath::Cached),
            SHA256 if !self.uses_tls() && !self.credentials.password.is_empty() => {
                return self.encrypt_password(1);
            }
            SHA256 => return self.build_cleartext_password(self.uses_tls()),
            // This plugin's password is usually an LDAP or IAM credential, valid beyond this
            // server.
            CLEAR => {
                return self.build_cleartext_password(self.policy.tls_mode == TlsMode::Verified);
            }
            _ => return Err(LoginError::UnknownPlugin(to_string_lossy(plugin))),
        };
        self.state = state;
        self.info.login = path;
        Ok(compute_scramble(
            plugin == NATIVE,
            &self.credentials.password,
            &self.nonce,
        ))
    }

    fn build_terminated_password(&self) -> Vec<u8> {
        [&self.credentials.password[..], &[0]].concat()
    }

    /// Returns the cleartext password, if `is_protected` by TLS or allowed on a Unix socket.
    fn build_cleartext_password(&mut self, is_protected: bool) -> Result<Vec<u8>, LoginError> {
        let is_allowed = is_protected || self.policy.local && self.policy.allow_cleartext_on_socket;
        if !is_allowed && !self.credentials.password.is_empty() {
            return Err(LoginError::Cleartext);
        }
        self.state = LoginState::AwaitingResult;
        self.info.login = LoginPath::Revealed;
        Ok(self.build_terminated_password())
    }

    /// Returns the encrypted password, or the plugin's `request` byte for the key.
    fn encrypt_password(&mut self, request: u8) -> Result<Vec<u8>, LoginError> {
        if let Some(key) = self.policy.server_public_key.clone() {
            self.encrypt_to_key(&key)
        } else if self.policy.local || self.policy.allow_public_key_retrieval {
            self.state = LoginState::AwaitingPublicKey;
            Ok([request].into())
        } else {
            Err(LoginError::UnverifiedKey)
        }
    }

    fn encrypt_to_key(&mut self, key: &[u8]) -> Result<Vec<u8>, LoginError> {
        self.state = LoginState::AwaitingResult;
        self.info.login = LoginPath::Rsa;
        let message = xor(&self.build_terminated_password(), &self.nonce);
        self.policy
            .encrypt
            .and_then(|encrypt| encrypt(key, &message))
            .ok_or(LoginError::BadKey)
    }
}
