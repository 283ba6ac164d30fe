//! The cache of lookup results, and the table of pending lookups.
//!
//! One lock covers both the result and the pending lookup of a key, so a caller finds one of them
//! or starts the only lookup. A hit does not allocate. A shard that exceeds its share of
//! `cache_bytes` evicts its least recently used entries.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use hashbrown::HashTable;
use lru::LruCache;
use wf_poller::raw::Latch;
use wf_poller::raw::sync::Mutex;
use wf_poller::{Instant, Result};

use super::answer::{Answer, LookupError};
use super::settings::ResolverSettings;
use crate::{Data, Record, Type};

const SHARD_COUNT: usize = 16;
/// The minimum interval between background refreshes of one entry.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_secs(1);

/// A lowercase name and a record type. `None` selects both address families.
pub(super) type CacheKey<'a> = (&'a str, Option<Type>);

pub(super) struct Cache {
    shards: [Shard; SHARD_COUNT],
    hasher: foldhash::quality::RandomState,
    max_shard_bytes: usize,
    /// The number of unfinished lookups. It guards no other memory, so accesses are relaxed.
    lookup_count: AtomicUsize,
    max_lookups: usize,
}

#[derive(Default)]
#[repr(align(128))]
struct Shard(Mutex<ShardState>);

struct ShardState {
    /// Indexed by key hash, so that a borrowed key needs no allocation. A collision is a miss.
    entries: LruCache<u64, Entry, foldhash::fast::RandomState>,
    used_bytes: usize,
    pending: HashTable<Arc<PendingLookup>>,
}

impl Default for ShardState {
    fn default() -> Self {
        Self {
            entries: LruCache::unbounded_with_hasher(Default::default()),
            used_bytes: 0,
            pending: HashTable::new(),
        }
    }
}

struct Entry {
    key: OwnedKey,
    result: LookupResult,
    stored_at: Instant,
    refresh_at: Instant,
    size_bytes: usize,
}

#[derive(Clone)]
struct OwnedKey {
    hash: u64,
    name: Box<str>,
    kind: Option<Type>,
}

/// The records or the error of a lookup, with the TTL for caching them.
#[derive(Clone)]
pub(super) struct LookupResult {
    pub(super) result: Result<Arc<[Record]>>,
    pub(super) ttl: Duration,
    pub(super) quality: Quality,
}

/// The reliability of a result. A result never replaces an unexpired one of higher quality.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Quality {
    Failure,
    /// The records of a later search candidate, after an error response for an earlier one.
    Fallback,
    /// The addresses of one family, while the other family's query failed or is pending.
    Partial,
    /// Records or a negative answer, with every query answered.
    Complete,
}

/// A lookup in progress. The receiver of [`Miss::Start`] must call [`Cache::finish_lookup`].
pub(super) struct PendingLookup {
    key: OwnedKey,
    pub(super) result: Latch<Result<Answer>>,
}

impl OwnedKey {
    #[inline]
    fn matches(&self, (name, kind): CacheKey<'_>) -> bool {
        self.kind == kind && *self.name == *name
    }
}

impl PendingLookup {
    pub(super) fn key(&self) -> CacheKey<'_> {
        (&self.key.name, self.key.kind)
    }
}

impl LookupResult {
    #[inline]
    pub(super) fn to_answer(&self, age: Duration) -> Result<Answer> {
        Ok(Answer {
            records: self.result.clone()?,
            age,
            ttl: self.ttl.saturating_sub(age),
            partial: self.quality == Quality::Partial,
        })
    }

    /// Estimates the heap usage in bytes, including names that exceed the inline capacity.
    fn estimate_size(&self) -> usize {
        let record_size = |record: &Record| {
            let data_size = match &record.data {
                Data::A(_) | Data::Aaaa(_) => 0,
                Data::Txt(text) => text.0.len(),
                Data::Raw(_, bytes) => bytes.len(),
                _ => 256,
            };
            size_of::<Record>() + record.name.wire().len() + data_size
        };
        let records = self.result.as_ref();
        records.map_or(256, |records| records.iter().map(record_size).sum())
    }
}

impl Entry {
    /// Returns whether this entry is for `key` and is unexpired at `now`.
    #[inline]
    fn is_valid_for(&self, key: CacheKey<'_>, now: Instant) -> bool {
        self.key.matches(key) && now < self.stored_at + self.result.ttl
    }
}

