//! Counters, gauges and latency histograms, independent of the export format.
//!
//! - The registry holds only weak references: a series is removed when its owner is dropped.
//! - Series with equal labels are summed.
//! - Label sets beyond [`MAX_CARDINALITY`] are aggregated as [`OTHER`]. Another `MAX_CARDINALITY` sets keep their
//!   status label, so that unusual requests cannot hide failures.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::stripes::{Stripes, lock};

/// The maximum number of owners per metric, and of label sets per owner and thread.
pub const MAX_CARDINALITY: usize = 256;
/// The label value for label sets that exceed [`MAX_CARDINALITY`].
pub const OTHER: &str = "_OTHER";
/// The upper bounds of a histogram's buckets, in microseconds.
pub const BOUNDS: [u64; 18] = [
    25, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000, 30_000_000,
];
/// Terminates each label in a stripe's keys. This byte never occurs in UTF-8.
const LABEL_TERMINATOR: u8 = 0xff;

type Labels = Vec<String>;

static SOURCES: Mutex<Vec<Weak<dyn Source>>> = Mutex::new(Vec::new());
static TIMERS: Mutex<BTreeMap<&str, BTreeMap<Labels, Weak<Table>>>> = Mutex::new(BTreeMap::new());

/// The metadata of a metric.
#[derive(Debug)]
pub struct Metric {
    /// The name, including the unit and excluding `_total`.
    pub name: &'static str,
    /// The help text.
    pub help: &'static str,
    /// The label names.
    pub labels: &'static [&'static str],
}

/// The value of one series.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// A monotonically increasing count.
    Counter(u64),
    /// A current count.
    Gauge(u64),
    /// A latency distribution.
    Histogram(Box<Histogram>),
}

/// A latency distribution.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    /// The sample count for each bucket of [`BOUNDS`], followed by the overflow bucket.
    pub buckets: [u64; BOUNDS.len() + 1],
    /// The sum of all samples.
    pub sum: Duration,
}

/// A collector that reports its counters and gauges on demand.
pub trait Source: Send + Sync + 'static {
    /// Adds this source's series to `snapshot`.
    fn collect(&self, snapshot: &mut Snapshot);
}

/// Includes `source` in every [`Snapshot`] until it is dropped.
pub fn register<S: Source>(source: Arc<S>) -> Arc<S> {
    let mut sources = lock(&SOURCES);
    if sources.len() == sources.capacity() {
        sources.retain(|source| source.strong_count() > 0);
        let live_count = sources.len();
        sources.reserve(live_count);
    }
    sources.push(Arc::<S>::downgrade(&source));
    source
}

/// The histograms of one owner, such as a server, keyed by the remaining labels.
pub struct Timer(Arc<Table>);

/// A clone shares the histograms, but does not keep the registry entry alive.
#[derive(Clone)]
struct Table {
    metric: &'static Metric,
    owner: Labels,
    stripes: Stripes<Stripe>,
}

#[derive(Default)]
struct Stripe {
    series: BTreeMap<Box<[u8]>, Box<Histogram>>,
    /// A scratch buffer for building a key, so that a lookup does not allocate.
    key: Vec<u8>,
}

impl Timer {
    /// Creates a timer whose leading labels are `owner`. Timers with equal `owner` labels share
    /// their histograms, so counts never decrease when one of them is dropped.
    pub fn new(metric: &'static Metric, owner: &[&str]) -> Self {
        let mut timers = lock(&TIMERS);
        let tables = timers.entry(metric.name).or_default();
        if tables.len() >= MAX_CARDINALITY {
            tables.retain(|_, table| table.strong_count() > 0);
        }
        let owner = limit_cardinality(tables, owner);
        let entry = tables.entry(owner.clone()).or_default();
        let table = entry.upgrade().unwrap_or_else(|| Table::new(metric, owner));
        *entry = Arc::downgrade(&table);
        Self(table)
    }

