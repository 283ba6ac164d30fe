//! Subscriptions on one server.

use wf_proto_redis::{Client, Event};
use wf_testkit::{MockServer, wait_until};

use super::support::*;

#[test]
fn topic_changes_take_effect_and_persist_across_a_server_restart() {
    for query in ["", "?protocol=3"] {
        let mut server = redis!();
        let mut subscription = expect_ok(
            Client::new(server.url() + query)
                .unwrap()
                .subscribe(["a", "b"]),
        );
        let (redis, topics) = (server.client(), subscription.topics().clone());
        assert_eq!(expect_ok(redis.publish("a", 1)), 1);
        expect_ok(topics.psubscribe(["n.*"]));
        expect_ok(topics.unsubscribe(["a"]));
        assert_eq!(
            (
                expect_ok(redis.publish("a", 2)),
                expect_ok(redis.publish("n.x", 3))
            ),
            (0, 1)
        );
        assert_eq!(
            [read_event(&mut subscription), read_event(&mut subscription)],
            [" a 1", "n.* n.x 3"]
        );

        server.restart();
        assert_eq!(read_event(&mut subscription), "gap");
        let redis = server.client();
        assert_eq!(
            ["a", "b", "n.y"].map(|channel| expect_ok(redis.publish(channel, 4))),
            [0, 1, 1]
        );
        assert_eq!(
            [read_event(&mut subscription), read_event(&mut subscription)],
            [" b 4", "n.* n.y 4"]
        );
        drop(subscription);
        wait_until("the subscriber has disconnected", || {
            expect_ok(redis.publish("b", 5)) == 0
        });
        expect_error(topics.subscribe(["c"]));
    }
}

#[test]
fn a_slow_reader_leaves_the_backlog_with_the_server() {
    let server = redis!("client-output-buffer-limit pubsub 4mb 0 0");
    let (redis, payload) = (server.client(), vec![b'x'; 100_000]);
    let mut subscription = expect_ok(redis.subscribe(["a"]));
    // The server drops a subscriber that does not read.
    let sent = (0..2000)
        .take_while(|_| expect_ok(redis.publish("a", &payload)) == 1)
        .count();
    assert!(sent < 2000);
    let received = (0..)
        .take_while(|_| expect_ok(subscription.next()) != Event::Gap)
        .count();
    assert!((1..sent).contains(&received));
}

#[test]
fn a_reader_with_a_full_queue_can_still_change_topics() {
    let server = redis!();
    let redis = server.client();
    let mut subscription = expect_ok(redis.subscribe(["a"]));
    (0..30).for_each(|_| _ = expect_ok(redis.publish("a", vec![b'x'; 100_000])));
    expect_ok(subscription.topics().subscribe(["b"]));
    expect_ok(redis.publish("b", "end"));
    assert_eq!(
        (0..)
            .take_while(|_| read_event(&mut subscription) != " b end")
            .count(),
        30
    );
}

#[test]
fn a_rejected_topic_fails_only_its_change() {
    let server = redis!("user ann on >pw resetchannels &a +@all");
    let redis = Client::new(format!("redis://ann:pw@{}", server.address)).unwrap();
    assert_eq!(expect_error_code(redis.subscribe(["a", "b"])), "NOPERM");
    let mut subscription = expect_ok(redis.subscribe(["a"]));
    assert_eq!(
        expect_error_code(subscription.topics().subscribe(["b"])),
        "NOPERM"
    );
    expect_ok(redis.publish("a", 1));
    assert_eq!(read_event(&mut subscription), " a 1");
    server.query::<()>("ACL DELUSER ann");
    assert_eq!(expect_error_code(subscription.next()), "WRONGPASS");
}

#[test]
fn a_gap_lasts_until_the_last_topic_is_confirmed() {
    let server = MockServer::bind();
    let redis = Client::new(server.address().to_string()).unwrap();
    let server_thread = std::thread::spawn(move || {
        let encode_confirmation = |name| format!("*3\r\n$9\r\nsubscribe\r\n$1\r\n{name}\r\n:1\r\n");
        for early_message in ["", "*3\r\n$7\r\nmessage\r\n$1\r\na\r\n$1\r\n1\r\n"] {
            let mut connection = server.accept();
            connection.receive(52);
            let replies = encode_confirmation("a") + early_message + &encode_confirmation("b");
            connection.send(replies);
        }
        server
    });
    let mut subscription = expect_ok(redis.subscribe(["a", "b"]));
    let events = [(); 3].map(|()| read_event(&mut subscription));
    assert_eq!(events, ["gap", " a 1", "gap"]);
    drop(subscription);
    server_thread.join().unwrap();
}
