//! Error replies that mean that a command did not run on this node.

use wf_comm::Endpoint;

use super::slot_map::{AddressContext, Node};
use crate::Value;

/// How many times a command is redirected before the caller receives the last reply.
pub(super) const MAX_REDIRECTS: u32 = 8;

pub(super) enum Redirect {
    Moved(Endpoint),
    Ask(Endpoint),
    /// The command's keys are on both sides of a slot migration.
    TryAgain,
    /// The slot map may be out of date.
    StaleMap,
}

impl Redirect {
    pub(super) fn parse(reply: &Value, sender: &Node) -> Option<Self> {
        let error = reply.as_error()?;
        let parse_address = || {
            let (host, port) = error.text().as_str()?.split(' ').nth(2)?.rsplit_once(':')?;
            let context = AddressContext {
                reporter: sender.endpoint.target(),
                seed_name: None,
            };
            Some(context.build_endpoint(host, port.parse().ok()?, None))
        };
        match error.code() {
            "MOVED" => parse_address().map(Self::Moved),
            "ASK" => parse_address().map(Self::Ask),
            // A script that has already run may return this code too.
            "TRYAGAIN" => {
                let text = error.text().as_str()?.to_ascii_lowercase();
                text.contains("slot").then_some(Self::TryAgain)
            }
            "READONLY" | "CLUSTERDOWN" => Some(Self::StaleMap),
            _ => None,
        }
    }
}
