//! Checks the workspace's dependency graph, read from `cargo metadata`.

use std::process::Command;

use serde_json::Value;

/// A crate may depend only on crates in earlier rows.
const LAYERS: [&[&str]; 9] = [
    &["wf-sys", "wf-timer", "wf-msgqueue", "wf-uri"],
    &["wf-poller"],
    &["wf-exec"],
    &["wf-comm"],
    &["wf-dns"],
    &["wf-upstream"],
    &[
        "wf-proto-http",
        "wf-proto-redis",
        "wf-proto-mysql",
        "wf-proto-kafka",
    ],
    &["wf-task"],
    &["wf-engine"],
];
const COMPETING_CRATES: [&str; 8] = [
    "tokio",
    "hyper",
    "axum",
    "actix-web",
    "reqwest",
    "redis",
    "rayon",
    "httparse",
];

struct Package {
    name: String,
    /// The name of each dependency, and whether it is a dev-dependency.
    dependencies: Vec<(String, bool)>,
    features: Value,
}

/// Returns the published packages among the workspace's default members.
fn read_default_members() -> Vec<Package> {
    let arguments = ["metadata", "--format-version=1", "--no-deps", "--offline"];
    let mut cargo = Command::new(env!("CARGO"));
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
    let output = cargo.args(arguments).current_dir(root).output().unwrap();
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let to_vec = |value: &Value| value.as_array().unwrap().clone();
    let get_name = |value: &Value| value["name"].as_str().unwrap().to_owned();
    let defaults = to_vec(&metadata["workspace_default_members"]);
    let packages = to_vec(&metadata["packages"]).into_iter();
    let packages = packages.filter(|package| defaults.contains(&package["id"]));
    let parse_dependency = |entry: &Value| (get_name(entry), entry["kind"] == "dev");
    let packages: Vec<_> = packages
        .map(|package| Package {
            name: get_name(&package),
            dependencies: to_vec(&package["dependencies"])
                .iter()
                .map(parse_dependency)
                .collect(),
            features: package["features"].clone(),
        })
        .filter(|package| {
            !["wf-testkit", "wf-fault-tests", "wf-manual"].contains(&package.name.as_str())
        })
        .collect();
    assert!(packages.len() >= LAYERS.len());
    packages
}

/// Returns every `(package, dependency)` pair, excluding dev-dependencies.
fn list_dependency_edges() -> Vec<(String, String)> {
    let to_edges = |package: Package| {
        let normal_dependencies = package
            .dependencies
            .into_iter()
            .filter(|(_, is_dev)| !is_dev);
        normal_dependencies.map(move |(dependency, _)| (package.name.clone(), dependency))
    };
    read_default_members()
        .into_iter()
        .flat_map(to_edges)
        .collect()
}

#[test]
fn a_crate_depends_only_on_the_layers_below_it() {
    let get_layer = |name: &str| {
        let layer = LAYERS.iter().position(|row| row.contains(&name));
        layer.unwrap_or_else(|| panic!("{name} has no layer"))
    };
    for (dependent, dependency) in list_dependency_edges()
        .iter()
        .filter(|(_, dependency)| dependency.starts_with("wf-"))
    {
        assert!(
            get_layer(dependency) < get_layer(dependent),
            "{dependent} depends on {dependency}"
        );
    }
}

#[test]
fn wf_task_depends_on_no_network_crate() {
    for (_, dependency) in list_dependency_edges()
        .iter()
        .filter(|(dependent, _)| dependent == "wf-task")
    {
        let is_network_crate = LAYERS[3..]
            .iter()
            .any(|row| row.contains(&dependency.as_str()));
        assert!(!is_network_crate, "wf-task depends on {dependency}");
    }
}

#[test]
fn only_wf_sys_calls_the_operating_system() {
    for (dependent, dependency) in list_dependency_edges() {
        let is_system_crate = ["libc", "rustix", "io-uring", "nix"].contains(&dependency.as_str());
        assert!(
            !is_system_crate || dependent == "wf-sys",
            "{dependent} depends on {dependency}"
        );
    }
}

#[test]
fn no_default_member_depends_on_a_competing_crate() {
    for Package {
        name, dependencies, ..
    } in read_default_members()
    {
        for (dependency, is_dev) in dependencies {
            let is_bridge = name == "wf-engine" && dependency == "tokio" && !is_dev;
            assert!(
                is_bridge || !COMPETING_CRATES.contains(&dependency.as_str()),
                "{name} depends on {dependency}"
            );
        }
    }
}

#[test]
fn only_the_tokio_feature_enables_tokio() {
    let engine = read_default_members()
        .into_iter()
        .find(|package| package.name == "wf-engine");
    let features = engine.unwrap().features;
    // Cargo accepts `dep:` only for an optional dependency.
    assert!(
        features["tokio"]
            .as_array()
            .unwrap()
            .contains(&"dep:tokio".into())
    );
    for (feature, enables) in features.as_object().unwrap() {
        let enables_tokio = enables.to_string().contains("tokio");
        assert_eq!(enables_tokio, feature == "tokio", "{feature}");
    }
}
