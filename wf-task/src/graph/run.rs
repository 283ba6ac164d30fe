//! Graph execution.
//!
//! A node enters the ready queue when its last input completes, so it starts at most once and after
//! all its inputs. The dependents of a failed node never become ready and are marked as skipped.
//! Starting, skipping and dropping are iterative, not recursive.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use wf_poller::raw::{WakeSet, catch_panic};
use wf_poller::{Error, Result};

use super::arena::{Arena, NodeTasks};
use super::node::Cloner;
use super::node_task::CreateOutcome;
use super::topology::Topology;
use crate::FlowError;
use crate::run::{Budget, opaque_debug};
use crate::timeout::{self, Expired, Timer};
use crate::trace::Probe;

/// The future of [`Graph::run`](crate::Graph::run) and [`Plan::run`](crate::Plan::run).
#[must_use = "a task does nothing unless it is awaited or started"]
pub struct GraphRun<'a, O> {
    topology: Cow<'a, Topology>,
    state: State<'a>,
    read: ReadOutputs<'a, O>,
    started: bool,
}
opaque_debug!(GraphRun[O]['_, O], Values[]['_]);

type ReadOutputs<'a, O> = Box<dyn Fn(&mut Values<'_>) -> Option<O> + Send + 'a>;

#[derive(Default)]
struct State<'a> {
    tasks: Arena<'a>,
    nodes: Vec<Entry>,
    /// The index of the node whose value was most recently missing.
    missing_node: usize,
    ready: VecDeque<u32>,
    running_count: usize,
    wakes: WakeSet,
    failure: Option<FlowError>,
}

/// The values of a running graph's nodes, as their dependents read them.
pub struct Values<'a> {
    tasks: NodeTasks<'a>,
    nodes: &'a mut [Entry],
    missing_node: &'a mut usize,
}

struct Entry {
    probe: Probe,
    phase: Phase,
    pending_inputs: u32,
    pending_readers: u32,
}

enum Phase {
    Waiting,
    Running(Option<Box<Timer>>),
    Completed,
    Failed(Error),
}

impl Values<'_> {
    #[inline]
    pub(super) fn read<T: 'static>(&mut self, index: u32, clone: Option<Cloner<T>>) -> Option<T> {
        let entry = &mut self.nodes[index as usize];
        entry.pending_readers -= 1;
        let value = self
            .tasks
            .get(index as usize)
            .value_mut()
            .downcast_mut::<Option<T>>();
        let value = value.expect("a handle has the type of its node");
        if value.is_none() {
            *self.missing_node = index as usize;
        }
        match clone {
            Some(clone) if entry.pending_readers > 0 => value.as_ref().map(clone),
            _ => value.take(),
        }
    }
}

impl<'a, O> GraphRun<'a, O> {
    pub(super) fn new(
        topology: Cow<'a, Topology>,
        tasks: Arena<'a>,
        read: ReadOutputs<'a, O>,
        validation_error: Option<FlowError>,
    ) -> Self {
        let entries = topology.nodes.iter().map(|node| Entry {
            probe: Probe::OFF,
            phase: Phase::Waiting,
            pending_inputs: node.inputs,
            pending_readers: node.readers,
        });
        let started = validation_error.is_some();
        let state = State {
            tasks,
            nodes: entries.collect(),
            failure: validation_error,
            ..State::default()
        };
        Self {
            topology,
            state,
            read,
            started,
        }
    }
}

impl<O> Future for GraphRun<'_, O> {
    type Output = Result<O>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<O>> {
        let Self {
            topology,
            state,
            read,
            started,
        } = self.get_mut();
        if !std::mem::replace(started, true) {
            let roots = (0..topology.nodes.len()).filter(|&node| topology.nodes[node].inputs == 0);
            roots.for_each(|node| state.mark_ready(topology, node));
        }
        ready!(state.poll_nodes(topology, cx));
        if state.failure.is_none() {
            let (tasks, nodes, missing_node) = (
                state.tasks.borrow_all(),
                &mut *state.nodes,
                &mut state.missing_node,
            );
            match catch_panic(|| {
                read(&mut Values {
                    tasks,
                    nodes,
                    missing_node,
                })
            })
            .transpose()
            {
                Some(outputs) => {
                    *state = State::default();
                    return Poll::Ready(outputs);
                }
                None => state.fail_for_missing_value(topology, Vec::new()),
            }
        }
        let failure = state
            .failure
            .take()
            .expect("a graph without outputs has a failure");
        (0..state.nodes.len()).for_each(|node| state.tasks.get(node).stop());
        *state = State::default();
        Poll::Ready(Err(failure.into()))
    }
}

