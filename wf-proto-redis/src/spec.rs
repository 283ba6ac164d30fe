//! The properties of a command that determine its connection and its node.

use std::ops::Range;
use std::time::Duration;

use crate::Command;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Spec {
    pub(crate) effect: Effect,
    pub(crate) keys: Keys,
    pub(crate) scope: Scope,
    /// Whether the command changes nothing, so that it may be retried after it was sent.
    pub(crate) is_read_only: bool,
}

/// How a command affects its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Plain,
    /// The server may delay the reply, and with it all later replies.
    Blocks(BlockTimeout),
    /// The command is useful alone, but its connection must not be reused.
    PreventsReuse,
    /// Reads or changes connection state that only later commands observe.
    Stateful,
    Multi,
    /// EXEC or DISCARD, which also clears the watched keys.
    EndsTransaction,
    Watch,
    Unwatch,
    /// The connection no longer sends exactly one reply per command.
    Streams,
}

/// Where a blocking command has its timeout argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BlockTimeout {
    FirstSeconds,
    LastSeconds,
    /// The last argument of WAIT or WAITAOF, in milliseconds.
    Replication,
    /// After the `BLOCK` option, in milliseconds.
    BlockOption,
    /// COMMAND INFO reports that the command blocks, but not which argument is the timeout.
    Unreported,
    /// COMMAND INFO was denied, so the command may or may not block.
    Unclassified,
}

/// The nodes of a cluster that receive a command: the server's `request_policy`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    OneNode,
    /// Split by key. The command's keys are [`Keys::From`].
    KeyOwners(Merge),
    Primaries(Merge),
    AllNodes(Merge),
    /// SCAN, whose cursor is valid on one node only.
    Cursor,
}

/// How the replies of several nodes become one: the server's `response_policy`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Merge {
    /// One array, in key order if the command has keys.
    Concatenate,
    AllSucceeded,
    OneSucceeded,
    Sum,
    Min,
    Max,
    LogicalAnd,
    LogicalOr,
    /// A map from each node's address to its reply.
    ByAddress,
    /// A random reply that is not nil.
    Random,
}

/// Which arguments of a command are keys. The name has index 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Keys {
    None,
    At(u8),
    /// Every `step`th argument from `first` to the end.
    From {
        first: u8,
        step: u8,
    },
    FirstTwo,
    AllButLast,
    /// The argument at this index is the number of keys that follow it.
    Counted(u8),
    /// A destination, then counted sources.
    DestinationAndCounted,
    /// The first argument, and the keys and key patterns among the options from this index on.
    WithOptions(u8),
    /// MIGRATE: argument 3, or all arguments after `KEYS`.
    Migrate,
    /// The first half of the arguments after `STREAMS`.
    Streams,
}

impl Spec {
    /// A command that runs on one node and may write.
    pub(crate) const fn new(effect: Effect, keys: Keys) -> Self {
        Self {
            effect,
            keys,
            scope: Scope::OneNode,
            is_read_only: false,
        }
    }

    pub(crate) const fn with_scope(self, scope: Scope) -> Self {
        Self { scope, ..self }
    }
}

impl BlockTimeout {
    /// Returns how long the server may delay its reply to `command`.
    pub(crate) fn parse(self, command: &Command) -> Duration {
        let last = command.argv().len() - 1;
        let (index, units_per_second) = match self {
            Self::FirstSeconds => (1, 1.0),
            Self::LastSeconds => (last, 1.0),
            Self::Replication => (last, 1000.0),
            Self::BlockOption => {
                let option = find_stream_option(command, "BLOCK");
                (option.map_or(0, |index| index + 1), 1000.0)
            }
            Self::Unreported => return Duration::MAX,
            Self::Unclassified => return Duration::ZERO,
        };
        match parse_argument::<f64>(command, index) {
            Some(timeout) if timeout > 0.0 => {
                Duration::try_from_secs_f64(timeout / units_per_second).unwrap_or(Duration::MAX)
            }
            Some(0.0) => Duration::MAX,
            // The server rejects a negative or malformed timeout immediately.
            _ => Duration::ZERO,
        }
    }
}

