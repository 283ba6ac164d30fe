//! Timing traces of flows.
//!
//! [`Task::traced`](crate::Task::traced) returns the [`Trace`] of one flow, and a [`Tracer`] stores
//! the traces of a service's slow or failed flows. Every nested step, branch, node and attempt has
//! a [`Span`], at any depth.

mod probe;
mod render;
mod tasks;
mod tracer;

use std::time::Duration;

use serde_json::json;
use wf_poller::{Error, Instant};

use probe::{Label, Record, Recording};
pub(crate) use probe::{Probe, is_tracing};
pub use tasks::{Named, RecordTrace, Traced};
pub use tracer::Tracer;

const NAME_WIDTH: usize = 32;

/// The spans of one flow. It displays as a waterfall.
#[derive(Clone, Debug)]
pub struct Trace {
    spans: Vec<Span>,
    omitted: usize,
}

/// One task in a [`Trace`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Span {
    /// The task's name, or its index, such as `branch 3`.
    pub name: String,
    /// The nesting depth. The parent is the nearest preceding span with a lower depth.
    pub depth: usize,
    /// When the task became ready, relative to the start of the flow.
    pub start: Duration,
    /// The time spent queued: behind a concurrency limit, for a poller, or in a queue that reports
    /// its wait time.
    pub queued: Duration,
    /// The task's duration excluding `queued`.
    pub ran: Duration,
    /// The task's outcome.
    pub status: Status,
    /// Whether the task is on the critical path, which determines the flow's duration.
    pub critical: bool,
}

/// The outcome of a [`Span`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Status {
    /// The task succeeded.
    Done,
    /// The task failed or timed out.
    Failed(Error),
    /// The task was dropped before completion.
    Cancelled,
    /// The task never ran: an input failed, or its factory returned no task.
    Skipped,
}

impl Span {
    /// Returns the end time, relative to the start of the flow.
    pub fn end(&self) -> Duration {
        self.start + self.queued + self.ran
    }
}

impl Trace {
    /// Returns all spans in pre-order. The first is the entire flow.
    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    /// Returns the first span called `name`.
    pub fn span(&self, name: &str) -> Option<&Span> {
        self.spans.iter().find(|span| span.name == name)
    }

    /// Returns the duration of the flow.
    pub fn duration(&self) -> Duration {
        self.spans[0].end()
    }

    /// Returns the spans on the critical path, in order, excluding the root.
    pub fn critical_path(&self) -> impl Iterator<Item = &Span> {
        self.spans[1..].iter().filter(|span| span.critical)
    }

    /// Returns the number of spans omitted beyond the limit of 10,000.
    pub fn omitted(&self) -> usize {
        self.omitted
    }

    /// Returns the trace in the JSON format of Perfetto and `chrome://tracing`.
    ///
    /// Each span has its own track, because spans on one track must nest.
    pub fn to_chrome_json(&self) -> String {
        let micros = |time: Duration| time.as_nanos() as f64 / 1e3;
        let events = self.spans.iter().zip(1..).flat_map(|(span, track)| {
            let track_name_event = json!({
                "ph": "M", "name": "thread_name", "pid": 1, "tid": track,
                "args": { "name": format_indented_name(span) },
            });
            let event = json!({
                "ph": "X", "name": span.name, "pid": 1, "tid": track,
                "cat": if span.critical { "task,critical" } else { "task" },
                "ts": micros(span.start), "dur": micros(span.queued + span.ran),
                "args": {
                    "queued_us": micros(span.queued), "ran_us": micros(span.ran),
                    "outcome": span.status.to_string(), "critical": span.critical,
                },
            });
            [track_name_event, event]
        });
        json!({ "displayTimeUnit": "ms", "traceEvents": events.collect::<Vec<_>>() }).to_string()
    }

    fn new(Recording { records, omitted }: Recording) -> Self {
        let mut children = vec![Vec::new(); records.len()];
        for (index, record) in records.iter().enumerate() {
            record
                .parent
                .inspect(|&parent| children[parent].push(index));
        }
        let critical = mark_critical_path(&records);
        let (flow_start, flow_end) = (
            records[0].ready,
            records[0].end.unwrap_or_else(Instant::now),
        );
        let (mut spans, mut stack) = (Vec::new(), vec![(0, 0)]);
        while let Some((index, depth)) = stack.pop() {
            let record = &records[index];
            let (mut inner, mut queued) = (index, record.queued);
            // A step or branch that consists of a single named task uses that name.
            if let (Label::Numbered(..), &[only_child]) = (&record.label, &children[index][..])
                && matches!(records[only_child].label, Label::Named(_))
                && records[only_child].poll_count == record.poll_count
            {
                inner = only_child;
                queued += records[only_child].queued;
            }
            let duration = record.end.unwrap_or(flow_end).min(flow_end) - record.ready;
            spans.push(Span {
                name: match &records[inner].label {
                    Label::Named(name) => name.to_string(),
                    Label::Numbered(prefix, index) => format!("{prefix} {index}"),
                },
                depth,
                start: record.ready.min(flow_end) - flow_start,
                queued: queued.min(duration),
                ran: duration.saturating_sub(queued),
                status: record.status.clone(),
                critical: critical[index],
            });
            stack.extend(
                children[inner]
                    .iter()
                    .rev()
                    .map(|&child| (child, depth + 1)),
            );
        }
        Self { spans, omitted }
    }
}

/// Marks the root and, transitively, the last child and the predecessor of each marked span.
fn mark_critical_path(records: &[Record]) -> Vec<bool> {
    let (mut critical, mut stack) = (vec![false; records.len()], vec![0]);
    while let Some(index) = stack.pop() {
        critical[index] = true;
        stack.extend(
            records[index]
                .predecessor
                .into_iter()
                .chain(records[index].last_child),
        );
    }
    critical
}

fn format_indented_name(span: &Span) -> String {
    let name = "  ".repeat(span.depth.min(8)) + &replace_control_chars(&span.name);
    match name.chars().count() {
        ..=NAME_WIDTH => name,
        _ => name.chars().take(NAME_WIDTH - 1).chain(['…']).collect(),
    }
}

/// Names and errors can contain a peer's text, whose control characters must not reach the
/// terminal.
fn replace_control_chars(text: &str) -> String {
    text.replace(char::is_control, " ")
}
