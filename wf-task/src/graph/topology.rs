//! The topology of a graph: node names, edges and options, without tasks.
//!
//! Each node's outgoing edges form a linked list in one vector, in insertion order. No function
//! here is recursive.

use std::sync::Arc;
use std::time::Duration;

use wf_poller::raw::sync::Mutex;

use super::{Inputs, Node};
use crate::FlowError;
use crate::error::Name;
use crate::run::opaque_debug;
use crate::timeout::{TimeBounds, TimeReserve};

const NONE: u32 = u32::MAX;
/// An optional node that used the entire deadline would make all its dependents time out.
const OPTIONAL_NODE_RESERVE: TimeReserve = TimeReserve::Fraction(5);

#[derive(Clone, Default)]
pub(super) struct Topology {
    pub(super) nodes: Vec<Vertex>,
    edges: Vec<Edge>,
    pub(super) keep_going: bool,
}

#[derive(Clone)]
pub(super) struct Vertex {
    pub(super) name: Name,
    pub(super) limit: Option<Box<TimeBounds>>,
    pub(super) optional: bool,
    /// The number of incoming edges.
    pub(super) inputs: u32,
    /// The number of readers of the node's value.
    pub(super) readers: u32,
    first_edge: u32,
    last_edge: u32,
}

#[derive(Clone)]
struct Edge {
    to: u32,
    next: u32,
}

impl Topology {
    /// Returns the dependents of `node`, once per edge.
    #[inline]
    pub(super) fn dependents(&self, node: usize) -> impl Iterator<Item = usize> {
        let edge = |index: u32| self.edges.get(index as usize);
        std::iter::successors(edge(self.nodes[node].first_edge), move |index| {
            edge(index.next)
        })
        .map(|edge| edge.to as usize)
    }

    #[inline]
    fn connect(&mut self, from: u32, to: u32) {
        let edge = to_index(self.edges.len());
        self.edges.push(Edge { to, next: NONE });
        let from = &mut self.nodes[from as usize];
        match std::mem::replace(&mut from.last_edge, edge) {
            NONE => from.first_edge = edge,
            last => self.edges[last as usize].next = edge,
        }
        self.nodes[to as usize].inputs += 1;
    }

    /// Returns the node names of one cycle, if any, using depth-first search.
    fn find_cycle(&self) -> Option<Vec<Name>> {
        let (mut visited, mut on_path) =
            (vec![false; self.nodes.len()], vec![false; self.nodes.len()]);
        let mut path = Vec::new();
        for root in 0..self.nodes.len() {
            let mut next = Some(root);
            loop {
                match next {
                    Some(node) if on_path[node] => {
                        let cycle = path
                            .iter()
                            .map(|&(index, _)| index)
                            .skip_while(|&index| index != node);
                        let name = |index: usize| self.nodes[index].name.clone();
                        return Some(cycle.chain([node]).map(name).collect());
                    }
                    Some(node) if visited[node] => {}
                    Some(node) => {
                        visited[node] = true;
                        on_path[node] = true;
                        path.push((node, self.dependents(node)));
                    }
                    None => on_path[path.pop()?.0] = false,
                }
                let Some((_, edges)) = path.last_mut() else {
                    break;
                };
                next = edges.next();
            }
        }
        None
    }
}

#[inline]
fn to_index(len: usize) -> u32 {
    assert!(
        len < NONE as usize,
        "a graph has fewer than 2^32 nodes and edges"
    );
    len as u32
}

/// Options set through node handles, which do not borrow their graph.
pub(super) type NodeOptions = Mutex<Vec<(u32, NodeOption)>>;

pub(super) enum NodeOption {
    Optional,
    Timeout(Duration),
    Reserve(Duration),
}

/// A topology under construction.
#[derive(Default)]
pub struct TopologyBuilder {
    pub(super) topology: Topology,
    options: Arc<NodeOptions>,
    /// The node whose inputs are being connected, or `None` for the graph's outputs.
    reader: Option<u32>,
    has_backward_edge: bool,
    has_foreign_node: bool,
}
opaque_debug!(TopologyBuilder[][]);

impl TopologyBuilder {
    #[inline]
    pub(super) fn add<T, I: Inputs>(&mut self, name: Name, inputs: I) -> (Node<T, true>, I::Keys) {
        let index = to_index(self.topology.nodes.len());
        self.topology.nodes.push(Vertex {
            name,
            limit: None,
            optional: false,
            inputs: 0,
            readers: 0,
            first_edge: NONE,
            last_edge: NONE,
        });
        self.reader = Some(index);
        (Node::new(self.options.clone(), index), inputs.connect(self))
    }

    #[inline]
    pub(super) fn add_reader<T, const MAYBE: bool>(&mut self, node: &Node<T, MAYBE>) {
        if self.check_ownership(&node.options) {
            self.topology.nodes[node.index as usize].readers += 1;
            if let Some(reader) = self.reader {
                self.topology.connect(node.index, reader);
            }
        }
    }

    pub(super) fn order<A, B, const X: bool, const Y: bool>(
        &mut self,
        first: &Node<A, X>,
        then: &Node<B, Y>,
    ) {
        if self.check_ownership(&first.options) && self.check_ownership(&then.options) {
            self.has_backward_edge |= first.index >= then.index;
            self.topology.connect(first.index, then.index);
        }
    }

    #[inline]
    fn check_ownership(&mut self, options: &Arc<NodeOptions>) -> bool {
        let is_same_graph = Arc::ptr_eq(&self.options, options);
        self.has_foreign_node |= !is_same_graph;
        is_same_graph
    }

    /// Returns the topology, the keys of its outputs, and any validation error.
    pub(super) fn finish<I: Inputs>(
        mut self,
        outputs: I,
    ) -> (Topology, I::Keys, Option<FlowError>) {
        self.reader = None;
        let keys = outputs.connect(&mut self);
        for (index, option) in self.options.lock().drain(..) {
            let Vertex {
                optional, limit, ..
            } = &mut self.topology.nodes[index as usize];
            let limit = limit.get_or_insert_with(|| Box::new(TimeBounds::INHERITED));
            match option {
                NodeOption::Optional => *optional = true,
                NodeOption::Timeout(time) => limit.timeout = time,
                NodeOption::Reserve(time) => limit.reserve = TimeReserve::Time(time),
            }
            if *optional && limit.reserve == TimeReserve::None {
                limit.reserve = OPTIONAL_NODE_RESERVE;
            }
        }
        let cycle = self
            .has_backward_edge
            .then(|| self.topology.find_cycle())
            .flatten();
        let foreign = self.has_foreign_node.then_some(FlowError::ForeignNode);
        (
            self.topology,
            keys,
            foreign.or(cycle.map(|path| FlowError::Cycle { path })),
        )
    }
}
