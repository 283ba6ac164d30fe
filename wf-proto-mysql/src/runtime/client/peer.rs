//! The server at the other end of a connection, as `KILL QUERY` must identify it.

use wf_comm::{Address, Endpoint, Target};

use super::request::CancelTarget;
use crate::codec::ServerInfo;

pub(super) struct Peer {
    endpoint: Endpoint,
    /// The row that the server returned for `InternalCommand::Identify`.
    pub(super) identity: Vec<u8>,
    pub(super) info: ServerInfo,
}

impl Peer {
    pub(super) fn new(target: Target<'_>) -> Self {
        Self {
            endpoint: target.into(),
            identity: Vec::new(),
            info: ServerInfo::default(),
        }
    }

    /// Replaces the host name with the resolved `address`, and keeps the name for TLS.
    pub(super) fn set_address(&mut self, address: &Address) {
        let Some(address) = address.ip() else { return };
        let (target, host) = (self.endpoint.target(), address.ip().to_string());
        let server_name = target.server_name.or(Some(target.host));
        self.endpoint = Target {
            host: &host,
            port: address.port(),
            server_name,
            ..target
        }
        .into();
    }

    pub(super) fn to_cancel_target(&self) -> CancelTarget {
        CancelTarget {
            endpoint: self.endpoint.clone(),
            identity: self.identity.clone(),
        }
    }
}
