//! A realistic handler: it borrows, fans out, ranks on the compute pool, and is `Send`.

use std::future::pending;
use std::time::Duration;

use wf_poller::Result;
use wf_task::*;
use wf_testkit::TestRuntime;

use crate::support::LONG_TIMEOUT;

struct App {
    greeting: String,
}

impl App {
    async fn get(&self, key: &str) -> Result<String> {
        Ok(format!("{} {key}", self.greeting))
    }
}

async fn render_feed(app: &App, user: u64, budget: Duration) -> Result<String> {
    let key = format!("user {user}");
    let mut graph = Graph::new();
    let profile = graph.node("profile", app.get(&key));
    let recent = graph.node(
        "recent",
        Parallel::new(["a", "b"].iter().map(|key| app.get(key))),
    );
    let ads = graph
        .node("ads", pending::<Result<Vec<u8>>>())
        .optional()
        .leaving(budget - ms(5));
    let page = graph.after("rank", (profile, recent, ads), |inputs| {
        wf_exec::go("rank", move || format!("{inputs:?}"))
    });
    graph.run(page).deadline(budget).await
}

#[test]
fn a_page_is_returned_before_its_deadline_when_an_optional_backend_hangs() {
    let runtime = TestRuntime::new(1);
    let page = runtime.spawn(async {
        let app = App {
            greeting: "hi".into(),
        };
        render_feed(&app, 7, ms(600_000)).await
    });
    assert_eq!(
        page.wait().unwrap().unwrap(),
        r#"("hi user 7", ["hi a", "hi b"], None)"#
    );
}

#[test]
fn flows_that_borrow_can_be_awaited_in_a_spawned_task() {
    let task = wf_poller::spawn(async {
        let app = App {
            greeting: "hi".into(),
        };
        let keys = ["a".to_owned(), "b".to_owned()];
        let new_parallel =
            || Parallel::new(keys.iter().map(|key| app.get(key).timeout(ms(600_000))));
        let series = Series::with_context(&app)
            .then_lazy(|app| app.get("c"))
            .then(new_parallel());
        let (_, winner, results) = parallel((
            series.named("series"),
            new_parallel().race(),
            new_parallel().collect_all(),
        ))
        .await?;
        let first = new_parallel().first(1).traced().await?.0?;
        Result::<_>::Ok((winner, results.len(), first.len()))
    });
    assert_eq!(task.wait().unwrap().unwrap(), ("hi a".into(), 2, 1));
}

/// The compiler erases lifetimes when it checks `Send`, which often breaks generic wrappers.
#[test]
fn wrapped_flows_with_lifetimes_in_their_types_are_send() {
    let task = wf_poller::spawn(async {
        let (app, key) = (
            App {
                greeting: "hi".into(),
            },
            "key".to_owned(),
        );
        let borrowed = || std::future::ready(Ok(key.as_str()));
        let guard = control::Guard::new("value");
        let mut results = vec![retry(|| app.get(&key)).timeout(LONG_TIMEOUT).await?];
        results.push(
            hedge(LONG_TIMEOUT, || app.get(&key))
                .when(|_| true)
                .named("a")
                .timeout(LONG_TIMEOUT)
                .await?,
        );
        results.push(lazy(|| app.get(&key)).timeout(LONG_TIMEOUT).await?);
        results.push(guard.run(app.get(&key)).timeout(LONG_TIMEOUT).await?);
        results.push(
            control::named::guard(&key, app.get(&key))
                .timeout(LONG_TIMEOUT)
                .await?,
        );
        results.push(app.get(&key).boxed().timeout(LONG_TIMEOUT).await?);
        results.extend(
            Parallel::new([app.get(&key).boxed()])
                .timeout(LONG_TIMEOUT)
                .await?,
        );
        results.push(
            parallel((retry(|| app.get(&key)), borrowed()))
                .timeout(LONG_TIMEOUT)
                .await?
                .0,
        );
        let mut strings = Parallel::new([borrowed()]).timeout(LONG_TIMEOUT).await?;
        strings.push(
            Parallel::new([borrowed()])
                .race()
                .timeout(LONG_TIMEOUT)
                .await?,
        );
        strings.push(retry(borrowed).timeout(LONG_TIMEOUT).traced().await?.0?);
        strings.extend(
            Parallel::new([std::future::ready(Ok("key"))])
                .spread()
                .timeout(LONG_TIMEOUT)
                .await?,
        );
        let mut once = Some(borrowed());
        repeat(|| once.take()).timeout(LONG_TIMEOUT).await?;
        Result::<_>::Ok((results, strings.concat()))
    });
    assert_eq!(
        task.wait().unwrap().unwrap(),
        (vec!["hi key".into(); 8], "key".repeat(4))
    );
}
