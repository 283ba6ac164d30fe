//! Combines the replies of several nodes, by the command's response policy.

use crate::spec::Merge;
use crate::{ConvertError, Value};

/// Combines `replies`, each with the address of its node. Any error reply is the result, except
/// under [`Merge::OneSucceeded`].
pub(super) fn merge_replies(
    merge: Merge,
    replies: Vec<(String, Value)>,
) -> Result<Value, ConvertError> {
    let (addresses, mut values): (Vec<_>, Vec<_>) = replies.into_iter().unzip();
    let success_count = values
        .iter()
        .filter(|value| value.as_error().is_none())
        .count();
    if merge == Merge::OneSucceeded && success_count > 0 {
        values.retain(|value| value.as_error().is_none());
    } else if let Some(error) = values.iter().find_map(Value::as_error) {
        // From one server, an error reply would mean that the command had no effect.
        return Ok(if success_count > 0 {
            let part_count = values.len();
            Value::error(format!(
                "{error} (the command was split, and {success_count} of its {part_count} parts ran)"
            ))
        } else {
            error.clone().into()
        });
    }
    let operation: fn(i64, i64) -> i64 = match merge {
        Merge::AllSucceeded | Merge::OneSucceeded => {
            return Ok(values.into_iter().next().unwrap_or_default());
        }
        Merge::Concatenate => {
            let arrays = Value::Array(values).to::<Vec<Vec<Value>>>()?;
            return Ok(Value::Array(arrays.into_iter().flatten().collect()));
        }
        Merge::ByAddress => {
            return Ok(Value::Map(
                addresses.into_iter().map(Value::from).zip(values).collect(),
            ));
        }
        Merge::Random => {
            values.retain(|value| *value != Value::Nil);
            return Ok(fastrand::choice(values).unwrap_or_default());
        }
        Merge::Sum => i64::saturating_add,
        Merge::Min => i64::min,
        Merge::Max => i64::max,
        Merge::LogicalAnd => |left, right| (left != 0 && right != 0).into(),
        Merge::LogicalOr => |left, right| (left != 0 || right != 0).into(),
    };
    let mut values = values.into_iter();
    let first = values.next().unwrap_or_default();
    values.try_fold(first, |left, right| {
        combine_integers(left, right, operation)
    })
}

/// Applies `operation` to two integers, or to the corresponding elements of two arrays.
fn combine_integers(
    left: Value,
    right: Value,
    operation: fn(i64, i64) -> i64,
) -> Result<Value, ConvertError> {
    match (left, right) {
        (Value::Array(left), Value::Array(right)) if left.len() == right.len() => {
            let pairs = left.into_iter().zip(right);
            pairs
                .map(|(left, right)| combine_integers(left, right, operation))
                .collect::<Result<_, _>>()
                .map(Value::Array)
        }
        (left, right) => Ok(Value::Int(operation(left.to()?, right.to()?))),
    }
}
