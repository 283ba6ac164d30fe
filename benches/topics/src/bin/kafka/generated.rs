//! Measures encoding and decoding with the record type of the `kafka-protocol` crate, without I/O.

use bytes::Bytes;
use kafka_protocol::records::*;
use wf_bench::{compare, measure_elapsed};

const BATCH_COUNT: usize = 20;

pub(crate) fn run() {
    for (size, count) in [(100, 8000), (10_240, 96)] {
        let value = vec![b'v'; size];
        let create_record = |index: usize| Record {
            transactional: false,
            control: false,
            delete_horizon: false,
            partition_leader_epoch: -1,
            producer_id: 1,
            producer_epoch: 0,
            timestamp_type: TimestampType::Creation,
            offset: index as i64,
            sequence: index as i32,
            timestamp: 0,
            key: Some(Bytes::copy_from_slice(&index.to_le_bytes())),
            value: Some(Bytes::copy_from_slice(&value)),
            headers: Default::default(),
        };
        let options = RecordEncodeOptions {
            version: 2,
            compression: Compression::None,
        };
        let encode = || {
            let records: Vec<_> = (0..count).map(create_record).collect();
            let mut batch = Vec::with_capacity(1 << 20);
            RecordBatchEncoder::encode(&mut batch, &records, &options).unwrap();
            Bytes::from(batch)
        };
        let batch = encode();
        let decode = || {
            let set = RecordBatchDecoder::decode(&mut batch.clone()).unwrap();
            assert_eq!(set.records.len(), count);
        };
        compare(
            &format!("kafka-protocol's records, {size} B"),
            count * BATCH_COUNT,
            &mut [
                ("encode", &mut || {
                    measure_elapsed(|| {
                        (0..BATCH_COUNT).for_each(|_| assert_eq!(encode().len(), batch.len()))
                    })
                }),
                ("decode", &mut || {
                    measure_elapsed(|| (0..BATCH_COUNT).for_each(|_| decode()))
                }),
            ],
        );
    }
}
