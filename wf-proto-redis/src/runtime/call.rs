//! The future of a command.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use wf_comm::Result;
use wf_comm::names::Pending;

use super::protocol::Protocol;
use crate::{FromValue, Value};

/// A command, a pipeline or a transaction whose reply is converted to `T`.
///
/// It does nothing until polled, borrows nothing, works on any thread or executor, and cancels the
/// call when dropped. An error reply fails it with a [`ServerError`](crate::ServerError).
#[must_use = "a call does nothing unless awaited"]
pub struct Call<T>(Path, PhantomData<fn() -> T>);

enum Path {
    Direct(wf_comm::client::Call<Protocol>),
    Routed(Pending<Value>),
}

impl<T> Call<T> {
    #[inline]
    pub(super) fn direct(call: wf_comm::client::Call<Protocol>) -> Self {
        Self(Path::Direct(call), PhantomData)
    }

    pub(super) fn routed(work: impl Future<Output = Result<Value>> + Send + 'static) -> Self {
        Self(Path::Routed(Box::pin(work)), PhantomData)
    }
}

impl<T: FromValue> Future for Call<T> {
    type Output = Result<T>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let reply = ready!(match &mut self.get_mut().0 {
            Path::Direct(call) => Pin::new(call).poll(cx),
            Path::Routed(work) => work.as_mut().poll(cx),
        });
        Poll::Ready(reply.and_then(convert_reply))
    }
}

#[inline]
pub(super) fn convert_reply<T: FromValue>(reply: Value) -> Result<T> {
    match reply {
        Value::Error(error) => Err(error.into()),
        reply => Ok(reply.to()?),
    }
}

impl<T> fmt::Debug for Call<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").finish_non_exhaustive()
    }
}
