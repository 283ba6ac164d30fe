//! End-to-end tests of the graph and compute examples.

/// Runs `example`, and returns whether it succeeded, its stdout and its stderr.
fn run_example(example: &str, arguments: &[&str]) -> (bool, String, String) {
    let output = wf_testkit::find_example(example)
        .args(arguments)
        .output()
        .unwrap();
    let decode_utf8 = |bytes| String::from_utf8(bytes).unwrap();
    (
        output.status.success(),
        decode_utf8(output.stdout),
        decode_utf8(output.stderr),
    )
}

#[test]
fn graph_prints_every_job_and_names_the_failed_job() {
    let jobs = [
        "--deadline",
        "60000",
        "merge:1:left",
        "left:1:fetch",
        "fetch:1",
    ];
    let parse_outcomes = |waterfall: &str| {
        let get_last_token = |row: &str| row.rsplit(' ').next().unwrap().to_owned();
        Vec::from_iter(waterfall.lines().skip(2).map(get_last_token))
    };
    let (succeeded, waterfall, error) = run_example("graph", &jobs);
    assert!(succeeded, "{error}");
    assert_eq!(parse_outcomes(&waterfall), ["ok"; 3]);

    let (succeeded, waterfall, error) =
        run_example("graph", &[&jobs[..], &["--fail", "left"]].concat());
    assert!(
        !succeeded && error.contains("node \"left\" failed: injected by --fail (skipped: merge)"),
        "{error}"
    );
    assert_eq!(parse_outcomes(&waterfall), ["ok", "--fail", "skipped"]);
}

#[test]
fn graph_rejects_a_cycle_and_prints_its_path() {
    let (succeeded, _, error) = run_example("graph", &["a:1:b", "b:1:a"]);
    assert!(!succeeded && error.contains("a -> b -> a"), "{error}");
}

/// The example itself asserts that both sorts produce the same result.
#[test]
fn sequential_and_parallel_sorts_agree() {
    let (succeeded, stdout, error) = run_example("sort", &["20000"]);
    assert!(succeeded && stdout.contains("smallest:"), "{error}");
}

#[test]
fn matrix_multiply_prints_a_corner_of_the_product() {
    let (succeeded, stdout, error) = run_example("matrix_multiply", &["3"]);
    assert!(succeeded && stdout.starts_with("3 x 3 in "), "{error}");
    let widths = stdout.lines().skip(1).map(|row| row.split(',').count());
    assert_eq!(Vec::from_iter(widths), [3; 3]);
}
