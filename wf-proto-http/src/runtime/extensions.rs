//! The route parameters and typed values that routers and middleware attach to a request. They are
//! allocated on first use.

use std::any::Any;
use std::cell::Cell;

thread_local! {
    static RECYCLED: Cell<Option<Box<Extensions>>> = const { Cell::new(None) };
}

#[derive(Debug, Default)]
pub(super) struct Extensions {
    /// The names and values of `params`, still percent-encoded.
    text: String,
    /// For each parameter, the offsets in `text` of its name, its value and its end.
    params: Vec<[usize; 3]>,
    /// The length of the mounted prefixes in the normalized path.
    pub(super) mount_prefix_len: usize,
    pub(super) values: Vec<Box<dyn Any + Send + Sync>>,
}

impl Extensions {
    /// Returns the value in `slot`, inserting an empty one if it is `None`.
    pub(super) fn get_or_insert(slot: &mut Option<Box<Self>>) -> &mut Self {
        slot.get_or_insert_with(|| RECYCLED.take().unwrap_or_default())
    }

    /// Keeps the storage for this thread's next request.
    pub(super) fn recycle(mut self: Box<Self>) {
        self.text.clear();
        self.params.clear();
        self.values.clear();
        self.mount_prefix_len = 0;
        RECYCLED.set(Some(self));
    }

    pub(super) fn add_param(&mut self, name: &str, value: &str) {
        let start = self.text.len();
        self.text.push_str(name);
        self.text.push_str(value);
        self.params
            .push([start, start + name.len(), self.text.len()]);
    }

    /// An inner router's parameter shadows an outer router's.
    pub(super) fn get_param(&self, param_name: &str) -> Option<&str> {
        let mut params = self.params.iter();
        let &[_, value, end] =
            params.rfind(|&&[name, value, _]| self.text[name..value] == *param_name)?;
        Some(&self.text[value..end])
    }
}
