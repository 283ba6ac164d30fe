//! The parser of member addresses.

use std::net::Ipv6Addr;

use wf_comm::{Endpoint, Result};

/// Parses a member's `address`. An omitted port becomes 0, which selects the call's port.
pub(super) fn parse_endpoint(address: &str) -> Result<Endpoint> {
    let address = address.trim();
    address.parse().or_else(|error| {
        let completed = match address.parse::<Ipv6Addr>() {
            Ok(ip) => format!("[{ip}]:0"),
            Err(_) if address.starts_with('/') => format!("unix:{address}"),
            Err(_) => format!("{address}:0"),
        };
        completed.parse().map_err(|_| error)
    })
}
