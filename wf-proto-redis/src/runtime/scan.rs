//! SCAN, HSCAN, SSCAN and ZSCAN, as streams that hold one page at a time.
//!
//! A cursor is valid only for the server process that returned it, so a scan uses one pinned
//! connection per server and fails if that closes.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use wf_comm::Result;
use wf_comm::names::Pending;

use super::batch::Shape;
use super::call::convert_reply;
use super::connection::Connection;
use super::error::ClientError;
use super::node_call::NodeRef;
use super::router::Router;
use super::slot_map::Node;
use crate::{Arg, Blob, Command, FromValue, Value};

/// The COUNT hint of each page.
const PAGE_SIZE: usize = 256;
/// The cursor that starts and ends a scan.
const INITIAL_CURSOR: &str = "0";

/// The items of a scan. An item that exists throughout the scan is returned at least once, and
/// may be returned twice. The scan ends after an error.
#[must_use = "a scan does nothing unless it is read"]
pub struct Scan<T> {
    page: std::vec::IntoIter<T>,
    next_page: Option<Pending<(Value, Option<Scanner>)>>,
}

struct Scanner {
    router: Arc<Router>,
    /// The command name and the arguments before the cursor.
    prefix: Command,
    /// MATCH and the pattern.
    pattern: Command,
    /// The connection and cursor of the server being scanned.
    position: Option<(Connection, Blob)>,
    /// The primaries not yet scanned, once they are known.
    remaining_nodes: Option<Vec<Arc<Node>>>,
}

impl Scanner {
    fn build_command(&self, cursor: impl Arg) -> Command {
        self.prefix
            .clone()
            .arg(cursor)
            .args(self.pattern.argv())
            .arg(("COUNT", PAGE_SIZE))
    }

    /// Returns the next page, and `self` unless that was the last.
    async fn fetch_page(mut self) -> Result<(Value, Option<Self>)> {
        let (connection, (cursor, page)): (_, (Blob, Value)) = match self.position.take() {
            Some((mut connection, cursor)) => {
                let reply = connection.call(self.build_command(cursor)).await?;
                (connection, reply)
            }
            None if self.prefix.argv().len() == 1 => {
                let mut connection = self.connect_to_next_server().await?;
                let reply = connection.call(self.build_command(INITIAL_CURSOR)).await?;
                (connection, reply)
            }
            None => {
                // Most keys fit in one page, which needs no pinned connection.
                let command = self.build_command(INITIAL_CURSOR);
                let reply = self
                    .router
                    .execute(vec![command.clone()], Shape::Single)
                    .await?;
                let (cursor, page): (Blob, Value) = convert_reply(reply)?;
                if cursor == INITIAL_CURSOR {
                    return Ok((page, None));
                }
                Connection::open_with(self.router.clone(), command).await?
            }
        };
        if cursor != INITIAL_CURSOR {
            self.position = Some((connection, cursor));
        } else if self.remaining_nodes.as_ref().is_none_or(Vec::is_empty) {
            return Ok((page, None));
        }
        Ok((page, Some(self)))
    }

    async fn connect_to_next_server(&mut self) -> Result<Connection> {
        let backend = &self.router.backend;
        if backend.discover_sharding().await? {
            return Err(ClientError::ScanOfShards.into());
        }
        let Some(topology) = backend.cluster() else {
            return Connection::open(self.router.clone(), Blob::default()).await;
        };
        if self.remaining_nodes.is_none() {
            self.remaining_nodes = Some(topology.fetch_map().await?.list_primaries());
        }
        let node = self.remaining_nodes.as_mut().and_then(Vec::pop);
        let node = &node.ok_or(ClientError::UnservedSlot(0))?;
        let pinned = NodeRef { topology, node }.pin(&backend.pool).await?;
        Ok(Connection::new(
            self.router.clone(),
            pinned,
            Blob::default(),
        ))
    }
}

impl<T: FromValue> Scan<T> {
    /// `prefix` is the command up to its cursor.
    pub(super) fn new(router: Arc<Router>, prefix: Command, pattern: impl Arg) -> Self {
        let scanner = Scanner {
            router,
            prefix,
            pattern: Command::new("MATCH").arg(pattern),
            position: None,
            remaining_nodes: None,
        };
        Self {
            page: Vec::new().into_iter(),
            next_page: Some(Box::pin(scanner.fetch_page())),
        }
    }

    /// Returns the next item, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<T>> {
        poll_fn(|cx| self.poll_item(cx)).await
    }

    /// Returns all remaining items.
    pub async fn collect(mut self) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while let Some(item) = self.next().await? {
            items.push(item);
        }
        Ok(items)
    }

    fn poll_item(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<T>>> {
        while let (0, Some(next_page)) = (self.page.len(), &mut self.next_page) {
            let result = ready!(next_page.as_mut().poll(cx));
            self.next_page = None;
            let (page, scanner) = result?;
            self.page = page.to::<Vec<T>>()?.into_iter();
            self.next_page = scanner.map(|scanner| Box::pin(scanner.fetch_page()) as _);
        }
        Poll::Ready(Ok(self.page.next()))
    }
}

impl<T> Unpin for Scan<T> {}

impl<T: FromValue> futures_core::Stream for Scan<T> {
    type Item = Result<T>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        self.get_mut().poll_item(cx).map(Result::transpose)
    }
}

impl<T> fmt::Debug for Scan<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scan").finish_non_exhaustive()
    }
}
