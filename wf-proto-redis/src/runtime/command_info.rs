//! Parses the server's description of a command, from COMMAND INFO.

use std::collections::HashMap;

use super::fields::{Fields, get_field};
use crate::spec::{BlockTimeout, Effect, Keys, Merge, Scope, Spec, parse_argument};
use crate::{Blob, Command, Value};

#[derive(Debug)]
pub(super) struct CommandInfo {
    pub(super) spec: Spec,
    /// The keys that `spec.keys` does not express. `None` if only COMMAND GETKEYS can find them.
    key_specs: Option<Vec<KeySpec>>,
    /// By lower-case name, without the container's prefix.
    subcommands: HashMap<Vec<u8>, CommandInfo>,
}

/// The indices of some keys. The command's name has index 0.
#[derive(Clone, Copy, Debug)]
enum KeySpec {
    /// A negative `last` counts from the end, where -1 is the last argument.
    Range {
        first: usize,
        last: isize,
        step: usize,
    },
    /// The argument at `count_index` is the number of keys.
    Counted {
        count_index: usize,
        first: usize,
        step: usize,
    },
}

impl CommandInfo {
    /// The description of a command that the server did not describe: its first argument is its key.
    pub(super) fn assume(effect: Effect) -> Self {
        Self {
            spec: Spec::new(effect, Keys::At(1)),
            key_specs: Some(Vec::new()),
            subcommands: HashMap::new(),
        }
    }

    /// Parses one element of the reply. Redis 6 omits the tips, key specs and subcommands.
    pub(super) fn parse(description: Value) -> Option<Self> {
        let mut fields = description.to::<Vec<Value>>().ok()?.into_iter();
        let [
            name,
            _arity,
            flags,
            first,
            last,
            step,
            categories,
            tips,
            key_specs,
            subcommands,
        ] = std::array::from_fn(|_| fields.next().unwrap_or_default());
        let name = name.to::<String>().ok()?.to_ascii_lowercase();
        let [flags, categories, tips] =
            [flags, categories, tips].map(|list| list.to::<Vec<String>>().ok());
        let labels = [flags?, categories?, tips?].concat();
        let has_label = |label: &str| labels.iter().any(|candidate| candidate == label);

        let (first, last, step) = (first.to().ok()?, last.to().ok()?, step.to().ok()?);
        let key_specs = key_specs.to::<Vec<Fields>>().ok()?;
        let mut key_specs: Option<Vec<_>> = if !key_specs.is_empty() {
            key_specs.iter().map(KeySpec::parse).collect()
        } else if has_label("movablekeys") {
            None
        } else {
            Some(Vec::from_iter((first > 0).then_some(KeySpec::Range {
                first,
                last,
                step,
            })))
        };

        let has_keys = key_specs.as_ref().is_none_or(|specs| !specs.is_empty());
        let effect = if has_label("pubsub") && name.ends_with("subscribe") {
            Effect::Streams
        } else if has_label("blocking") || has_label("@blocking") {
            Effect::Blocks(BlockTimeout::Unreported)
        } else if has_keys
            || ["readonly", "write", "admin", "module", "pubsub"]
                .into_iter()
                .any(has_label)
        {
            Effect::Plain
        } else {
            // No flag marks connection state, but such a command has nothing else to act on.
            Effect::PreventsReuse
        };

        let mut spec = Spec::new(effect, Keys::None);
        let merge = parse_response_policy(&labels);
        if has_label("request_policy:all_shards") {
            spec.scope = Scope::Primaries(merge);
        } else if has_label("request_policy:all_nodes") {
            spec.scope = Scope::AllNodes(merge);
        } else if has_label("request_policy:multi_shard")
            // With options after the keys, such as MSETEX's NX, splitting would change the result.
            && let Some(&[KeySpec::Range { first, last: -1, step }]) = key_specs.as_deref()
            && let (Ok(first @ 1..), Ok(step @ 1..)) = (first.try_into(), step.try_into())
        {
            spec.scope = Scope::KeyOwners(merge);
            spec.keys = Keys::From { first, step };
            key_specs = Some(Vec::new());
        }

        let parse_subcommand = |fields: Vec<Value>| {
            let full_name = fields.first()?.as_bytes()?.to_ascii_lowercase();
            let name = full_name.rsplit(|&byte| byte == b'|').next()?.to_vec();
            Some((name, Self::parse(Value::Array(fields))?))
        };
        let subcommands = subcommands.to::<Vec<Vec<Value>>>().ok()?;
        Some(Self {
            spec,
            key_specs,
            subcommands: subcommands
                .into_iter()
                .filter_map(parse_subcommand)
                .collect(),
        })
    }

