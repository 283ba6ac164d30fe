//! A graph that is built and validated once, and run for each request.

use std::borrow::Cow;

use wf_poller::Result;

use super::arena::Arena;
use super::node::Keys;
use super::node_task::new_node_task;
use super::run::Values;
use super::topology::{Topology, TopologyBuilder};
use super::{GraphRun, Inputs, Node};
use crate::Task;
use crate::run::opaque_debug;

/// A reusable [`Graph`](crate::Graph) that takes a request `R` and returns an `O`.
///
/// Each node's factory receives a clone of the request, so it should be cheap to clone, such as an
/// id or an `Arc`. Any number of threads can run one plan concurrently.
///
/// ```
/// # use wf_task::*;
/// let mut plan = Plan::builder();
/// let double = plan.node("double", |n: u32| async move { Ok(n * 2) });
/// let sum = plan.after("sum", double, |n, double| async move { Ok(n + double) });
/// let plan = plan.build(sum)?;
/// assert_eq!((plan.run(1).wait()?, plan.run(10).wait()?), (3, 30));
/// # Ok::<(), wf_poller::Error>(())
/// ```
pub struct Plan<R, O> {
    topology: Topology,
    factories: Vec<Box<dyn Factory<R>>>,
    outputs: Box<dyn Keys<Values = O>>,
}

/// A builder for a [`Plan`]. Its methods match those of [`Graph`](crate::Graph), with factories
/// that also take the request.
#[must_use]
pub struct PlanBuilder<R> {
    builder: TopologyBuilder,
    factories: Vec<Box<dyn Factory<R>>>,
}
opaque_debug!(Plan[R, O][R, O], PlanBuilder[R][R]);

impl<R> Plan<R, ()> {
    /// Returns a builder with no nodes.
    pub fn builder() -> PlanBuilder<R> {
        let (builder, factories) = Default::default();
        PlanBuilder { builder, factories }
    }
}

impl<R: Clone, O: 'static> Plan<R, O> {
    /// Returns a task that runs every node for `request`.
    pub fn run(&self, request: R) -> GraphRun<'_, O> {
        let mut arena = Arena::default();
        for factory in &self.factories {
            factory.push_task(&mut arena, request.clone());
        }
        let outputs = &*self.outputs;
        let read = Box::new(move |values: &mut Values<'_>| outputs.read(values));
        GraphRun::new(Cow::Borrowed(&self.topology), arena, read, None)
    }
}

impl<R: Send + 'static> PlanBuilder<R> {
    /// See [`Graph::node`](crate::Graph::node).
    pub fn node<T>(
        &mut self,
        name: impl Into<Cow<'static, str>>,
        factory: impl Fn(R) -> T + Send + Sync + 'static,
    ) -> Node<T::Value>
    where
        T: Task<IntoFuture: Send, Value: Send + 'static> + Send + 'static,
    {
        self.after(name, (), move |request, ()| factory(request))
    }

    /// See [`Graph::after`](crate::Graph::after).
    pub fn after<I: Inputs, T>(
        &mut self,
        name: impl Into<Cow<'static, str>>,
        inputs: I,
        factory: impl Fn(R, I::Values) -> T + Send + Sync + 'static,
    ) -> Node<T::Value>
    where
        T: Task<IntoFuture: Send, Value: Send + 'static> + Send + 'static,
    {
        self.when(name, inputs, move |request, values| {
            Some(factory(request, values))
        })
        .retype()
    }

    /// See [`Graph::when`](crate::Graph::when).
    pub fn when<I: Inputs, T>(
        &mut self,
        name: impl Into<Cow<'static, str>>,
        inputs: I,
        factory: impl Fn(R, I::Values) -> Option<T> + Send + Sync + 'static,
    ) -> Node<T::Value, true>
    where
        T: Task<IntoFuture: Send, Value: Send + 'static> + Send + 'static,
    {
        let (node, keys) = self.builder.add(name.into(), inputs);
        self.factories.push(Box::new((keys, factory)));
        node
    }

    /// See [`Graph::order`](crate::Graph::order).
    pub fn order<A, B, const X: bool, const Y: bool>(
        &mut self,
        first: &Node<A, X>,
        then: &Node<B, Y>,
    ) {
        self.builder.order(first, then);
    }

    /// See [`Graph::keep_going`](crate::Graph::keep_going).
    pub fn keep_going(&mut self) {
        self.builder.topology.keep_going = true;
    }

    /// Builds a plan that returns the values of `outputs`. Fails if the graph has a cycle.
    pub fn build<I: Inputs>(self, outputs: I) -> Result<Plan<R, I::Values>> {
        let (topology, keys, validation_error) = self.builder.finish(outputs);
        validation_error.map_or(Ok(()), Err)?;
        let (factories, outputs) = (self.factories, Box::new(keys));
        Ok(Plan {
            topology,
            factories,
            outputs,
        })
    }
}

trait Factory<R>: Send + Sync {
    fn push_task<'a>(&'a self, arena: &mut Arena<'a>, request: R);
}

impl<R: Send + 'static, K: Keys, F, T> Factory<R> for (K, F)
where
    F: Fn(R, K::Values) -> Option<T> + Send + Sync,
    T: Task<IntoFuture: Send, Value: Send + 'static> + Send + 'static,
{
    fn push_task<'a>(&'a self, arena: &mut Arena<'a>, request: R) {
        let (keys, factory) = self;
        arena.push(new_node_task(move |values| {
            Some(factory(request, keys.read(values)?))
        }));
    }
}
