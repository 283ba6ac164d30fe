//! Concurrent execution of any number of branches, and the ways to collect their results.

use std::future::poll_fn;
use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use wf_poller::Result;

use crate::branches::Branches;
use crate::run::opaque_debug;
use crate::spread::{self, Spread};
use crate::{FlowError, Task, timeout};

/// Runs tasks of one type concurrently, and returns their values in order.
///
/// The first failure cancels the other tasks; [`collect_all`](Self::collect_all),
/// [`first`](Self::first) and [`race`](Self::race) collect results differently. For tasks of
/// different types, see [`parallel`](crate::parallel) and [`Task::boxed`].
///
/// ```
/// # use wf_task::*;
/// let squares = Parallel::new((1..=4).map(|n| async move { Ok(n * n) }));
/// assert_eq!(squares.limit(2).wait()?, [1, 4, 9, 16]);
/// # Ok::<(), wf_poller::Error>(())
/// ```
#[must_use = "a task does nothing unless it is awaited or started"]
pub struct Parallel<T: Task> {
    tasks: Vec<T>,
    limit: usize,
    spread: Option<StartSpread<T, T::Value>>,
}

type StartSpread<T, V> = fn(Vec<T>, usize) -> Box<dyn Spread<V>>;

impl<T: Task> Parallel<T> {
    /// Creates a parallel with one branch for each of `tasks`.
    pub fn new(tasks: impl IntoIterator<Item = T>) -> Self {
        Self {
            tasks: tasks.into_iter().collect(),
            limit: usize::MAX,
            spread: None,
        }
    }

    /// Adds a branch.
    pub fn push(&mut self, task: T) {
        self.tasks.push(task);
    }

    /// Limits concurrency to `limit` branches, at least 1. Branches start in order.
    pub fn limit(mut self, limit: usize) -> Self {
        self.limit = limit.max(1);
        self
    }

    /// Distributes the branches round-robin across the runtime's pollers, instead of running them
    /// on the awaiting thread. They inherit the trace, and the deadline minus up to 1 ms, which
    /// lets a branch's own timeout error arrive before the deadline.
    #[doc(alias = "across_pollers")]
    pub fn spread(mut self) -> Self
    where
        T: Task<IntoFuture: Send, Value: Send> + Send + 'static,
    {
        self.spread = Some(spread::start);
        self
    }

    /// Runs every branch to completion, and returns all results in order.
    ///
    /// At the deadline it returns the completed results, with a timeout error for each other
    /// branch. The outer result is always `Ok`.
    pub fn collect_all(self) -> impl Future<Output = Result<Vec<Result<T::Value>>>> {
        let mut results = OrderedValues::new(self.tasks.len());
        let mut branches = self.into_branches();
        let all = poll_fn(move |cx| {
            let _ = ready!(branches.poll(cx, |index, result| {
                results.insert(index, result);
                Continue::<()>(())
            }));
            Poll::Ready(Ok(results.take()))
        });
        timeout::enforce_deadline(all)
    }

    /// Returns the first `count` successful values, each with its branch index, and cancels the
    /// other branches. It fails as soon as too few branches remain.
    pub fn first(self, count: usize) -> impl Future<Output = Result<Vec<(usize, T::Value)>>> {
        let branch_count = self.tasks.len();
        let (mut values, mut failure_count) = (Vec::new(), 0);
        let mut branches = self.into_branches();
        poll_fn(move |cx| {
            check_branch_count(count, branch_count)?;
            if count > 0 {
                let flow = ready!(branches.poll(cx, |index, result| {
                    match result {
                        Ok(value) => values.push((index, value)),
                        Err(_) if failure_count < branch_count - count => failure_count += 1,
                        Err(cause) => return Break(Err(FlowError::Branch { index, cause })),
                    }
                    if values.len() == count {
                        Break(Ok(()))
                    } else {
                        Continue(())
                    }
                }));
                flow.break_value().transpose()?;
            }
            Poll::Ready(Ok(std::mem::take(&mut values)))
        })
    }

