//! Real Redis servers on loopback, and assertion helpers.

use wf_comm::Error;
use wf_poller::Result;
use wf_proto_redis::{Client, Command, Event, FromValue, ServerError, Subscription};
pub(super) use wf_testkit::redis::{PROGRAMS, Redis};
use wf_testkit::{allocate_address, wait, wait_until};

/// Starts a server, or ends the test if there is no redis-server.
macro_rules! redis {
    ($($directive:expr),*) => {
        match super::support::Redis::start(&[$(&$directive[..]),*]) {
            Some(server) => server,
            None => return,
        }
    };
}
pub(super) use redis;

/// Queries a server through the client under test.
pub(super) trait Query {
    fn client(&self) -> Client;

    #[track_caller]
    fn query<T: FromValue>(&self, command_line: &str) -> T {
        expect_ok(self.client().call(parse_command(command_line)))
    }

    /// Returns the numeric field `name` of INFO, or 0 if it is absent.
    fn get_info_field(&self, name: &str) -> u64 {
        let info: String = self.query("INFO everything");
        let value = info
            .lines()
            .find_map(|command_line| command_line.strip_prefix(name));
        let digits = value.unwrap_or("0").split(',').next().unwrap();
        digits.trim_start_matches(':').parse().unwrap()
    }
}

impl Query for Redis {
    fn client(&self) -> Client {
        Client::new(self.url()).unwrap()
    }
}

pub(super) fn parse_command(command_line: &str) -> Command {
    let mut argv = command_line.split(' ');
    Command::new(argv.next().unwrap()).args(argv)
}

#[track_caller]
pub(super) fn expect_ok<T>(work: impl Future<Output = Result<T>>) -> T {
    wait(work).unwrap()
}

#[track_caller]
pub(super) fn expect_error<T>(work: impl Future<Output = Result<T>>) -> Error {
    wait(work).err().expect("expected the call to fail")
}

/// Returns the code of the error reply with which `work` fails.
#[track_caller]
pub(super) fn expect_error_code<T>(work: impl Future<Output = Result<T>>) -> String {
    let error = expect_error(work);
    let reply = error.find::<ServerError>();
    reply.unwrap_or_else(|| panic!("{error}")).code().into()
}

/// Starts three primaries with a third of the slots each, and a fourth node with none.
pub(super) fn start_cluster(
    program: &'static str,
    mut create_config: impl FnMut() -> String,
) -> Option<Vec<Redis>> {
    let mut nodes = Vec::new();
    let mut bus_ports = Vec::new();
    for _ in 0..4 {
        bus_ports.push(allocate_address().port());
        let bus_config = format!("cluster-port {}", bus_ports[nodes.len()]);
        let common_config = "repl-diskless-sync-delay 0\ncluster-require-full-coverage no\ncluster-allow-replica-migration no";
        nodes.push(Redis::start_program(
            program,
            &[
                "cluster-enabled yes",
                &bus_config,
                common_config,
                &create_config(),
            ],
        )?);
    }
    for (index, node) in nodes.iter().enumerate() {
        node.query::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
        if let Some(range) = ["0 5460", "5461 10922", "10923 16383"].get(index) {
            node.query::<()>(&format!("CLUSTER ADDSLOTSRANGE {range}"));
        }
        for (other, bus_port) in nodes[..index].iter().zip(&bus_ports) {
            node.query::<()>(&format!(
                "CLUSTER MEET 127.0.0.1 {} {bus_port}",
                other.address.port()
            ));
        }
    }
    let is_ready = |node: &Redis| {
        let (info, members): (String, String) =
            (node.query("CLUSTER INFO"), node.query("CLUSTER NODES"));
        let expected_fields = ["state:ok", "slots_ok:16384", "known_nodes:4"];
        expected_fields.iter().all(|field| info.contains(field)) && !members.contains("handshake")
    };
    wait_until("the cluster forms", || nodes.iter().all(is_ready));
    Some(nodes)
}

/// Polls `subscription` for its next event, as `pattern channel payload` or `gap`.
#[track_caller]
pub(super) fn read_event(subscription: &mut Subscription) -> String {
    match expect_ok(subscription.next()) {
        Event::Message(message) => {
            let pattern = message.pattern.unwrap_or_default();
            format!("{pattern} {} {}", message.channel, message.payload)
        }
        Event::Gap => "gap".into(),
    }
}