/// The next step for a caller after a cache miss.
pub(super) enum Miss {
    /// A result was stored since the miss, or `max_lookups` was reached.
    Ready(Result<Answer>),
    Join(Arc<PendingLookup>),
    Start(Arc<PendingLookup>),
}

impl Cache {
    pub(super) fn new(settings: &ResolverSettings) -> Self {
        Self {
            shards: Default::default(),
            hasher: Default::default(),
            max_shard_bytes: settings.cache_bytes / SHARD_COUNT,
            lookup_count: AtomicUsize::new(0),
            max_lookups: settings.max_lookups,
        }
    }

    #[inline]
    fn shard_for(&self, hash: u64) -> &Mutex<ShardState> {
        // `HashTable` uses the low bits and the top seven bits of `hash`.
        &self.shards[(hash >> 32) as usize % SHARD_COUNT].0
    }

    /// Returns the cached result for `key`, and whether the caller must start a refresh.
    #[inline]
    pub(super) fn get(&self, key: CacheKey<'_>, now: Instant) -> Option<(Result<Answer>, bool)> {
        let hash = self.hasher.hash_one(key);
        let mut shard = self.shard_for(hash).lock();
        let entry = shard.entries.get_mut(&hash);
        let entry = entry.filter(|entry| entry.is_valid_for(key, now))?;
        let needs_refresh = now >= entry.refresh_at;
        if needs_refresh {
            entry.refresh_at = now + MIN_REFRESH_INTERVAL;
        }
        Some((entry.result.to_answer(now - entry.stored_at), needs_refresh))
    }

    /// Joins or starts the lookup of `key`, unless a cached result is still valid at `now`.
    pub(super) fn join_or_start(&self, key: CacheKey<'_>, now: Instant) -> Miss {
        let hash = self.hasher.hash_one(key);
        let mut shard = self.shard_for(hash).lock();
        let entry = shard.entries.peek(&hash);
        if let Some(entry) = entry.filter(|entry| entry.is_valid_for(key, now)) {
            return Miss::Ready(entry.result.to_answer(now - entry.stored_at));
        }
        let has_key = |pending: &Arc<PendingLookup>| pending.key.matches(key);
        if let Ok(pending) = shard.pending.find_entry(hash, has_key) {
            if !pending.get().result.is_set() {
                return Miss::Join(pending.get().clone());
            }
            // That lookup's partial result has expired while it awaits the other family.
            pending.remove();
        }
        let limit = self.max_lookups;
        if self.lookup_count.fetch_add(1, Ordering::Relaxed) >= limit {
            self.lookup_count.fetch_sub(1, Ordering::Relaxed);
            return Miss::Ready(Err(LookupError::Overloaded { limit }.into()));
        }
        let (name, kind) = (key.0.into(), key.1);
        let pending = Arc::new(PendingLookup {
            key: OwnedKey { hash, name, kind },
            result: Latch::default(),
        });
        let table = &mut shard.pending;
        table.insert_unique(hash, pending.clone(), |pending| pending.key.hash);
        Miss::Start(pending)
    }

    /// Stores `result`, unless the cache was cleared after `pending` started. If `is_final` is set,
    /// later callers no longer join `pending`.
    pub(super) fn store_result(
        &self,
        pending: &Arc<PendingLookup>,
        result: &LookupResult,
        is_final: bool,
        now: Instant,
    ) {
        let (hash, key) = (pending.key.hash, pending.key());
        let shard = &mut *self.shard_for(hash).lock();
        let is_same_lookup = |other: &Arc<PendingLookup>| Arc::ptr_eq(other, pending);
        let Ok(slot) = shard.pending.find_entry(hash, is_same_lookup) else {
            return;
        };
        if is_final {
            slot.remove();
        }
        let has_higher_quality =
            |old: &Entry| old.result.quality > result.quality && old.is_valid_for(key, now);
        if shard.entries.peek(&hash).is_some_and(has_higher_quality) {
            return;
        }
        shard.used_bytes -= shard.entries.pop(&hash).map_or(0, |old| old.size_bytes);
        let size_bytes = size_of::<Entry>() + key.0.len() + result.estimate_size();
        if result.ttl.is_zero() || size_bytes > self.max_shard_bytes {
            return;
        }
        shard.used_bytes += size_bytes;
        while shard.used_bytes > self.max_shard_bytes
            && let Some((_, evicted)) = shard.entries.pop_lru()
        {
            shard.used_bytes -= evicted.size_bytes;
        }
        let entry = Entry {
            key: pending.key.clone(),
            result: result.clone(),
            stored_at: now,
            refresh_at: match result.result {
                Ok(_) => now + (result.ttl - result.ttl / 4),
                Err(_) => Instant::NEVER,
            },
            size_bytes,
        };
        shard.entries.put(hash, entry);
    }

