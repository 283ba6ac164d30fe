//! `[checks.NAME]`: an active HTTP health check of an upstream's members.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use wf_poller::settings::values::deserialize_nonzero;

use super::upstream::{format_origin, register_isolated};
use crate::http::{Client, Method, RequestHead};
use crate::settings::{Document, SettingsError, limit};
use crate::upstream::{Check, Member, Upstream, UpstreamSettings};
use crate::{ClientSettings, Error};

#[derive(Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table for a check")]
pub(super) struct CheckSettings {
    path: String,
    #[serde(with = "limit")]
    interval: Duration,
    #[serde(with = "limit")]
    timeout: Duration,
    #[serde(deserialize_with = "deserialize_nonzero")]
    max_fails: u32,
}

impl CheckSettings {
    pub(super) fn validate(&self, name: &str, document: &Document) -> Result<(), SettingsError> {
        if self.path.starts_with('/') && RequestHead::new(Method::GET, &self.path).is_ok() {
            return Ok(());
        }
        let message = format!("expected a path such as \"/health\", found {:?}", self.path);
        Err(document.mistake(&[&"checks", &name, &"path"], message))
    }

    /// Each probe uses an upstream with only the probed member, so it resolves the
    /// port, socket and TLS server name exactly as requests do.
    pub(super) fn build_check(
        &self,
        name: &str,
        upstream: &UpstreamSettings,
        client: &ClientSettings,
    ) -> Check {
        let url = format_origin(name, upstream) + &self.path;
        let (name, upstream) = (name.to_owned(), upstream.clone());
        let client = ClientSettings {
            retries: 0,
            min_connections: 0,
            ..client.clone()
        };
        let probe = move |address: String| {
            let listed = upstream
                .members
                .iter()
                .find(|member| member.address == address);
            let mut member = listed.cloned().unwrap_or_else(|| Member::new(address));
            member.weight = 1;
            member.backup = false;
            let builder = Upstream::builder(&name).settings(UpstreamSettings {
                members: vec![member],
                tls: upstream.tls,
                server_name: upstream.server_name.clone(),
                ..UpstreamSettings::default()
            });
            let (registered, url) = (register_isolated(builder, &client), url.clone());
            async move {
                let client = Client::with_settings(registered?.0);
                let status = client.get(url).redirects(0).await?.status;
                match status.as_u16() {
                    200..400 => Ok(()),
                    _ => Err(Error::other(format!("the response status was {status}"))),
                }
            }
        };
        let check = Check::new(probe).interval(self.interval);
        check.timeout(self.timeout).max_fails(self.max_fails)
    }
}

impl Default for CheckSettings {
    fn default() -> Self {
        Self {
            path: "/".into(),
            interval: Duration::from_secs(5),
            timeout: Duration::from_secs(2),
            max_fails: 2,
        }
    }
}
