//! The gateway example's `--check`.

use crate::support::{SAMPLE_CONFIG, check_config, check_config_with};

const ROUTE: &str = "[upstreams.a]\nmembers = ['127.0.0.1:1']\n[[routes]]\nupstream = 'a'\n";

/// The text after the four lines of `ROUTE`, the expected line and key, and a part of the message.
#[rustfmt::skip]
const INVALID_CONFIGS: &[(&str, &str, &str)] = &[
    ("[server\nkeep_alive = '1s'", "5: `server`", "]"),
    ("[server]\nkeep_alive = 1s", "6: `keep_alive`", "quoted"),
    ("[server]\nkeep_alive '1s'", "6: `keep_alive`", "="),
    ("upstream = 'a'", "5: `upstream`", "duplicate"),
    ("[upstreams.b]\nmembers = [\n'b:1'\n'b:2']", "8: `members`", ","),
    ("path\u{a0}= '/a'", "5: `path`", "U+00A0"),
    ("path = “/a”", "5: `path`", "U+201C"),
    ("[sever]", "5: `sever`", "unknown field"),
    ("[server]\nkeepalive = '1s'", "6: `server.keepalive`", "`keep_alive`"),
    ("[server]\nkeep_alive = 30", "6: `server.keep_alive`", "\"30s\""),
    ("[server]\nkeep_alive = '30'", "6: `server.keep_alive`", "\"30s\""),
    ("[server]\nsend_timeout = '0s'", "6: `server.send_timeout`", "above zero"),
    ("[server]\nmax_in_flight = 0", "6: `server.max_in_flight`", "at least 1"),
    ("[runtime]\npollers = -1", "6: `runtime.pollers`", "from 1 to"),
    ("[compute]\nfile_threads = 'two'", "6: `compute.file_threads`", "\"two\""),
    ("[client]\nwait_timeout = '-1s'", "6: `client.wait_timeout`", "\"none\""),
    ("[client]\nmin_connections = 3\nmax_connections = 2", "5: `client`", "`min_connections`"),
    ("[client.tls]\nroots = 'no.pem'", "6: `client.tls.roots`", "no.pem"),
    ("[client.tls]\ncert = 'a.pem'", "5: `client.tls`", "`key`"),
    ("[tls]\ncert = 'g.toml'\nkey = 'g.toml'", "5: `tls`", "no PEM certificate"),
    ("[upstreams.b]", "5: `upstreams.b.members`", "at least one"),
    ("[upstreams.A]\nmembers = ['b:1']", "1: `upstreams.a`", "letter case"),
    ("[upstreams.'b c']", "5: `upstreams.b c`", "letters"),
    ("[upstreams.b]\npolicy = 'fastest'", "6: `upstreams.b.policy`", "least_loaded"),
    ("[upstreams.b]\nmembers = ['b:1',\n'b:99999']", "7: `upstreams.b.members[1]`", "b:99999"),
    ("[upstreams.b]\nmembers = ['8080']", "6: `upstreams.b.members[0]`", "8080"),
    ("[upstreams.b]\nmembers = ['127.0.0.256:1']", "6: `upstreams.b.members[0]`", "256"),
    ("[upstreams.b]\nmembers = ['http://b:1']", "6: `upstreams.b.members[0]`", "host:port"),
    ("[upstreams.b]\nmembers = ['tls://b']", "6: `upstreams.b.members[0]`", "port"),
    ("[upstreams.b]\nmembers = ['b:1', 'B:1']", "6: `upstreams.b.members`", "twice"),
    ("[[upstreams.b.members]]\naddress = 'b:1'\nwieght = 2", "7: `upstreams.b.members[0].wieght`", "`weight`"),
    ("[upstreams.b]\npolicy = 'round_robin'\n[[upstreams.b.members]]\naddress = 'b:1'\nweight = 2", "7: `upstreams.b.members[0]`", "ignores weights"),
    ("[upstreams.b]\nretry_budget.per_success = nan", "6: `upstreams.b.retry_budget.per_success`", "from 0"),
    ("[upstreams.b]\ndiscover.srv = 'b:1'", "6: `upstreams.b.discover.srv`", "DNS name"),
    ("[checks.b]", "5: `checks.b`", "no upstream \"b\""),
    ("[checks.a]\npath = 'health'", "6: `checks.a.path`", "/health"),
    ("[[routes]]\npath = '/b'", "5: `routes[1]`", "`upstream`"),
    ("[[routes]]\nupstream = 'b'", "6: `routes[1].upstream`", "no upstream \"b\""),
    ("[[routes]]\nupstream = 'a'\npath = '//'", "7: `routes[1].path`", "route on line 3"),
    ("path = '/api/*'", "5: `routes[0].path`", "prefix"),
    ("host = 'a.example:80'", "5: `routes[0].host`", "port"),
];