    /// Creates an unregistered timer, which a [`Source`] must report through [`Snapshot::add_timer`].
    pub fn new_unregistered(metric: &'static Metric, owner: &[&str]) -> Self {
        Self(Table::new(metric, to_owned_labels(owner)))
    }

    /// Records `time` under the metric's remaining `labels`. If there are several, the last is the
    /// status.
    pub fn record(&self, labels: &[&str], time: Duration) {
        debug_assert_eq!(
            self.0.owner.len() + labels.len(),
            self.0.metric.labels.len()
        );
        let Stripe { series, key } = &mut *lock(self.0.stripes.current());
        write_key(key, labels.iter().copied());
        if let Some(histogram) = series.get_mut(&**key) {
            return histogram.record(time);
        }
        if series.len() >= MAX_CARDINALITY {
            let status = labels.last().filter(|_| labels.len() > 1);
            let others = std::iter::repeat_n(OTHER, labels.len() - usize::from(status.is_some()));
            write_key(key, others.chain(status.copied()));
        }
        if series.len() >= 2 * MAX_CARDINALITY && !series.contains_key(&**key) {
            write_key(key, labels.iter().map(|_| OTHER));
        }
        series.entry(key[..].into()).or_default().record(time);
    }
}

impl Table {
    fn new(metric: &'static Metric, owner: Labels) -> Arc<Self> {
        Arc::new(Self {
            metric,
            owner,
            stripes: Stripes::default(),
        })
    }
}

fn to_owned_labels(labels: &[&str]) -> Labels {
    labels.iter().map(|&label| label.into()).collect()
}

fn write_key<'a>(key: &mut Vec<u8>, labels: impl Iterator<Item = &'a str>) {
    key.clear();
    for label in labels {
        key.extend_from_slice(label.as_bytes());
        key.push(LABEL_TERMINATOR);
    }
}

/// Returns `labels`, or all [`OTHER`] if adding them to `known` would exceed [`MAX_CARDINALITY`].
fn limit_cardinality<T>(known: &BTreeMap<Labels, T>, labels: &[&str]) -> Labels {
    let owned_labels = to_owned_labels(labels);
    if known.len() < MAX_CARDINALITY || known.contains_key(&owned_labels) {
        owned_labels
    } else {
        vec![OTHER.into(); labels.len()]
    }
}

impl Histogram {
    fn record(&mut self, time: Duration) {
        let nanos = u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
        self.buckets[BOUNDS.partition_point(|bound| bound * 1_000 < nanos)] += 1;
        self.sum = self.sum.saturating_add(time);
    }
}

/// The values of every metric of the process.
#[derive(Debug, Default)]
pub struct Snapshot(BTreeMap<&'static str, (&'static Metric, BTreeMap<Labels, Value>)>);

impl Snapshot {
    /// Collects all metrics, without waiting for any poller.
    pub fn take() -> Self {
        // A snapshot holds strong references to its sources, so a concurrent snapshot could see
        // sources whose owners were dropped.
        static SNAPSHOT_LOCK: Mutex<()> = Mutex::new(());
        let _guard = lock(&SNAPSHOT_LOCK);
        let mut snapshot = Self::default();
        let sources: Vec<_> = lock(&SOURCES).iter().filter_map(Weak::upgrade).collect();
        for source in sources {
            source.collect(&mut snapshot);
        }
        let timers = lock(&TIMERS);
        let tables = timers.values().flat_map(BTreeMap::values);
        let tables = tables.filter_map(Weak::upgrade).map(Arc::unwrap_or_clone);
        let tables: Vec<_> = tables.collect();
        drop(timers);
        for table in &tables {
            snapshot.add_table(table);
        }
        snapshot
    }

    /// Iterates over the metrics in name order, each with its series keyed by label values.
    pub fn iter(&self) -> impl Iterator<Item = (&'static Metric, &BTreeMap<Vec<String>, Value>)> {
        self.0.values().map(|(metric, series)| (*metric, series))
    }

