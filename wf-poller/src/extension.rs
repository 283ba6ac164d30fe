//! A per-runtime type map, in which higher layers store their pools, registries and settings
//! without this crate depending on their types.

use std::any::Any;
use std::sync::OnceLock;

use crate::Handle;

/// A type of which a runtime stores one instance; see
/// [`Handle::extension`].
pub trait Extension: Any + Send + Sync {
    /// Called once when the runtime starts, if this value was passed to
    /// [`Builder::with`](crate::Builder::with).
    fn on_start(&self, _runtime: &Handle) {}

    /// Called once when the runtime shuts down, after its pollers have stopped.
    /// Release threads and any [`Handle`] here.
    fn shut_down(&self) {}
}

/// An append-only linked list, so that a lookup takes no lock and writes no memory.
#[derive(Default)]
pub(crate) struct Extensions(OnceLock<Box<(Box<dyn Extension>, Extensions)>>);

impl Extensions {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &dyn Extension> {
        std::iter::successors(self.0.get(), |node| node.1.0.get()).map(|node| &*node.0)
    }

    #[inline]
    pub(crate) fn get<T: Extension>(&self) -> Option<&T> {
        self.iter()
            .find_map(|extension| (extension as &dyn Any).downcast_ref())
    }

    /// Inserts `value`, unless a value of its type exists. Returns the stored value.
    pub(crate) fn get_or_insert<T: Extension>(&self, value: T) -> &T {
        let mut value = Some(value);
        let mut list = self;
        loop {
            let node = list.0.get_or_init(|| {
                let value = value
                    .take()
                    .expect("the loop returns once `value` is stored");
                Box::new((Box::new(value), Self::default()))
            });
            if let Some(matching_extension) = (&*node.0 as &dyn Any).downcast_ref() {
                return matching_extension;
            }
            list = &node.1;
        }
    }

    pub(crate) fn shut_down(&self) {
        self.iter().for_each(Extension::shut_down);
    }
}
