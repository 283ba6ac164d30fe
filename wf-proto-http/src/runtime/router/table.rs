//! The route table of a router, and request dispatch.
//!
//! Routes match the normalized path, and the request's target is never
//! rewritten. The parameters and the mounted prefix are stored in its [`Extensions`].

use wf_comm::Result;
use wf_poller::observe;

use super::endpoint::{Endpoint, ResponseFuture, RouteLookup};
use super::layer::{Layer, Next};
use super::pattern::normalize_pattern;
use crate::runtime::extensions::Extensions;
use crate::runtime::path::{RequestPath, get_subpath, skip_segments, strip_query};
use crate::{IntoResponse, Method, Rejection, Request, Response, Status};

/// The parameter that captures the path below a mounted prefix.
const SUBPATH_PARAM: &str = "wf-rest";

/// A route table with its middleware.
#[derive(Default)]
pub(super) struct Service {
    pub(super) table: Table,
    pub(super) layers: Vec<Box<dyn Layer>>,
}

#[derive(Default)]
pub(super) struct Table {
    patterns: matchit::Router<usize>,
    routes: Vec<Route>,
    fallback: Option<Box<dyn Endpoint>>,
}

struct Route {
    /// The normalized pattern, or the prefix of a mount.
    pattern: String,
    handlers: Handlers,
}

enum Handlers {
    ByMethod(Vec<(Method, Box<dyn Endpoint>)>),
    Mounted(Box<dyn Endpoint>),
}

impl Table {
    #[track_caller]
    pub(super) fn add(&mut self, method: Method, pattern: &str, endpoint: Box<dyn Endpoint>) {
        let pattern = check_pattern(pattern);
        let existing = self
            .routes
            .iter_mut()
            .find(|route| route.pattern == pattern);
        if let Some(Handlers::ByMethod(methods)) = existing.map(|route| &mut route.handlers) {
            let is_duplicate = methods.iter().any(|(other, _)| *other == method);
            assert!(!is_duplicate, "{method} {pattern} has two handlers");
            return methods.push((method, endpoint));
        }
        self.insert_pattern(&pattern);
        let handlers = Handlers::ByMethod(vec![(method, endpoint)]);
        self.routes.push(Route { pattern, handlers });
    }

    #[track_caller]
    pub(super) fn mount(&mut self, prefix: &str, endpoint: Box<dyn Endpoint>) {
        let mut pattern = check_pattern(&format!("{prefix}/"));
        pattern.pop();
        if pattern.is_empty() {
            let is_duplicate = self.fallback.replace(endpoint).is_some();
            return assert!(!is_duplicate, "two handlers are mounted at /");
        }
        for suffix in ["", "/", &format!("/{{*{SUBPATH_PARAM}}}")] {
            self.insert_pattern(&[&pattern, suffix].concat());
        }
        let handlers = Handlers::Mounted(endpoint);
        self.routes.push(Route { pattern, handlers });
    }

    /// Maps `pattern` to the route that is pushed next.
    #[track_caller]
    fn insert_pattern(&mut self, pattern: &str) {
        if let Err(error) = self.patterns.insert(pattern, self.routes.len()) {
            panic!("cannot add the route {pattern}: {error}");
        }
    }

    /// Returns the route for `request`. Its parameters and prefix are added to `extensions`.
    fn find_route(
        &self,
        request: &Request,
        extensions: &mut Option<Box<Extensions>>,
    ) -> Result<Option<&Route>> {
        let checked = request.checked_path()?;
        let prefix_length = extensions
            .as_ref()
            .map_or(0, |extensions| extensions.mount_prefix_len);
        if !checked.alternatives().is_empty() {
            self.check_alternatives(get_subpath(checked.as_str(), prefix_length))?;
        }
        let path = get_subpath(checked.as_str(), prefix_length);
        let Ok(matched) = self.patterns.at(path) else {
            return Ok(None);
        };
        let route = &self.routes[*matched.value];
        let mut subpath = "";
        for (name, value) in matched.params.iter() {
            if name == SUBPATH_PARAM {
                subpath = value;
            } else if checked.is_rewritten() && route.is_catch_all(name) {
                let value = get_original_suffix(request, checked.as_str(), value);
                Extensions::get_or_insert(extensions).add_param(name, value);
            } else {
                Extensions::get_or_insert(extensions).add_param(name, value);
            }
        }
        if observe::is_enabled() {
            observe::record_route(&route.pattern, prefix_length > 0);
        }
        if let Handlers::Mounted(_) = route.handlers {
            let prefix = &path[..path.len() - subpath.len()];
            Extensions::get_or_insert(extensions).mount_prefix_len +=
                prefix.strip_suffix('/').unwrap_or(prefix).len();
        }
        Ok(Some(route))
    }

    /// Rejects `path` if an origin could resolve it to a resource under another route.
    #[cold]
    fn check_alternatives(&self, path: &str) -> Result<()> {
        let parsed = RequestPath::parse(path)?;
        let mut alternatives = parsed.alternatives().iter();
        match alternatives.find(|alternative| self.is_conflict(path, alternative)) {
            Some(alternative) => Err(parsed.reject_alternative(alternative)),
            None => Ok(()),
        }
    }

