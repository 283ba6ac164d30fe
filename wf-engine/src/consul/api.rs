//! Requests to a Consul agent's HTTP API.

use std::fmt;
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use wf_uri::Url;
use wf_uri::percent::{EncodeSet, encode};

use super::error::ConsulError;
use crate::http::{self, Fetch, Method, Response, Status};
use crate::{ClientSettings, Result};

const MAX_ERROR_MESSAGE_BYTES: usize = 512;
/// Consul's limit on the number of permissions in one authorization request.
const MAX_PERMISSION_CHECKS: usize = 64;

#[derive(Clone)]
pub(super) struct AgentApi {
    http: http::Client,
    /// The agent's URL, without a trailing slash.
    base_url: String,
    pub(super) token: Option<String>,
    pub(super) datacenter: Option<String>,
    pub(super) namespace: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Authorization {
    allow: bool,
}

impl AgentApi {
    pub(super) fn new(agent: &str, settings: ClientSettings) -> Result<Self> {
        let scheme = if agent.contains("://") { "" } else { "http://" };
        let base_url = format!("{scheme}{}", agent.trim().trim_end_matches('/'));
        let is_http = |url: Url| {
            matches!(url.scheme(), "http" | "https")
                && url.host().is_some_and(|host| !host.is_empty())
        };
        if !Url::parse(&base_url).is_ok_and(is_http) || base_url.contains(['?', '#']) {
            return Err(ConsulError::BadAgent.into());
        }
        Ok(Self {
            http: http::Client::with_settings(settings),
            base_url,
            token: None,
            datacenter: None,
            namespace: None,
        })
    }

    pub(super) fn build_request<'a>(
        &'a self,
        method: Method,
        path: &str,
        mut parameters: Vec<(&'a str, &'a str)>,
    ) -> Fetch {
        // A PUT modifies the agent's local state, so it has no `dc` parameter.
        let datacenter = self.datacenter.as_deref().filter(|_| method != Method::PUT);
        parameters.extend(datacenter.map(|name| ("dc", name)));
        parameters.extend(self.namespace.as_deref().map(|name| ("ns", name)));
        let query = wf_uri::query::encode(parameters);
        let url = format!("{}/v1/{path}?{query}", self.base_url);
        let request = self.http.request(method, url).redirects(0);
        match &self.token {
            Some(token) => request.header("X-Consul-Token", token),
            None => request,
        }
    }

    /// Returns whether the agent denies the token read access to `service` or to any of `nodes`.
    pub(super) async fn is_read_denied(&self, service: &str, nodes: &[String]) -> Result<bool> {
        let nodes = nodes.iter().map(|node| ("node", node.as_str()));
        let resources = std::iter::once(("service", service)).chain(nodes);
        let permissions = resources.take(MAX_PERMISSION_CHECKS).map(|(kind, name)| {
            let mut permission = json!({"Resource": kind, "Segment": name, "Access": "read"});
            if let Some(namespace) = &self.namespace {
                permission["Namespace"] = json!(namespace);
            }
            permission
        });
        let body = serde_json::Value::from_iter(permissions).to_string();
        let request = self.build_request(Method::POST, "internal/acl/authorize", Vec::new());
        let response = request.body(body).await?;
        // Consul returns 401 if ACLs are disabled, and 404 before version 1.7. A proxy that forwards
        // only GET requests returns 405 or 501.
        let unsupported_statuses = [
            Status::UNAUTHORIZED,
            Status::NOT_FOUND,
            Status::METHOD_NOT_ALLOWED,
            Status::NOT_IMPLEMENTED,
        ];
        if unsupported_statuses.contains(&response.status) {
            return Ok(false);
        }
        let results: Vec<Authorization> = check_status(response).await?.json().await?;
        Ok(results.iter().any(|result| !result.allow))
    }
}

/// Omits the token and any credentials in the URL.
impl fmt::Debug for AgentApi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = self.base_url.rsplit('@').next().unwrap_or_default();
        write!(f, "Consul({address})")
    }
}

/// Appends `name` to `prefix` as one percent-encoded path segment.
pub(super) fn join_path(prefix: &str, name: &str) -> Result<String> {
    match name {
        "" | "." | ".." => Err(ConsulError::BadName(name.into()).into()),
        _ => Ok(format!("{prefix}/{}", encode(name, EncodeSet::Component))),
    }
}

pub(super) async fn send_request(request: Fetch) -> Result<Response> {
    check_status(request.await?).await
}

async fn check_status(response: Response) -> Result<Response> {
    let status = response.status;
    if status.is_success() {
        return Ok(response);
    }
    let text = response.text().await.unwrap_or_default();
    let line = text.lines().next().unwrap_or_default();
    let message = line[..line.floor_char_boundary(MAX_ERROR_MESSAGE_BYTES)].into();
    Err(ConsulError::Refused { status, message }.into())
}

/// Formats `duration` in Go's duration syntax, which Consul expects.
pub(super) fn format_duration(duration: Duration) -> String {
    format!("{}ms", duration.as_millis())
}
