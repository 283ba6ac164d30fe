#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod batch;
mod client;
mod cluster;
mod connection;
mod consumer;
mod error;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod metadata;
mod partition;
mod position;
mod producer;
mod record;
mod topics;
mod wait;

pub use batch::{Compression, Headers};
pub use client::Client;
pub use cluster::{Cluster, Sasl};
pub use consumer::{Assignor, Consumer, ConsumerSettings, Message};
pub use error::{Code, KafkaError};
pub use metadata::{Broker, Metadata, PartitionInfo, TopicInfo};
pub use partition::Partition;
pub use position::Position;
pub use producer::{Acks, Pending, Producer, ProducerSettings, Receipt};
pub use record::{Record, partition_for};
