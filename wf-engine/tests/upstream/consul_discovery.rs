//! Discovery through a real Consul agent: failing shards, invalid instances and ACLs.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use wf::Task;
use wf::comm::Target;
use wf::comm::names::{Query as RouteQuery, Routing, RoutingKey};
use wf::consul::{Check, Client, Query, Service};
use wf::http::{Method, Request, Response, Server, Status};
use wf::upstream::{Names, Policy, Upstream};
use wf_testkit::wait_until;

use super::consul::{Agent, get_members};

const ADMIN_TOKEN: &str = "admin";

/// Starts an agent with the extra HCL in `config`, and waits until it has elected a leader.
fn start_agent(config: &str) -> Option<(Agent, Client)> {
    let agent = Agent::start_with_config(config)?;
    let consul = Client::new(agent.http.to_string()).unwrap();
    let consul = consul.token(ADMIN_TOKEN);
    wait_until("a leader is elected", || {
        let services = consul.services().wait();
        services.is_ok_and(|services| services.contains_key("consul"))
    });
    Some((agent, consul))
}

fn put_json(agent: &Agent, path: &str, body: Value) -> Value {
    let url = format!("http://{}/v1/{path}", agent.http);
    let request = wf::http::Client::new().request(Method::PUT, url);
    let request = request.header("X-Consul-Token", ADMIN_TOKEN);
    let text = request.body(body.to_string()).text().wait().unwrap();
    serde_json::from_str(&text).unwrap_or_default()
}

/// Returns the port that each of 100 shard keys is routed to, or `None` where routing fails.
fn route_shard_keys(host: &str) -> Vec<Option<u16>> {
    let target = Target {
        host,
        ..Target::default()
    };
    let route_key = |key: u8| {
        let key = [key];
        let query = RouteQuery::new(target, RoutingKey::Shard(&key), &[]);
        match wf::upstream::names().route(&query) {
            Routing::Ready(Ok(route)) => Some(route.member().resolve_target(target).port),
            _ => None,
        }
    };
    (0..100).map(route_key).collect()
}

#[test]
fn the_keys_of_an_unhealthy_shard_fail_until_it_recovers_or_is_deregistered() {
    let Some((agent, consul)) = start_agent("") else {
        return;
    };
    let register_shard = |port: u16| {
        let service = json!({
            "Name": "shards", "ID": port.to_string(), "Port": port,
            "Weights": {"Passing": 3, "Warning": 1},
            "Check": {"TTL": "1h", "Status": "passing"},
        });
        put_json(&agent, "agent/service/register", service);
    };
    let set_check = |state: &str| {
        put_json(&agent, &format!("agent/check/{state}/service:1"), json!({}));
    };
    for (policy, query, fails_on_warning) in [
        (Policy::ConsistentHash, Query::new("shards"), true),
        (Policy::default(), Query::new("shards").any_health(), false),
    ] {
        (1..=3).for_each(register_shard);
        let builder = Upstream::builder("shards").policy(policy);
        let upstream = builder.discover(consul.watch(query)).register().unwrap();
        let route_keys = || route_shard_keys("shards");
        let ports = || BTreeSet::from_iter(route_keys());
        wait_until("all shards are routed to", || {
            ports() == [1, 2, 3].map(Some).into()
        });
        let healthy = route_keys();
        let without_first = healthy.iter().map(|port| port.filter(|&port| port != 1));
        let without_first = Vec::from_iter(without_first);

        for (state, keys_fail) in [("fail", true), ("pass", false), ("warn", fails_on_warning)] {
            let previous_members = get_members(&upstream);
            set_check(state);
            wait_until(state, || get_members(&upstream) != previous_members);
            let expected = if keys_fail { &without_first } else { &healthy };
            assert_eq!(&route_keys(), expected, "{state}");
        }
        consul.deregister("1").wait().unwrap();
        wait_until("the keys move", || ports() == [2, 3].map(Some).into());
        Names::current().remove("shards");
    }
}

