//! Task graphs that pass typed results.
//!
//! A node's inputs must already exist, so only order-only edges can form a cycle. Construction
//! errors are reported when the graph is run.

mod arena;
mod node;
mod node_task;
mod plan;
mod run;
mod topology;

use std::borrow::Cow;

use arena::Arena;
pub use node::{Inputs, Node};
use node_task::new_node_task;
pub use plan::{Plan, PlanBuilder};
pub use run::GraphRun;
use topology::TopologyBuilder;

use crate::Task;
use crate::run::opaque_debug;

/// A directed acyclic graph of tasks, each of which starts when its inputs have completed.
///
/// The first failure of a node that is not [`optional`](Node::optional) cancels the running nodes
/// and fails the graph, with an error that names the node and its skipped dependents. Tasks can
/// borrow; their values must be owned.
///
/// ```
/// # use wf_task::*;
/// let mut graph = Graph::new();
/// let side = graph.node("side", async { Ok(3) });
/// let area = graph.after("area", &side, |side| async move { Ok(side * side) });
/// let volume = graph.after("volume", (side, area), |(side, area)| async move { Ok(side * area) });
/// assert_eq!(graph.run(volume).wait()?, 27);
/// # Ok::<(), wf_poller::Error>(())
/// ```
#[derive(Default)]
#[must_use = "a graph does nothing until it is run"]
pub struct Graph<'a> {
    builder: TopologyBuilder,
    arena: Arena<'a>,
}
opaque_debug!(Graph[]['_]);

impl<'a> Graph<'a> {
    /// Creates an empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a node with no inputs.
    pub fn node<T>(&mut self, name: impl Into<Cow<'static, str>>, task: T) -> Node<T::Value>
    where
        T: Task<IntoFuture: Send, Value: Send + 'static> + Send + 'a,
    {
        self.after(name, (), |()| task)
    }

    /// Adds a node whose task `factory` creates from the values of `inputs`.
    pub fn after<I: Inputs, T>(
        &mut self,
        name: impl Into<Cow<'static, str>>,
        inputs: I,
        factory: impl FnOnce(I::Values) -> T + Send + 'a,
    ) -> Node<T::Value>
    where
        T: Task<IntoFuture: Send, Value: Send + 'static> + Send + 'a,
    {
        self.when(name, inputs, |values| Some(factory(values)))
            .retype()
    }

    /// Adds a node that runs only if `factory` returns a task. Dependents receive its value as an
    /// `Option`. If it runs and fails, the graph fails as for any other node.
    pub fn when<I: Inputs, T>(
        &mut self,
        name: impl Into<Cow<'static, str>>,
        inputs: I,
        factory: impl FnOnce(I::Values) -> Option<T> + Send + 'a,
    ) -> Node<T::Value, true>
    where
        T: Task<IntoFuture: Send, Value: Send + 'static> + Send + 'a,
    {
        let (node, keys) = self.builder.add(name.into(), inputs);
        self.arena.push(new_node_task(move |values| {
            Some(factory(node::Keys::read(&keys, values)?))
        }));
        node
    }

    /// Makes `then` wait for `first`, without passing a value.
    pub fn order<A, B, const X: bool, const Y: bool>(
        &mut self,
        first: &Node<A, X>,
        then: &Node<B, Y>,
    ) {
        self.builder.order(first, then);
    }

    /// Makes a failure skip only the failed node's dependents. The other nodes complete, and then
    /// the graph fails with the first error.
    #[doc(alias = "continue_on_error")]
    pub fn keep_going(&mut self) {
        self.builder.topology.keep_going = true;
    }

    /// Returns a task that runs every node and returns the values of `outputs`.
    pub fn run<I: Inputs>(self, outputs: I) -> GraphRun<'a, I::Values> {
        let (topology, keys, validation_error) = self.builder.finish(outputs);
        let read = move |values: &mut run::Values<'_>| node::Keys::read(&keys, values);
        GraphRun::new(
            Cow::Owned(topology),
            self.arena,
            Box::new(read),
            validation_error,
        )
    }
}
