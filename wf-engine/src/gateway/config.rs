//! The gateway's configuration file: its schema, overrides and validation.
//!
//! Loading validates everything and starts nothing, so `--check` and a reload agree.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::health_check::CheckSettings;
use super::routes::{Route, Routes};
use super::upstream::{uses_tls, validate_tls, validate_upstream};
use crate::comm::{Endpoint, Transport};
use crate::http::TrustedProxy;
use crate::settings::{Document, Environment, SettingsError};
use crate::tls::ServerTls;
use crate::upstream::UpstreamSettings;
use crate::{
    ClientSettings, Error, ErrorKind, ExecSettings, Result, RuntimeSettings, ServerSettings,
};

const RESTART_REQUIRED: &str = "this change takes effect only after a restart";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Config {
    #[serde(default = "default_listen")]
    pub(super) listen: String,
    #[serde(default)]
    pub(super) trusted_proxies: Vec<String>,
    #[serde(default)]
    pub(super) runtime: RuntimeSettings,
    #[serde(default)]
    pub(super) compute: ExecSettings,
    #[serde(default)]
    pub(super) server: ServerSettings,
    pub(super) tls: Option<ServerTls>,
    #[serde(default)]
    pub(super) client: ClientSettings,
    #[serde(default)]
    pub(super) upstreams: BTreeMap<String, UpstreamSettings>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) checks: BTreeMap<String, CheckSettings>,
    #[serde(default)]
    pub(super) routes: Vec<Route>,
}

fn default_listen() -> String {
    "127.0.0.1:8888".into()
}

/// Command-line values that take precedence over the file.
#[derive(Clone, Debug, Default)]
pub(super) struct Overrides {
    pub(super) listen: Option<String>,
    pub(super) pollers: Option<usize>,
}

/// A validated configuration, in which upstream names are in lower case.
pub(super) struct LoadedConfig {
    pub(super) config: Config,
    pub(super) routes: Routes,
    pub(super) document: Document,
}

impl LoadedConfig {
    pub(super) fn read(path: &Path, overrides: &Overrides) -> Result<Self> {
        let document = Document::read(path)?;
        let mut config: Config = document.parse()?;
        config.listen = parse_listen_address(&config.listen)
            .map_err(|error| document.mistake(&[&"listen"], error))?;
        for (index, peer) in config.trusted_proxies.iter().enumerate() {
            peer.parse::<TrustedProxy>()
                .map_err(|error| document.mistake(&[&"trusted_proxies", &index], error))?;
        }
        config.validate_upstreams(&document)?;
        config.upstreams = lowercase_names("upstreams", config.upstreams, &document)?;
        for (name, check) in &config.checks {
            config.resolve_upstream(name, &[&"checks", name], &document)?;
            check.validate(name, &document)?;
        }
        config.checks = lowercase_names("checks", config.checks, &document)?;
        for index in 0..config.routes.len() {
            let name = &config.routes[index].upstream;
            config.routes[index].upstream =
                config.resolve_upstream(name, &[&"routes", &index, &"upstream"], &document)?;
        }
        let routes = Routes::new(&mut config.routes, &document)?;
        config.apply_overrides(overrides, &document)?;
        Ok(Self {
            config,
            routes,
            document,
        })
    }
}

impl Config {
    /// Whether `[client.tls]` has any key.
    pub(super) fn has_client_tls(&self) -> Result<bool> {
        let table = toml::Table::try_from(&self.client.tls).map_err(Error::other)?;
        Ok(!table.is_empty())
    }

    fn validate_upstreams(&self, document: &Document) -> Result<()> {
        let has_client_tls = self.has_client_tls()?;
        for (name, upstream) in &self.upstreams {
            validate_upstream(name, upstream, document)?;
            validate_tls(name, upstream, has_client_tls, document)?;
        }
        if has_client_tls && !self.upstreams.values().any(uses_tls) {
            let message = "no upstream uses TLS; set `tls = true` in one, or remove this table";
            return Err(document.mistake(&[&"client", &"tls"], message).into());
        }
        Ok(())
    }

    /// Returns the lower-case name of the upstream that `name`, written at `key`, refers to.
    fn resolve_upstream(
        &self,
        name: &str,
        key: &[&dyn Display],
        document: &Document,
    ) -> Result<String> {
        let lowercase = name.trim().to_ascii_lowercase();
        if self.upstreams.contains_key(&lowercase) {
            return Ok(lowercase);
        }
        let names: Vec<_> = self.upstreams.keys().collect();
        let message = format!("there is no upstream {name:?}; the file has {names:?}");
        Err(document.mistake(key, message).into())
    }

