//! Cross-origin resource sharing, as the Fetch standard specifies it.

use std::time::Duration;

use wf_comm::Result;

use super::Next;
use crate::runtime::origin::is_listed;
use crate::{Headers, IntoResponse, Method, Rejection, Request, Response, Status};

/// Lets pages of other origins call a service, with any method and headers.
///
/// ```
/// use wf_proto_http::{Router, middleware::Cors};
///
/// let cors = Cors::new(["https://app.example"]).with_credentials();
/// let router = Router::new().layer(cors.middleware());
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Cors {
    origins: Vec<String>,
    credentials: bool,
    exposed: Vec<String>,
    max_age: Duration,
}

impl Cors {
    /// Allows `origins`, each such as `https://app.example`, or `*` for all.
    pub fn new(origins: impl IntoIterator<Item: Into<String>>) -> Self {
        Self {
            origins: origins.into_iter().map(Into::into).collect(),
            credentials: false,
            exposed: Vec::new(),
            max_age: Duration::from_secs(600),
        }
    }

    /// Lets those pages send cookies and other credentials.
    ///
    /// # Panics
    /// If all origins are allowed, since any site could then act as its visitor.
    #[track_caller]
    pub fn with_credentials(mut self) -> Self {
        assert!(
            !self.allows_all(),
            "credentials need a list of origins, not *"
        );
        self.credentials = true;
        self
    }

    /// Lets them read the response header `name`.
    pub fn expose(mut self, name: impl Into<String>) -> Self {
        self.exposed.push(name.into());
        self
    }

    /// How long a browser may cache a preflight response. Default: 10 minutes.
    pub fn max_age(mut self, max_age: Duration) -> Self {
        self.max_age = max_age;
        self
    }

    /// The middleware. It responds to preflights itself, so add it before any that
    /// requires credentials.
    pub fn middleware(self) -> impl AsyncFn(Request, Next<'_>) -> Result<Response> + Send + Sync {
        async move |request: Request, next: Next<'_>| self.run(request, next).await
    }

    fn allows_all(&self) -> bool {
        is_listed(&self.origins, "*")
    }

    async fn run(&self, request: Request, next: Next<'_>) -> Result<Response> {
        let origin = match request.header("origin") {
            _ if self.allows_all() => Some("*"),
            origin => origin.filter(|origin| is_listed(&self.origins, origin)),
        };
        let origin = origin.map(str::to_owned);
        let is_preflight = *request.method() == Method::OPTIONS
            && request.headers().contains("access-control-request-method");
        let mut response = match (is_preflight, &origin) {
            (false, _) => next.run(request).await,
            (true, Some(_)) => self.respond_to_preflight(request.headers())?,
            (true, None) => Rejection::forbidden_origin().into_response(),
        };
        let headers = &mut response.headers;
        if !self.allows_all() {
            // A cache must not serve one origin's response to another.
            headers.append("Vary", "Origin")?;
        }
        if let Some(origin) = origin {
            headers.insert("Access-Control-Allow-Origin", origin)?;
            if self.credentials {
                headers.insert("Access-Control-Allow-Credentials", "true")?;
            }
            for name in &self.exposed {
                headers.append("Access-Control-Expose-Headers", name)?;
            }
        }
        Ok(response)
    }

    fn respond_to_preflight(&self, request_headers: &Headers) -> Result<Response> {
        let mut response = Status::NO_CONTENT.into_response();
        for (request_name, response_name) in [
            (
                "Access-Control-Request-Method",
                "Access-Control-Allow-Methods",
            ),
            (
                "Access-Control-Request-Headers",
                "Access-Control-Allow-Headers",
            ),
        ] {
            response.headers.append("Vary", request_name)?;
            for value in request_headers.get_all(request_name) {
                response.headers.append(response_name, value)?;
            }
        }
        response.with_header("Access-Control-Max-Age", self.max_age.as_secs().to_string())
    }
}