    /// Unregisters `pending`, whether it completed or was cancelled.
    pub(super) fn finish_lookup(&self, pending: &Arc<PendingLookup>) {
        let hash = pending.key.hash;
        let table = &mut self.shard_for(hash).lock().pending;
        if let Ok(slot) = table.find_entry(hash, |other| Arc::ptr_eq(other, pending)) {
            slot.remove();
        }
        self.lookup_count.fetch_sub(1, Ordering::Relaxed);
    }

    /// Removes all entries. The results of currently pending lookups will not be stored.
    pub(super) fn clear(&self) {
        for Shard(shard) in &self.shards {
            *shard.lock() = ShardState::default();
        }
    }
}

#[cfg(all(test, not(wf_loom)))]
mod tests {
    use super::*;

    /// The accounted size of an entry with a four-byte name and no records.
    const ENTRY_BYTES: usize = size_of::<Entry>() + 4;

    fn instant_at(milliseconds: u64) -> Instant {
        Instant::ORIGIN + Duration::from_millis(milliseconds)
    }

    fn store_empty_answer(cache: &Cache, name: &str, now: Instant) {
        let Miss::Start(pending) = cache.join_or_start((name, None), now) else {
            panic!("{name} is already cached");
        };
        let (result, ttl) = (Ok(Arc::default()), Duration::from_secs(60));
        let quality = Quality::Complete;
        cache.store_result(
            &pending,
            &LookupResult {
                result,
                ttl,
                quality,
            },
            true,
            now,
        );
    }

    #[test]
    fn each_shard_is_limited_to_a_sixteenth_of_cache_bytes() {
        for (cache_bytes, is_cached) in [
            (16 * ENTRY_BYTES - 1, [false, false]),
            (16 * ENTRY_BYTES, [false, true]),
            (32 * ENTRY_BYTES - 1, [false, true]),
            (32 * ENTRY_BYTES, [true, true]),
        ] {
            let cache = Cache::new(&ResolverSettings {
                cache_bytes,
                ..ResolverSettings::with_servers([])
            });
            let shard = |name: &str| cache.shard_for(cache.hasher.hash_one((name, None::<Type>)));
            let mut others = (1001..9999).map(|number| number.to_string());
            let other = others.find(|name| std::ptr::eq(shard(name), shard("1000")));
            let names = ["1000", &other.unwrap()];
            names
                .iter()
                .for_each(|name| store_empty_answer(&cache, name, instant_at(0)));
            assert_eq!(
                names.map(|name| cache.get((name, None), instant_at(0)).is_some()),
                is_cached
            );
        }
    }

    #[test]
    fn refreshes_of_an_answer_are_a_second_apart() {
        let cache = Cache::new(&ResolverSettings::with_servers([]));
        store_empty_answer(&cache, "a", instant_at(0));
        let is_due = |time| cache.get(("a", None), instant_at(time)).unwrap().1;
        assert_eq!(
            [44_999, 45_000, 45_999, 46_000].map(is_due),
            [false, true, false, true]
        );
    }
}

#[cfg(all(test, wf_loom))]
mod loom_models {
    use super::*;

    /// Resolves one name, and returns whether this caller started the lookup.
    fn resolve_name(cache: &Cache) -> bool {
        let (answer, started) = match cache.join_or_start(("name", None), Instant::ORIGIN) {
            Miss::Ready(answer) => (answer, false),
            Miss::Join(pending) => (loom::future::block_on(pending.result.wait()), false),
            Miss::Start(pending) => {
                let result = LookupResult {
                    result: Ok(Arc::default()),
                    ttl: Duration::from_secs(60),
                    quality: Quality::Complete,
                };
                cache.store_result(&pending, &result, true, Instant::ORIGIN);
                pending.result.set(result.to_answer(Duration::ZERO));
                cache.finish_lookup(&pending);
                (result.to_answer(Duration::ZERO), true)
            }
        };
        assert!(answer.is_ok());
        started
    }

    #[test]
    fn loom_concurrent_callers_share_one_lookup() {
        loom::model(|| {
            let cache = Arc::new(Cache::new(&Default::default()));
            let shared = cache.clone();
            let other = loom::thread::spawn(move || resolve_name(&shared));
            assert_ne!(resolve_name(&cache), other.join().unwrap());
        });
    }
}
