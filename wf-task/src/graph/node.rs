//! Node handles, and passing values between nodes.
//!
//! A value is moved to the last reader that starts, and cloned for the others. Only a borrowed
//! handle adds a second reader, which requires `Clone`.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use super::run::Values;
use super::topology::{NodeOption, NodeOptions, TopologyBuilder};
use crate::join::for_tuples;
use crate::run::opaque_debug;

/// A node of a [`Graph`](crate::Graph) or a [`Plan`](crate::Plan) that produces a `T`.
///
/// Pass `node` as an input to move its value, or `&node` to clone it. If `MAYBE` is true,
/// dependents receive an `Option<T>`.
pub struct Node<T, const MAYBE: bool = false> {
    /// Its address also identifies the graph.
    pub(super) options: Arc<NodeOptions>,
    pub(super) index: u32,
    clone: Cell<Option<Cloner<T>>>,
}
opaque_debug!(Node[T, const MAYBE: bool][T, MAYBE], Key[T, const MAYBE: bool][T, MAYBE]);

pub(super) type Cloner<T> = fn(&T) -> T;

impl<T, const MAYBE: bool> Node<T, MAYBE> {
    pub(super) fn new(options: Arc<NodeOptions>, index: u32) -> Self {
        let clone = Cell::new(None);
        Self {
            options,
            index,
            clone,
        }
    }

    /// Lets the graph continue if this node fails. Its dependents then receive `None`, and the
    /// error is logged as a `tracing` warning.
    ///
    /// Under a deadline, the node times out with 20% of its time remaining, so that its dependents
    /// can still run. [`leaving`](Self::leaving) reserves a different amount.
    pub fn optional(self) -> Node<T, true> {
        self.add_option(NodeOption::Optional).retype()
    }

    /// Applies [`Task::timeout`](crate::Task::timeout) to the node.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.add_option(NodeOption::Timeout(timeout))
    }

    /// Applies [`Task::leaving`](crate::Task::leaving) to the node.
    #[doc(alias = "reserve_time")]
    pub fn leaving(self, reserve: Duration) -> Self {
        self.add_option(NodeOption::Reserve(reserve))
    }

    fn add_option(self, option: NodeOption) -> Self {
        self.options.lock().push((self.index, option));
        self
    }

    pub(super) fn retype<const TO: bool>(self) -> Node<T, TO> {
        let Self {
            options,
            index,
            clone,
        } = self;
        Node {
            options,
            index,
            clone,
        }
    }

    #[inline]
    fn register_reader(&self, builder: &mut TopologyBuilder) -> Key<T, MAYBE> {
        builder.add_reader(self);
        Key(self.index, self.clone.get())
    }
}

/// The inputs of a node or the outputs of a graph: `()`, a [`Node`] or a reference to one, or a
/// tuple or `Vec` of those. The values have the same structure.
pub trait Inputs {
    /// The type of the input values.
    type Values;
    #[doc(hidden)]
    type Keys: Keys<Values = Self::Values>;

    #[doc(hidden)]
    fn connect(self, builder: &mut TopologyBuilder) -> Self::Keys;
}

/// References to the values of a set of inputs.
pub trait Keys: Send + Sync + 'static {
    type Values;

    /// Returns `None` if a required value is missing.
    fn read(&self, values: &mut Values<'_>) -> Option<Self::Values>;
}

pub struct Key<T, const MAYBE: bool>(u32, Option<Cloner<T>>);

impl<T: 'static> Keys for Key<T, false> {
    type Values = T;

    #[inline]
    fn read(&self, values: &mut Values<'_>) -> Option<T> {
        values.read(self.0, self.1)
    }
}

impl<T: 'static> Keys for Key<T, true> {
    type Values = Option<T>;

    #[inline]
    fn read(&self, values: &mut Values<'_>) -> Option<Option<T>> {
        Some(values.read(self.0, self.1))
    }
}

macro_rules! node_inputs {
    ($maybe:literal, $values:ty) => {
        impl<T: 'static> Inputs for Node<T, $maybe> {
            type Values = $values;
            type Keys = Key<T, $maybe>;

            #[inline]
            fn connect(self, builder: &mut TopologyBuilder) -> Self::Keys {
                self.register_reader(builder)
            }
        }

        impl<T: Clone + 'static> Inputs for &Node<T, $maybe> {
            type Values = $values;
            type Keys = Key<T, $maybe>;

            #[inline]
            fn connect(self, builder: &mut TopologyBuilder) -> Self::Keys {
                self.clone.set(Some(T::clone));
                self.register_reader(builder)
            }
        }
    };
}

node_inputs!(false, T);
node_inputs!(true, Option<T>);

impl<I: Inputs> Inputs for Vec<I> {
    type Values = Vec<I::Values>;
    type Keys = Vec<I::Keys>;

    fn connect(self, builder: &mut TopologyBuilder) -> Self::Keys {
        self.into_iter()
            .map(|input| input.connect(builder))
            .collect()
    }
}

impl<K: Keys> Keys for Vec<K> {
    type Values = Vec<K::Values>;

    fn read(&self, values: &mut Values<'_>) -> Option<Self::Values> {
        self.iter().map(|key| key.read(values)).collect()
    }
}

macro_rules! tuple_inputs {
    ($($name:ident)*) => {
        #[allow(non_snake_case, unused_variables, clippy::unused_unit)]
        impl<$($name: Inputs),*> Inputs for ($($name,)*) {
            type Values = ($($name::Values,)*);
            type Keys = ($($name::Keys,)*);

            #[inline]
            fn connect(self, builder: &mut TopologyBuilder) -> Self::Keys {
                let ($($name,)*) = self;
                ($($name.connect(builder),)*)
            }
        }

        #[allow(non_snake_case, unused_variables)]
        impl<$($name: Keys),*> Keys for ($($name,)*) {
            type Values = ($($name::Values,)*);

            #[inline]
            fn read(&self, values: &mut Values<'_>) -> Option<Self::Values> {
                let ($($name,)*) = self;
                Some(($($name.read(values)?,)*))
            }
        }
    };
}

tuple_inputs!();
for_tuples!(tuple_inputs);
