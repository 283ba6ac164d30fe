//! Value formats shared by all crates' settings, for serde's `with` attributes.
//!
//! Values are validated during deserialization, so that the error includes their location.

use std::fmt;
use std::time::Duration;

use serde::de::{Error, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serializer};

use crate::poller::SLOTS;

/// Represents an unset timeout, since TOML has no null.
const NONE: &str = "none";

/// Deserializes an integer of at least 1.
pub fn deserialize_nonzero<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + From<u8> + PartialEq,
{
    let count = Some(T::deserialize(deserializer)?).filter(|count| *count != 0.into());
    count.ok_or_else(|| Error::custom("it must be at least 1"))
}

/// Deserializes a thread count.
pub fn deserialize_thread_count<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<usize, D::Error> {
    let count = usize::try_from(i64::deserialize(deserializer)?).ok();
    let count = count.filter(|count| (1..=SLOTS).contains(count));
    count.ok_or_else(|| Error::custom(format!("it must be from 1 to {SLOTS}")))
}

/// Deserializes a non-empty name without whitespace or control characters.
pub fn deserialize_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let text = String::deserialize(deserializer)?;
    let token = text.trim();
    if token.is_empty() || token.contains(|c: char| c.is_whitespace() || c.is_control()) {
        Err(Error::invalid_value(Unexpected::Str(&text), &"one word"))
    } else {
        Ok(token.into())
    }
}

/// Parses a duration, or `None` if `allows_none`.
#[derive(Clone, Copy)]
struct DurationVisitor {
    allows_zero: bool,
    allows_none: bool,
}

impl<'de> Visitor<'de> for DurationVisitor {
    type Value = Option<Duration>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lower_bound_text = if self.allows_zero { "" } else { " above zero" };
        let or_none = if self.allows_none {
            ", or \"none\""
        } else {
            ""
        };
        write!(
            f,
            "a duration{lower_bound_text}, such as \"250ms\" or \"30s\"{or_none}"
        )
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        // Lowercase the text, because humantime would parse "5M" as five months.
        let lowercase = text.trim().to_ascii_lowercase();
        match humantime::parse_duration(&lowercase) {
            Ok(duration) if self.allows_zero || !duration.is_zero() => Ok(Some(duration)),
            _ if self.allows_none && lowercase == NONE => Ok(None),
            _ => Err(E::invalid_value(Unexpected::Str(text), &self)),
        }
    }

    fn visit_none<E: Error>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_str(self)
    }
}

/// A duration, which can be zero.
pub mod duration {
    use super::*;

    /// Deserializes the duration.
    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        let (allows_zero, allows_none) = (true, false);
        let duration = deserializer.deserialize_str(DurationVisitor {
            allows_zero,
            allows_none,
        })?;
        Ok(duration.unwrap_or_default())
    }

    /// Serializes the duration.
    pub fn serialize<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_duration(*duration))
    }
}

/// A nonzero duration: a zero timeout would fail every operation.
pub mod limit {
    pub use super::duration::serialize;
    use super::*;

    /// Deserializes the timeout.
    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        let (allows_zero, allows_none) = (false, false);
        let duration = deserializer.deserialize_str(DurationVisitor {
            allows_zero,
            allows_none,
        })?;
        Ok(duration.unwrap_or_default())
    }
}

/// A nonzero duration, or `"allows_none"`.
pub mod optional_limit {
    use super::*;

    /// Deserializes the optional timeout.
    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<Duration>, D::Error> {
        let (allows_zero, allows_none) = (false, true);
        deserializer.deserialize_option(DurationVisitor {
            allows_zero,
            allows_none,
        })
    }

    /// Serializes the optional timeout.
    pub fn serialize<S: Serializer>(
        duration: &Option<Duration>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let text = duration.map(|duration| humantime::format_duration(duration).to_string());
        serializer.serialize_some(text.as_deref().unwrap_or(NONE))
    }
}
