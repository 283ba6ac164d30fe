//! A small in-memory store that implements the Redis protocol.

mod common;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::process::ExitCode;
use std::sync::Mutex;

use clap::Parser;
use wf::redis::{Blob, Request, Server, ServerError, Value};

/// Serves the plain forms of GET, SET, MGET, MSET, DEL, EXISTS, INCR, INCRBY, DBSIZE, PING, ECHO,
/// LPUSH, RPUSH, LPOP, RPOP, LRANGE, SADD, SPOP, HSET, HGET, ZADD, ZPOPMIN, XADD and XLEN.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    serve: common::ServerArgs,
}

enum Item {
    Text(Blob),
    List(VecDeque<Blob>),
    Set(BTreeSet<Blob>),
    Hash(HashMap<Blob, Blob>),
    Scores(BTreeMap<Blob, f64>),
    Stream(Vec<Vec<Blob>>),
}

type Store = HashMap<Blob, Item>;
type Reply<T = Value> = Result<T, ServerError>;

fn create_wrong_type_error() -> ServerError {
    ServerError::new("WRONGTYPE the key holds another kind of value")
}

fn get_text(store: &Store, key: &Blob) -> Reply<Option<Blob>> {
    match store.get(key) {
        Some(Item::Text(text)) => Ok(Some(text.clone())),
        Some(_) => Err(create_wrong_type_error()),
        None => Ok(None),
    }
}

fn increment_value(store: &mut Store, key: &Blob, amount: i64) -> Reply {
    let old = get_text(store, key)?.map_or(Ok(0), |old| Value::from(old).to::<i64>());
    let sum = old.ok().and_then(|old| old.checked_add(amount));
    let sum = sum.ok_or(ServerError::new(
        "ERR value is not an integer or out of range",
    ))?;
    store.insert(key.clone(), Item::Text(sum.to_string().into()));
    Ok(sum.into())
}

fn get_range(list: &VecDeque<Blob>, first: isize, last: isize) -> Vec<Blob> {
    let resolve_index = |index| index + if index < 0 { list.len() as isize } else { 0 };
    let [start, end] = [resolve_index(first), resolve_index(last).saturating_add(1)]
        .map(|index| index.max(0) as usize);
    list.iter().take(end).skip(start).cloned().collect()
}

fn execute_command(store: &mut Store, request: &Request) -> Reply {
    // Uses the collection at a key, which exists only while it is not empty.
    macro_rules! with_collection {
        ($kind:ident, $key:ident, |$items:ident| $reply:expr) => {{
            let entry = store.entry($key.clone());
            let Item::$kind($items) = entry.or_insert_with(|| Item::$kind(Default::default()))
            else {
                return Err(create_wrong_type_error());
            };
            let reply = Value::from($reply);
            if $items.is_empty() {
                store.remove($key);
            }
            reply
        }};
    }
    Ok(match (request.name(), request.args()) {
        ("PING", []) => Value::Status("PONG".into()),
        ("PING" | "ECHO", [text]) => text.clone().into(),
        ("GET", [key]) => get_text(store, key)?.into(),
        ("MGET", keys @ [_, ..]) => {
            Vec::from_iter(keys.iter().map(|key| get_text(store, key).unwrap_or(None))).into()
        }
        ("SET", pairs @ [_, _]) | ("MSET", pairs @ [_, ..]) if pairs.len() % 2 == 0 => {
            for [key, value] in pairs.as_chunks().0 {
                store.insert(key.clone(), Item::Text(value.clone()));
            }
            Value::ok()
        }
        ("DEL", keys @ [_, ..]) => {
            let removed = keys.iter().filter_map(|key| store.remove(key));
            removed.count().into()
        }
        ("EXISTS", keys @ [_, ..]) => keys.iter().filter_map(|key| store.get(key)).count().into(),
        ("INCR", [key]) => increment_value(store, key, 1)?,
        ("INCRBY", [key, _]) => increment_value(store, key, request.arg(1)?)?,
        ("DBSIZE", []) => store.len().into(),
        (name @ ("LPUSH" | "RPUSH"), [key, items @ ..]) if !items.is_empty() => {
            with_collection!(List, key, |list| {
                match name {
                    "LPUSH" => items.iter().for_each(|item| list.push_front(item.clone())),
                    _ => list.extend(items.iter().cloned()),
                }
                list.len()
            })
        }
        ("LPOP", [key]) => with_collection!(List, key, |list| list.pop_front()),
        ("RPOP", [key]) => with_collection!(List, key, |list| list.pop_back()),
        ("LRANGE", [key, _, _]) => {
            let (first, last) = (request.arg(1)?, request.arg(2)?);
            with_collection!(List, key, |list| get_range(list, first, last))
        }
        ("SADD", [key, member]) => {
            with_collection!(Set, key, |set| i64::from(set.insert(member.clone())))
        }
        ("SPOP", [key]) => with_collection!(Set, key, |set| set.pop_first()),
        ("HSET", [key, field, value]) => with_collection!(Hash, key, |hash| {
            i64::from(hash.insert(field.clone(), value.clone()).is_none())
        }),
        ("HGET", [key, field]) => with_collection!(Hash, key, |hash| hash.get(field).cloned()),
        ("ZADD", [key, _, member]) => {
            let score = request.arg(1)?;
            with_collection!(Scores, key, |scores| {
                i64::from(scores.insert(member.clone(), score).is_none())
            })
        }
        ("ZPOPMIN", [key]) => with_collection!(Scores, key, |scores| {
            let lowest = scores.iter().min_by(|a, b| a.1.total_cmp(b.1));
            let lowest = lowest.map(|(member, _)| member.clone());
            match lowest.and_then(|member| scores.remove_entry(&member)) {
                Some((member, score)) => Value::Array(vec![member.into(), score.into()]),
                None => Value::Array(Vec::new()),
            }
        }),
        ("XADD", [key, id, fields @ ..])
            if id == "*" && matches!(fields.as_chunks::<2>(), ([_, ..], [])) =>
        {
            with_collection!(Stream, key, |entries| {
                entries.push(fields.to_vec());
                format!("0-{}", entries.len())
            })
        }
        ("XLEN", [key]) => with_collection!(Stream, key, |entries| entries.len()),
        (name, _) => Value::error(format!(
            "ERR unknown command '{name:.64}', or wrong arguments"
        )),
    })
}

fn run(args: Args) -> wf::Result<()> {
    args.serve.start_runtime()?;
    let store = Mutex::new(Store::new());
    args.serve.run(Server::new(async move |request: Request| {
        execute_command(
            &mut store.lock().expect("the store's mutex is poisoned"),
            &request,
        )
    }))
}

fn main() -> ExitCode {
    common::to_exit_code(run(Args::parse()))
}
