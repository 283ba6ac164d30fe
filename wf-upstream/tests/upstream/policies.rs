//! The member that each policy selects.

use std::assert_matches;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use wf_upstream::policy::{Balancer, Call, Cursor};
use wf_upstream::{Member, Policy, UpstreamError};

/// Creates one member per weight. The addresses are only hash inputs.
fn create_members(weights: &[u16]) -> Vec<Member> {
    let create_member = |(index, &weight)| Member::new(format!("host-{index}:80")).weight(weight);
    weights.iter().enumerate().map(create_member).collect()
}

fn create_balancer(policy: Policy, weights: &[u16]) -> Balancer {
    Balancer::new(policy, create_members(weights)).unwrap()
}

fn create_keyed_call(key: &[u8]) -> Call<'_> {
    Call {
        key: Some(key),
        ..Call::default()
    }
}

fn select_many(balancer: &Balancer, seed: u64, count: usize) -> Vec<usize> {
    let mut cursor = Cursor::new(seed);
    let select_member = |_| {
        balancer
            .pick(&mut cursor, Call::default(), |_| true, |_| 0)
            .unwrap()
    };
    (0..count).map(select_member).collect()
}

fn route_key(balancer: &Balancer, key: impl AsRef<[u8]>, usable: impl Fn(usize) -> bool) -> &str {
    let index = balancer.pick(
        &mut Cursor::new(0),
        create_keyed_call(key.as_ref()),
        usable,
        |_| 0,
    );
    &balancer.members()[index.unwrap()].address
}

fn count_selections(selections: &[usize], member_count: usize) -> Vec<usize> {
    let count_index = |index| {
        selections
            .iter()
            .filter(|&&selected| selected == index)
            .count()
    };
    (0..member_count).map(count_index).collect()
}

/// Asserts that each member's count is within the fraction `tolerance`, plus seven standard
/// deviations, of its expected count.
#[track_caller]
fn assert_shares(selections: &[usize], weights: &[u16], tolerance: f64) {
    let total: f64 = weights.iter().copied().map(f64::from).sum();
    for (count, &weight) in count_selections(selections, weights.len())
        .into_iter()
        .zip(weights)
    {
        let expected = selections.len() as f64 * f64::from(weight) / total;
        let allowed = expected * tolerance + 7.0 * expected.sqrt();
        assert!(
            (count as f64 - expected).abs() <= allowed,
            "count {count}, expected {expected}"
        );
    }
}

fn any_weights() -> impl Strategy<Value = Vec<u16>> {
    vec(0..8u16, 1..8).prop_filter("some weight", |members| {
        members.iter().any(|&weight| weight > 0)
    })
}

fn any_policy() -> impl Strategy<Value = Policy> {
    proptest::sample::select(vec![
        Policy::Auto,
        Policy::RoundRobin,
        Policy::WeightedRandom,
        Policy::SmoothWeighted,
        Policy::ConsistentHash,
        Policy::LeastLoaded,
        Policy::manual(<[u8]>::len),
    ])
}

