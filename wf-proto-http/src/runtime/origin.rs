//! The Origin header, in which a browser identifies the site that makes a request.

/// Whether `origins` contains `origin` or `*`, ignoring letter case and trailing slashes.
pub(super) fn is_listed(origins: &[String], origin: &str) -> bool {
    let mut listed = origins.iter().map(|listed| listed.trim_end_matches('/'));
    listed.any(|listed| listed == "*" || listed.eq_ignore_ascii_case(origin))
}
