//! Commands that are written together to one connection.

use std::time::Duration;

use wf_comm::Result;

use super::error::ClientError;
use super::request::EncodedBatch;
use crate::spec::{BlockTimeout, Effect, Keys, Spec};
use crate::{Blob, Command, Value};

/// WAIT and WAITAOF count only the writes of their own connection.
const WAITS_FOR_REPLICATION: Effect = Effect::Blocks(BlockTimeout::Replication);

/// A command and its classification.
#[derive(Clone)]
pub(super) struct Entry {
    pub(super) command: Command,
    pub(super) spec: Spec,
    /// The keys that the server reported, in addition to `spec.keys`.
    pub(super) reported_keys: Vec<Blob>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    Single,
    Pipeline,
    /// Enclosed in MULTI and EXEC.
    Transaction,
}

#[derive(Clone, Copy)]
pub(super) struct Batch<'a> {
    pub(super) entries: &'a [Entry],
    pub(super) shape: Shape,
}

/// The state that commands have left on a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ConnectionState {
    Clean,
    Watching,
    InTransaction,
    /// The state is unknown or cannot be undone.
    Poisoned,
}

impl ConnectionState {
    /// Returns the state after a command with `effect` has succeeded.
    pub(super) fn apply(self, effect: Effect) -> Self {
        match (self, effect) {
            (Self::Poisoned, _) | (_, Effect::Stateful | Effect::PreventsReuse) => Self::Poisoned,
            (_, Effect::Multi) => Self::InTransaction,
            (Self::Clean, Effect::Watch) => Self::Watching,
            (Self::Watching, Effect::Unwatch) | (Self::InTransaction, Effect::EndsTransaction) => {
                Self::Clean
            }
            _ => self,
        }
    }
}

impl Entry {
    pub(super) fn new(command: Command, spec: Spec) -> Self {
        Self {
            command,
            spec,
            reported_keys: Vec::new(),
        }
    }

    /// A read-only query without keys that the client itself issues.
    pub(super) fn internal(command: Command) -> Self {
        Self::new(command.idempotent(), Spec::new(Effect::Plain, Keys::None))
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &[u8]> {
        let reported = self.reported_keys.iter().map(|key| &key[..]);
        self.spec.keys.find_all(&self.command).chain(reported)
    }

    fn is_stateless(&self) -> bool {
        matches!(self.spec.effect, Effect::Plain | Effect::Blocks(_))
    }
}

impl<'a> Batch<'a> {
    /// Rejects a command that would not have exactly one reply, or would escape its transaction.
    pub(super) fn new(entries: &'a [Entry], shape: Shape) -> Result<Self> {
        for entry in entries {
            let effect = entry.spec.effect;
            if effect == Effect::Streams {
                return Err(ClientError::NotACall(format_name(&entry.command)).into());
            }
            if shape == Shape::Transaction
                && (!entry.is_stateless() || effect == WAITS_FOR_REPLICATION)
            {
                return Err(ClientError::NotInTransaction(format_name(&entry.command)).into());
            }
        }
        Ok(Self { entries, shape })
    }

    /// Rejects a command that is only meaningful with later or earlier calls on the same
    /// connection, which a pooled call does not have.
    pub(super) fn check_self_contained(self) -> Result<()> {
        let (mut state, mut has_written) = (ConnectionState::Clean, false);
        // The command that opened `state`, and the first setting if no command has used it.
        let (mut opening_entry, mut unused_setting, mut is_setting_used) = (None, None, false);
        for entry in self.entries {
            match entry.spec.effect {
                WAITS_FOR_REPLICATION if !has_written => {
                    return Err(create_needs_connection_error(entry));
                }
                Effect::Stateful if entry.keys().next().is_none() => {
                    unused_setting.get_or_insert(entry);
                }
                Effect::Stateful if unused_setting.is_none() => {
                    return Err(create_needs_connection_error(entry));
                }
                Effect::Plain | Effect::Blocks(_) | Effect::PreventsReuse | Effect::Stateful => {
                    has_written |= !entry.spec.is_read_only;
                    is_setting_used |= unused_setting.is_some();
                }
                Effect::EndsTransaction | Effect::Unwatch if state == ConnectionState::Clean => {
                    return Err(create_needs_connection_error(entry));
                }
                effect => {
                    state = state.apply(effect);
                    opening_entry = (state != ConnectionState::Clean).then_some(entry);
                }
            }
        }
        let ineffective = opening_entry.or(unused_setting.filter(|_| !is_setting_used));
        ineffective.map_or(Ok(()), |entry| Err(create_needs_connection_error(entry)))
    }

    pub(super) fn keys(self) -> impl Iterator<Item = &'a [u8]> {
        self.entries.iter().flat_map(Entry::keys)
    }