/// Generates members with arbitrary roles, and whether each is usable.
fn any_roles() -> impl Strategy<Value = (Vec<Member>, Vec<bool>)> {
    let role = (
        0..3u16,
        prop::bool::weighted(0.3),
        prop::option::of(0..3u32),
        prop::bool::weighted(0.3),
    );
    vec(role, 0..10).prop_map(|roles| {
        let create_member = |(index, (weight, backup, group, usable))| {
            let mut member = Member::new(format!("host-{index}")).weight(weight);
            member.backup = backup;
            member.group = group;
            (member, usable)
        };
        roles.into_iter().enumerate().map(create_member).unzip()
    })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]

    #[test]
    fn round_robin_selects_each_member_with_nonzero_weight_in_order(weights in any_weights(), seed: u64) {
        let weighted: Vec<_> = (0..weights.len()).filter(|&index| weights[index] > 0).collect();
        let selections = select_many(&create_balancer(Policy::RoundRobin, &weights), seed, weighted.len() * 3);
        let expected = weighted.iter().copied().cycle().skip_while(|&index| index != selections[0]);
        prop_assert_eq!(expected.take(selections.len()).collect::<Vec<_>>(), selections);
    }

    #[test]
    fn random_policies_follow_the_weights(weights in any_weights(), seed: u64) {
        for policy in [Policy::WeightedRandom, Policy::LeastLoaded, Policy::ConsistentHash] {
            assert_shares(&select_many(&create_balancer(policy, &weights), seed, 10_000), &weights, 0.0);
        }
    }

    #[test]
    fn an_unusable_members_share_is_spread_by_weight(mut weights in any_weights(), seed: u64) {
        weights.push(20);
        let (balancer, last) = (create_balancer(Policy::WeightedRandom, &weights), weights.len() - 1);
        let mut cursor = Cursor::new(seed);
        let pick = |_| balancer.pick(&mut cursor, Call::default(), |index| index != last, |_| 0).unwrap();
        weights[last] = 0;
        assert_shares(&(0..5000).map(pick).collect::<Vec<_>>(), &weights, 0.0);
    }

    #[test]
    fn smooth_weighted_follows_the_running_scores(weights in any_weights(), seed: u64) {
        let total: i32 = weights.iter().copied().map(i32::from).sum();
        let mut scores = vec![0; weights.len()];
        let step = |_| {
            scores.iter_mut().zip(&weights).for_each(|(score, &weight)| *score += i32::from(weight));
            let best = (0..scores.len()).rev().max_by_key(|&index| scores[index]).unwrap();
            scores[best] -= total;
            best
        };
        let expected: Vec<_> = (0..total * 2).map(step).collect();
        let selections = select_many(&create_balancer(Policy::SmoothWeighted, &weights), seed, total as usize);
        prop_assert!(expected.windows(selections.len()).any(|window| window == selections));
    }

    #[test]
    fn least_loaded_balances_in_flight_counts(members in 2..20usize, seed: u64) {
        let balancer = create_balancer(Policy::LeastLoaded, &vec![1; members]);
        let (mut cursor, mut loads) = (Cursor::new(seed), vec![0; members]);
        for _ in 0..members * 500 {
            let pick = balancer.pick(&mut cursor, Call::default(), |_| true, |index| loads[index]);
            loads[pick.unwrap()] += 1;
        }
        // Uniform random selection would put the maximum load about 40 above the mean.
        prop_assert!(loads.iter().all(|&load| load <= 510), "{loads:?}");
    }

    #[test]
    fn a_ring_spreads_keys_by_weight(weights in any_weights(), seed: u64) {
        let (ring, mut cursor) = (create_balancer(Policy::ConsistentHash, &weights), Cursor::new(0));
        let pick = |key| ring.pick(&mut cursor, create_keyed_call(format!("/{seed}/{key}").as_bytes()), |_| true, |_| 0);
        assert_shares(&(0..5000).filter_map(pick).collect::<Vec<_>>(), &weights, 0.3);
    }

    #[test]
    fn removing_a_ring_member_moves_only_its_own_keys(weights in vec(1..4u16, 2..8), removed_index: Index, seed: u64) {
        let (mut remaining, removed_index) = (create_members(&weights), removed_index.index(weights.len()));
        let removed = remaining.remove(removed_index);
        remaining.reverse();
        let before = create_balancer(Policy::ConsistentHash, &weights);
        let after = Balancer::new(Policy::ConsistentHash, remaining).unwrap();
        for key in (0..300).map(|key| format!("/{seed}/{key}")) {
            let (old, new) = (route_key(&before, &key, |_| true), route_key(&after, &key, |_| true));
            prop_assert!(old == new || old == removed.address);
            // While the member is only unusable, its keys map to the same members as after its
            // removal.
            prop_assert_eq!(route_key(&before, &key, |index| index != removed_index), new);
        }
    }

    #[test]
    fn manual_selects_the_index_modulo_the_primary_count(primary_count in 1..8usize, key in vec(any::<u8>(), 0..40)) {
        let mut members = create_members(&vec![1; primary_count]);
        members.insert(0, Member::new("spare").backup());
        let manual = Balancer::new(Policy::manual(<[u8]>::len), members).unwrap();
        prop_assert_eq!(route_key(&manual, &key, |_| true), format!("host-{}:80", key.len() % primary_count));
    }
}

