//! The server, tested from a client on a raw socket.
#![cfg(feature = "runtime")]

mod connections;
mod early_responses;
mod errors;
mod events;
#[cfg(feature = "json")]
mod extraction;
#[cfg(feature = "files")]
mod files;
mod limits;
mod middleware;
#[cfg(feature = "multipart")]
mod multipart;
#[cfg(feature = "files")]
mod paths;
mod rejections;
mod routing;
mod streams;
mod support;
#[cfg(all(feature = "files", feature = "websocket"))]
mod tls;
mod upgrades;
#[cfg(feature = "websocket")]
mod websocket;
