//! Selects the bytes at which faults are injected.

use std::env;

use wf_fault_tests::scenarios::ExecutionGuarantee;
use wf_fault_tests::{BackendKind, Payload, Scenario};
use wf_testkit::proxy::{Direction, Transfer};

/// Whether the pool has an open connection when the call starts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PoolState {
    Cold,
    Warm,
}

/// The byte of a call at which a fault is injected.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FaultPoint {
    pub(crate) pool: PoolState,
    pub(crate) direction: Direction,
    pub(crate) offset: usize,
    /// Whether the payload exceeds the socket buffers.
    pub(crate) is_large: bool,
}

impl FaultPoint {
    pub(crate) fn new(pool: PoolState, direction: Direction, offset: usize) -> Self {
        Self {
            pool,
            direction,
            offset,
            is_large: false,
        }
    }

    /// Returns a payload that is large enough to reach `offset`.
    pub(crate) fn create_payload(self) -> Payload {
        if self.is_large {
            Payload::large()
        } else {
            Payload::small()
        }
    }
}

/// Pairs each of `modes` with each byte of a call on a cold and on a warm pool, and returns
/// `WF_FAULT_CASES` of the pairs, or `default_count` if that is unset. The selection is
/// deterministic and favours the first bytes of each message. `WF_FAULT_CASES` also adds cases
/// with large payloads.
pub(crate) fn select_cases<M: Copy>(
    scenario: &Scenario,
    record_baseline: impl Fn(PoolState) -> Vec<Transfer>,
    modes: &[M],
    default_count: usize,
) -> Vec<(FaultPoint, M)> {
    let (mut rng, mut cases) = (fastrand::Rng::with_seed(0), Vec::new());
    for pool in [PoolState::Cold, PoolState::Warm] {
        for Transfer { direction, offsets } in record_baseline(pool) {
            let mut offsets = Vec::from_iter(offsets);
            // Order: the first byte, the last byte, then the others at random.
            offsets.rotate_right(1);
            let fixed_count = offsets.len().min(2);
            offsets[..fixed_count].reverse();
            rng.shuffle(&mut offsets[fixed_count..]);
            for (rank, offset) in offsets.into_iter().enumerate() {
                let point = FaultPoint::new(pool, direction, offset);
                let mut draw_sort_key = || rng.usize(..1000 * (rank + 1).pow(2));
                cases.extend(modes.iter().map(|&mode| (draw_sort_key(), point, mode)));
            }
        }
    }
    cases.sort_by_key(|case| case.0);
    let requested_count = env::var("WF_FAULT_CASES").ok();
    let requested_count =
        requested_count.map(|count| count.parse().expect("WF_FAULT_CASES must be an integer"));
    cases.truncate(requested_count.unwrap_or(default_count));
    let mut cases = Vec::from_iter(cases.into_iter().map(|(_, point, mode)| (point, mode)));

    let Scenario {
        kind, guarantee, ..
    } = *scenario;
    if requested_count.is_some()
        && kind != BackendKind::Kafka
        && matches!(
            guarantee,
            ExecutionGuarantee::AtMostOnce | ExecutionGuarantee::AtMostOncePerStep
        )
    {
        for direction in [Direction::ToServer, Direction::ToClient] {
            let mut point = FaultPoint::new(PoolState::Warm, direction, 20_000);
            point.is_large = true;
            cases.extend(modes.iter().map(|&mode| (point, mode)));
        }
    }
    cases
}
