//! A query that has not run yet, and the future that runs it.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use serde::de::DeserializeOwned;
use wf_comm::Result;
use wf_comm::client::{Call, LocalClient};

use super::checkout::Checkout;
use super::collector::RowCollector;
use super::protocol::Protocol;
use super::request::{Request, RequestKind, Response};
use crate::data::{Done, ResultSet};
use crate::runtime::error::ClientError;
use crate::runtime::rows::RowStream;

/// A query, which does nothing until it is awaited. That returns one [`ResultSet`]
/// for each statement or result of a procedure, or else the first error.
#[must_use = "a query does nothing unless awaited"]
pub struct Query<'a> {
    executor: Executor<'a>,
    request: Request,
}

pub(super) enum Executor<'a> {
    Pool(LocalClient<Protocol>),
    Pinned(&'a mut Checkout),
}

impl<'a> Query<'a> {
    #[inline]
    pub(super) fn new(executor: Executor<'a>, request: Request) -> Self {
        Self { executor, request }
    }

    /// Allows several statements, separated by `;`. It takes no parameters.
    pub fn multi(mut self) -> Self {
        self.request.allows_multi = true;
        self
    }

    /// Prepares the statement even if it has no parameters. Rows then use the binary protocol, in
    /// which a `FLOAT` keeps all its digits.
    pub fn prepared(mut self) -> Self {
        self.request.kind = RequestKind::Prepared;
        self
    }

    /// Marks the query as idempotent, so that it is retried even if it may have run.
    pub fn idempotent(mut self) -> Self {
        self.request.is_idempotent = true;
        self
    }

    /// Returns every row of the first result that has columns.
    #[inline]
    pub fn all<T: DeserializeOwned + Send + 'static>(mut self) -> Fetch<'a, Vec<T>> {
        self.request.collector_factory = Some(RowCollector::<T>::FACTORY);
        self.fetch(|response| match response {
            Response::Collected(collector, remaining) => {
                RowCollector::finish(collector, &remaining)
            }
            complete => Ok(complete.into_rows()?.decode()?),
        })
    }

    /// Returns the one row, and fails if there are more or none.
    #[inline]
    pub fn one<T: DeserializeOwned>(self) -> Fetch<'a, T> {
        self.fetch(|response| Ok(response.into_row()?.ok_or(ClientError::RowCount(0))?))
    }

    /// Returns the row if there is one, and fails if there are more.
    #[inline]
    pub fn optional<T: DeserializeOwned>(self) -> Fetch<'a, Option<T>> {
        self.fetch(Response::into_row)
    }

    /// Returns its OK packet. Over several statements, affected rows and warnings
    /// are summed, and the insert id is the last that is not zero.
    pub fn execute(self) -> Fetch<'a, Done> {
        self.fetch(|response| {
            let add_done = |sum: Done, next: &Done| Done {
                affected_rows: sum.affected_rows.saturating_add(next.affected_rows),
                warnings: sum.warnings.saturating_add(next.warnings),
                last_insert_id: if next.last_insert_id == 0 {
                    sum.last_insert_id
                } else {
                    next.last_insert_id
                },
                ..next.clone()
            };
            Ok(response
                .into_sets()?
                .iter()
                .filter_map(ResultSet::done)
                .fold(Done::default(), add_done))
        })
    }

    /// Returns the results as they arrive, with no limit on their size. The deadline
    /// covers the wait for the first part, and `stream_timeout` each later gap.
    pub fn stream(mut self) -> Fetch<'a, RowStream> {
        self.request.is_streamed = true;
        self.fetch(|response| match response {
            Response::Stream(rows) => Ok(*rows),
            other => other
                .into_sets()
                .map(|_| unreachable!("a streamed request returns a stream or an error")),
        })
    }

    #[inline]
    fn fetch<T>(self, convert: fn(Response) -> Result<T>) -> Fetch<'a, T> {
        let call = match self.executor {
            Executor::Pool(client) => PendingCall::Pool(client.call(self.request), client),
            Executor::Pinned(checkout) => {
                PendingCall::Pinned(Box::pin(checkout.call(self.request, false)))
            }
        };
        Fetch { call, convert }
    }
}

impl<'a> IntoFuture for Query<'a> {
    type Output = Result<Vec<ResultSet>>;
    type IntoFuture = Fetch<'a, Vec<ResultSet>>;

    fn into_future(self) -> Self::IntoFuture {
        self.fetch(Response::into_sets)
    }
}

/// The future of a [`Query`]. It is lazy and `Send`, and dropping it cancels the query.
#[doc(alias = "ResponseFuture")]
#[must_use = "a query does nothing unless awaited"]
pub struct Fetch<'a, T> {
    call: PendingCall<'a>,
    convert: fn(Response) -> Result<T>,
}

enum PendingCall<'a> {
    Pool(Call<Protocol>, LocalClient<Protocol>),
    Pinned(Pin<Box<dyn Future<Output = Result<Response>> + Send + 'a>>),
}

impl<T> Future for Fetch<'_, T> {
    type Output = Result<T>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let response = match &mut self.call {
            PendingCall::Pool(call, client) => loop {
                match ready!(Pin::new(&mut *call).poll(cx)) {
                    Ok(Response::NotSent(request)) => *call = client.call(*request),
                    response => break response,
                }
            },
            PendingCall::Pinned(call) => ready!(call.as_mut().poll(cx)),
        };
        Poll::Ready(response.and_then(self.convert))
    }
}

/// Omits the SQL and the parameters, which may be secret.
impl fmt::Debug for Query<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Query").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Fetch<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fetch").finish_non_exhaustive()
    }
}

/// Defines the methods that both a pool and a pinned connection build on `query`.
macro_rules! define_query_shorthands {
    ($this:ident, $receiver:ty, $lifetime:lifetime) => {
        define_query_shorthands!(@ $this, $receiver, $lifetime, one<T> -> T, optional<T> -> Option<T>, all<T: Send + 'static> -> Vec<T>, execute -> Done);
    };
    (@ $this:ident, $receiver:ty, $lifetime:lifetime, $($name:ident $(<$row:ident $(: $send:ident + $owned:lifetime)?>)? -> $output:ty),+) => {$(
        #[doc = concat!("Short for [`query`](Self::query) and [`Query::", stringify!($name), "`].")]
        #[inline]
        pub fn $name$(<$row: DeserializeOwned $(+ $send + $owned)?>)?($this: $receiver, sql: impl AsRef<[u8]>, params: impl Params) -> Fetch<$lifetime, $output> {
            $this.query(sql, params).$name()
        }
    )+};
}

pub(super) use define_query_shorthands;
