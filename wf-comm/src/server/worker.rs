//! The per-poller task that executes the accept loop's commands and propagates a shutdown.

use std::rc::Rc;

use wf_poller::raw::oneshot;
use wf_poller::yield_now;
use wf_sys::Socket;

use super::service::Service;
use super::shard::Shard;
use super::task::{TaskContext, spawn_connection};
use crate::Address;
use crate::stream::Receiver;

pub(super) enum Command {
    /// Serve an accepted connection from the given peer.
    Serve(Socket, Address),
    /// Close the longest-idle connection, and report whether there was one.
    EvictIdle(oneshot::Sender<bool>),
}

/// Executes `commands` until the listener closes. Then it wakes the connections of `shard` twice:
/// when the drain begins, and when they must abort.
pub(super) async fn run_worker<S: Service>(shard: Rc<Shard<S>>, mut commands: Receiver<Command>) {
    let context = TaskContext::new(shard.clone());
    while let Ok(Some(command)) = commands.next().await {
        match command {
            Command::Serve(socket, peer) => spawn_connection(&context, socket, peer),
            Command::EvictIdle(result) => {
                let evicted = shard.evict_idle();
                // The evicted task is ahead of this one in the run queue, and closes its socket.
                yield_now().await;
                result.send(evicted);
            }
        }
    }
    shard.begin_drain();
    // A strong reference would keep the shard's `WorkGuard` alive and block the shutdown.
    let (shared, weak_shard) = (shard.shared.clone(), Rc::downgrade(&shard));
    drop((context, shard));
    shared.terminating.wait().await;
    if let Some(shard) = weak_shard.upgrade() {
        shard.wake_connections();
    }
}
