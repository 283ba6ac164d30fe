//! Resolves a pool's target and connects a socket to it.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::net::{IpAddr, SocketAddr};
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use wf_poller::raw::{AsyncFd, Ready, timeout_at};
use wf_poller::{Instant, Sleep, sleep};
use wf_sys::Socket;

use crate::client::pool::Pool;
use crate::client::protocol::ClientProtocol;
use crate::names::Outcome;
use crate::{Address, CommError, Error, Fault, Phase, Result, Transport};

/// The delay between connects to consecutive addresses (RFC 8305, section 5).
const CONNECTION_ATTEMPT_DELAY: Duration = Duration::from_millis(250);

/// Connects to the target of `pool`, and calls `on_phase` at the start of each phase.
pub(super) async fn connect<P: ClientProtocol>(
    pool: &Pool<P>,
    mut on_phase: impl FnMut(Phase),
) -> Result<(AsyncFd<Socket>, Address), CommError> {
    let target = pool.key.endpoint.target();
    let timeout = pool.settings.connect_timeout;
    let create_timeout_error = || Error::from(Fault::timed_out("connect_timeout", timeout));
    if target.tls {
        let prepared = pool.settings.tls.prepare().await;
        prepared.map_err(|error| pool.create_error(Phase::Tls, None, error))?;
    }
    let hop = target.first_hop();
    let addresses = if hop.transport == Transport::Unix {
        [Address::Unix(hop.host.into())].into()
    } else if hop.port == 0 {
        // Only the name of an upstream may omit the port, and routing would have replaced it.
        let text = hop.host.to_owned();
        return Err(pool.create_error(Phase::Resolve, None, Fault::BadAddress { text }));
    } else if let Ok(ip) = hop.host.parse::<IpAddr>() {
        [Address::Ip((ip, hop.port).into())].into()
    } else {
        on_phase(Phase::Resolve);
        let lookup = pool.settings.name_service().resolve(hop.host, hop.port);
        let addresses = timeout_at(Instant::now() + timeout, lookup)
            .await
            .unwrap_or_else(|| Err(create_timeout_error()))
            .map_err(|error| pool.create_error(Phase::Resolve, None, error))?;
        interleave_families(addresses)
    };
    on_phase(Phase::Connect);
    let mut race = HappyEyeballs {
        pool,
        has_multiple_addresses: addresses.len() > 1,
        untried: addresses,
        pending: Vec::new(),
        next_attempt_timer: sleep(Duration::ZERO),
        last_error: pool.create_error(Phase::Resolve, None, Fault::NoAddress),
    };
    let result = timeout_at(Instant::now() + timeout, pin!(poll_fn(|cx| race.poll(cx)))).await;
    // These connects started before the successful one, or timed out.
    for (_, address) in &race.pending {
        race.report_outcome(address, Outcome::Failure);
    }
    result.unwrap_or_else(|| {
        let first_address = race.pending.first().map(|(_, address)| address);
        Err(pool.create_error(Phase::Connect, first_address, create_timeout_error()))
    })
}

/// Alternates the address families, starting with that of the first (RFC 8305, section 4).
fn interleave_families(addresses: Vec<SocketAddr>) -> VecDeque<Address> {
    let first_is_v6 = addresses.first().is_some_and(SocketAddr::is_ipv6);
    let is_preferred = |address: &SocketAddr| address.is_ipv6() == first_is_v6;
    let (preferred, other): (Vec<_>, Vec<_>) = addresses.into_iter().partition(is_preferred);
    let indices = 0..preferred.len().max(other.len());
    let pairs = indices.flat_map(|index| [preferred.get(index), other.get(index)]);
    pairs.flatten().copied().map(Address::Ip).collect()
}

/// Starts a connect to each address in order, and keeps the earlier ones running.
struct HappyEyeballs<'a, P: ClientProtocol> {
    pool: &'a Pool<P>,
    /// Outcomes are reported to the name service only if it has addresses to order.
    has_multiple_addresses: bool,
    untried: VecDeque<Address>,
    pending: Vec<(AsyncFd<Socket>, Address)>,
    next_attempt_timer: Sleep,
    last_error: CommError,
}

impl<P: ClientProtocol> HappyEyeballs<'_, P> {
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(AsyncFd<Socket>, Address), CommError>> {
        loop {
            let is_finished = |(socket, _): &(AsyncFd<Socket>, _)| {
                socket.track_readiness(cx).intersects(Ready::WRITE)
            };
            if let Some(index) = self.pending.iter().position(is_finished) {
                let (socket, address) = self.pending.remove(index);
                match socket.get_ref().take_error() {
                    Ok(()) => {
                        self.pending.truncate(index);
                        self.report_outcome(&address, Outcome::Success);
                        return Poll::Ready(Ok((socket, address)));
                    }
                    Err(errno) => self.on_failure(&address, errno.into()),
                }
            } else if self.untried.is_empty() && self.pending.is_empty() {
                return Poll::Ready(Err(self.last_error.clone()));
            } else if !self.pending.is_empty()
                && Pin::new(&mut self.next_attempt_timer).poll(cx).is_pending()
            {
                return Poll::Pending;
            } else if let Some(address) = self.untried.pop_front() {
                self.next_attempt_timer = sleep(CONNECTION_ATTEMPT_DELAY);
                match self.start_connect(&address) {
                    Ok(socket) => self.pending.push((socket, address)),
                    Err(error) => self.on_failure(&address, error),
                }
            } else {
                return Poll::Pending;
            }
        }
    }

    fn start_connect(&self, address: &Address) -> Result<AsyncFd<Socket>> {
        let transport = self.pool.key.endpoint.target().first_hop().transport;
        let socket = AsyncFd::new(Socket::connect(address, transport.into())?)?;
        // UDP and Unix sockets are connected when `connect` returns.
        if transport == Transport::Tcp {
            socket.clear_write_ready()?;
        }
        Ok(socket)
    }

    fn on_failure(&mut self, address: &Address, error: Error) {
        self.report_outcome(address, Outcome::Failure);
        self.last_error = self.pool.create_error(Phase::Connect, Some(address), error);
        self.next_attempt_timer = sleep(Duration::ZERO);
    }

    fn report_outcome(&self, address: &Address, outcome: Outcome) {
        if let Some(address) = address.ip().filter(|_| self.has_multiple_addresses) {
            let name_service = self.pool.settings.name_service();
            name_service.report_outcome(address, outcome);
        }
    }
}
