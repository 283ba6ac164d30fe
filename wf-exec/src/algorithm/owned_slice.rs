//! Disjoint slices of one vector, owned by different threads.
//!
//! Slices never overlap, because each is created by splitting another. Each keeps the vector alive,
//! and the vector is inaccessible while any slice exists.

use std::ptr::NonNull;
use std::sync::Arc;

use sync_wrapper::SyncWrapper;

/// The vector while slices of it exist.
pub(super) struct SliceOwner<T>(Arc<SyncWrapper<Vec<T>>>);

pub(super) struct OwnedSlice<T> {
    items: NonNull<[T]>,
    owner: Arc<SyncWrapper<Vec<T>>>,
}

// SAFETY: an `OwnedSlice` has exclusive access to its items, like a `&mut [T]`.
unsafe impl<T: Send> Send for OwnedSlice<T> {}

pub(super) fn into_owned_slice<T>(mut vector: Vec<T>) -> (SliceOwner<T>, OwnedSlice<T>) {
    // Moving a `Vec` does not move its heap allocation.
    let items = NonNull::from(vector.as_mut_slice());
    let owner = Arc::new(SyncWrapper::new(vector));
    (SliceOwner(owner.clone()), OwnedSlice { items, owner })
}

impl<T> SliceOwner<T> {
    /// Returns the vector, or `None` if a slice of it still exists.
    pub(super) fn into_vec(self) -> Option<Vec<T>> {
        Arc::into_inner(self.0).map(SyncWrapper::into_inner)
    }
}

impl<T> OwnedSlice<T> {
    pub(super) fn len(&self) -> usize {
        self.items.len()
    }

    pub(super) fn as_mut_slice(&mut self) -> &mut [T] {
        // SAFETY: `owner` keeps the items allocated at this address, no other slice overlaps them,
        // and the result borrows `self` exclusively.
        unsafe { self.items.as_mut() }
    }

    /// Splits the slice at index `middle`.
    pub(super) fn split_at(mut self, middle: usize) -> (Self, Self) {
        let (left, right) = self.as_mut_slice().split_at_mut(middle);
        let (left, right) = (NonNull::from(left), NonNull::from(right));
        let owner = self.owner.clone();
        self.items = left;
        (
            self,
            Self {
                items: right,
                owner,
            },
        )
    }
}