    /// Returns the route for `path`, and the subpath that a mounted endpoint would see.
    fn match_path<'a>(&self, path: &'a str) -> (Option<&Route>, &'a str) {
        let Ok(matched) = self.patterns.at(path) else {
            return (None, path);
        };
        let subpath_length = matched.params.get(SUBPATH_PARAM).map_or(0, str::len);
        let prefix = &path[..path.len() - subpath_length];
        let subpath = get_subpath(path, prefix.trim_end_matches('/').len());
        (Some(&self.routes[*matched.value]), subpath)
    }
}

impl RouteLookup for Table {
    fn is_conflict(&self, path: &str, alternative: &str) -> bool {
        let (route, subpath) = self.match_path(path);
        let (other_route, other_subpath) = self.match_path(alternative);
        let endpoint = match (route, other_route) {
            (None, None) => self.fallback.as_ref(),
            (Some(route), Some(other)) if std::ptr::eq(route, other) => match &route.handlers {
                Handlers::Mounted(endpoint) => Some(endpoint),
                Handlers::ByMethod(_) => None,
            },
            // `/repos/{name}` may receive `a%2Fb` beside `/repos/{owner}/{name}`.
            (Some(route), Some(other)) => return route.is_prefix() || other.is_prefix(),
            (None, Some(_)) => return self.fallback.is_some(),
            (Some(_), None) => None,
        };
        let nested = endpoint.and_then(|endpoint| endpoint.nested_routes());
        nested.is_some_and(|routes| routes.is_conflict(subpath, other_subpath))
    }
}

impl Endpoint for Table {
    fn call(&self, mut request: Request) -> ResponseFuture<'_> {
        let mut extensions = request.0.extensions.take();
        let route = self.find_route(&request, &mut extensions);
        request.0.extensions = extensions;
        let handlers = match route {
            Ok(route) => route.map(|route| &route.handlers),
            Err(error) => return respond_now(error),
        };
        match (handlers, &self.fallback) {
            (Some(Handlers::ByMethod(methods)), _) => {
                match find_endpoint(methods, request.method()) {
                    Some(endpoint) => endpoint.call(request),
                    None => respond_now(list_allowed_methods(methods, request.method())),
                }
            }
            (Some(Handlers::Mounted(endpoint)), _) | (None, Some(endpoint)) => {
                endpoint.call(request)
            }
            (None, None) => respond_now(Rejection::not_found()),
        }
    }
}

impl Endpoint for Service {
    fn call(&self, request: Request) -> ResponseFuture<'_> {
        if self.layers.is_empty() {
            return self.table.call(request);
        }
        Next::new(&self.layers, &self.table).start(request)
    }

    fn nested_routes(&self) -> Option<&dyn RouteLookup> {
        Some(&self.table)
    }
}

impl Route {
    /// Whether it matches every path under a prefix.
    fn is_prefix(&self) -> bool {
        matches!(self.handlers, Handlers::Mounted(_)) || self.pattern.contains("{*")
    }

    fn is_catch_all(&self, param_name: &str) -> bool {
        let last_param = self.pattern.rsplit_once("{*");
        last_param.and_then(|(_, name)| name.strip_suffix('}')) == Some(param_name)
    }
}

#[track_caller]
fn check_pattern(pattern: &str) -> String {
    assert!(
        pattern.starts_with('/'),
        "the route {pattern} must start with /"
    );
    normalize_pattern(pattern)
}

/// Returns the text of the target that was normalized to `suffix`, the end of
/// `path`. In a catch-all parameter, such as a URL, repeated slashes are data.
#[cold]
fn get_original_suffix<'a>(request: &'a Request, path: &str, suffix: &'a str) -> &'a str {
    let Some(prefix) = path[..path.len() - suffix.len()].strip_suffix('/') else {
        return suffix;
    };
    let original = strip_query(request.path_and_query());
    let rest = skip_segments(original.as_bytes(), prefix.matches('/').count());
    &original[original.len() - rest.len()..]
}

fn find_endpoint<'a>(
    methods: &'a [(Method, Box<dyn Endpoint>)],
    requested: &Method,
) -> Option<&'a dyn Endpoint> {
    match methods.iter().find(|(method, _)| method == requested) {
        Some((_, endpoint)) => Some(&**endpoint),
        None if *requested == Method::HEAD => find_endpoint(methods, &Method::GET),
        None => None,
    }
}

/// Returns 204 for OPTIONS and 405 for any other `requested` method, with an Allow header.
#[cold]
fn list_allowed_methods(methods: &[(Method, Box<dyn Endpoint>)], requested: &Method) -> Response {
    let mut allowed: Vec<_> = methods.iter().map(|(method, _)| method.as_str()).collect();
    allowed.extend(allowed.contains(&"GET").then_some("HEAD"));
    allowed.push("OPTIONS");
    allowed.sort_unstable();
    allowed.dedup();
    let rejection = Rejection::method_not_allowed(&allowed.join(", "));
    match *requested {
        Method::OPTIONS => (Status::NO_CONTENT, rejection).into_response(),
        _ => rejection.into_response(),
    }
}

fn respond_now(response: impl IntoResponse) -> ResponseFuture<'static> {
    Box::pin(std::future::ready(response.into_response()))
}
