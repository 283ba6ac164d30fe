//! Serde support for TLS settings, which are represented by PEM file paths and never by contents.
//!
//! The files are loaded during deserialization, so an invalid file is a settings error.

use std::path::{Path, PathBuf};

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{ClientTls, Identity, Roots, ServerTls};

/// The serialized path of a value that was not loaded from a file. It fails to deserialize, whereas
/// omitting the key would silently select the system roots.
const PLACEHOLDER_PATH: &str = "(not from a file)";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct IdentityDef {
    cert: PathBuf,
    key: PathBuf,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ClientTlsDef {
    roots: Option<Roots>,
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    alpn: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct ServerTlsDef {
    cert: PathBuf,
    key: PathBuf,
    client_roots: Option<Roots>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    alpn: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    others: Vec<Identity>,
}

fn get_paths(identity: Option<&Identity>) -> (PathBuf, PathBuf) {
    let paths = identity.and_then(|identity| identity.paths.clone());
    paths.unwrap_or_else(|| (PLACEHOLDER_PATH.into(), PLACEHOLDER_PATH.into()))
}

fn alpn_to_strings(alpn: &[Vec<u8>]) -> Vec<String> {
    let name = |name: &Vec<u8>| String::from_utf8_lossy(name).into();
    alpn.iter().map(name).collect()
}

/// Deserializes from the path of a PEM file.
impl<'de> Deserialize<'de> for Roots {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_file(PathBuf::deserialize(deserializer)?).map_err(Error::custom)
    }
}

impl Serialize for Roots {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let path = self.path.as_deref();
        path.unwrap_or(Path::new(PLACEHOLDER_PATH))
            .serialize(serializer)
    }
}

/// Deserializes from the file paths `cert` and `key`.
impl<'de> Deserialize<'de> for Identity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let IdentityDef { cert, key } = IdentityDef::deserialize(deserializer)?;
        Self::from_files(cert, key).map_err(Error::custom)
    }
}

impl Serialize for Identity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (cert, key) = get_paths(Some(self));
        IdentityDef { cert, key }.serialize(serializer)
    }
}

/// Deserializes from the file paths `roots`, `cert` and `key` and the list `alpn`, all optional.
impl<'de> Deserialize<'de> for ClientTls {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let client = ClientTlsDef::deserialize(deserializer)?;
        let mut tls = Self::default().alpn(client.alpn);
        tls.roots = client.roots;
        tls.identity = match (client.cert, client.key) {
            (Some(cert), Some(key)) => {
                Some(Identity::from_files(cert, key).map_err(Error::custom)?)
            }
            (Some(_), None) => return Err(Error::missing_field("key")),
            (None, Some(_)) => return Err(Error::missing_field("cert")),
            (None, None) => None,
        };
        Ok(tls)
    }
}

impl Serialize for ClientTls {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let identity = self.identity.as_ref();
        let (cert, key) = identity.map(|identity| get_paths(Some(identity))).unzip();
        let client = ClientTlsDef {
            roots: self.roots.clone(),
            cert,
            key,
            alpn: alpn_to_strings(&self.alpn),
        };
        client.serialize(serializer)
    }
}

/// Deserializes from the file paths `cert` and `key`. The optional keys are the file path
/// `client_roots`, the list `alpn`, and `others`, a list of more identities selected by SNI.
impl<'de> Deserialize<'de> for ServerTls {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let server = ServerTlsDef::deserialize(deserializer)?;
        let first = Identity::from_files(server.cert, server.key).map_err(Error::custom)?;
        let tls = Self::by_name([first].into_iter().chain(server.others)).alpn(server.alpn);
        Ok(match server.client_roots {
            Some(roots) => tls.client_roots(roots),
            None => tls,
        })
    }
}

impl Serialize for ServerTls {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (identities, policy) = (self.identities(), self.policy());
        let (cert, key) = get_paths(identities.first());
        let server = ServerTlsDef {
            cert,
            key,
            client_roots: policy.roots.clone(),
            alpn: alpn_to_strings(&policy.alpn),
            others: identities.into_iter().skip(1).collect(),
        };
        server.serialize(serializer)
    }
}