    /// Returns the key that selects the server: the first, or the empty key if there is none.
    pub(super) fn routing_key(self) -> &'a [u8] {
        self.keys().next().unwrap_or_default()
    }

    /// Whether a command leaves state on the connection.
    pub(super) fn is_stateful(self) -> bool {
        !self.entries.iter().all(Entry::is_stateless)
    }

    /// Whether a command depends on sharing its connection with the others.
    pub(super) fn is_indivisible(self) -> bool {
        let is_dependent = |entry: &Entry| {
            let effect = entry.spec.effect;
            effect == WAITS_FOR_REPLICATION
                || !entry.is_stateless() && effect != Effect::PreventsReuse
        };
        self.shape == Shape::Transaction || self.entries.iter().any(is_dependent)
    }

    pub(super) fn is_idempotent(self) -> bool {
        let is_idempotent = |entry: &Entry| entry.command.idempotent || entry.spec.is_read_only;
        self.entries.iter().all(is_idempotent)
    }

    /// Returns how long the server may delay the replies. Nothing blocks in a transaction.
    pub(super) fn block_timeout(self) -> Option<Duration> {
        let timeouts = self
            .entries
            .iter()
            .filter_map(|entry| match entry.spec.effect {
                Effect::Blocks(timeout) if self.shape != Shape::Transaction => {
                    Some(timeout.parse(&entry.command))
                }
                _ => None,
            });
        timeouts.reduce(Duration::saturating_add)
    }

    /// With `is_asking`, ASKING precedes the commands and has the first reply.
    pub(super) fn encode(self, is_asking: bool) -> EncodedBatch {
        let is_transaction = self.shape == Shape::Transaction;
        let optional = |is_present: bool, name| is_present.then(|| Command::new(name));
        let before = [
            optional(is_asking, "ASKING"),
            optional(is_transaction, "MULTI"),
        ];
        let after = optional(is_transaction, "EXEC");
        let commands = self.entries.iter().map(|entry| &entry.command);
        EncodedBatch {
            may_write: self.entries.iter().any(|entry| !entry.spec.is_read_only),
            is_idempotent: self.is_idempotent(),
            is_blocking: self.block_timeout().is_some(),
            is_transaction,
            prevents_reuse: self.is_stateful(),
            ..EncodedBatch::new(before.iter().flatten().chain(commands).chain(&after))
        }
    }

    /// Fails if `replies` show that the server rejected MULTI and then ran the commands one by one.
    pub(super) fn check_atomic(self, replies: &[Value]) -> Result<()> {
        if self.shape == Shape::Transaction
            && let [Value::Error(cause), commands @ .., Value::Error(_)] = replies
            // An error such as NOAUTH rejects every command alike.
            && commands.iter().any(|reply| reply.as_error() != Some(cause))
        {
            return Err(ClientError::NotAtomic(cause.clone()).into());
        }
        Ok(())
    }

    /// Returns the value that the caller receives, from one reply per encoded command.
    pub(super) fn build_reply(self, mut replies: Vec<Value>) -> Result<Value> {
        if self.shape == Shape::Pipeline {
            return Ok(Value::Array(replies));
        }
        self.check_atomic(&replies)?;
        let last = replies.pop().unwrap_or_default();
        // EXECABORT names neither the rejected command nor the reason.
        let cause = replies.into_iter().find(|reply| reply.as_error().is_some());
        Ok(cause.filter(|_| last.as_error().is_some()).unwrap_or(last))
    }
}

/// Returns the name of `command` for an error message, with its subcommand but no argument.
pub(super) fn format_name(command: &Command) -> String {
    let name = command.name().to_ascii_uppercase();
    let has_subcommand = matches!(&name[..], b"CLIENT" | b"HIMPORT" | b"SCRIPT");
    let argv: Vec<_> = command
        .argv()
        .take(1 + usize::from(has_subcommand))
        .collect();
    String::from_utf8_lossy(&argv.join(&b' ')).to_uppercase()
}

#[cold]
fn create_needs_connection_error(entry: &Entry) -> wf_comm::Error {
    let command = format_name(&entry.command);
    let alternative = match (entry.spec.effect, &*command) {
        (Effect::Multi | Effect::EndsTransaction, _) => "use `Client::transaction`",
        (Effect::Watch | Effect::Unwatch, _) => "use `Client::watch`",
        (Effect::Blocks(_), _) => {
            "put it after the writes in `Client::pipeline`, or use `Client::pin`"
        }
        (_, "SELECT") => "put the database in the URL, or use `Client::pin`",
        (_, "AUTH") => "put the credentials in the URL, or use `Client::pin`",
        (_, "HELLO") => "put `?protocol=3` in the URL, or use `Client::pin`",
        (_, "CLIENT SETNAME") => "put `?client_name=` in the URL, or use `Client::pin`",
        _ => "use `Client::pin`",
    };
    ClientError::NeedsConnection {
        command,
        alternative,
    }
    .into()
}
