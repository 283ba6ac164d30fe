//! Channels and patterns.

use crate::{Blob, Command};

/// The channels of keyspace notifications, which each node publishes only to its own subscribers.
const KEYSPACE_PREFIXES: [&[u8]; 3] = [b"__keyspace@", b"__keyevent@", b"__subkey"];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Topic {
    Channel(Blob),
    Pattern(Blob),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Subscribe,
    Unsubscribe,
}

pub(super) fn is_keyspace_channel(channel: &[u8]) -> bool {
    KEYSPACE_PREFIXES
        .iter()
        .any(|prefix| channel.starts_with(prefix))
}

impl Topic {
    /// Converts each of `names` with `kind`, which is one of the variants.
    pub(super) fn collect(
        kind: fn(Blob) -> Self,
        names: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Vec<Self> {
        names
            .into_iter()
            .map(|name| kind(name.as_ref().into()))
            .collect()
    }

    /// Whether a keyspace notification can match. A pattern is compared up to its first wildcard.
    pub(super) fn may_match_keyspace(&self) -> bool {
        match self {
            Self::Channel(channel) => is_keyspace_channel(channel),
            Self::Pattern(pattern) => {
                let literal = pattern
                    .split(|byte| b"*?[\\".contains(byte))
                    .next()
                    .unwrap_or_default();
                is_keyspace_channel(literal)
                    || KEYSPACE_PREFIXES
                        .iter()
                        .any(|prefix| prefix.starts_with(literal))
            }
        }
    }

    /// Whether the topic is meant for keyspace notifications, unlike a general pattern such as `*`.
    pub(super) fn targets_keyspace(&self) -> bool {
        let (Self::Channel(name) | Self::Pattern(name)) = self;
        name.starts_with(b"__") && self.may_match_keyspace()
    }

    /// Each topic has its own command, so that each command has exactly one reply.
    pub(super) fn build_command(&self, action: Action) -> Command {
        let (command, name) = match (self, action) {
            (Self::Channel(name), Action::Subscribe) => ("SUBSCRIBE", name),
            (Self::Channel(name), Action::Unsubscribe) => ("UNSUBSCRIBE", name),
            (Self::Pattern(name), Action::Subscribe) => ("PSUBSCRIBE", name),
            (Self::Pattern(name), Action::Unsubscribe) => ("PUNSUBSCRIBE", name),
        };
        Command::new(command).arg(name)
    }
}