impl State<'_> {
    fn poll_nodes(&mut self, topology: &Topology, cx: &Context<'_>) -> Poll<()> {
        self.wakes.begin_poll(cx.waker());
        let (budget, expired) = (Budget::new(), timeout::last_poll());
        let mut expiring_nodes = 0..expired.map_or(0, |_| topology.nodes.len());
        while self.running_count + self.ready.len() > 0
            && (self.failure.is_none() || topology.keep_going)
        {
            if let Some(node) = expiring_nodes.next() {
                self.poll_node(topology, node, expired);
                continue;
            }
            if expired.is_none() {
                ready!(budget.consume_step(cx));
            }
            if let Some(node) = self.ready.pop_front() {
                self.start_node(topology, node as usize, expired);
            } else if let Some(node) = self.wakes.pop_woken() {
                self.poll_node(topology, node, None);
            } else {
                return Poll::Pending;
            }
        }
        Poll::Ready(())
    }

    #[inline]
    fn mark_ready(&mut self, topology: &Topology, node: usize) {
        self.nodes[node].probe = Probe::open_named(&topology.nodes[node].name);
        self.ready.push_back(node as u32);
    }

    #[inline]
    fn start_node(&mut self, topology: &Topology, node: usize, expired: Option<Expired>) {
        // Inputs always have a lower index than their reader.
        let (tasks, node_task) = self.tasks.split(node);
        let (nodes, missing_node) = (&mut *self.nodes, &mut self.missing_node);
        let creation = match expired {
            None => node_task.create_task(&mut Values {
                tasks,
                nodes,
                missing_node,
            }),
            Some(expired) => Err(expired.into()),
        };
        let entry = &mut self.nodes[node];
        match creation {
            Ok(CreateOutcome::Task) => {
                let limit = topology.nodes[node].limit.as_deref();
                entry.phase = Phase::Running(limit.map(|&limit| Box::new(Timer::Unstarted(limit))));
                self.running_count += 1;
                self.poll_node(topology, node, None);
            }
            Ok(CreateOutcome::Skipped) => {
                entry.probe.skip();
                self.complete_node(topology, node, Ok(()));
            }
            Ok(CreateOutcome::MissingInput) => {
                entry.probe.skip();
                let skipped = [vec![node], self.skip_dependents(topology, node)].concat();
                self.fail_for_missing_value(topology, skipped);
            }
            Err(error) => {
                let _ = entry
                    .probe
                    .poll(|| Poll::Ready(Err::<(), _>(error.clone())));
                self.complete_node(topology, node, Err(error));
            }
        }
    }

    #[inline]
    fn poll_node(&mut self, topology: &Topology, node: usize, expired: Option<Expired>) {
        let entry = &mut self.nodes[node];
        let Phase::Running(timer) = &mut entry.phase else {
            return;
        };
        let (mut node_task, keep_value) = (self.tasks.get(node), entry.pending_readers > 0);
        let mut task = |cx: &mut Context<'_>| node_task.as_mut().poll(cx, keep_value);
        let poll_with_deadline = |cx: &mut Context<'_>| match timer {
            Some(timer) => timer.poll(cx, task),
            None => timeout::fail_if_expired(task(cx), expired),
        };
        if let Poll::Ready(result) = entry
            .probe
            .poll(|| self.wakes.with_waker(node, poll_with_deadline))
        {
            self.running_count -= 1;
            self.complete_node(topology, node, result);
        }
    }

    #[inline]
    fn complete_node(&mut self, topology: &Topology, node: usize, result: Result<()>) {
        let entry = &mut self.nodes[node];
        entry.phase = Phase::Completed;
        if let Err(cause) = result {
            self.tasks.get(node).stop();
            entry.phase = Phase::Failed(cause.clone());
            if !topology.nodes[node].optional {
                let skipped = self.skip_dependents(topology, node);
                return self.record_failure(topology, node, cause, skipped);
            }
            log_optional_failure(&topology.nodes[node].name, &cause);
        }
        for next in topology.dependents(node) {
            let entry = &mut self.nodes[next];
            entry.pending_inputs -= 1;
            if entry.pending_inputs == 0 && matches!(entry.phase, Phase::Waiting) {
                self.mark_ready(topology, next);
            }
        }
    }

    /// Fails the graph for a node that was used as a required input, was later made optional, and
    /// failed.
    #[cold]
    fn fail_for_missing_value(&mut self, topology: &Topology, skipped: Vec<usize>) {
        let node = self.missing_node;
        let Phase::Failed(cause) = &self.nodes[node].phase else {
            unreachable!("only a failure leaves a required input without a value");
        };
        self.record_failure(topology, node, cause.clone(), skipped);
    }

    /// Marks all transitive dependents of `node` as skipped, and returns their indices.
    #[cold]
    fn skip_dependents(&mut self, topology: &Topology, node: usize) -> Vec<usize> {
        let (mut skipped, mut visited) = (vec![node], 0);
        while let Some(&node) = skipped.get(visited) {
            visited += 1;
            for next in topology.dependents(node) {
                let entry = &mut self.nodes[next];
                if let Phase::Waiting = entry.phase {
                    entry.phase = Phase::Completed;
                    self.tasks.get(next).stop();
                    Probe::open_named(&topology.nodes[next].name).skip();
                    skipped.push(next);
                }
            }
        }
        skipped.split_off(1)
    }

    #[cold]
    fn record_failure(
        &mut self,
        topology: &Topology,
        node: usize,
        cause: Error,
        skipped: Vec<usize>,
    ) {
        let name = |node: usize| topology.nodes[node].name.clone();
        self.failure.get_or_insert_with(|| FlowError::Node {
            name: name(node),
            skipped: skipped.into_iter().map(name).collect(),
            cause,
        });
    }
}

