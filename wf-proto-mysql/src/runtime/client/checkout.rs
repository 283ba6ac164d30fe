//! The checkout of a pinned connection.
//!
//! The connection returns to the pool only through a final request, after which its session cleans
//! itself. Any other end closes it.

use wf_comm::client::Pinned;
use wf_comm::{Fault, Result};
use wf_poller::{Handle, deadline};

use super::protocol::Protocol;
use super::request::{CloseError, Request, RequestKind, Response, Scope, TransactionRole};

#[derive(Debug)]
pub(super) struct Checkout {
    /// `None` once it is back in the pool.
    pinned: Option<Pinned<Protocol>>,
    runtime: Handle,
    close_error: CloseError,
    /// The role of the requests that it sends.
    pub(super) role: TransactionRole,
}

impl Checkout {
    /// Pins a connection of `client` whose session holds nothing of an earlier checkout.
    pub(super) async fn acquire(client: wf_comm::Client<Protocol>) -> Result<Self> {
        loop {
            let mut checkout = Self {
                pinned: Some(client.pin(Request::new(RequestKind::Empty)).await?),
                runtime: client.protocol().0.runtime.clone(),
                close_error: CloseError::default(),
                role: TransactionRole::None,
            };
            match checkout
                .call(Request::new(RequestKind::Empty), false)
                .await?
            {
                Response::NotSent(_) => checkout.pinned = None,
                _ => return Ok(checkout),
            }
        }
    }

    pub(super) async fn call(
        &mut self,
        mut request: Request,
        ends_checkout: bool,
    ) -> Result<Response> {
        request.scope = self.build_scope(ends_checkout);
        let pinned = self
            .pinned
            .as_mut()
            .expect("only the final request releases the connection");
        // If the server closed the idle connection with an error, that error is the cause.
        pinned
            .call(request)
            .await
            .map_err(|error| match self.close_error.get() {
                Some(close_error) if error.find() == Some(&Fault::ClosedLocally) => {
                    close_error.clone()
                }
                _ => error,
            })
    }

    /// Runs `sql` as the final request.
    pub(super) async fn finish(&mut self, sql: &str) -> Result<()> {
        let response = self
            .call(Request::from_sql(sql.as_bytes(), &()), true)
            .await?;
        if let Some(pinned) = self.pinned.take() {
            pinned.release();
        }
        response.into_sets().map(drop)
    }

    fn build_scope(&self, ends_checkout: bool) -> Scope {
        Scope::Pinned {
            close_error: self.close_error.clone(),
            role: self.role,
            ends_checkout,
        }
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        let Some(mut pinned) = self.pinned.take() else {
            return;
        };
        let mut request = match std::mem::replace(&mut self.role, TransactionRole::None) {
            TransactionRole::None => Request::new(RequestKind::Empty),
            _ => Request::from_sql(b"ROLLBACK", &()),
        };
        request.scope = self.build_scope(true);
        let release = async move {
            if pinned
                .call(request)
                .await
                .and_then(Response::into_sets)
                .is_ok()
            {
                pinned.release();
            }
        };
        deadline::scope(None, || self.runtime.spawn(release)).detach();
    }
}
