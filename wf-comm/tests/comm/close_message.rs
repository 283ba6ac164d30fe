//! A client session's `on_connected` callback and its close message.

use std::io::Read;
use std::net::TcpListener;
use std::task::Context;
use std::time::Duration;

use wf_comm::client::{CallId, ClientProtocol, ClientSession, Replies};
use wf_comm::{Activity, Address, Client, ClientSettings, Endpoint, Result, Target, Wire};

struct QuitProtocol(Endpoint);

struct Session(String);

impl ClientProtocol for QuitProtocol {
    type Request = ();
    type Response = ();
    type Session = Session;

    fn open(&self, _: Target<'_>) -> Session {
        Session(String::new())
    }

    fn target(&self, (): &()) -> Target<'_> {
        self.0.target()
    }
}

impl ClientSession for Session {
    type Request = ();
    type Response = ();

    fn on_connected(&mut self, address: &Address) {
        self.0 = format!("bye {address}");
    }

    fn available_capacity(&self) -> usize {
        1
    }

    fn start(&mut self, _: CallId, (): &mut (), _: &mut Wire) -> Result<()> {
        unreachable!("the test makes no call")
    }

    fn advance(
        &mut self,
        _: &mut Wire,
        _: &mut Replies<()>,
        _: &mut Context<'_>,
    ) -> Result<Activity> {
        Ok(Activity::Idle)
    }

    fn goodbye(&mut self, wire: &mut Wire) {
        wire.output.write(self.0.as_bytes());
    }
}

#[test]
fn an_idle_connection_sends_its_close_message_to_the_connected_address() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let client = Client::new(
        QuitProtocol(address.parse().unwrap()),
        ClientSettings::default(),
    );
    let pinned = wf_poller::block_on(client.pin(())).unwrap().unwrap();
    pinned.release();
    drop(client);

    let (mut peer, mut received) = (listener.accept().unwrap().0, String::new());
    peer.set_read_timeout(Some(Duration::from_secs(30)))
        .unwrap();
    peer.read_to_string(&mut received).unwrap();
    assert_eq!(received, format!("bye {address}"));
}
