//! The type-erased factory, task and value of one node.

use std::any::Any;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use wf_poller::Result;
use wf_poller::raw::catch_panic;

use super::run::Values;
use crate::Task;
use crate::run::Run;

pub(super) trait NodeTask {
    /// Creates the task from its inputs.
    fn create_task(self: Pin<&mut Self>, values: &mut Values<'_>) -> Result<CreateOutcome>;

    /// Polls the task, and stores its value if `keep_value`.
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>, keep_value: bool) -> Poll<Result<()>>;

    /// Drops the factory or the task.
    fn stop(self: Pin<&mut Self>);

    /// Returns the value, as an `Option` of its concrete type.
    fn value_mut(self: Pin<&mut Self>) -> &mut dyn Any;
}

pub(super) enum CreateOutcome {
    Task,
    /// The node's factory returned no task.
    Skipped,
    /// A required input has no value.
    MissingInput,
}

pin_project_lite::pin_project! {
    struct TypedNodeTask<F, T: IntoFuture, V> {
        factory: Option<F>,
        #[pin]
        run: Run<T>,
        value: Option<V>,
    }
}

/// `factory` returns `None` if an input is missing, and `Some(None)` to skip the node.
#[inline]
pub(super) fn new_node_task<T>(
    factory: impl FnOnce(&mut Values<'_>) -> Option<Option<T>> + Send,
) -> impl NodeTask + Send
where
    T: Task<IntoFuture: Send, Value: Send + 'static> + Send,
{
    TypedNodeTask {
        factory: Some(factory),
        run: Run::Done,
        value: None,
    }
}

impl<F, T: Task<Value = V>, V: 'static> NodeTask for TypedNodeTask<F, T, V>
where
    F: FnOnce(&mut Values<'_>) -> Option<Option<T>>,
{
    fn create_task(self: Pin<&mut Self>, values: &mut Values<'_>) -> Result<CreateOutcome> {
        let mut this = self.project();
        let factory = this.factory.take().expect("a node starts once");
        catch_panic(|| match factory(values) {
            Some(Some(task)) => {
                this.run.set(Run::new(task));
                CreateOutcome::Task
            }
            Some(None) => CreateOutcome::Skipped,
            None => CreateOutcome::MissingInput,
        })
    }

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>, keep_value: bool) -> Poll<Result<()>> {
        let this = self.project();
        let value = ready!(this.run.poll(cx))?;
        *this.value = keep_value.then_some(value);
        Poll::Ready(Ok(()))
    }

    fn stop(self: Pin<&mut Self>) {
        let this = self.project();
        this.run.stop();
        *this.factory = None;
    }

    fn value_mut(self: Pin<&mut Self>) -> &mut dyn Any {
        self.project().value
    }
}