#[test]
fn an_instance_with_an_out_of_range_port_is_skipped() {
    let Some((agent, consul)) = start_agent("") else {
        return;
    };
    let register_port = |port: u32| {
        let service = json!({"Name": "ports", "ID": port.to_string(), "Port": port});
        put_json(&agent, "agent/service/register", service);
    };
    let instance_count = || consul.instances("ports").wait().map(|list| list.len());
    register_port(80_800);
    wait_until("the only instance is reported as invalid", || {
        instance_count().is_err_and(|error| error.to_string().contains(r#"instance "80800""#))
    });
    register_port(8080);
    wait_until("the valid instance is listed", || {
        instance_count().is_ok_and(|count| count == 1)
    });
}

#[test]
fn a_token_that_hides_all_instances_is_a_discovery_error_but_deregistration_is_not() {
    let config = format!(
        "acl {{ enabled = true default_policy = \"deny\" tokens {{ master = {ADMIN_TOKEN:?} }} }}"
    );
    let Some((agent, admin)) = start_agent(&config) else {
        return;
    };
    let service_rule = r#"service_prefix "" { policy = "read" }"#;
    let node_rule = r#"node_prefix "" { policy = "read" }"#;
    let all_rules = format!("{service_rule}\n{node_rule}");
    let policy_body = |rules: &str| json!({"Name": "reader", "Rules": rules});
    let policy = put_json(&agent, "acl/policy", policy_body(&all_rules));
    let policy_path = format!("acl/policy/{}", policy["ID"].as_str().unwrap());
    let token = put_json(
        &agent,
        "acl/token",
        json!({"Policies": [{"Name": "reader"}]}),
    );
    let reader = admin.clone().token(token["SecretID"].as_str().unwrap());

    let service = Service::new("hidden", "127.0.0.1", 1);
    admin.register(&service).wait().unwrap();
    let query = Query::new("hidden").wait(std::time::Duration::from_millis(100));
    let builder = Upstream::builder("hidden").discover(reader.watch(query));
    let upstream = builder.register().unwrap();
    wait_until("the instance is a member", || {
        get_members(&upstream).len() == 1
    });

    for rules in [service_rule, node_rule] {
        put_json(&agent, &policy_path, policy_body(rules));
        wait_until("discovery fails or the list is emptied", || {
            upstream.discovery_error().is_some() || get_members(&upstream).is_empty()
        });
        assert_eq!(get_members(&upstream).len(), 1);
        let error = upstream.discovery_error().unwrap().to_string();
        assert!(error.contains("ACL token"), "{error}");
        put_json(&agent, &policy_path, policy_body(&all_rules));
        wait_until("discovery recovers", || {
            upstream.discovery_error().is_none()
        });
    }
    admin.deregister(service.id()).wait().unwrap();
    wait_until("the list is empty", || get_members(&upstream).is_empty());
    Names::current().remove("hidden");
}

/// Consul 1.11 and later set this header.
#[test]
fn an_empty_list_with_the_filtered_by_acls_header_is_an_error() {
    let agent = Server::new(async |_: Request| {
        Response::new(Status::OK, "[]")
            .with_header("X-Consul-Index", "1")?
            .with_header("X-Consul-Results-Filtered-By-ACLs", "true")
    });
    let agent = agent.start("127.0.0.1:0").unwrap();
    let consul = Client::new(agent.address().to_string()).unwrap();
    let error = consul.instances("web").wait().unwrap_err().to_string();
    assert!(error.contains("ACL token"), "{error}");
}

#[test]
fn an_empty_list_is_accepted_from_a_proxy_that_forwards_only_get_requests() {
    for status in [Status::METHOD_NOT_ALLOWED, Status::NOT_IMPLEMENTED] {
        let proxy = Server::new(async move |request: Request| {
            let is_get = *request.method() == Method::GET;
            Response::new(if is_get { Status::OK } else { status }, "[]")
                .with_header("X-Consul-Index", "1")
        });
        let proxy = proxy.start("127.0.0.1:0").unwrap();
        let consul = Client::new(proxy.address().to_string()).unwrap();
        assert_eq!(consul.instances("web").wait().unwrap(), []);
    }
}

#[test]
fn a_check_does_not_deregister_its_service_by_default() {
    let check = serde_json::to_value(Check::tcp("127.0.0.1:1")).unwrap();
    assert_eq!(check.get("DeregisterCriticalServiceAfter"), None);
}
