//! The built-in command table: the commands of Redis 7.0, and later ones whose connection state
//! COMMAND INFO does not report. The server classifies every other command.

use crate::Command;
use crate::spec::{BlockTimeout, Effect, Keys, Merge, Scope, Spec, find_stream_option};

const MAX_NAME_LENGTH: usize = "GEORADIUSBYMEMBER_RO".len();
const ALL: Keys = Keys::From { first: 1, step: 1 };
const PAIRS: Keys = Keys::From { first: 1, step: 2 };
const STATEFUL: Spec = Spec::new(Effect::Stateful, Keys::None);

/// Returns the spec of `command`, or `None` if the table does not list it.
pub(crate) fn find_spec(command: &Command) -> Option<Spec> {
    let spec = find_spec_by_name(command.name())?;
    if matches!(spec.keys, Keys::None | Keys::Streams) {
        return Some(find_spec_by_arguments(command).unwrap_or(spec));
    }
    Some(spec)
}

/// Returns the spec of the command `name`, in any letter case, regardless of its arguments.
pub(crate) const fn find_spec_by_name(name: &[u8]) -> Option<Spec> {
    let mut buffer = [0; MAX_NAME_LENGTH];
    Some(match to_upper_case(name, &mut buffer) {
        b"BITCOUNT"
        | b"BITFIELD_RO"
        | b"BITPOS"
        | b"DUMP"
        | b"EXPIRETIME"
        | b"GEODIST"
        | b"GEOHASH"
        | b"GEOPOS"
        | b"GEORADIUSBYMEMBER_RO"
        | b"GEORADIUS_RO"
        | b"GEOSEARCH"
        | b"GET"
        | b"GETBIT"
        | b"GETRANGE"
        | b"HEXISTS"
        | b"HGET"
        | b"HGETALL"
        | b"HKEYS"
        | b"HLEN"
        | b"HMGET"
        | b"HRANDFIELD"
        | b"HSCAN"
        | b"HSTRLEN"
        | b"HVALS"
        | b"LINDEX"
        | b"LLEN"
        | b"LPOS"
        | b"LRANGE"
        | b"PEXPIRETIME"
        | b"PTTL"
        | b"SCARD"
        | b"SISMEMBER"
        | b"SMEMBERS"
        | b"SMISMEMBER"
        | b"SRANDMEMBER"
        | b"SSCAN"
        | b"STRLEN"
        | b"SUBSTR"
        | b"TTL"
        | b"TYPE"
        | b"XLEN"
        | b"XPENDING"
        | b"XRANGE"
        | b"XREVRANGE"
        | b"ZCARD"
        | b"ZCOUNT"
        | b"ZLEXCOUNT"
        | b"ZMSCORE"
        | b"ZRANDMEMBER"
        | b"ZRANGE"
        | b"ZRANGEBYLEX"
        | b"ZRANGEBYSCORE"
        | b"ZRANK"
        | b"ZREVRANGE"
        | b"ZREVRANGEBYLEX"
        | b"ZREVRANGEBYSCORE"
        | b"ZREVRANK"
        | b"ZSCAN"
        | b"ZSCORE" => build_read_only_spec(Keys::At(1)),
        b"APPEND" | b"BITFIELD" | b"DECR" | b"DECRBY" | b"EXPIRE" | b"EXPIREAT" | b"GEOADD"
        | b"GETDEL" | b"GETEX" | b"GETSET" | b"HDEL" | b"HINCRBY" | b"HINCRBYFLOAT" | b"HMSET"
        | b"HSET" | b"HSETNX" | b"INCR" | b"INCRBY" | b"INCRBYFLOAT" | b"LINSERT" | b"LPOP"
        | b"LPUSH" | b"LPUSHX" | b"LREM" | b"LSET" | b"LTRIM" | b"MOVE" | b"PERSIST"
        | b"PEXPIRE" | b"PEXPIREAT" | b"PFADD" | b"PSETEX" | b"RESTORE" | b"RESTORE-ASKING"
        | b"RPOP" | b"RPUSH" | b"RPUSHX" | b"SADD" | b"SET" | b"SETBIT" | b"SETEX" | b"SETNX"
        | b"SETRANGE" | b"SPOP" | b"SPUBLISH" | b"SREM" | b"XACK" | b"XADD" | b"XAUTOCLAIM"
        | b"XCLAIM" | b"XDEL" | b"XSETID" | b"XTRIM" | b"ZADD" | b"ZINCRBY" | b"ZPOPMAX"
        | b"ZPOPMIN" | b"ZREM" | b"ZREMRANGEBYLEX" | b"ZREMRANGEBYRANK" | b"ZREMRANGEBYSCORE" => {
            build_spec(Keys::At(1))
        }
        b"ACL" | b"BGREWRITEAOF" | b"BGSAVE" | b"CLIENT" | b"CLUSTER" | b"COMMAND" | b"CONFIG"
        | b"DEBUG" | b"ECHO" | b"FAILOVER" | b"FUNCTION" | b"LASTSAVE" | b"LATENCY" | b"LOLWUT"
        | b"MEMORY" | b"MODULE" | b"PUBLISH" | b"PUBSUB" | b"REPLICAOF" | b"ROLE" | b"SAVE"
        | b"SCRIPT" | b"SENTINEL" | b"SLAVEOF" | b"SLOWLOG" | b"SWAPDB" | b"TIME" => {
            build_spec(Keys::None)
        }
        b"FLUSHALL" | b"FLUSHDB" | b"PING" => {
            build_spec(Keys::None).with_scope(Scope::Primaries(Merge::AllSucceeded))
        }
        b"DBSIZE" => build_read_only_spec(Keys::None).with_scope(Scope::Primaries(Merge::Sum)),
        b"KEYS" => {
            build_read_only_spec(Keys::None).with_scope(Scope::Primaries(Merge::Concatenate))
        }
        b"RANDOMKEY" => {
            build_read_only_spec(Keys::None).with_scope(Scope::Primaries(Merge::Random))
        }
        b"INFO" => build_spec(Keys::None).with_scope(Scope::Primaries(Merge::ByAddress)),
        b"SCAN" => build_spec(Keys::None).with_scope(Scope::Cursor),
        b"MGET" => build_read_only_spec(ALL).with_scope(Scope::KeyOwners(Merge::Concatenate)),
        b"EXISTS" | b"TOUCH" => build_read_only_spec(ALL).with_scope(Scope::KeyOwners(Merge::Sum)),
        b"DEL" | b"UNLINK" => build_spec(ALL).with_scope(Scope::KeyOwners(Merge::Sum)),
        b"MSET" => build_spec(PAIRS).with_scope(Scope::KeyOwners(Merge::AllSucceeded)),
        b"MSETNX" => build_spec(PAIRS),
        b"PFCOUNT" | b"SDIFF" | b"SINTER" | b"SUNION" => build_read_only_spec(ALL),
        b"PFMERGE" | b"SDIFFSTORE" | b"SINTERSTORE" | b"SUNIONSTORE" => build_spec(ALL),
        b"BITOP" => build_spec(Keys::From { first: 2, step: 1 }),
        b"LCS" => build_read_only_spec(Keys::FirstTwo),
        b"COPY" | b"GEOSEARCHSTORE" | b"LMOVE" | b"RENAME" | b"RENAMENX" | b"RPOPLPUSH"
        | b"SMOVE" | b"ZRANGESTORE" => build_spec(Keys::FirstTwo),
        b"OBJECT" | b"XINFO" => build_read_only_spec(Keys::At(2)),
        b"XGROUP" => build_spec(Keys::At(2)),
        b"MIGRATE" => build_spec(Keys::Migrate),
        b"SORT" => build_spec(Keys::WithOptions(2)),
        b"SORT_RO" => build_read_only_spec(Keys::WithOptions(2)),
        b"GEORADIUS" => build_spec(Keys::WithOptions(6)),
        b"GEORADIUSBYMEMBER" => build_spec(Keys::WithOptions(5)),
        b"SINTERCARD" | b"ZDIFF" | b"ZINTER" | b"ZINTERCARD" | b"ZUNION" => {
            build_read_only_spec(Keys::Counted(1))
        }
        b"LMPOP" | b"ZMPOP" => build_spec(Keys::Counted(1)),
        b"EVAL" | b"EVALSHA" | b"EVALSHA_RO" | b"EVAL_RO" | b"FCALL" | b"FCALL_RO" => {
            build_spec(Keys::Counted(2))
        }
        b"ZDIFFSTORE" | b"ZINTERSTORE" | b"ZUNIONSTORE" => build_spec(Keys::DestinationAndCounted),
        b"BLPOP" | b"BRPOP" | b"BZPOPMAX" | b"BZPOPMIN" => {
            build_blocking_spec(BlockTimeout::LastSeconds, Keys::AllButLast)
        }
        b"BLMOVE" | b"BRPOPLPUSH" => build_blocking_spec(BlockTimeout::LastSeconds, Keys::FirstTwo),
        b"BLMPOP" | b"BZMPOP" => build_blocking_spec(BlockTimeout::FirstSeconds, Keys::Counted(2)),
        b"WAIT" | b"WAITAOF" => build_blocking_spec(BlockTimeout::Replication, Keys::None),
        b"XREAD" | b"XREADGROUP" => build_blocking_spec(BlockTimeout::BlockOption, Keys::Streams),
        b"QUIT" | b"SHUTDOWN" => Spec::new(Effect::PreventsReuse, Keys::None),
        b"ASKING" | b"AUTH" | b"HELLO" | b"HIMPORT" | b"READONLY" | b"READWRITE" | b"RESET"
        | b"SELECT" => STATEFUL,
        b"MULTI" => Spec::new(Effect::Multi, Keys::None),
        b"DISCARD" | b"EXEC" => Spec::new(Effect::EndsTransaction, Keys::None),
        b"WATCH" => Spec::new(Effect::Watch, ALL),
        b"UNWATCH" => Spec::new(Effect::Unwatch, Keys::None),
        b"MONITOR" | b"PSUBSCRIBE" | b"PSYNC" | b"PUNSUBSCRIBE" | b"REPLCONF" | b"SSUBSCRIBE"
        | b"SUBSCRIBE" | b"SUNSUBSCRIBE" | b"SYNC" | b"UNSUBSCRIBE" => {
            Spec::new(Effect::Streams, Keys::None)
        }
        _ => return None,
    })
}

