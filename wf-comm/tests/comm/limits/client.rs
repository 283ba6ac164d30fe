//! The limit on a client's table of servers.

use std::task::Context;

use wf_comm::client::{CallId, ClientProtocol, ClientSession, Replies};
use wf_comm::{Activity, Client, Endpoint, Result, Target, Wire};

use crate::support::*;

/// A protocol whose request names a server, and completes once connected to it.
struct ConnectProtocol;

impl ClientProtocol for ConnectProtocol {
    type Request = Endpoint;
    type Response = ();
    type Session = ConnectSession;

    fn open(&self, _: Target<'_>) -> ConnectSession {
        ConnectSession(None)
    }

    fn target<'a>(&'a self, server: &'a Endpoint) -> Target<'a> {
        server.target()
    }
}

struct ConnectSession(Option<CallId>);

impl ClientSession for ConnectSession {
    type Request = Endpoint;
    type Response = ();

    fn available_capacity(&self) -> usize {
        usize::from(self.0.is_none())
    }

    fn start(&mut self, call: CallId, _: &mut Endpoint, _: &mut Wire) -> Result<()> {
        self.0 = Some(call);
        Ok(())
    }

    fn advance(
        &mut self,
        _: &mut Wire,
        replies: &mut Replies<()>,
        _: &mut Context<'_>,
    ) -> Result<Activity> {
        if let Some(call) = self.0.take() {
            replies.complete(call, Ok(()));
        }
        Ok(Activity::Idle)
    }
}

#[test]
fn exceeding_max_servers_closes_the_idle_connections() {
    let runtime = TestRuntime::paused(1);
    let client = Client::new(ConnectProtocol, client_settings!(max_servers: 3));
    let connect_to = |server: &MockServer| {
        wait(client.call(server.address().to_string().parse().unwrap())).unwrap();
        run_until_idle(&runtime);
    };
    let servers = [(); 3].map(|()| MockServer::bind());
    servers.iter().chain(&servers).for_each(connect_to);
    let mut connections = servers.each_ref().map(MockServer::accept);
    assert!(
        connections
            .iter()
            .all(|connection| !connection.is_readable())
    );
    assert_eq!(client.load().connections, 3);

    let extra_server = MockServer::bind();
    connect_to(&extra_server);
    connections.iter_mut().for_each(MockConnection::expect_eof);
    wait_until("one connection remains", || client.load().connections == 1);
    connect_to(&servers[0]);
    assert!(!servers[0].accept().is_readable() && !extra_server.accept().is_readable());
}
