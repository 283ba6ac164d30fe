//! The outgoing side of a tunnel: a protocol whose single call takes over the connection.

use std::task::Context;
use std::time::Duration;

use wf_comm::client::{CallId, ClientProtocol, ClientSession, Replies};
use wf_comm::{Activity, Endpoint, Error, Result, Target, Wire};
use wf_poller::Instant;

use crate::runtime::Upgraded;
use crate::runtime::upgrade::Tunnel;

/// How long a connection is kept if its call was cancelled.
const UNCLAIMED_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Connector;

pub(super) enum Session {
    Unclaimed { deadline: Instant },
    Claimed(CallId),
    Open(Box<Tunnel>),
}

impl ClientProtocol for Connector {
    type Request = Endpoint;
    type Response = Upgraded;
    type Session = Session;

    const NAME: &'static str = "tunnel";

    fn open(&self, _: Target<'_>) -> Session {
        let deadline = Instant::now() + UNCLAIMED_TIMEOUT;
        Session::Unclaimed { deadline }
    }

    fn target<'a>(&'a self, server: &'a Endpoint) -> Target<'a> {
        server.target()
    }
}

impl ClientSession for Session {
    type Request = Endpoint;
    type Response = Upgraded;

    fn available_capacity(&self) -> usize {
        usize::from(matches!(self, Self::Unclaimed { .. }))
    }

    fn start(&mut self, call: CallId, _: &mut Endpoint, _: &mut Wire) -> Result<()> {
        *self = Self::Claimed(call);
        Ok(())
    }

    fn advance(
        &mut self,
        wire: &mut Wire,
        replies: &mut Replies<Upgraded>,
        cx: &mut Context<'_>,
    ) -> Result<Activity> {
        match self {
            Self::Unclaimed { deadline } if *deadline <= wire.now() => Ok(Activity::Closed),
            // A server may send first, so its input stays unread until the call starts.
            Self::Unclaimed { deadline } => {
                wire.wake_at(*deadline);
                Ok(Activity::Paused)
            }
            Self::Claimed(call) => {
                let (session_end, caller_end) = Upgraded::pair();
                replies.complete(*call, Ok(caller_end));
                *self = Self::Open(Tunnel::new(session_end));
                self.advance(wire, replies, cx)
            }
            Self::Open(tunnel) => tunnel.transfer(wire, cx),
        }
    }

    fn on_error(&mut self, error: &Error) {
        if let Self::Open(tunnel) = self {
            tunnel.fail(error);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use wf_poller::{Runtime, block_on, spawn};

    use super::*;

    #[test]
    fn a_connection_whose_call_was_cancelled_is_kept_for_a_second() {
        let runtime = Runtime::builder().pollers(1).build().unwrap();
        let _entered = runtime.enter();
        runtime.pause();
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let client = wf_comm::Client::new(Connector, Default::default());
        let call = client.call(listener.local_addr().unwrap().to_string().parse().unwrap());
        let poll_once = async {
            let cx = &mut Context::from_waker(std::task::Waker::noop());
            std::pin::pin!(call).poll(cx).is_pending()
        };
        assert!(block_on(spawn(poll_once)).unwrap().unwrap());
        let (mut peer, _) = listener.accept().unwrap();
        for (milliseconds, open) in [(0, 1), (999, 1), (1, 0)] {
            runtime.advance(Duration::from_millis(milliseconds));
            (0..20).for_each(|_| block_on(spawn(async {})).unwrap().unwrap());
            assert_eq!(client.load().connections, open);
        }
        assert_eq!(peer.read(&mut [0]).unwrap(), 0);
    }
}
