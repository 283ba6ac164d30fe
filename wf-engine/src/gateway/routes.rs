//! Route selection by host and longest path prefix.
//!
//! Paths are compared in the normalized form of [`RequestPath`], so no encoding
//! of a path selects a different route.

use std::collections::HashMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::http::{Rejection, Request, RequestPath, Status};
use crate::settings::{Document, optional_limit};
use crate::uri::Url;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a route, written [[routes]]")]
pub(super) struct Route {
    host: Option<String>,
    #[serde(default = "default_path")]
    path: String,
    pub(super) upstream: String,
    #[serde(default)]
    strip_prefix: bool,
    #[serde(default, with = "optional_limit")]
    pub(super) timeout: Option<Duration>,
}

fn default_path() -> String {
    "/".into()
}

/// A tree of segments for each host, and one for routes without a host.
#[derive(Default)]
pub(super) struct Routes {
    by_host: HashMap<String, Node>,
    any_host: Node,
}

#[derive(Default)]
struct Node {
    /// The route and its index in the file.
    route: Option<(usize, Route)>,
    children: HashMap<String, Node>,
}

impl Routes {
    /// Builds the trees, and normalizes the host and path of each of `routes` in place.
    pub(super) fn new(routes: &mut [Route], document: &Document) -> Result<Self> {
        if routes.is_empty() {
            // This also rejects a file that an editor has truncated but not yet written.
            return Err(document
                .mistake(&[&"routes"], "there must be at least one")
                .into());
        }
        let mut table = Self::default();
        for (index, route) in routes.iter_mut().enumerate() {
            let error_at =
                |key: &str, message: &str| document.mistake(&[&"routes", &index, &key], message);
            route.path = route.path.trim().into();
            let is_prefix = route.path.starts_with('/') && !route.path.contains(['*', '{', '?']);
            let Some(path) = RequestPath::parse(&route.path).ok().filter(|_| is_prefix) else {
                let message =
                    "write a plain prefix such as \"/api\", which matches all paths under it";
                return Err(error_at("path", message).into());
            };
            let mut node = match &mut route.host {
                Some(host) => {
                    *host = normalize_host(host.trim());
                    if !is_valid_host(host) {
                        return Err(error_at(
                            "host",
                            "write one host, without a scheme, port or wildcard",
                        )
                        .into());
                    }
                    table.by_host.entry(host.clone()).or_default()
                }
                None => &mut table.any_host,
            };
            for segment in split_segments(path.as_str()) {
                node = node.children.entry(segment.into()).or_default();
            }
            if let Some((other, _)) = node.route.replace((index, route.clone())) {
                let line = document.line(&[&"routes", &other]).unwrap_or_default();
                let message = format!("the route on line {line} has the same host and path");
                return Err(error_at("path", &message).into());
            }
        }
        Ok(table)
    }

    /// Returns the route for `request`, and strips its prefix if the route has `strip_prefix`.
    pub(super) fn route_request(&self, request: &mut Request) -> Result<&Route> {
        let path = request.checked_path()?;
        let host = request.host().filter(|_| !self.by_host.is_empty());
        let host_tree = host.and_then(|host| self.by_host.get(&normalize_host(strip_port(host))));
        let find_route = |path: &str| {
            let host_route = host_tree.and_then(|tree| tree.find_longest_prefix(path));
            host_route.or_else(|| self.any_host.find_longest_prefix(path))
        };
        let Some((route, depth)) = find_route(path.as_str()) else {
            let reason = "there is no route for this path";
            return Err(Rejection::new(Status::NOT_FOUND, reason).into());
        };
        for alternative in path.alternatives() {
            if let Some((other, other_depth)) = find_route(alternative)
                && other_depth >= depth
                && !std::ptr::eq(route, other)
            {
                return Err(path.reject_alternative(alternative));
            }
        }
        if route.strip_prefix && depth > 0 {
            request.strip_segments(depth)?;
        }
        Ok(route)
    }
}

impl Node {
    /// Returns the route with the longest prefix of the normalized `path`, and its segment count.
    fn find_longest_prefix(&self, path: &str) -> Option<(&Route, usize)> {
        let mut segments = split_segments(path);
        let nodes = std::iter::successors(Some(self), |node| node.children.get(segments.next()?));
        let routes = nodes
            .zip(0..)
            .filter_map(|(node, depth)| Some((&node.route.as_ref()?.1, depth)));
        routes.last()
    }
}

fn split_segments(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|segment| !segment.is_empty())
}

fn normalize_host(host: &str) -> String {
    host.trim_end_matches('.').to_ascii_lowercase()
}

fn strip_port(host: &str) -> &str {
    let parts = host.rsplit_once(':').filter(|_| !host.ends_with(']'));
    parts.map_or(host, |(host, _)| host)
}

fn is_valid_host(host: &str) -> bool {
    let url = Url::parse(&format!("http://{host}"));
    strip_port(host) == host
        && !host.contains(['*', ','])
        && url.is_ok_and(|url| url.host_port() == host)
}
