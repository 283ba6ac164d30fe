//! Kafka-specific errors, and their classification as transient or permanent.

use std::time::Duration;

pub use kafka_protocol::ResponseError as Code;
use wf_comm::{Delivery, Error, ErrorKind, Result};

use crate::Partition;

/// A Kafka-specific error. Extract it from an [`Error`] with [`Error::find`].
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum KafkaError {
    /// A broker responded with an error code.
    #[error("{operation}: the broker returned {code} ({}){}", code.code(), format_detail(.message))]
    ErrorResponse {
        /// The operation that failed, and the broker's address.
        operation: String,
        /// The protocol's error code.
        code: Code,
        /// The broker's error message, if any.
        message: Option<String>,
    },
    /// No broker responded to a request that any broker can serve.
    #[error("no broker responded ({tried} tried); the last error: {last}")]
    NoBroker {
        /// The number of brokers tried.
        tried: usize,
        /// The error from the last broker.
        #[source]
        last: Error,
    },
    /// A record was not acknowledged.
    #[error("a record for {partition} was not acknowledged: {cause} ({})", describe_delivery(.delivery))]
    Undelivered {
        /// The destination partition.
        partition: Partition,
        /// Whether the record may nevertheless be in the log.
        delivery: Delivery,
        /// The underlying error.
        #[source]
        cause: Error,
    },
    /// A record's `delivery_timeout` expired.
    #[error("timed out after {limit:?} (`delivery_timeout`){}", format_detail(.last))]
    Expired {
        /// The value of the setting.
        limit: Duration,
        /// The error of the last attempt, if there was one.
        #[source]
        last: Option<Error>,
    },
    /// The inherited deadline or, without one, the client's `timeout` expired.
    #[error("timed out waiting for {subject}{}", format_detail(.last))]
    TimedOut {
        /// The event that was awaited.
        subject: &'static str,
        /// The last error before the timeout, if there was one.
        #[source]
        last: Option<Error>,
    },
    /// A batch in the log cannot be decoded. The consumer never skips it automatically.
    #[error("the batch at offset {offset} of {partition} cannot be read: {cause}")]
    BadBatch {
        /// The partition that contains the batch.
        partition: Partition,
        /// The offset of its first record.
        offset: i64,
        /// The decoding error.
        #[source]
        cause: Error,
    },
    /// A message violates the protocol.
    #[error("malformed {subject}: {reason}")]
    Malformed {
        /// The message type.
        subject: &'static str,
        /// A description of the violation.
        reason: String,
    },
    /// The broker and this client support no common version of a request.
    #[error("the broker supports none of versions {min} to {max} of {request}")]
    Unsupported {
        /// The name of the request.
        request: &'static str,
        /// The oldest version that this client supports.
        min: i16,
        /// The newest version that this client supports.
        max: i16,
    },
    /// The broker's SCRAM messages failed validation.
    #[error("SCRAM failed: {reason}")]
    Scram {
        /// The check that failed.
        reason: &'static str,
    },
    /// An argument or a setting is invalid.
    #[error("{subject} {reason}")]
    Invalid {
        /// The argument or setting.
        subject: String,
        /// The constraint that it violates.
        reason: &'static str,
    },
    /// The partition is not, or is no longer, assigned to this consumer.
    #[error("{0} is not assigned to this consumer")]
    NotAssigned(Partition),
    /// The producer is closed and accepts no more records.
    #[error("the producer is closed")]
    Closed,
}

fn format_detail(text: &Option<impl std::fmt::Display>) -> String {
    text.as_ref()
        .map_or_else(String::new, |text| format!(": {text}"))
}

fn describe_delivery(delivery: &Delivery) -> &'static str {
    match delivery {
        Delivery::NotSent => "it was not written",
        Delivery::MayHaveRun => "it may have been written",
    }
}

impl From<KafkaError> for Error {
    fn from(error: KafkaError) -> Self {
        use KafkaError::*;
        let kind = match &error {
            ErrorResponse { code, .. } => match code {
                Code::MessageTooLarge | Code::RecordListTooLarge => ErrorKind::TooLarge,
                Code::RequestTimedOut => ErrorKind::TimedOut,
                code if code.is_retriable() => ErrorKind::Unavailable,
                _ => ErrorKind::Other,
            },
            NoBroker { last: cause, .. } | Undelivered { cause, .. } | BadBatch { cause, .. } => {
                cause.kind()
            }
            Expired { .. } | TimedOut { .. } => ErrorKind::TimedOut,
            Malformed { .. } | Unsupported { .. } | Scram { .. } => ErrorKind::Protocol,
            Invalid { .. } | NotAssigned(_) => ErrorKind::InvalidInput,
            Closed => ErrorKind::Cancelled,
        };
        Self::new(kind, error)
    }
}

impl KafkaError {
    /// Returns the broker's error code in `error`, at any depth of nesting.
    pub fn code_of(error: &Error) -> Option<Code> {
        match error.find()? {
            Self::ErrorResponse { code, .. } => Some(*code),
            Self::NoBroker { last: cause, .. }
            | Self::Undelivered { cause, .. }
            | Self::Expired {
                last: Some(cause), ..
            }
            | Self::TimedOut {
                last: Some(cause), ..
            } => Self::code_of(cause),
            _ => None,
        }
    }
}

/// Converts the error code of a response into a `Result`.
pub(crate) fn check_code(code: i16, operation: impl FnOnce() -> String) -> Result<()> {
    check_code_with_message(code, None, operation)
}

pub(crate) fn check_code_with_message(
    code: i16,
    message: Option<&str>,
    operation: impl FnOnce() -> String,
) -> Result<()> {
    let Some(code) = Code::try_from_code(code) else {
        return Ok(());
    };
    Err(KafkaError::ErrorResponse {
        operation: operation(),
        code,
        message: message.filter(|text| !text.is_empty()).map(Into::into),
    }
    .into())
}

#[cold]
pub(crate) fn malformed(subject: &'static str, reason: impl ToString) -> Error {
    let reason = reason.to_string().trim().to_owned();
    KafkaError::Malformed { subject, reason }.into()
}

#[cold]
pub(crate) fn invalid(subject: impl Into<String>, reason: &'static str) -> Error {
    let subject = subject.into();
    KafkaError::Invalid { subject, reason }.into()
}

/// Returns whether the same request may succeed later or on another broker.
pub(crate) fn is_transient(error: &Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::Io | ErrorKind::TimedOut | ErrorKind::Unavailable
    )
}

/// Returns whether `error` only indicates that the group is rebalancing or has rebalanced.
pub(crate) fn is_rebalance(error: &Error) -> bool {
    matches!(
        KafkaError::code_of(error),
        Some(
            Code::RebalanceInProgress
                | Code::IllegalGeneration
                | Code::UnknownMemberId
                | Code::MemberIdRequired
        )
    )
}

pub(crate) fn create_timeout_error(subject: &'static str, last: Option<Error>) -> Error {
    KafkaError::TimedOut { subject, last }.into()
}
