//! The `hosts(5)` parser. It never fails: invalid entries are skipped.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::net::IpAddr;

use crate::Name;
use crate::resolv_conf::split_lines;

/// The maximum number of addresses per name.
const MAX_ADDRESSES: usize = 1024;

/// A static mapping from names to addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hosts(BTreeMap<Name, Vec<IpAddr>>);

impl Hosts {
    /// Parses the contents of a hosts file. As in glibc, an address with a zone id is skipped.
    pub fn parse(text: &str) -> Self {
        let mut hosts = Self::default();
        for line in split_lines(text) {
            let line = line.split('#').next().unwrap_or_default();
            let mut tokens = line.split_whitespace();
            if let Some(Ok(ip)) = tokens.next().map(str::parse) {
                let names = tokens.filter_map(|token| token.parse().ok());
                names.for_each(|name| hosts.add(name, ip));
            }
        }
        hosts
    }

    /// Adds `ip` to the addresses of `name`.
    pub fn add(&mut self, name: Name, ip: IpAddr) {
        let addresses = self.0.entry(name).or_default();
        if addresses.len() < MAX_ADDRESSES && !addresses.contains(&ip) {
            addresses.push(ip);
        }
    }

    /// Returns the addresses of `name` from all lines, in file order.
    pub fn get(&self, name: &Name) -> &[IpAddr] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    /// Iterates over each name and its addresses.
    pub fn iter(&self) -> impl Iterator<Item = (&Name, &[IpAddr])> {
        self.0.iter().map(|(name, ips)| (name, ips.as_slice()))
    }
}
