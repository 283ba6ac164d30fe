//! NTLM and Negotiate authenticate a connection, which must then serve only its client.

use std::sync::Mutex;

use wf_comm::Running;
use wf_proto_http::{Client, ForwardProxy, Request, Response, ReverseProxy, Server, Status};

use crate::support::*;

/// NTLM's three messages in base64. Only the challenge is complete.
const NEGOTIATE: &str = "NTLM TlRMTVNTUAAB";
const CHALLENGE: &str = "NTLM TlRMTVNTUAACAAAAAAAAAAAAAAABAgAAMTIzNDU2Nzg=";
const AUTHENTICATE: &str = "NTLM TlRMTVNTUAAD";

#[derive(Clone, Copy, Default, PartialEq)]
enum AuthState {
    #[default]
    Anonymous,
    Challenged,
    Authenticated,
}

/// Starts a server that keeps its authentication state per connection, as IIS does.
fn start_origin() -> Running {
    let handler = async |request: Request| {
        let state = request.connection().context::<Mutex<AuthState>>();
        let mut state = state.lock().unwrap();
        let credentials = request.header("authorization");
        let prefix = credentials.map(|value| value.get(..NEGOTIATE.len()).unwrap_or(value));
        *state = match (prefix, *state) {
            (Some(NEGOTIATE), _) => AuthState::Challenged,
            (Some(AUTHENTICATE), AuthState::Challenged) => AuthState::Authenticated,
            (Some("negotiate ticket"), _) => AuthState::Authenticated,
            (None, AuthState::Authenticated) => AuthState::Authenticated,
            _ => AuthState::Anonymous,
        };
        let unauthorized = Response::new(Status::UNAUTHORIZED, "");
        match *state {
            AuthState::Authenticated => Ok(Response::new(Status::OK, "")),
            AuthState::Challenged => unauthorized.with_header("WWW-Authenticate", CHALLENGE),
            AuthState::Anonymous => unauthorized.with_header("WWW-Authenticate", "NTLM"),
        }
    };
    Server::new(handler).start("127.0.0.1:0").unwrap()
}

fn get_status(peer: &mut MockConnection, target: &str, authorization: Option<&str>) -> u16 {
    let header = authorization.map_or(String::new(), |value| format!("Authorization: {value}\r\n"));
    peer.send(format!("GET {target} HTTP/1.1\r\nHost: a\r\n{header}\r\n"));
    peer.read_head()[9..12].parse().unwrap()
}

#[test]
fn a_proxy_reserves_an_authenticated_connection_for_its_downstream_connection() {
    let (_runtime, origin) = (TestRuntime::new(1), start_origin());
    let url = format!("http://{}/", origin.address());
    let forward_proxy = ForwardProxy::new(|_, _| true);
    let forward_proxy = Server::new(async move |request| forward_proxy.forward(request).await);
    for (proxy, target) in [
        (start_proxy_server(ReverseProxy::new(&url).unwrap()), "/"),
        (forward_proxy.start("127.0.0.1:0").unwrap(), &url),
    ] {
        for steps in [
            &[(NEGOTIATE, 401), (AUTHENTICATE, 200)][..],
            &[("negotiate ticket", 200)],
        ] {
            let (mut user, mut anonymous) = (connect_to(&proxy), connect_to(&proxy));
            for &(credentials, expected) in steps {
                assert_eq!(get_status(&mut user, target, Some(credentials)), expected);
                assert_eq!(get_status(&mut anonymous, target, None), 401);
            }
            assert_eq!(get_status(&mut user, target, None), 200);
            drop(user);
            run_pollers();
            assert_eq!(get_status(&mut anonymous, target, None), 401);
            assert_eq!(get_status(&mut connect_to(&proxy), target, None), 401);
        }
    }
}

#[test]
fn a_reserved_connection_streams_is_replaced_and_closes_with_its_client() {
    let (_runtime, origin) = (TestRuntime::new(1), MockServer::bind());
    let proxy = start_proxy_server(ReverseProxy::new(origin.url("")).unwrap());
    let mut user = connect_to(&proxy);
    let request = "GET / HTTP/1.1\r\nHost: a\r\nAuthorization: Negotiate abc\r\n\r\n";
    let respond = |user: &mut MockConnection, upstream: &mut MockConnection| {
        upstream.respond("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\no");
        user.read_head();
        user.expect_bytes("o");
        upstream.send("k");
        user.expect_bytes("k");
    };
    user.send(request);
    let mut upstream = origin.accept();
    respond(&mut user, &mut upstream);
    user.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n");
    respond(&mut user, &mut upstream);

    drop(upstream);
    user.send(request);
    let mut upstream = origin.accept();
    respond(&mut user, &mut upstream);
    drop(user);
    assert_eq!(upstream.read_remaining(), "");
}

#[test]
fn the_client_never_pools_an_authenticated_connection() {
    let (_runtime, origin, client) = (TestRuntime::new(1), start_origin(), Client::new());
    let get = || client.get(format!("http://{}/", origin.address()));
    for (credentials, expected) in [
        (Some(NEGOTIATE), 401),
        (Some(AUTHENTICATE), 200),
        (None, 401),
        (Some("negotiate ticket"), 200),
        (None, 401),
    ] {
        let fetch = credentials.map_or_else(get, |value| get().header("Authorization", value));
        assert_eq!(wait(fetch).unwrap().status.as_u16(), expected);
    }
}

#[test]
fn curl_completes_ntlm_through_the_reverse_proxy() {
    let Some(mut curl) = wf_testkit::find_program("curl") else {
        return;
    };
    let (_runtime, origin) = (TestRuntime::new(1), start_origin());
    let proxy =
        start_proxy_server(ReverseProxy::new(format!("http://{}", origin.address())).unwrap());
    curl.args("--disable --silent --show-error --max-time 60 --ntlm --user a:b".split(' '));
    curl.args(["--write-out", "%{http_code} "]);
    let url = format!("http://{}/", proxy.address());
    let output = curl.args([&url, &url]).output().unwrap();
    // Status 2 or 4 means that this build of curl does not have the option.
    if matches!(output.status.code(), Some(2 | 4)) {
        return wf_testkit::report_missing("curl with NTLM");
    }
    assert_eq!(String::from_utf8_lossy(&output.stdout), "200 200 ");
    assert_eq!(get_status(&mut connect_to(&proxy), "/", None), 401);
}