    /// Returns the result of the first branch to complete, even a failure, and cancels the others.
    /// For the first success, use [`first`](Self::first).
    pub fn race(self) -> impl Future<Output = Result<T::Value>> {
        let branch_count = self.tasks.len();
        let mut branches = self.into_branches();
        poll_fn(move |cx| {
            check_branch_count(1, branch_count)?;
            let (index, result) = ready!(branches.poll(cx, |index, result| Break((index, result))))
                .break_value()
                .expect("polled after completion");
            Poll::Ready(result.map_err(|cause| FlowError::Branch { index, cause }.into()))
        })
    }

    fn into_branches(self) -> RunningBranches<T> {
        match self.spread {
            None => RunningBranches::Local(Branches::new("branch", self.tasks, self.limit)),
            Some(start) => RunningBranches::Spread(Some(start(self.tasks, self.limit))),
        }
    }
}

enum RunningBranches<T: Task> {
    Local(Branches<T>),
    Spread(Option<Box<dyn Spread<T::Value>>>),
}

impl<T: Task> RunningBranches<T> {
    /// See [`Branches::poll`].
    #[inline]
    fn poll<B>(
        &mut self,
        cx: &Context<'_>,
        mut on_result: impl FnMut(usize, Result<T::Value>) -> ControlFlow<B>,
    ) -> Poll<ControlFlow<B>> {
        let spread = match self {
            Self::Local(branches) => return branches.poll(cx, on_result),
            Self::Spread(spread) => spread,
        };
        let mut flow = Continue(());
        if let Some(branches) = spread {
            let _ = ready!(branches.poll(cx, &mut |index, result| {
                on_result(index, result).map_break(|value| flow = Break(value))
            }));
        }
        *spread = None;
        Poll::Ready(flow)
    }
}

fn check_branch_count(requested_count: usize, branch_count: usize) -> Result<(), FlowError> {
    let error = || FlowError::TooFewBranches {
        requested_count,
        branch_count,
    };
    (requested_count <= branch_count)
        .then_some(())
        .ok_or_else(error)
}

impl<T: Task> Default for Parallel<T> {
    fn default() -> Self {
        Self::new([])
    }
}

impl<T: Task> FromIterator<T> for Parallel<T> {
    fn from_iter<I: IntoIterator<Item = T>>(tasks: I) -> Self {
        Self::new(tasks)
    }
}

impl<T: Task> IntoFuture for Parallel<T> {
    type Output = Result<Vec<T::Value>>;
    type IntoFuture = ParallelRun<T>;

    fn into_future(self) -> Self::IntoFuture {
        ParallelRun {
            values: OrderedValues::new(self.tasks.len()),
            branches: self.into_branches(),
        }
    }
}

/// The future of a [`Parallel`].
#[must_use = "a task does nothing unless it is awaited or started"]
pub struct ParallelRun<T: Task> {
    branches: RunningBranches<T>,
    values: OrderedValues<T::Value>,
}
opaque_debug!(Parallel[T: Task][T], ParallelRun[T: Task][T]);

impl<T: Task> Unpin for ParallelRun<T> {}

impl<T: Task> Future for ParallelRun<T> {
    type Output = Result<Vec<T::Value>>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { branches, values } = self.get_mut();
        let flow = ready!(branches.poll(cx, |index, result| match result {
            Ok(value) => {
                values.insert(index, value);
                Continue(())
            }
            Err(cause) => Break(FlowError::Branch { index, cause }),
        }));
        Poll::Ready(
            flow.break_value()
                .map_or_else(|| Ok(values.take()), |error| Err(error.into())),
        )
    }
}

/// A buffer that orders values by branch index.
struct OrderedValues<V>(Vec<Option<V>>);

impl<V> OrderedValues<V> {
    fn new(count: usize) -> Self {
        Self(std::iter::repeat_with(|| None).take(count).collect())
    }

    #[inline]
    fn insert(&mut self, index: usize, value: V) {
        self.0[index] = Some(value);
    }

    fn take(&mut self) -> Vec<V> {
        let values = std::mem::take(&mut self.0).into_iter();
        values
            .map(|value| value.expect("every branch has completed"))
            .collect()
    }
}