    /// Adds `count` to a counter.
    pub fn add_counter(&mut self, metric: &'static Metric, labels: &[&str], count: u64) {
        let labels = limit_cardinality(self.series_mut(metric), labels);
        self.merge(metric, labels, Value::Counter(count));
    }

    /// Adds `count` to a gauge.
    pub fn add_gauge(&mut self, metric: &'static Metric, labels: &[&str], count: usize) {
        let labels = limit_cardinality(self.series_mut(metric), labels);
        self.merge(metric, labels, Value::Gauge(count as u64));
    }

    /// Sets a gauge to 0 or 1. Values with equal labels are combined by logical OR.
    pub fn set_flag(&mut self, metric: &'static Metric, labels: &[&str], set: bool) {
        let series = self.series_mut(metric);
        let labels = limit_cardinality(series, labels);
        if set || !series.contains_key(&labels) {
            series.insert(labels, Value::Gauge(set.into()));
        }
    }

    /// Adds the histograms of an [unregistered](Timer::new_unregistered) timer.
    pub fn add_timer(&mut self, timer: &Timer) {
        self.add_table(&timer.0);
    }

    fn add_table(&mut self, table: &Table) {
        let copies = table.stripes.iter().map(|stripe| stripe.series.clone());
        for (key, histogram) in copies.flatten() {
            let remaining_labels = key.split_inclusive(|&byte| byte == LABEL_TERMINATOR);
            let remaining_labels =
                remaining_labels.map(|label| String::from_utf8_lossy(&label[..label.len() - 1]));
            let labels = table
                .owner
                .iter()
                .cloned()
                .chain(remaining_labels.map(Into::into));
            self.merge(table.metric, labels.collect(), Value::Histogram(histogram));
        }
    }

    fn series_mut(&mut self, metric: &'static Metric) -> &mut BTreeMap<Labels, Value> {
        let entry = self.0.entry(metric.name);
        &mut entry.or_insert((metric, BTreeMap::new())).1
    }

    fn merge(&mut self, metric: &'static Metric, labels: Labels, value: Value) {
        let series = self.series_mut(metric);
        match (series.get_mut(&labels), value) {
            (Some(Value::Counter(total)), Value::Counter(count))
            | (Some(Value::Gauge(total)), Value::Gauge(count)) => *total += count,
            (Some(Value::Histogram(total)), Value::Histogram(part)) => {
                total.sum = total.sum.saturating_add(part.sum);
                let pairs = total.buckets.iter_mut().zip(part.buckets);
                pairs.for_each(|(total, count)| *total += count);
            }
            (_, value) => drop(series.insert(labels, value)),
        }
    }
}

impl fmt::Debug for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Timer({}, {:?})", self.0.metric.name, self.0.owner)
    }
}

#[cfg(all(test, not(wf_loom)))]
mod tests {
    use super::*;

    const fn new_metric(name: &'static str) -> Metric {
        let (help, labels) = ("", &["owner", "kind"]);
        Metric { name, help, labels }
    }

    fn read_histograms(metric: &'static Metric) -> BTreeMap<String, Histogram> {
        let series = std::mem::take(Snapshot::take().series_mut(metric));
        let entry = |(labels, value): (Labels, Value)| match value {
            Value::Histogram(histogram) => (labels.join("/"), *histogram),
            other => panic!("{other:?}"),
        };
        series.into_iter().map(entry).collect()
    }

    #[test]
    fn series_are_summed_across_threads_until_the_last_owner_is_dropped() {
        static METRIC: Metric = new_metric("sums");
        let (first_timer, other) = (Timer::new(&METRIC, &["a"]), Timer::new(&METRIC, &["a"]));
        let bound = Duration::from_micros(BOUNDS[0]);
        first_timer.record(&[""], bound);
        let record_on_other_thread = move || {
            other.record(&[""], bound + Duration::from_nanos(1));
            other.record(&[""], Duration::from_secs(31));
        };
        std::thread::spawn(record_on_other_thread).join().unwrap();
        let Histogram { buckets, sum } = read_histograms(&METRIC)["a/"].clone();
        assert_eq!([buckets[0], buckets[1], buckets[BOUNDS.len()]], [1; 3]);
        assert_eq!(sum, Duration::new(31, 50_001));
        drop(first_timer);
        assert!(read_histograms(&METRIC).is_empty());
    }

