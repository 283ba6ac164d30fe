//! Compares wf-msgqueue and wf-timer with their peers. Command-line arguments select cases.

use crossbeam_queue::SegQueue;
use wf_bench::compare;
use wf_bench::workloads::queues::{CondvarDeque, measure_round_trips, measure_throughput};
use wf_bench::workloads::timers::{BTreeTimers, WfTimers, list_workloads};
use wf_msgqueue::MsgQueue;

const OPERATION_COUNT: usize = 1_000_000;
const QUEUE_CAPACITY: usize = 1024;
const ROUND_TRIP_COUNT: usize = 5000;

fn main() {
    let (message_count, trip_count) = (OPERATION_COUNT as u64, ROUND_TRIP_COUNT as u64);
    for thread_count in [1, 4, 16] {
        compare(
            &format!("queue unbounded {thread_count}:{thread_count}"),
            OPERATION_COUNT,
            &mut [
                ("wf", &mut || {
                    measure_throughput(&MsgQueue::unbounded(), thread_count, message_count)
                }),
                ("mutex+condvar", &mut || {
                    measure_throughput(&CondvarDeque::default(), thread_count, message_count)
                }),
                ("crossbeam-channel", &mut || {
                    measure_throughput(&crossbeam_channel::unbounded(), thread_count, message_count)
                }),
                ("SegQueue", &mut || {
                    measure_throughput(&SegQueue::new(), thread_count, message_count)
                }),
            ],
        );
        compare(
            &format!("queue of {QUEUE_CAPACITY} {thread_count}:{thread_count}"),
            OPERATION_COUNT,
            &mut [
                ("wf", &mut || {
                    measure_throughput(
                        &MsgQueue::bounded(QUEUE_CAPACITY),
                        thread_count,
                        message_count,
                    )
                }),
                ("crossbeam-channel", &mut || {
                    measure_throughput(
                        &crossbeam_channel::bounded(QUEUE_CAPACITY),
                        thread_count,
                        message_count,
                    )
                }),
            ],
        );
    }
    compare(
        "queue round trip",
        ROUND_TRIP_COUNT,
        &mut [
            ("wf", &mut || {
                measure_round_trips(&create_pair(MsgQueue::unbounded), trip_count)
            }),
            ("mutex+condvar", &mut || {
                measure_round_trips(&create_pair(CondvarDeque::default), trip_count)
            }),
            ("crossbeam-channel", &mut || {
                measure_round_trips(&create_pair(crossbeam_channel::unbounded), trip_count)
            }),
            ("SegQueue", &mut || {
                measure_round_trips(&create_pair(SegQueue::new), trip_count)
            }),
        ],
    );
    for ((name, tree), (_, map)) in list_workloads::<WfTimers>()
        .into_iter()
        .zip(list_workloads::<BTreeTimers>())
    {
        for active_count in [100, OPERATION_COUNT] {
            compare(
                &format!("timer {name}, {active_count} active"),
                OPERATION_COUNT,
                &mut [
                    ("wf", &mut || tree(active_count, OPERATION_COUNT)),
                    ("BTreeMap", &mut || map(active_count, OPERATION_COUNT)),
                ],
            );
        }
    }
}

fn create_pair<Q>(new: fn() -> Q) -> [Q; 2] {
    [new(), new()]
}