proptest! {
    #[test]
    fn any_usable_member_is_found_and_no_other(policy in any_policy(), (members, usable) in any_roles(), key: Vec<u8>, seed: u64) {
        let is_eligible = |index: usize| usable[index] && members[index].weight > 0;
        let balancer = Balancer::new(policy, members.clone()).unwrap();
        match balancer.pick(&mut Cursor::new(seed), create_keyed_call(&key), |index| usable[index], |_| 0) {
            None => prop_assert!(!(0..members.len()).any(is_eligible)),
            Some(pick) => {
                prop_assert!(is_eligible(pick));
                let (backup, group) = (members[pick].backup, members[pick].group);
                let is_preferred = |index: usize| !members[index].backup && (group.is_none() || members[index].group == group);
                prop_assert!(!backup || !(0..members.len()).any(|index| is_eligible(index) && is_preferred(index)));
            }
        }
    }

    #[test]
    fn a_shard_key_never_leaves_its_group((members, usable) in any_roles(), key: Vec<u8>, seed: u64) {
        let (ring, mut cursor) = (Balancer::new(Policy::ConsistentHash, members.clone()).unwrap(), Cursor::new(seed));
        let call = Call { sharded: true, ..create_keyed_call(&key) };
        let owner = ring.pick(&mut cursor, call, |_| true, |_| 0);
        let may_serve = |index: usize| {
            let is_group_peer = |owner: usize| members[owner].group.is_some() && members[owner].group == members[index].group;
            usable[index] && members[index].weight > 0 && owner.is_some_and(|owner| owner == index || is_group_peer(owner))
        };
        match ring.pick(&mut cursor, call, |index| usable[index], |_| 0) {
            Some(pick) => prop_assert!(may_serve(pick)),
            None => prop_assert!(!(0..members.len()).any(may_serve)),
        }
    }
}

#[test]
fn keys_map_to_the_same_members_as_in_nginx() {
    let Some(directory) = wf_testkit::find_corpus("ketama-nginx") else {
        return;
    };
    let rows = std::fs::read_to_string(directory.join("sample-nginx-upstream.csv")).unwrap();
    let members = (1..=9).map(|host| Member::new(format!("10.0.0.{host}:443")).weight(100));
    let ring = Balancer::new(Policy::ConsistentHash, members.collect()).unwrap();
    assert!(rows.lines().count() >= 1000);
    for (key, server) in rows.lines().map(|row| row.split_once(',').unwrap()) {
        assert_eq!(route_key(&ring, key, |_| true), server, "{key}");
    }
}

#[test]
fn key_mapping_is_stable_when_most_of_the_ring_is_unusable() {
    let full_ring = create_balancer(Policy::ConsistentHash, &[1; 100]);
    let remaining = create_balancer(Policy::ConsistentHash, &[1; 3]);
    for key in (0..200).map(|key| key.to_string()) {
        assert_eq!(
            route_key(&full_ring, &key, |index| index < 3),
            route_key(&remaining, &key, |_| true)
        );
    }
}

#[test]
fn first_pick_only_fails_over_only_to_the_group_and_ungrouped_backups() {
    let [first, other, group_peer, backup, other_group_backup] =
        ["a", "b", "c", "d", "e"].map(Member::new);
    let members = vec![
        first.group(1),
        other,
        group_peer.group(1).backup(),
        backup.backup(),
        other_group_backup.group(2).backup(),
    ];
    let manual = Balancer::new(Policy::manual(|_| 0), members).unwrap();
    let call = Call {
        first_pick_only: true,
        ..Call::default()
    };
    let pick = |unusable: &[usize]| {
        manual.pick(
            &mut Cursor::new(0),
            call,
            |index| !unusable.contains(&index),
            |_| 0,
        )
    };
    assert_eq!(
        [pick(&[]), pick(&[0]), pick(&[0, 2]), pick(&[0, 2, 3])],
        [Some(0), Some(2), Some(3), None]
    );
}

#[test]
fn large_weights_are_scaled_in_a_cycle_and_rejected_on_a_ring() {
    let weights = [65_535, 65_534, 60_001, 30_000, 1];
    let selections = select_many(
        &create_balancer(Policy::SmoothWeighted, &weights),
        0,
        1 << 17,
    );
    assert_shares(&selections, &weights, 0.0);
    assert!(selections.contains(&4));
    let result = Balancer::new(Policy::ConsistentHash, create_members(&weights));
    assert_matches!(
        result,
        Err(UpstreamError::RingWeightExceeded { total: 221_071, .. })
    );
}

#[test]
fn workers_start_at_different_members() {
    let balancer = create_balancer(Policy::RoundRobin, &[1; 4]);
    let first_selections: Vec<_> = (0..400)
        .flat_map(|seed| select_many(&balancer, seed, 1))
        .collect();
    assert_shares(&first_selections, &[1; 4], 0.0);
    assert!(!count_selections(&first_selections, 4).contains(&0));
}
