//! End-to-end tests of the `run_feed` example, which the README shows.

fn run_feed(arguments: &[&str]) -> String {
    let output = wf_testkit::find_example("feed")
        .args(arguments)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn feed_prints_a_ranked_page_and_its_waterfall() {
    let stdout = run_feed(&["--deadline", "60000"]);
    let (page, waterfall) = stdout.split_once("\n\n").unwrap();
    let items = r#"["notes on the engine","ad: engine oil","a poem","a loom pattern"]"#;
    assert_eq!(page, format!(r#"{{"user":"Ada","items":{items}}}"#));
    for node in ["profile", "recent", "ads", "rank"] {
        assert!(waterfall.contains(node), "{waterfall}");
    }
}

/// If the page missed its deadline, the response would be a 504 and the example would fail.
#[test]
fn feed_responds_before_its_deadline_when_an_optional_backend_hangs() {
    let stdout = run_feed(&["--deadline", "4000", "--hang-ads"]);
    let page = r#"{"user":"Ada","items":["notes on the engine","a poem","a loom pattern"]}"#;
    assert_eq!(stdout.lines().next(), Some(page));
}
