//! Compares the built-in command table with the descriptions that real servers report.

use wf_poller::block_on;
use wf_testkit::redis::{PROGRAMS, Redis};

use super::Client;
use super::command_info::CommandInfo;
use crate::spec::{Effect, Keys, Merge, Scope};
use crate::table::find_spec;
use crate::{Blob, Command, FromValue, Value};

fn query<T: FromValue>(client: &Client, command: Command) -> T {
    block_on(client.call(command)).unwrap().unwrap()
}

fn parse_command(command_line: &str) -> Command {
    let mut argv = command_line.split([' ', '|']);
    Command::new(argv.next().unwrap()).args(argv)
}

/// Checks the command or the subcommands in `fields`, and returns how many the table lists.
fn check_description(fields: Vec<Value>) -> usize {
    let subcommands: Vec<Vec<Value>> = fields[9].clone().to().unwrap();
    if !subcommands.is_empty() {
        return subcommands.into_iter().map(check_description).sum();
    }
    let name: String = fields[0].clone().to().unwrap();
    let arity: i64 = fields[1].clone().to().unwrap();
    let flags: Vec<String> = fields[2].clone().to().unwrap();
    let info = CommandInfo::parse(Value::Array(fields)).expect(&name);

    // Each argument is 2 when it is read as a key count, and its leading zeros identify its index.
    let mut command = parse_command(&name);
    let argument_count = if arity > 0 { arity as usize } else { 9 };
    let name_argument_count = command.argv().len();
    for index in name_argument_count..argument_count {
        command = command.arg(format!("{:0index$}", 2));
    }
    let Some(spec) = find_spec(&command) else {
        return 0;
    };
    if matches!(spec.effect, Effect::Streams | Effect::Stateful) {
        return 1;
    }
    let is_blocking = |effect| matches!(effect, Effect::Blocks(_));
    // Without BLOCK, XREAD does not block. Redis 7.0 does not mark WAIT.
    if spec.keys != Keys::Streams && name != "wait" {
        assert_eq!(
            is_blocking(spec.effect),
            is_blocking(info.spec.effect),
            "{name}"
        );
    }
    assert!(info.spec.effect != Effect::Streams, "{name}");
    if spec.is_read_only && !name.ends_with("|help") {
        assert!(flags.contains(&"readonly".into()), "{name}");
    }
    if let Some(mut expected) = info
        .find_keys(&command)
        .filter(|_| !name.ends_with("|help"))
    {
        expected.extend(info.spec.keys.find_all(&command).map(Blob::from));
        let actual: Vec<_> = spec.keys.find_all(&command).map(Blob::from).collect();
        assert_eq!(actual, expected, "{name}");
    }
    match (&*name, spec.scope, info.spec.scope) {
        // These stay on the connection of the preceding writes.
        ("wait" | "waitaof", Scope::OneNode, _) => {}
        // The server reports `special` for these.
        ("scan", Scope::Cursor, _)
        | ("randomkey", Scope::Primaries(Merge::Random), Scope::Primaries(_)) => {}
        // Redis 7.0 reports these differently from its successors.
        ("msetnx", Scope::OneNode, _)
        | (
            "acl|deluser" | "acl|save" | "acl|setuser" | "config|resetstat" | "config|rewrite",
            Scope::AllNodes(Merge::AllSucceeded),
            Scope::OneNode,
        )
        | ("latency|reset", Scope::AllNodes(Merge::Sum), Scope::AllNodes(_)) => {}
        (_, actual, expected) => assert_eq!(actual, expected, "{name}"),
    }
    1
}

#[test]
fn the_table_agrees_with_redis_and_valkey() {
    for program in PROGRAMS {
        let Some(server) = Redis::start_program(program, &[]) else {
            continue;
        };
        let client = Client::new(server.url()).unwrap();
        let descriptions: Vec<Vec<Value>> = query(&client, Command::new("COMMAND"));
        let listed_count: usize = descriptions.into_iter().map(check_description).sum();
        assert!(listed_count > 340, "{program}: {listed_count}");

        for command_line in [
            "XREAD COUNT 1 BLOCK 0 STREAMS a b 0 0",
            "XREADGROUP GROUP g c STREAMS a >",
            "SORT a BY store LIMIT 0 1 STORE b",
            "SORT_RO a GET #",
            "GEORADIUS a 0 0 1 km STOREDIST b",
            "GEORADIUSBYMEMBER a store 1 km STORE b",
            "MIGRATE host 1 a 0 1 AUTH keys",
            "MIGRATE host 1  0 1 AUTH2 user keys KEYS a b",
        ] {
            let command = parse_command(command_line);
            let expected: Vec<Blob> = query(
                &client,
                parse_command("COMMAND GETKEYS").args(command.argv()),
            );
            let actual: Vec<_> = find_spec(&command)
                .unwrap()
                .keys
                .find_all(&command)
                .collect();
            assert_eq!(expected, actual, "{program}: {command_line}");
        }
    }
}