    /// Returns the description of the subcommand that `command` names, or else `self`.
    pub(super) fn select_subcommand(&self, command: &Command) -> &Self {
        let name = command
            .argv()
            .nth(1)
            .filter(|_| !self.subcommands.is_empty());
        let subcommand = name.and_then(|name| self.subcommands.get(&name.to_ascii_lowercase()));
        subcommand.unwrap_or(self)
    }

    /// Returns the keys of `command` beyond `spec.keys`, or `None` if COMMAND GETKEYS is needed.
    pub(super) fn find_keys(&self, command: &Command) -> Option<Vec<Blob>> {
        let argument_count = command.argv().len();
        let mut keys = Vec::new();
        for &key_spec in self.key_specs.as_ref()? {
            let (first, end, step) = match key_spec {
                KeySpec::Range { first, last, step } => {
                    let origin = if last < 0 { argument_count + 1 } else { 1 };
                    (first, origin.saturating_add_signed(last), step)
                }
                KeySpec::Counted {
                    count_index,
                    first,
                    step,
                } => {
                    let count: usize = parse_argument(command, count_index).unwrap_or(0);
                    (
                        first,
                        first.saturating_add(count.saturating_mul(step)),
                        step,
                    )
                }
            };
            let argv = command.argv().take(end).skip(first);
            keys.extend(argv.step_by(step.max(1)).map(Blob::from));
        }
        Some(keys)
    }
}

impl KeySpec {
    /// Returns `None` for a spec that searches for a keyword, or is marked incomplete or unknown.
    fn parse(fields: &Fields) -> Option<Self> {
        let get_parameters = |step_name| {
            let step = get_field(fields, step_name).to().ok()?;
            get_field(&step, "spec").to::<Fields>().ok()
        };
        let flags = get_field(fields, "flags").to::<Vec<String>>().ok()?;
        if flags.iter().any(|flag| flag == "incomplete") {
            return None;
        }
        let begin = get_field(&get_parameters("begin_search")?, "index");
        let begin = usize::from(begin.to::<u16>().ok()?);
        let parameters = get_parameters("find_keys")?;
        let get_number = |name| {
            get_field(&parameters, name)
                .to::<i16>()
                .ok()
                .map(isize::from)
        };
        let step = get_number("keystep")?.try_into().ok()?;
        if let Some(count_offset) = get_number("keynumidx") {
            return Some(Self::Counted {
                count_index: begin.checked_add_signed(count_offset)?,
                first: begin.checked_add_signed(get_number("firstkey")?)?,
                step,
            });
        }
        // A `lastkey` that is not negative is relative to the first key.
        let last = get_number("lastkey")?;
        let last = if last < 0 {
            last
        } else {
            last + begin.cast_signed()
        };
        (get_number("limit")? <= 1).then_some(Self::Range {
            first: begin,
            last,
            step,
        })
    }
}

fn parse_response_policy(labels: &[String]) -> Merge {
    match labels
        .iter()
        .find_map(|label| label.strip_prefix("response_policy:"))
    {
        None => Merge::Concatenate,
        Some("all_succeeded") => Merge::AllSucceeded,
        Some("one_succeeded") => Merge::OneSucceeded,
        Some("agg_sum") => Merge::Sum,
        Some("agg_min") => Merge::Min,
        Some("agg_max") => Merge::Max,
        Some("agg_logical_and") => Merge::LogicalAnd,
        Some("agg_logical_or") => Merge::LogicalOr,
        Some(_) => Merge::ByAddress,
    }
}
