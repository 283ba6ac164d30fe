//! The client and the proxies, mostly against mock servers.

mod bodies;
mod compression;
mod connection_auth;
mod curl;
mod events;
mod forward_proxies;
mod forwarding;
mod limits;
mod nginx_parity;
mod redirects;
#[cfg(feature = "json")]
mod requests;
mod responses;
mod reuse;
mod reverse_proxy;
mod support;
mod timeouts;
mod upgrades;
mod uploads;
mod upstreams;