impl Keys {
    #[inline]
    pub(crate) fn find_first(self, command: &Command) -> Option<&[u8]> {
        match self {
            Self::At(index) | Self::From { first: index, .. } => command.argv().nth(index.into()),
            Self::None => None,
            _ => self.find_all(command).next(),
        }
    }

    /// Returns the keys of `command`, in order.
    pub(crate) fn find_all(self, command: &Command) -> impl Iterator<Item = &[u8]> {
        let argument_count = command.argv().len();
        let counted = |index: usize| -> Range<usize> {
            index + 1..(index + 1).saturating_add(parse_argument(command, index).unwrap_or(0))
        };
        let (mut step, mut option_keys) = (1, Vec::new());
        let range = match self {
            Self::None => 0..0,
            Self::At(index) => index.into()..usize::from(index) + 1,
            Self::From {
                first,
                step: stride,
            } => {
                step = stride.into();
                first.into()..argument_count
            }
            Self::FirstTwo => 1..3,
            Self::AllButLast => 1..argument_count - 1,
            Self::Counted(index) => counted(index.into()),
            Self::DestinationAndCounted => counted(2),
            Self::WithOptions(first_option) => {
                option_keys = find_option_keys(command, first_option.into());
                1..2
            }
            Self::Migrate => {
                option_keys = find_option_keys(command, 6);
                if option_keys.is_empty() { 3..4 } else { 0..0 }
            }
            Self::Streams => {
                let option = find_stream_option(command, "STREAMS");
                let first = option.map_or(argument_count, |index| index + 1);
                first..first + (argument_count - first) / 2
            }
        };
        let has_destination = self == Self::DestinationAndCounted;
        let destination = command.argv().skip(1).take(has_destination.into());
        let in_range = command.argv().take(range.end).skip(range.start);
        destination.chain(in_range.step_by(step)).chain(option_keys)
    }
}

/// Returns the keys among the options of SORT, GEORADIUS or MIGRATE, which begin at index
/// `first_option`. A BY or GET pattern counts as a key, since the server reads keys through it.
#[cold]
fn find_option_keys(command: &Command, first_option: usize) -> Vec<&[u8]> {
    let (mut argv, mut keys) = (command.argv().skip(first_option), Vec::new());
    while let Some(option) = argv.next() {
        // An option's value can equal an option name, so it is consumed with the option.
        match &option.to_ascii_uppercase()[..] {
            b"KEYS" => keys.extend(&mut argv),
            b"STORE" | b"STOREDIST" => keys.extend(argv.next()),
            b"BY" | b"GET" => keys.extend(argv.next().filter(|pattern| pattern.contains(&b'*'))),
            b"AUTH" => _ = argv.next(),
            b"AUTH2" => _ = argv.nth(1),
            _ => {}
        }
    }
    keys
}

/// Returns the index of the option `name` of XREAD or XREADGROUP. Options end at `STREAMS`.
pub(crate) fn find_stream_option(command: &Command, name: &str) -> Option<usize> {
    let mut argv = command.argv().enumerate().skip(1);
    loop {
        let (index, argument) = argv.next()?;
        if argument.eq_ignore_ascii_case(name.as_bytes()) {
            return Some(index);
        } else if argument.eq_ignore_ascii_case(b"STREAMS") {
            return None;
        } else if argument.eq_ignore_ascii_case(b"GROUP") {
            // A group and a consumer can have any names.
            argv.nth(1);
        }
    }
}

pub(crate) fn parse_argument<T: std::str::FromStr>(command: &Command, index: usize) -> Option<T> {
    let argument = command.argv().nth(index)?;
    str::from_utf8(argument).ok()?.parse().ok()
}
