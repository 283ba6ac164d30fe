//! A protocol's or a name service's own code cannot deadlock a pool or complete the wrong call.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::task::Context;

use wf_comm::client::{CallId, ClientProtocol, ClientSession, Replies};
use wf_comm::names::{Member, NameService, Outcome, Pending, Query, Route, Routing};
use wf_comm::{Activity, ClientSettings, Endpoint, Result, Target, Wire, framed};

use crate::support::*;

/// Routes every call to one member.
#[derive(Debug)]
struct SingleMember(Arc<ReentrantMember>);

/// A member whose settings override uses the client that is creating its pool.
#[derive(Debug)]
struct ReentrantMember {
    endpoint: Endpoint,
    client: OnceLock<framed::Client<TestCodec>>,
}

impl Member for ReentrantMember {
    fn resolve_target<'a>(&'a self, _: Target<'a>) -> Target<'a> {
        self.endpoint.target()
    }

    fn apply_overrides(&self, _: &mut ClientSettings) {
        assert_eq!(self.client.get().unwrap().load().connections, 0);
    }

    fn report(&self, _: u64, _: Outcome) {}
}

impl NameService for SingleMember {
    fn route(&self, _: &Query<'_>) -> Routing {
        Routing::Ready(Ok(Route::new(self.0.clone(), 0, false)))
    }

    fn resolve(&self, host: &str, _: u16) -> Pending<Vec<SocketAddr>> {
        unreachable!("{host} is an IP address")
    }
}

#[test]
fn a_settings_override_runs_outside_the_pool_locks() {
    let _runtime = TestRuntime::new(1);
    let (server, _) = start_echo_server(TestCodec::PLAIN, server_settings!());
    let member = Arc::new(ReentrantMember {
        endpoint: server.address().to_string().parse().unwrap(),
        client: OnceLock::new(),
    });
    let settings = client_settings!(names: Some(Arc::new(SingleMember(member.clone()))));
    let client = create_client(TestCodec::PLAIN, "group:1", settings);
    member.client.set(client.clone()).unwrap();
    let caller = std::thread::spawn(move || call_with_text(&client, "ping"));
    wait_until("the call returns", || caller.is_finished());
    assert_eq!(caller.join().unwrap(), "ping");
}

/// A faulty protocol whose session completes every call with the id of its first call.
struct RepeatsFirstId(Endpoint);

#[derive(Default)]
struct RepeatsFirstIdSession {
    first_call: Option<CallId>,
    has_pending_call: bool,
}

impl ClientProtocol for RepeatsFirstId {
    type Request = ();
    type Response = &'static str;
    type Session = RepeatsFirstIdSession;

    fn open(&self, _: Target<'_>) -> Self::Session {
        RepeatsFirstIdSession::default()
    }

    fn target<'a>(&'a self, (): &'a ()) -> Target<'a> {
        self.0.target()
    }
}

impl ClientSession for RepeatsFirstIdSession {
    type Request = ();
    type Response = &'static str;

    fn available_capacity(&self) -> usize {
        usize::from(!self.has_pending_call)
    }

    fn start(&mut self, call: CallId, (): &mut (), _: &mut Wire) -> Result<()> {
        self.first_call.get_or_insert(call);
        self.has_pending_call = true;
        Ok(())
    }

    fn advance(
        &mut self,
        _: &mut Wire,
        replies: &mut Replies<&'static str>,
        _: &mut Context<'_>,
    ) -> Result<Activity> {
        if std::mem::take(&mut self.has_pending_call) {
            replies.complete(self.first_call.unwrap(), Ok("first response"));
        }
        Ok(Activity::Idle)
    }
}

#[test]
fn a_stale_call_id_is_an_error_and_completes_no_other_call() {
    let (runtime, server) = (TestRuntime::new(1), MockServer::bind());
    let endpoint = server.address().to_string().parse().unwrap();
    let client = wf_comm::Client::new(RepeatsFirstId(endpoint), client_settings!());
    let calls = runtime.spawn(async move { (client.call(()).await, client.call(()).await) });
    let (first, second) = wait(calls).unwrap();
    assert_eq!(first.unwrap(), "first response");
    let message = second.unwrap_err().to_string();
    assert!(message.contains("is not in flight"), "{message}");
}
