//! The common commands. Each row defines a constructor of [`Command`], for pipelines and
//! transactions, and a method of the client.
//!
//! A reply has a fixed type, except for stored data, whose type the caller selects.

use core::time::Duration;

use crate::{Arg, Command};

/// Rounds up, because zero means "immediately" or "no timeout".
fn to_milliseconds(duration: Duration) -> u128 {
    duration.as_nanos().div_ceil(1_000_000)
}

fn to_seconds(duration: Duration) -> f64 {
    to_milliseconds(duration) as f64 / 1000.0
}

macro_rules! define_commands {
    ($(
        #[doc = $doc:literal]
        $method:ident $(<$($data:ident),+>)? ($($arg:ident: $kind:ty),*) -> $reply:ty
            = $name:literal $(.$add:ident($argument:expr))*;
    )+) => {
        impl Command {$(
            #[doc = concat!("`", $name, "`:", $doc)]
            #[inline]
            pub fn $method($($arg: $kind),*) -> Self {
                Self::new($name)$(.$add($argument))*
            }
        )+}

        #[cfg(feature = "runtime")]
        impl crate::Client {$(
            #[doc = concat!("`", $name, "`:", $doc)]
            #[inline]
            pub fn $method$(<$($data: crate::FromValue),+>)?(&self, $($arg: $kind),*) -> crate::Call<$reply> {
                let spec = const { crate::table::find_spec_by_name($name.as_bytes()).unwrap() };
                self.call_with_spec(Command::$method($($arg),*), spec)
            }
        )+}
    };
}

define_commands! {
    /// checks that the server responds.
    ping() -> () = "PING";
    /// the value of a key.
    get<T>(key: impl Arg) -> Option<T> = "GET".arg(key);
    /// removes a key, and returns its value.
    get_del<T>(key: impl Arg) -> Option<T> = "GETDEL".arg(key);
    /// the value of each key.
    mget<T>(keys: impl IntoIterator<Item: Arg>) -> Vec<Option<T>> = "MGET".args(keys);
    /// stores a value.
    set(key: impl Arg, value: impl Arg) -> () = "SET".arg(key).arg(value);
    /// stores a value that expires.
    set_ex(key: impl Arg, value: impl Arg, ttl: Duration) -> ()
        = "SET".arg(key).arg(value).arg(("PX", to_milliseconds(ttl)));
    /// stores a value if the key is absent, and returns whether it was.
    set_nx(key: impl Arg, value: impl Arg) -> bool = "SET".arg(key).arg(value).arg("NX");
    /// stores key-value pairs. In a cluster, it is atomic only if the keys are in one slot.
    mset(pairs: impl IntoIterator<Item = (impl Arg, impl Arg)>) -> () = "MSET".args(pairs);
    /// removes a key, and returns whether it existed.
    del(key: impl Arg) -> bool = "DEL".arg(key);
    /// whether a key exists.
    exists(key: impl Arg) -> bool = "EXISTS".arg(key);
    /// sets a key's time to live, and returns whether it exists.
    expire(key: impl Arg, ttl: Duration) -> bool = "PEXPIRE".arg(key).arg(to_milliseconds(ttl));
    /// a key's time to live in seconds, -1 if it never expires, or -2 if it is absent.
    ttl(key: impl Arg) -> i64 = "TTL".arg(key);
    /// adds one, and returns the sum.
    incr(key: impl Arg) -> i64 = "INCR".arg(key);
    /// adds a number, and returns the sum.
    incr_by(key: impl Arg, increment: i64) -> i64 = "INCRBY".arg(key).arg(increment);
    /// subtracts one, and returns the result.
    decr(key: impl Arg) -> i64 = "DECR".arg(key);

    /// the value of a field.
    hget<T>(key: impl Arg, field: impl Arg) -> Option<T> = "HGET".arg(key).arg(field);
    /// every field and its value, as a map or a vector of pairs.
    hgetall<M>(key: impl Arg) -> M = "HGETALL".arg(key);
    /// stores a field, and returns whether it is new.
    hset(key: impl Arg, field: impl Arg, value: impl Arg) -> bool = "HSET".arg(key).arg((field, value));
    /// removes a field, and returns whether it existed.
    hdel(key: impl Arg, field: impl Arg) -> bool = "HDEL".arg(key).arg(field);
    /// adds a number to a field, and returns the sum.
    hincr_by(key: impl Arg, field: impl Arg, increment: i64) -> i64 = "HINCRBY".arg(key).arg((field, increment));

    /// prepends an item, and returns the list's length.
    lpush(key: impl Arg, item: impl Arg) -> usize = "LPUSH".arg(key).arg(item);
    /// appends an item, and returns the list's length.
    rpush(key: impl Arg, item: impl Arg) -> usize = "RPUSH".arg(key).arg(item);
    /// removes and returns the first item.
    lpop<T>(key: impl Arg) -> Option<T> = "LPOP".arg(key);
    /// removes and returns the last item.
    rpop<T>(key: impl Arg) -> Option<T> = "RPOP".arg(key);
    /// waits for a first item, with no timeout if `timeout` is zero, and returns its key and the item.
    blpop<T>(keys: impl IntoIterator<Item: Arg>, timeout: Duration) -> Option<(crate::Blob, T)>
        = "BLPOP".args(keys).arg(to_seconds(timeout));
    /// waits for a last item, with no timeout if `timeout` is zero, and returns its key and the item.
    brpop<T>(keys: impl IntoIterator<Item: Arg>, timeout: Duration) -> Option<(crate::Blob, T)>
        = "BRPOP".args(keys).arg(to_seconds(timeout));
    /// the items from `first` to `last` inclusive, where -1 is the end.
    lrange<T>(key: impl Arg, first: i64, last: i64) -> Vec<T> = "LRANGE".arg(key).arg((first, last));
    /// keeps only the items from `first` to `last` inclusive.
    ltrim(key: impl Arg, first: i64, last: i64) -> () = "LTRIM".arg(key).arg((first, last));
    /// the length of a list.
    llen(key: impl Arg) -> usize = "LLEN".arg(key);

    /// adds a member, and returns whether it is new.
    sadd(key: impl Arg, member: impl Arg) -> bool = "SADD".arg(key).arg(member);
    /// removes a member, and returns whether it existed.
    srem(key: impl Arg, member: impl Arg) -> bool = "SREM".arg(key).arg(member);
    /// whether a set has a member.
    sismember(key: impl Arg, member: impl Arg) -> bool = "SISMEMBER".arg(key).arg(member);
    /// every member of a set.
    smembers<T>(key: impl Arg) -> Vec<T> = "SMEMBERS".arg(key);

    /// sets a member's score, and returns whether it is new.
    zadd(key: impl Arg, score: f64, member: impl Arg) -> bool = "ZADD".arg(key).arg((score, member));
    /// removes a member, and returns whether it existed.
    zrem(key: impl Arg, member: impl Arg) -> bool = "ZREM".arg(key).arg(member);
    /// the score of a member.
    zscore(key: impl Arg, member: impl Arg) -> Option<f64> = "ZSCORE".arg(key).arg(member);
    /// the members from rank `first` to `last` inclusive, lowest score first.
    zrange<T>(key: impl Arg, first: i64, last: i64) -> Vec<T> = "ZRANGE".arg(key).arg((first, last));

    /// sends a message, and returns the number of recipients on that server.
    publish(channel: impl Arg, message: impl Arg) -> usize = "PUBLISH".arg(channel).arg(message);
}