#[test]
fn the_output_includes_defaults_and_round_trips() {
    let printed = check_config(SAMPLE_CONFIG).unwrap();
    for line in [
        "connect_timeout = \"250ms\"",
        "timeout = \"1s 500ms\"",
        "wait_timeout = \"none\"",
        "max_in_flight = 16384",
        "per_success = 0.2",
    ] {
        assert!(
            printed.lines().any(|printed_line| printed_line == line),
            "no {line} in {printed}"
        );
    }
    assert!(
        !printed.contains("nanos"),
        "a duration lacks its attribute: {printed}"
    );
    assert_eq!(check_config(&printed).unwrap(), printed);
}

#[test]
fn letter_case_whitespace_and_a_byte_order_mark_are_accepted() {
    let expected = check_config(SAMPLE_CONFIG).unwrap();
    for text in [
        format!("\u{feff}{}", SAMPLE_CONFIG.replace('\n', "\r\n")),
        SAMPLE_CONFIG.replace("smooth_weighted", "Smooth-Weighted"),
        SAMPLE_CONFIG.replace("smooth_weighted", "SmoothWeighted"),
        SAMPLE_CONFIG
            .replace("250ms", " 250 MS")
            .replace("75s", "1M 15S"),
        SAMPLE_CONFIG.replace("upstream = \"api\"", "upstream = \"API \""),
        SAMPLE_CONFIG.replace("admin.example.com", "Admin.Example.COM"),
    ] {
        assert_eq!(check_config(&text).unwrap(), expected, "{text}");
    }
}

#[test]
fn every_error_names_its_line_and_key_on_one_line() {
    for (text, location, expected_message) in INVALID_CONFIGS {
        let error = check_config(&format!("{ROUTE}{text}")).expect_err(text);
        let message = error.strip_prefix(&format!("error: g.toml, line {location}: "));
        assert!(
            message.is_some_and(|message| message.contains(expected_message)),
            "{text} failed with {error}"
        );
        assert_eq!(error.lines().count(), 1, "{error}");
    }
    let error = check_config(&format!("listen = '8080'\n{ROUTE}")).unwrap_err();
    assert!(error.contains("line 1: `listen`: cannot listen"), "{error}");
}

#[test]
fn an_inline_private_key_is_not_echoed_in_the_error() {
    let key = "'''\n-----BEGIN PRIVATE KEY-----\nsecret\n-----END PRIVATE KEY-----'''";
    let error = check_config(&format!("{ROUTE}[tls]\ncert = 'g.toml'\nkey = {key}")).unwrap_err();
    assert!(
        error.contains("PEM text") && !error.contains("secret"),
        "{error}"
    );
}

#[test]
fn a_flag_overrides_the_environment_which_overrides_the_file() {
    let file = format!("runtime.pollers = 3\ncompute.file_threads = 3\n{ROUTE}");
    for (variable, flags, pollers) in [
        ("", &[][..], 3),
        (" 4 ", &[], 4),
        ("4", &["--pollers", "5"], 5),
    ] {
        let variables = [("WF_POLLERS", variable), ("WF_FILE_THREADS", "6")];
        let printed =
            check_config_with(&file, |command| command.envs(variables).args(flags)).unwrap();
        assert!(
            printed.contains(&format!("\npollers = {pollers}\n")),
            "{printed}"
        );
        assert!(printed.contains("\nfile_threads = 6\n"), "{printed}");
    }
}

#[test]
fn a_bad_variable_is_an_error_even_if_a_flag_overrides_it() {
    for (name, value) in [
        ("WF_POLLERS", "0"),
        ("WF_COMPUTE_THREADS", "four"),
        ("WF_HANDLER_THREADS", "-1"),
        ("WF_FILE_THREADS", "4097"),
    ] {
        let error = check_config_with(ROUTE, |command| {
            command.env(name, value).args(["--pollers", "1"])
        });
        let expected =
            format!("error: {name} is {value:?}; it must be a whole number from 1 to 4096\n");
        assert_eq!(error.unwrap_err(), expected);
    }
}
