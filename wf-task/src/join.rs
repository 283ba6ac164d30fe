//! Concurrent execution of a tuple of tasks of different types.
//!
//! The tuple is converted to an inline heterogeneous list, so no branch is boxed.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use wf_poller::Result;
use wf_poller::raw::WakeSet;

use crate::run::{Run, opaque_debug};
use crate::trace::Probe;
use crate::{FlowError, Task, timeout};

/// Runs a tuple of up to twelve tasks concurrently, and returns a tuple of their values. The first
/// failure cancels the other tasks.
///
/// ```
/// # use wf_task::*;
/// let (name, age) = parallel((async { Ok("Ada") }, async { Ok(36) })).wait()?;
/// assert_eq!((name, age), ("Ada", 36));
/// # Ok::<(), wf_poller::Error>(())
/// ```
#[doc(alias = "try_join")]
pub fn parallel<T: Tuple>(tasks: T) -> Join<T::List> {
    Join {
        list: Some(tasks.into_list()),
        wakes: WakeSet::default(),
        started: false,
        pending_count: T::List::LEN,
    }
}

pin_project_lite::pin_project! {
    /// The future of [`parallel`].
    #[must_use = "a task does nothing unless it is awaited or started"]
    pub struct Join<L> {
        #[pin]
        list: Option<L>,
        wakes: WakeSet,
        started: bool,
        pending_count: usize,
    }
}
opaque_debug!(Join[L][L], ListNode[T: Task, Rest][T, Rest]);

impl<L: List<Values: Flatten>> Future for Join<L> {
    type Output = Result<<L::Values as Flatten>::Tuple>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let mut list = this
            .list
            .as_mut()
            .as_pin_mut()
            .expect("polled after completion");
        let (is_first_poll, expired) =
            (!std::mem::replace(this.started, true), timeout::last_poll());
        let mut forced_indices = 0..if is_first_poll || expired.is_some() {
            L::LEN
        } else {
            0
        };
        this.wakes.begin_poll(cx.waker());
        let result = loop {
            if *this.pending_count == 0 {
                break Ok(list.take().flatten());
            }
            let Some(index) = forced_indices.next().or_else(|| this.wakes.pop_woken()) else {
                return Poll::Pending;
            };
            let probe = is_first_poll.then(|| Probe::open_numbered("branch", index));
            match this
                .wakes
                .with_waker(index, |cx| list.as_mut().poll(index, probe, cx))
            {
                Poll::Ready(Ok(())) => *this.pending_count -= 1,
                Poll::Ready(Err(cause)) => break Err(FlowError::Branch { index, cause }.into()),
                Poll::Pending => {}
            }
        };
        this.list.set(None);
        Poll::Ready(result)
    }
}

/// A tuple of tasks.
pub trait Tuple {
    #[doc(hidden)]
    type List: List;

    #[doc(hidden)]
    fn into_list(self) -> Self::List;
}

pub trait List {
    const LEN: usize;
    type Values;

    /// Polls the branch at `index`, which returns `Ready` only once. `probe` is supplied on its
    /// first poll.
    fn poll(
        self: Pin<&mut Self>,
        index: usize,
        probe: Option<Probe>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<()>>;

    fn take(self: Pin<&mut Self>) -> Self::Values;
}

pub trait Flatten {
    type Tuple;

    fn flatten(self) -> Self::Tuple;
}

pin_project_lite::pin_project! {
    pub struct ListNode<T: Task, Rest> {
        #[pin]
        run: Run<T>,
        probe: Probe,
        value: Option<T::Value>,
        #[pin]
        rest: Rest,
    }
}

impl List for () {
    const LEN: usize = 0;
    type Values = ();

    fn poll(
        self: Pin<&mut Self>,
        _: usize,
        _: Option<Probe>,
        _: &mut Context<'_>,
    ) -> Poll<Result<()>> {
        Poll::Pending
    }

    fn take(self: Pin<&mut Self>) {}
}

impl<T: Task, Rest: List> List for ListNode<T, Rest> {
    const LEN: usize = Rest::LEN + 1;
    type Values = (T::Value, Rest::Values);

    #[inline]
    fn poll(
        self: Pin<&mut Self>,
        index: usize,
        probe: Option<Probe>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<()>> {
        let this = self.project();
        if index > 0 {
            return this.rest.poll(index - 1, probe, cx);
        }
        if this.value.is_some() {
            return Poll::Pending;
        }
        if let Some(probe) = probe {
            *this.probe = probe;
        }
        let poll = || timeout::fail_if_expired(this.run.poll(cx), timeout::last_poll());
        *this.value = Some(ready!(this.probe.poll(poll))?);
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn take(self: Pin<&mut Self>) -> Self::Values {
        let this = self.project();
        (
            this.value.take().expect("every branch has completed"),
            this.rest.take(),
        )
    }
}

macro_rules! nest {
    () => { () };
    ($head:ident $($tail:ident)*) => { ($head, nest!($($tail)*)) };
}

macro_rules! list {
    () => { () };
    ($head:ident $($tail:ident)*) => { ListNode<$head, list!($($tail)*)> };
}

macro_rules! list_value {
    () => { () };
    ($head:ident $($tail:ident)*) => {
        ListNode { run: Run::new($head), probe: Probe::OFF, value: None, rest: list_value!($($tail)*) }
    };
}

macro_rules! tuple {
    ($($name:ident)+) => {
        #[allow(non_snake_case)]
        impl<$($name: Task),+> Tuple for ($($name,)+) {
            type List = list!($($name)+);

            #[inline]
            fn into_list(self) -> Self::List {
                let ($($name,)+) = self;
                list_value!($($name)+)
            }
        }

        #[allow(non_snake_case)]
        impl<$($name),+> Flatten for nest!($($name)+) {
            type Tuple = ($($name,)+);

            #[inline]
            fn flatten(self) -> Self::Tuple {
                let nest!($($name)+) = self;
                ($($name,)+)
            }
        }
    };
}

/// Invokes a macro with the type parameters of each tuple arity from 1 to 12.
macro_rules! for_tuples {
    ($callback:ident) => { for_tuples!($callback: A B C D E F G H I J K L); };
    ($callback:ident:) => {};
    ($callback:ident: $head:ident $($tail:ident)*) => {
        $callback!($head $($tail)*);
        for_tuples!($callback: $($tail)*);
    };
}
pub(crate) use for_tuples;

for_tuples!(tuple);
