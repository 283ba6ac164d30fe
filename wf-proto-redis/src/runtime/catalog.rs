//! Classifies commands: by the built-in table, or else by the server's COMMAND INFO.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use wf_comm::{Delivery, Result};
use wf_poller::Instant;
use wf_poller::raw::sync::Mutex;

use super::backend::Backend;
use super::batch::{Batch, Entry, Shape, format_name};
use super::command_info::CommandInfo;
use super::error::{ClientError, set_delivery};
use crate::spec::{BlockTimeout, Effect, Spec};
use crate::table::find_spec;
use crate::{Blob, Command, Value};

/// The cache is cleared when it has this many names.
const MAX_CACHED_COMMANDS: usize = 1024;
/// A longer name is not cached.
const MAX_CACHED_NAME_LENGTH: usize = 128;
/// How long a missing description is cached. A module or a permission may be added later.
const NEGATIVE_TTL: Duration = Duration::from_secs(5);
const UNCLASSIFIED: Effect = Effect::Blocks(BlockTimeout::Unclassified);

/// The server's descriptions of the commands that are not in the table.
#[derive(Default)]
pub(super) struct Catalog {
    /// By the name as the caller wrote it, with the expiry time.
    cache: Mutex<HashMap<Blob, (Arc<CommandInfo>, Instant)>>,
}

impl Catalog {
    /// Returns the cached spec of `command`. Its `keys` may be incomplete.
    pub(super) fn find_cached_spec(&self, command: &Command) -> Option<Spec> {
        Some(self.find_cached(command)?.select_subcommand(command).spec)
    }

    fn find_cached(&self, command: &Command) -> Option<Arc<CommandInfo>> {
        let cache = self.cache.lock();
        let (info, expiry) = cache.get(command.name())?;
        (Instant::now_cached() < *expiry).then(|| info.clone())
    }

    /// Pairs each of `commands` with its spec. None of them has been sent if this fails.
    pub(super) async fn classify(
        &self,
        backend: &Backend,
        commands: Vec<Command>,
        started: Instant,
    ) -> Result<Vec<Entry>> {
        let mut unlisted = Vec::new();
        let mut entries = Vec::with_capacity(commands.len());
        for command in commands {
            let spec = find_spec(&command).unwrap_or_else(|| {
                unlisted.push(entries.len());
                CommandInfo::assume(UNCLASSIFIED).spec
            });
            entries.push(Entry::new(command, spec));
        }
        if !unlisted.is_empty() {
            // Boxed, so that the future of a listed command stays small.
            let lookup = Box::pin(self.classify_unlisted(backend, &mut entries, &unlisted));
            let result = backend.with_timeout(started, None, lookup).await;
            result.map_err(|error| set_delivery(Delivery::NotSent, error))?;
        }
        Ok(entries)
    }

    async fn classify_unlisted(
        &self,
        backend: &Backend,
        entries: &mut [Entry],
        unlisted: &[usize],
    ) -> Result<()> {
        let mut infos = BTreeMap::new();
        for &index in unlisted {
            let command = &entries[index].command;
            infos
                .entry(Blob::from(command.name()))
                .or_insert_with(|| self.find_cached(command));
        }
        // The first argument is usually a key, so the lookup needs no other node than the command.
        let routing_key = Blob::from(
            entries[unlisted[0]]
                .command
                .argv()
                .nth(1)
                .unwrap_or_default(),
        );
        let missing = infos.iter_mut().filter(|(_, info)| info.is_none());
        let (names, slots): (Vec<_>, Vec<_>) = missing.unzip();
        if !names.is_empty() {
            let lookup = Command::new("COMMAND").arg("INFO").args(&names);
            let reply = send_lookup(backend, &routing_key, lookup).await?;
            for (slot, info) in slots
                .into_iter()
                .zip(self.insert_descriptions(&names, reply)?)
            {
                *slot = Some(info);
            }
        }

        for &index in unlisted {
            let entry = &mut entries[index];
            let Some(info) = &infos[entry.command.name()] else {
                continue;
            };
            let info = info.select_subcommand(&entry.command);
            entry.spec = info.spec;
            // A cluster redirects a misrouted command, but a shard would run it.
            if entry.spec.effect == UNCLASSIFIED && backend.is_sharded() {
                return Err(ClientError::UnknownKeys(format_name(&entry.command)).into());
            }
            if backend.is_distributed() {
                entry.reported_keys = match info.find_keys(&entry.command) {
                    Some(keys) => keys,
                    None => fetch_keys(backend, &routing_key, &entry.command).await?,
                };
            }
            // Valkey 9.1 does not check the slots of MSETEX, and stores every key on one node.
            let mut slots = entry.reported_keys.iter().map(|key| crate::slot(key));
            if backend.cluster().is_some()
                && let Some(first_slot) = slots.next()
                && slots.any(|slot| slot != first_slot)
            {
                return Err(ClientError::CrossSlot(format_name(&entry.command)).into());
            }
        }
        Ok(())
    }

    /// Caches and returns the description of each of `names`, from the `reply` to COMMAND INFO.
    fn insert_descriptions(&self, names: &[&Blob], reply: Value) -> Result<Vec<Arc<CommandInfo>>> {
        let (mut descriptions, assumed_effect) = match reply {
            Value::Array(descriptions) => (descriptions, Effect::Plain),
            Value::Error(error) => match error.code() {
                "NOPERM" => (Vec::new(), UNCLASSIFIED),
                "BUSY" | "LOADING" | "MASTERDOWN" | "NOAUTH" => return Err(error.into()),
                // A proxy or a custom server that does not implement COMMAND.
                _ => (Vec::new(), Effect::Plain),
            },
            _ => (Vec::new(), Effect::Plain),
        };
        descriptions.resize(names.len(), Value::Nil);
        let insert = |(&name, description): (&&Blob, Value)| {
            let (info, expiry) = match CommandInfo::parse(description) {
                Some(info) => (info, Instant::NEVER),
                None => (
                    CommandInfo::assume(assumed_effect),
                    Instant::now_cached() + NEGATIVE_TTL,
                ),
            };
            let (info, mut cache) = (Arc::new(info), self.cache.lock());
            if cache.len() >= MAX_CACHED_COMMANDS {
                cache.clear();
            }
            if name.len() <= MAX_CACHED_NAME_LENGTH {
                cache.insert(name.clone(), (info.clone(), expiry));
            }
            info
        };
        Ok(names.iter().zip(descriptions).map(insert).collect())
    }
}

/// Asks the server for the keys of `command`.
async fn fetch_keys(backend: &Backend, routing_key: &[u8], command: &Command) -> Result<Vec<Blob>> {
    let lookup = Command::new("COMMAND").arg("GETKEYS").args(command.argv());
    match send_lookup(backend, routing_key, lookup).await? {
        // The command has no keys, or invalid arguments that its own reply will report.
        Value::Error(error) if error.code() == "ERR" => Ok(Vec::new()),
        keys => Ok(keys.to()?),
    }
}

async fn send_lookup(backend: &Backend, routing_key: &[u8], lookup: Command) -> Result<Value> {
    let entries = [Entry::internal(lookup)];
    let batch = Batch::new(&entries, Shape::Single)?;
    batch.build_reply(backend.send_by_key(routing_key, batch).await?)
}
