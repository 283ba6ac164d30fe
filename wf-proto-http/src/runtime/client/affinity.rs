//! Connection affinity for proxied requests.
//!
//! NTLM and Negotiate authenticate a connection. A request that uses them pins an upstream
//! connection, which then serves only the same downstream connection, and closes with it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use wf_comm::client::{Call, ClientProtocol, Pinned, RetryPolicy};
use wf_comm::{Client, CommError, Connection, Delivery, Endpoint, Error, ErrorKind, Result};
use wf_poller::raw::sync::Mutex;

use super::auth::authenticates_connection;
use super::prepared::PreparedRequest;
use super::protocol::Protocol;
use super::url::get_origin;
use crate::runtime::Response;

/// The maximum number of idle upstream connections that one downstream connection reserves.
const MAX_RESERVATIONS: usize = 8;

/// A pinned upstream connection.
struct Reservation {
    /// A clone of [`Protocol::affinity_token`], which identifies the proxy.
    token: Arc<()>,
    origin: Endpoint,
    connection: Pinned<Protocol>,
}

/// The idle reservations of one downstream connection, least recently used first.
#[derive(Default)]
struct Reservations(Mutex<Vec<Reservation>>);

impl Reservations {
    fn take(&self, token: &Arc<()>, request: &PreparedRequest) -> Option<Reservation> {
        let (mut idle, origin) = (self.0.lock(), get_origin(&request.url));
        let index = idle.iter().rposition(|reservation| {
            Arc::ptr_eq(&reservation.token, token) && reservation.origin.target() == origin
        })?;
        Some(idle.remove(index))
    }

    fn insert(&self, reservation: Reservation) {
        let mut idle = self.0.lock();
        let evicted = (idle.len() == MAX_RESERVATIONS).then(|| idle.remove(0));
        idle.push(reservation);
        // Closing the evicted connection locks its pool.
        drop(idle);
        drop(evicted);
    }
}

/// Holds a reservation while its response body streams, and makes it idle when dropped.
struct ReservationGuard {
    reservation: Option<Reservation>,
    owner: Arc<Reservations>,
}

impl Drop for ReservationGuard {
    fn drop(&mut self) {
        if let Some(reservation) = self.reservation.take() {
            self.owner.insert(reservation);
        }
    }
}

/// The future of [`forward`].
pub(crate) enum Forwarding {
    Pooled(Call<Protocol>),
    Reserved(Pin<Box<dyn Future<Output = Result<Response>> + Send>>),
}

impl Future for Forwarding {
    type Output = Result<Response>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<Response>> {
        match self.get_mut() {
            Self::Pooled(call) => Pin::new(call).poll(cx),
            Self::Reserved(future) => future.as_mut().poll(cx),
        }
    }
}

/// Sends `request`, which arrived on `downstream`, on a pooled or a reserved connection.
#[inline]
pub(crate) fn forward(
    client: &Client<Protocol>,
    request: PreparedRequest,
    downstream: &Connection,
) -> Forwarding {
    let has_reservations = Arc::strong_count(&client.protocol().affinity_token) > 1;
    if has_reservations || authenticates_connection(request.head.headers()) {
        return forward_with_affinity(client, request, downstream);
    }
    Forwarding::Pooled(client.call(Arc::new(request)))
}

#[cold]
fn forward_with_affinity(
    client: &Client<Protocol>,
    mut request: PreparedRequest,
    downstream: &Connection,
) -> Forwarding {
    let owner = downstream.context::<Reservations>();
    let existing = owner.take(&client.protocol().affinity_token, &request);
    if existing.is_none() && !authenticates_connection(request.head.headers()) {
        return Forwarding::Pooled(client.call(Arc::new(request)));
    }
    request.pinned = true;
    let (client, request) = (client.clone(), Arc::new(request));
    Forwarding::Reserved(Box::pin(async move {
        let (mut response, reservation) = call_reserved(&client, request, existing).await?;
        let guard = ReservationGuard {
            reservation: Some(reservation),
            owner,
        };
        // `inspect` drops the closure, and so `guard`, when the body ends or is dropped.
        response.body = response.body.inspect(move |_| {
            let _ = &guard;
        });
        Ok(response)
    }))
}

/// Sends `request` on the `existing` connection, or on a new one if that is absent or has closed.
async fn call_reserved(
    client: &Client<Protocol>,
    request: Arc<PreparedRequest>,
    existing: Option<Reservation>,
) -> Result<(Response, Reservation)> {
    if let Some(mut reservation) = existing {
        match reservation.connection.call(request.clone()).await {
            Ok(response) => return Ok((response, reservation)),
            Err(error) if is_retryable(client.protocol().retry_policy(&request), &error) => {}
            Err(error) => return Err(error),
        }
    }
    let mut reservation = Reservation {
        connection: client.pin(request.clone()).await?,
        token: client.protocol().affinity_token.clone(),
        origin: get_origin(&request.url).into(),
    };
    Ok((reservation.connection.call(request).await?, reservation))
}

fn is_retryable(policy: RetryPolicy, error: &Error) -> bool {
    let delivery = error.find::<CommError>().map(|details| details.delivery);
    error.kind() == ErrorKind::Io
        && (policy == RetryPolicy::Always
            || policy == RetryPolicy::IfNotSent && delivery == Some(Delivery::NotSent))
}