/// Returns the spec of `command` where a subcommand or an option changes that of its name.
fn find_spec_by_arguments(command: &Command) -> Option<Spec> {
    let (mut buffers, mut argv) = ([[0; MAX_NAME_LENGTH]; 2], command.argv());
    let [name, subcommand] = buffers
        .each_mut()
        .map(|buffer| to_upper_case(argv.next().unwrap_or_default(), buffer));
    let scope = match (name, subcommand) {
        (b"XREAD" | b"XREADGROUP", _) if find_stream_option(command, "BLOCK").is_none() => {
            return Some(build_spec(Keys::Streams));
        }
        (b"MEMORY", b"USAGE") => return Some(build_read_only_spec(Keys::At(2))),
        (b"HIMPORT", b"SET") => return Some(Spec::new(Effect::Stateful, Keys::At(2))),
        (b"HELLO", b"")
        | (
            b"CLIENT",
            b"GETNAME" | b"GETREDIR" | b"HELP" | b"ID" | b"INFO" | b"KILL" | b"LIST" | b"PAUSE"
            | b"TRACKINGINFO" | b"UNBLOCK" | b"UNPAUSE",
        ) => Scope::OneNode,
        (b"CLIENT", b"REPLY") => return Some(Spec::new(Effect::Streams, Keys::None)),
        (b"CLIENT", _) | (b"SCRIPT", b"DEBUG") => return Some(STATEFUL),
        (b"ACL", b"DELUSER" | b"SAVE" | b"SETUSER")
        | (b"CONFIG", b"RESETSTAT" | b"REWRITE" | b"SET")
        | (b"SCRIPT", b"FLUSH" | b"LOAD")
        | (b"SLOWLOG", b"RESET") => Scope::AllNodes(Merge::AllSucceeded),
        (b"LATENCY", b"RESET") | (b"SLOWLOG", b"LEN") => Scope::AllNodes(Merge::Sum),
        (b"LATENCY", b"DOCTOR" | b"GRAPH" | b"HISTOGRAM" | b"HISTORY" | b"LATEST") => {
            Scope::AllNodes(Merge::ByAddress)
        }
        (b"SLOWLOG", b"GET") => Scope::AllNodes(Merge::Concatenate),
        (b"FUNCTION", b"DELETE" | b"FLUSH" | b"LOAD" | b"RESTORE") | (b"MEMORY", b"PURGE") => {
            Scope::Primaries(Merge::AllSucceeded)
        }
        (b"FUNCTION" | b"SCRIPT", b"KILL") => Scope::Primaries(Merge::OneSucceeded),
        (b"FUNCTION", b"STATS") | (b"MEMORY", b"DOCTOR" | b"MALLOC-STATS" | b"STATS") => {
            Scope::Primaries(Merge::ByAddress)
        }
        (b"SCRIPT", b"EXISTS") => Scope::Primaries(Merge::LogicalAnd),
        (b"CLUSTER", b"SLOT-STATS") => Scope::Primaries(Merge::Concatenate),
        _ => return None,
    };
    Some(build_spec(Keys::None).with_scope(scope))
}

/// Returns `argument` in upper case, or an empty slice if it is longer than every listed name.
const fn to_upper_case<'a>(argument: &[u8], buffer: &'a mut [u8; MAX_NAME_LENGTH]) -> &'a [u8] {
    let Some((upper, _)) = buffer.split_at_mut_checked(argument.len()) else {
        return &[];
    };
    upper.copy_from_slice(argument);
    upper.make_ascii_uppercase();
    upper
}

const fn build_spec(keys: Keys) -> Spec {
    Spec::new(Effect::Plain, keys)
}

const fn build_read_only_spec(keys: Keys) -> Spec {
    Spec {
        is_read_only: true,
        ..build_spec(keys)
    }
}

const fn build_blocking_spec(timeout: BlockTimeout, keys: Keys) -> Spec {
    Spec::new(Effect::Blocks(timeout), keys)
}