    #[test]
    fn a_concurrent_snapshot_does_not_keep_dropped_series_alive() {
        static TIMED: Metric = new_metric("overlapping");
        static COUNTED: Metric = new_metric("overlapping_source");
        struct SingleCounter;
        impl Source for SingleCounter {
            fn collect(&self, snapshot: &mut Snapshot) {
                snapshot.add_counter(&COUNTED, &["a", "b"], 1);
            }
        }
        let worker = std::thread::spawn(|| {
            for _ in 0..200 {
                let (timer, source) = (
                    Timer::new(&TIMED, &["a"]),
                    register(Arc::new(SingleCounter)),
                );
                timer.record(&[""], Duration::ZERO);
                assert_eq!(read_histograms(&TIMED)["a/"].buckets[0], 1);
                drop((timer, source));
                let mut after = Snapshot::take();
                assert!(after.series_mut(&TIMED).is_empty());
                assert!(after.series_mut(&COUNTED).is_empty());
            }
        });
        while !worker.is_finished() {
            Snapshot::take();
            std::thread::yield_now();
        }
        worker.join().unwrap();
    }

    #[test]
    fn flags_with_equal_labels_are_not_summed() {
        static METRIC: Metric = new_metric("flags");
        let mut snapshot = Snapshot::default();
        for (owner, set) in [("a", true), ("a", true), ("a", false), ("b", false)] {
            snapshot.set_flag(&METRIC, &[owner, ""], set);
        }
        let values: Vec<_> = snapshot.series_mut(&METRIC).values().cloned().collect();
        assert_eq!(values, [Value::Gauge(1), Value::Gauge(0)]);
    }

    #[test]
    fn labels_beyond_the_limit_are_aggregated() {
        static METRIC: Metric = new_metric("bounds");
        let names: Vec<_> = (0..MAX_CARDINALITY + 10).map(|n| n.to_string()).collect();
        let timers = names.iter().map(|name| Timer::new(&METRIC, &[name]));
        let timers: Vec<_> = timers.collect();
        for (timer, name) in timers.iter().zip(&names) {
            timers[0].record(&[name], Duration::ZERO);
            timer.record(&["0"], Duration::ZERO);
        }
        let series = read_histograms(&METRIC);
        assert_eq!(series.len(), 2 * MAX_CARDINALITY + 1);
        assert_eq!(series["0/_OTHER"].buckets[0], 10);
        assert_eq!(series["_OTHER/0"].buckets[0], 10);
        drop(timers);
        let later_timer = Timer::new(&METRIC, &["later"]);
        later_timer.record(&["0"], Duration::ZERO);
        assert!(read_histograms(&METRIC).contains_key("later/0"));
    }

    #[test]
    fn overflow_statuses_are_also_limited() {
        let labels = &["kind", "status"];
        let metric = Box::leak(Box::new(Metric {
            labels,
            ..new_metric("statuses")
        }));
        let timer = Timer::new(metric, &[]);
        for status in (0..3 * MAX_CARDINALITY).chain([MAX_CARDINALITY]) {
            timer.record(&["a", &status.to_string()], Duration::ZERO);
        }
        let series = read_histograms(metric);
        assert_eq!(series.len(), 2 * MAX_CARDINALITY + 1);
        assert_eq!(series[&format!("_OTHER/{MAX_CARDINALITY}")].buckets[0], 2);
        assert_eq!(series["_OTHER/_OTHER"].buckets[0], MAX_CARDINALITY as u64);
    }
}