/// Dependents receive only `None`, so this log event is the only record of the error.
#[cold]
fn log_optional_failure(node: &str, error: &Error) {
    tracing::warn!(node, %error, "an optional node failed");
}

#[cfg(all(test, not(wf_loom)))]
mod tests {
    use std::fmt::Debug;
    use std::sync::mpsc::{Sender, channel};

    use tracing::{Event, Metadata, field::Field, span};

    use crate::{Graph, Task};

    /// Sends each field of each event to a channel.
    struct ChannelSubscriber(Sender<String>);

    impl tracing::Subscriber for ChannelSubscriber {
        fn event(&self, event: &Event<'_>) {
            event.record(&mut |field: &Field, value: &dyn Debug| {
                let _ = self.0.send(format!("{field}={value:?}"));
            });
        }
        fn enabled(&self, metadata: &Metadata<'_>) -> bool {
            metadata.target().starts_with("wf_task")
        }
        fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
            span::Id::from_u64(1)
        }
        fn enter(&self, _: &span::Id) {}
        fn exit(&self, _: &span::Id) {}
        fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
        fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    }

    // Separate from the other graph tests, because `tracing` would cache that their threads have no
    // subscriber.
    #[test]
    fn the_error_of_an_optional_node_is_logged() {
        let (sender, log) = channel();
        let mut graph = Graph::new();
        let ads = graph.node("ads", async { Err::<(), _>("no stock".into()) });
        graph.node("fine", async {}).optional();
        let run = graph.run(ads.optional());
        let ads = tracing::subscriber::with_default(ChannelSubscriber(sender), || run.wait());
        assert_eq!(ads.unwrap(), None);
        assert_eq!(
            log.try_iter().collect::<Vec<_>>(),
            [
                "message=an optional node failed",
                "node=\"ads\"",
                "error=no stock"
            ]
        );
    }
}
