//! Resource records, which are displayed in zone-file syntax.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::fmt;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::name::{length_prefixed_strings, write_escaped};
use crate::{Class, Name, Type};

/// A resource record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The owner name.
    pub name: Name,
    /// The record class.
    pub class: Class,
    /// The time to live, in seconds.
    pub ttl: u32,
    /// The type-specific data.
    pub data: Data,
}

/// The type-specific data of a [`Record`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Data {
    /// An IPv4 address.
    A(Ipv4Addr),
    /// An IPv6 address.
    Aaaa(Ipv6Addr),
    /// The canonical name of this alias.
    Cname(Name),
    /// An authoritative name server of the zone.
    Ns(Name),
    /// A pointer to another name, as in a reverse lookup.
    Ptr(Name),
    /// The zone's start of authority.
    Soa(Box<Soa>),
    /// The location of a service.
    Srv(Srv),
    /// A mail exchanger.
    Mx(Mx),
    /// Text strings.
    Txt(Txt),
    /// The uncompressed data of any other record type.
    Raw(Type, Vec<u8>),
}

/// The data of an SOA record (RFC 1035, section 3.3.13). Durations are in seconds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Soa {
    /// The primary name server.
    pub primary: Name,
    /// The mailbox of the zone's administrator.
    pub mailbox: Name,
    /// The zone's serial number.
    pub serial: u32,
    /// The interval at which a secondary server checks the serial number.
    pub refresh: u32,
    /// The interval before a failed refresh is retried.
    pub retry: u32,
    /// The time for which a secondary server remains authoritative without a refresh.
    pub expire: u32,
    /// The TTL of negative responses (RFC 2308).
    pub minimum: u32,
}

/// The data of an SRV record (RFC 2782).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Srv {
    /// The priority. Lower values are preferred.
    pub priority: u16,
    /// The relative weight among records with the same priority.
    pub weight: u16,
    /// The service's port.
    pub port: u16,
    /// The target host. The root name indicates that the service is unavailable.
    pub target: Name,
}

/// The data of an MX record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mx {
    /// The preference. Lower values are preferred.
    pub preference: u16,
    /// The mail server's host name.
    pub exchange: Name,
}

/// A list of strings of up to 255 bytes each.
#[derive(Clone, PartialEq, Eq)]
pub struct Txt(pub(crate) Vec<u8>);

impl Record {
    /// Creates a record of class IN.
    pub fn new(name: Name, ttl: u32, data: impl Into<Data>) -> Self {
        Self {
            name,
            class: Class::IN,
            ttl,
            data: data.into(),
        }
    }

    /// Returns the record type.
    #[inline]
    pub fn kind(&self) -> Type {
        match self.data {
            Data::A(_) => Type::A,
            Data::Aaaa(_) => Type::AAAA,
            Data::Cname(_) => Type::CNAME,
            Data::Ns(_) => Type::NS,
            Data::Ptr(_) => Type::PTR,
            Data::Soa(_) => Type::SOA,
            Data::Srv(_) => Type::SRV,
            Data::Mx(_) => Type::MX,
            Data::Txt(_) => Type::TXT,
            Data::Raw(kind, _) => kind,
        }
    }

    /// Returns the address of an A or AAAA record.
    #[inline]
    pub fn ip(&self) -> Option<IpAddr> {
        match self.data {
            Data::A(ip) => Some(ip.into()),
            Data::Aaaa(ip) => Some(ip.into()),
            _ => None,
        }
    }
}

impl Txt {
    /// Creates TXT data from `strings`. A string longer than 255 bytes is split.
    pub fn new(strings: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut wire = Vec::new();
        for string in strings {
            if string.as_ref().is_empty() {
                wire.push(0);
            }
            for chunk in string.as_ref().chunks(u8::MAX.into()) {
                wire.push(chunk.len() as u8);
                wire.extend_from_slice(chunk);
            }
        }
        // RFC 1035 requires at least one string.
        wire.resize(wire.len().max(1), 0);
        Self(wire)
    }

    /// Iterates over the strings.
    pub fn strings(&self) -> impl Iterator<Item = &[u8]> {
        length_prefixed_strings(&self.0)
    }
}

macro_rules! impl_data_from {
    ($($source:ty => $variant:ident),+) => {$(
        impl From<$source> for Data {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )+};
}

impl_data_from!(Ipv4Addr => A, Ipv6Addr => Aaaa, Soa => Soa, Srv => Srv, Mx => Mx, Txt => Txt);

impl From<IpAddr> for Data {
    fn from(ip: IpAddr) -> Self {
        match ip {
            IpAddr::V4(ip) => Self::A(ip),
            IpAddr::V6(ip) => Self::Aaaa(ip),
        }
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} ", self.name, self.ttl, self.class)?;
        write!(f, "{} {}", self.kind(), self.data)
    }
}

impl fmt::Display for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::A(ip) => write!(f, "{ip}"),
            Self::Aaaa(ip) => write!(f, "{ip}"),
            Self::Cname(name) | Self::Ns(name) | Self::Ptr(name) => write!(f, "{name}"),
            Self::Soa(soa) => {
                write!(f, "{} {}", soa.primary, soa.mailbox)?;
                let numbers = [soa.serial, soa.refresh, soa.retry, soa.expire, soa.minimum];
                numbers.iter().try_for_each(|number| write!(f, " {number}"))
            }
            Self::Srv(srv) => {
                write!(f, "{} {} ", srv.priority, srv.weight)?;
                write!(f, "{} {}", srv.port, srv.target)
            }
            Self::Mx(mx) => write!(f, "{} {}", mx.preference, mx.exchange),
            Self::Txt(text) => write!(f, "{text:?}"),
            // The generic syntax of RFC 3597, section 5.
            Self::Raw(_, bytes) if bytes.is_empty() => f.write_str("\\# 0"),
            Self::Raw(_, bytes) => {
                write!(f, "\\# {} ", bytes.len())?;
                bytes.iter().try_for_each(|byte| write!(f, "{byte:02X}"))
            }
        }
    }
}

impl fmt::Debug for Txt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, string) in self.strings().enumerate() {
            f.write_str(if index == 0 { "\"" } else { " \"" })?;
            write_escaped(f, string, b' ', b"\"\\")?;
            f.write_str("\"")?;
        }
        Ok(())
    }
}
