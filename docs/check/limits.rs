//! Compares each table of `limits.md` with the `Default` of the type that its header names.

use std::collections::BTreeMap;
use std::fmt::Debug;

use wf::{dns, http, kafka, mysql, redis, upstream};

const PAGE: &str = include_str!("../limits.md");

/// Parses a count, a size in bytes or a duration in seconds, in the page's or `Debug`'s format.
fn parse_quantity(text: &str) -> Option<f64> {
    if text == "one for each CPU" {
        return Some(std::thread::available_parallelism().ok()?.get() as f64);
    }
    let text = text.trim_start_matches("Some(").trim_end_matches(')');
    let is_numeric = |c: char| c.is_ascii_digit() || ",.".contains(c);
    let unit = text.trim_start_matches(is_numeric);
    let number: f64 = text.strip_suffix(unit)?.replace(',', "").parse().ok()?;
    let scale = match unit.trim() {
        "ns" => 1e-9,
        "ms" => 1e-3,
        "" | "s" | "bytes/s" => 1.0,
        "min" => 60.0,
        "h" => 3600.0,
        "KiB" => 1024.0,
        "MiB" => 1024.0 * 1024.0,
        "GiB" => 1024.0 * 1024.0 * 1024.0,
        other => panic!("unknown unit {other:?}"),
    };
    Some(number * scale)
}

/// Returns the numeric values in `column` of the table whose header is `name`, by setting.
fn parse_table(name: &str, column: usize) -> BTreeMap<String, f64> {
    let heading = format!("| `{name}` | Default |");
    let lines = PAGE.lines().skip_while(|line| !line.starts_with(&heading));
    let parse_row = |line: &str| {
        let cells: Vec<_> = line.split('|').skip(1).map(str::trim).collect();
        Some((
            cells[0].trim_matches('`').into(),
            parse_quantity(cells[column])?,
        ))
    };
    lines
        .skip(2)
        .take_while(|line| !line.is_empty())
        .filter_map(parse_row)
        .collect()
}

/// Returns the top-level numeric fields of `value`, by name.
fn parse_debug_fields(value: impl Debug) -> BTreeMap<String, f64> {
    // Join `Some(` with its value, which `{:#?}` prints on the next line.
    let text = format!("{value:#?}").replace("Some(\n        ", "");
    let parse_field = |line: &str| {
        let (name, value) = line.strip_prefix("    ")?.split_once(": ")?;
        let is_top_level = !name.starts_with(' ');
        Some((
            name.into(),
            parse_quantity(value.strip_suffix(',').filter(|_| is_top_level)?)?,
        ))
    };
    text.lines().filter_map(parse_field).collect()
}

#[track_caller]
fn assert_defaults_documented(name: &str, value: impl Debug) {
    let expected = parse_table(name, 1);
    assert!(!expected.is_empty(), "limits.md has no table for {name}");
    assert_eq!(
        expected,
        parse_debug_fields(value),
        "the documented defaults of {name} differ"
    );
}

#[test]
fn limits_page_lists_the_default_of_every_numeric_setting() {
    assert_defaults_documented("RuntimeSettings", wf::RuntimeSettings::default());
    assert_defaults_documented("ExecSettings", wf::ExecSettings::default());
    assert_defaults_documented("ServerSettings", wf::ServerSettings::default());
    assert_defaults_documented("ClientSettings", wf::ClientSettings::default());
    assert_defaults_documented("Http", http::Http::default());
    assert_defaults_documented("Http::limits", http::Http::default().limits);
    assert_defaults_documented("http::ClientOptions", http::ClientOptions::default());
    assert_defaults_documented("WebSocketSettings", http::WebSocketSettings::default());
    assert_defaults_documented("redis::Limits", redis::ClientOptions::default().limits);
    assert_defaults_documented("ProducerSettings", kafka::ProducerSettings::default());
    assert_defaults_documented("ConsumerSettings", kafka::ConsumerSettings::default());
    assert_defaults_documented("ResolverSettings", dns::ResolverSettings::default());
    assert_defaults_documented("ResolvConf", dns::ResolvConf::default());
    assert_defaults_documented("Dns", dns::Dns::default());
    assert_defaults_documented("UpstreamSettings", upstream::UpstreamSettings::default());
    assert_defaults_documented("RetryBudget", upstream::RetryBudget::default());
    assert_defaults_documented("Tlv", wf::comm::tlv::Tlv::default());
    assert_defaults_documented("MySql", mysql::MySql::with_account("", ""));

    let mut server_limits = parse_debug_fields(redis::Redis::default().limits);
    server_limits.remove("max_depth");
    assert_eq!(parse_table("redis::Limits", 2), server_limits);
}
