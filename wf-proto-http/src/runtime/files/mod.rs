//! Static files.
//!
//! A path is validated as text, and then opened through [`wf_exec::fs::Root`], which
//! no symlink can escape. All metadata comes from the file's descriptor.

mod cache;
mod conditions;
mod root;

use std::io;
use std::path::Path;
use std::sync::Arc;

use wf_comm::{Error, Result};
use wf_exec::fs::FileError;

use self::cache::{Lookup, OpenFile};
use self::conditions::Selection;
use self::root::DocumentRoot;
use super::{Body, Rejection, Request, Response};
use crate::{Method, Status};

/// Serves the files under a directory, with content types, ranges and
/// conditional requests. A directory is served by its index file, never listed.
///
/// ```no_run
/// use wf_proto_http::{Files, Router};
///
/// let router = Router::new().files("/static", Files::new("public")?);
/// # Ok::<(), wf_poller::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Files {
    root: Arc<DocumentRoot>,
    index: String,
    serves_hidden: bool,
}

impl Files {
    /// Opens the directory `root`. This blocks, so do it at startup. If `root`
    /// is later replaced, or is a symlink that changes, the new directory is served within a second.
    pub fn new(root: impl AsRef<Path>) -> Result<Self> {
        Ok(Self {
            root: Arc::new(DocumentRoot::new(root.as_ref())?),
            index: "index.html".into(),
            serves_hidden: false,
        })
    }

    /// The name of the file that is served for a directory. Default: `index.html`.
    pub fn index(mut self, name: impl Into<String>) -> Self {
        self.index = name.into();
        self
    }

    /// Also serves names that start with a dot, such as `.git` and `.env`. By
    /// default only `.well-known` is served.
    pub fn with_hidden(mut self) -> Self {
        self.serves_hidden = true;
        self
    }

    /// Serves the file at the request's [`subpath`](Request::subpath).
    pub async fn serve(&self, request: &Request) -> Result<Response> {
        self.serve_path(request, request.subpath()).await
    }

    /// Serves the file at `path`, which is percent-encoded.
    pub async fn serve_path(&self, request: &Request, path: &str) -> Result<Response> {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return Err(Rejection::method_not_allowed("GET, HEAD").into());
        }
        request.checked_path()?;
        let mut name =
            wf_uri::path::confine(path).map_err(|error| Rejection::bad_request("path", error))?;
        let is_hidden = |segment: &str| segment.starts_with('.') && segment != ".well-known";
        if !self.serves_hidden && name.split('/').any(is_hidden) {
            return Err(Rejection::not_found().into());
        }
        let is_index = name.is_empty() || path.ends_with('/');
        if is_index {
            name.extend([if name.is_empty() { "" } else { "/" }, &self.index]);
        }
        // Relative links in an index need the slash.
        let lacks_slash = || !request.path().ends_with('/');
        match cache::find_file(&self.root, name)
            .await
            .map_err(map_open_error)?
        {
            Lookup::File(_) if is_index && lacks_slash() => redirect_to_directory(request),
            Lookup::File(file) => create_response(request, &file),
            Lookup::Directory if !is_index && lacks_slash() => redirect_to_directory(request),
            Lookup::Directory | Lookup::Other => Err(Rejection::not_found().into()),
        }
    }
}

fn create_response(request: &Request, file: &OpenFile) -> Result<Response> {
    let mut response = Response::new(Status::OK, Body::empty());
    let size = file.validators.size;
    response.headers = file.headers.clone();
    let range = match file.validators.select_response(request) {
        Selection::Full => 0..size,
        Selection::Partial(range) => {
            response.status = Status::PARTIAL_CONTENT;
            let content_range = format!("bytes {}-{}/{size}", range.start, range.end - 1);
            response.headers.append("Content-Range", content_range)?;
            range
        }
        Selection::NoBody(status) => {
            response.status = status;
            response.headers.remove("content-type");
            if status == Status::RANGE_NOT_SATISFIABLE {
                response
                    .headers
                    .append("Content-Range", format!("bytes */{size}"))?;
            }
            return Ok(response);
        }
    };
    response.body = match &file.content {
        Some(content) => content
            .slice(range.start as usize..range.end as usize)
            .into(),
        None => Body::from_file(file.entry.file.clone(), range),
    };
    Ok(response)
}

/// The Location is relative, so that `//host` cannot send a browser elsewhere,
/// and it is valid behind a proxy that changes the prefix.
fn redirect_to_directory(request: &Request) -> Result<Response> {
    let last_segment = request.path().rsplit('/').next().unwrap_or_default();
    let location = match request.query() {
        Some(query) => format!("./{last_segment}/?{query}"),
        None => format!("./{last_segment}/"),
    };
    Response::new(Status::MOVED_PERMANENTLY, Body::empty()).with_header("Location", location)
}

/// Maps the errors that the client caused to 403 or 404. A symlink that escapes the root is a 404.
fn map_open_error(error: Error) -> Error {
    match error.find().and_then(FileError::io_kind) {
        Some(io::ErrorKind::PermissionDenied) => {
            Rejection::new(Status::FORBIDDEN, "the file may not be read").into()
        }
        _ if error.find().is_some_and(FileError::is_path_error) => Rejection::not_found().into(),
        _ => error,
    }
}
