//! Arena storage for the tasks of one graph, in a few large allocations.
//!
//! Each pointer is the only one to its value, and is dereferenced only while the arena is mutably
//! borrowed. Values never move, and are dropped before their memory is freed, so they are pinned.
#![allow(unsafe_code)]

use std::pin::Pin;
use std::ptr::NonNull;

use bumpalo::Bump;

use super::node_task::NodeTask;

#[derive(Default)]
pub(super) struct Arena<'a> {
    tasks: Vec<ArenaBox<'a>>,
    /// Declared last, so that it is dropped after `tasks`.
    memory: Bump,
}

struct ArenaBox<'a>(NonNull<dyn NodeTask + Send + 'a>);

// SAFETY: it is the unique owner of a `Send` value.
unsafe impl Send for ArenaBox<'_> {}

impl Drop for ArenaBox<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the value is initialized and is not used again, and `Bump` runs no destructors.
        unsafe { self.0.drop_in_place() };
    }
}

/// A prefix of the node tasks, mutably borrowed from an [`Arena`].
pub(super) struct NodeTasks<'a>(&'a [ArenaBox<'a>]);

impl<'a> Arena<'a> {
    #[inline]
    pub(super) fn push(&mut self, node_task: impl NodeTask + Send + 'a) {
        self.tasks
            .push(ArenaBox(NonNull::from(self.memory.alloc(node_task))));
    }

    #[inline]
    pub(super) fn borrow_all(&mut self) -> NodeTasks<'_> {
        NodeTasks(&self.tasks)
    }

    #[inline]
    pub(super) fn get(&mut self, node: usize) -> Pin<&mut dyn NodeTask> {
        self.split(node).1
    }

    /// Returns the tasks of the nodes before `node`, and the task of `node`.
    #[inline]
    pub(super) fn split(&mut self, node: usize) -> (NodeTasks<'_>, Pin<&mut dyn NodeTask>) {
        // SAFETY: the arena is mutably borrowed, and the returned prefix excludes `node`.
        let task = unsafe { self.tasks[node].pin() };
        (NodeTasks(&self.tasks[..node]), task)
    }
}

impl NodeTasks<'_> {
    #[inline]
    pub(super) fn get(&mut self, node: usize) -> Pin<&mut dyn NodeTask> {
        // SAFETY: these nodes are accessible only through `self`, which is mutably borrowed.
        unsafe { self.0[node].pin() }
    }
}

impl ArenaBox<'_> {
    /// # Safety
    /// There must be no other reference to the value while this one lives.
    #[inline]
    #[expect(clippy::mut_from_ref, reason = "the caller guarantees uniqueness")]
    unsafe fn pin(&self) -> Pin<&mut dyn NodeTask> {
        // SAFETY: the value is initialized, and the caller guarantees that no other reference
        // exists.
        let node_task = unsafe { &mut *self.0.as_ptr() };
        // SAFETY: the arena's values are pinned.
        unsafe { Pin::new_unchecked(node_task) }
    }
}