    fn apply_overrides(&mut self, overrides: &Overrides, document: &Document) -> Result<()> {
        let before = self.list_startup_values()?;
        let environment = Environment::read()?;
        self.compute = self.compute.clone().with_environment(environment);
        let pollers = overrides.pollers.or(environment.pollers);
        self.runtime.pollers = pollers.unwrap_or(self.runtime.pollers);
        if self.runtime.pollers == 0 {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                "`pollers` is 0; there must be at least one poller",
            ));
        }
        if let Some(listen) = &overrides.listen {
            self.listen = parse_listen_address(listen)?;
        }
        for key in list_changed_keys(&before, &self.list_startup_values()?) {
            if document.line(&to_key_path(&key)).is_some() {
                let message = "the command line or the environment overrides this";
                tracing::warn!("{}", document.mistake(&to_key_path(&key), message));
            }
        }
        Ok(())
    }

    /// Returns the values that apply only at startup, by key.
    fn list_startup_values(&self) -> Result<Values> {
        let mut values = Values::from([(vec!["listen".into()], self.listen.as_str().into())]);
        for (section, table) in [
            ("runtime", toml::Table::try_from(&self.runtime)),
            ("compute", toml::Table::try_from(&self.compute)),
            ("server", toml::Table::try_from(&self.server)),
        ] {
            let entries = table.map_err(Error::other)?.into_iter();
            values.extend(entries.map(|(key, value)| (vec![section.into(), key], value)));
        }
        Ok(values)
    }

    /// Lists the differences from `started`, the configuration at startup, that a reload cannot apply.
    pub(super) fn list_restart_changes(
        &self,
        started: &Self,
        document: &Document,
    ) -> Result<Vec<SettingsError>> {
        let mut keys = list_changed_keys(
            &started.list_startup_values()?,
            &self.list_startup_values()?,
        );
        if started.tls.is_some() != self.tls.is_some() {
            keys.push(vec!["tls".into()]);
        }
        Ok(keys
            .iter()
            .map(|key| document.mistake(&to_key_path(key), RESTART_REQUIRED))
            .collect())
    }

    pub(super) fn log_reloadable(&self) {
        tracing::info!(settings = ?self.client, "calling upstreams");
        for (upstream, settings) in &self.upstreams {
            tracing::info!(upstream, ?settings, check = ?self.checks.get(upstream), "balancing");
        }
        for route in &self.routes {
            tracing::info!(?route, "routing");
        }
    }
}

type Values = BTreeMap<Vec<String>, toml::Value>;

fn list_changed_keys(old: &Values, new: &Values) -> Vec<Vec<String>> {
    let changed = new
        .iter()
        .filter(|&(key, value)| old.get(key) != Some(value));
    changed.map(|(key, _)| key.clone()).collect()
}

fn to_key_path(key: &[String]) -> Vec<&dyn Display> {
    key.iter().map(|component| component as _).collect()
}

fn lowercase_names<T>(
    section: &str,
    tables: BTreeMap<String, T>,
    document: &Document,
) -> Result<BTreeMap<String, T>> {
    let mut lowercase = BTreeMap::new();
    for (name, table) in tables {
        if lowercase
            .insert(name.trim().to_ascii_lowercase(), table)
            .is_some()
        {
            let message = "duplicate name; letter case is ignored";
            return Err(document.mistake(&[&section, &name], message).into());
        }
    }
    Ok(lowercase)
}

/// Returns `text` trimmed, if it is an address that an HTTP server can listen on.
fn parse_listen_address(text: &str) -> Result<String> {
    let text = text.trim();
    let host = if text.starts_with(':') { "0.0.0.0" } else { "" };
    let is_stream = |endpoint: Endpoint| {
        !endpoint.target().tls && endpoint.target().transport != Transport::Udp
    };
    let is_inherited = text
        .strip_prefix("fd:")
        .is_some_and(|number| number.parse::<u32>().is_ok());
    if is_inherited || format!("{host}{text}").parse().is_ok_and(is_stream) {
        return Ok(text.into());
    }
    let message = format!("cannot listen on {text:?}; write host:port, :port, unix:/path or fd:N");
    Err(Error::new(ErrorKind::InvalidInput, message))
}
