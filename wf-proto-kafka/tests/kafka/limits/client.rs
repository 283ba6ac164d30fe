//! The limits of connections to brokers.

use wf_poller::{JoinHandle, spawn};

use super::fixture::*;
use crate::*;

fn spawn_metadata_request(client: &Client) -> JoinHandle<Result<Metadata>> {
    let client = client.clone();
    spawn(async move { client.metadata(&["t"]).await })
}

#[test]
fn a_response_may_declare_128_mib() {
    let fixture = Fixture::new();
    fixture.lock_state().ignored_key = Some(METADATA);
    fixture.lock_state().declared_len = Some((128 << 20) + 1);
    let rejected = fixture.try_get_output(&mut spawn_metadata_request(&fixture.client));
    assert_fails(rejected.unwrap(), &["the size of a response"]);
    fixture.lock_state().declared_len = Some(128 << 20);
    assert!(
        fixture
            .try_get_output(&mut spawn_metadata_request(&fixture.client))
            .is_none()
    );
}

#[test]
fn an_unresponsive_broker_has_5_seconds_before_the_next_is_tried() {
    let (fixture, unresponsive) = (Fixture::new(), super::start_with_raw_response(Vec::new()));
    let client = Client::new(format!("{},{}", unresponsive.address, fixture.address)).unwrap();
    fixture
        .expect_output_after(5000, spawn_metadata_request(&client))
        .unwrap();
}

#[test]
fn sixty_four_requests_share_a_connection() {
    let fixture = Fixture::new();
    fixture
        .try_get_output(&mut spawn_metadata_request(&fixture.client))
        .unwrap()
        .unwrap();
    fixture.lock_state().ignored_key = Some(METADATA);
    for (new_call_count, request_count, connections) in [(64, 65, 1), (1, 66, 2)] {
        (0..new_call_count).for_each(|_| spawn_metadata_request(&fixture.client).detach());
        assert_eq!(fixture.count_requests(METADATA), request_count);
        assert_eq!(fixture.client.load().connections, connections);
    }
}
