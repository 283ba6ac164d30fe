//! MySQL's date and time types, which have no time zone and allow zero dates.
//!
//! `Display` and `FromStr` use the server's text format.

use core::fmt;
use core::marker::PhantomData;
use core::str::FromStr;

use serde::de::{self, Deserialize, Deserializer, Visitor};
use serde::{Serialize, Serializer};

use crate::ValueError;

/// A `DATE`. Any part may be zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Date {
    /// The year, up to 9999.
    pub year: u16,
    /// The month, up to 12.
    pub month: u8,
    /// The day of the month, up to 31.
    pub day: u8,
}

/// A `DATETIME`, or a `TIMESTAMP` in the session's time zone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DateTime {
    /// The date part.
    pub date: Date,
    /// The hour, up to 23.
    pub hour: u8,
    /// The minute, up to 59.
    pub minute: u8,
    /// The second, up to 59.
    pub second: u8,
    /// The microsecond, up to 999,999.
    pub microsecond: u32,
}

/// A `TIME`: a duration, which may be negative or longer than a day.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Time {
    /// Whether the duration is negative.
    pub negative: bool,
    /// The hours, up to 838.
    pub hours: u32,
    /// The minutes, up to 59.
    pub minutes: u8,
    /// The seconds, up to 59.
    pub seconds: u8,
    /// The microseconds, up to 999,999.
    pub microseconds: u32,
}

impl From<Date> for DateTime {
    fn from(date: Date) -> Self {
        Self {
            date,
            ..Self::default()
        }
    }
}

/// Consumes a number of at most `maximum`, and the `separator` after it unless the text ends.
#[inline]
fn parse_field(text: &mut &[u8], maximum: u32, separator: &[u8]) -> Option<u32> {
    let digits = text
        .iter()
        .take(9)
        .take_while(|byte| byte.is_ascii_digit())
        .count();
    let value = text
        .split_off(..digits)?
        .iter()
        .fold(0, |value, digit| value * 10 + u32::from(digit - b'0'));
    let is_terminated = text
        .split_off_first()
        .is_none_or(|next| separator.contains(next));
    (digits > 0 && value <= maximum && is_terminated).then_some(value)
}

impl Time {
    #[inline]
    pub(super) fn parse(text: &[u8]) -> Option<Self> {
        let negative = text.starts_with(b"-");
        let text = &mut &text[usize::from(negative)..];
        let hours = parse_field(text, u32::MAX, b":")?;
        let (minutes, seconds) = (
            parse_field(text, 59, b":")? as u8,
            parse_field(text, 59, b".")? as u8,
        );
        let microseconds = match text.len() {
            0 => 0,
            digits @ ..=6 => parse_field(text, 999_999, b"")? * 10u32.pow(6 - digits as u32),
            _ => return None,
        };
        Some(Self {
            negative,
            hours,
            minutes,
            seconds,
            microseconds,
        })
    }
}

impl DateTime {
    #[inline]
    pub(super) fn parse(mut text: &[u8]) -> Option<Self> {
        let text = &mut text;
        let date = Date {
            year: parse_field(text, 9999, b"-")? as u16,
            month: parse_field(text, 12, b"-")? as u8,
            day: parse_field(text, 31, b" T")? as u8,
        };
        if text.is_empty() {
            return Some(date.into());
        }
        let time = Time::parse(text).filter(|time| !time.negative && time.hours < 24)?;
        Some(Self {
            date,
            hour: time.hours as u8,
            minute: time.minutes,
            second: time.seconds,
            microsecond: time.microseconds,
        })
    }

    /// Returns the 11 bytes of the binary protocol.
    #[inline]
    pub(super) fn pack(self) -> [u8; 11] {
        let ([a, b], [c, d, e, f]) = (self.date.year.to_le_bytes(), self.microsecond.to_le_bytes());
        [
            a,
            b,
            self.date.month,
            self.date.day,
            self.hour,
            self.minute,
            self.second,
            c,
            d,
            e,
            f,
        ]
    }

    #[inline]
    pub(super) fn unpack([a, b, month, day, hour, minute, second, c, d, e, f]: [u8; 11]) -> Self {
        let date = Date {
            year: u16::from_le_bytes([a, b]),
            month,
            day,
        };
        Self {
            date,
            hour,
            minute,
            second,
            microsecond: u32::from_le_bytes([c, d, e, f]),
        }
    }
}

impl Date {
    #[inline]
    pub(super) fn parse(text: &[u8]) -> Option<Self> {
        let date_time = DateTime::parse(text)?;
        (date_time == date_time.date.into()).then_some(date_time.date)
    }
}

impl fmt::Display for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04}-{:02}-{:02}", self.year, self.month, self.day)
    }
}

/// A precision, as in `{:.3}`, is the minimum number of fractional digits.
impl fmt::Display for DateTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.date)?;
        Time {
            negative: false,
            hours: self.hour.into(),
            minutes: self.minute,
            seconds: self.second,
            microseconds: self.microsecond,
        }
        .fmt(f)
    }
}

/// A precision, as in `{:.3}`, is the minimum number of fractional digits.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.negative { "-" } else { "" };
        write!(
            f,
            "{sign}{:02}:{:02}:{:02}",
            self.hours, self.minutes, self.seconds
        )?;
        let digits = f.precision().unwrap_or(0).min(6);
        let unit = 10u32.pow(6 - digits as u32);
        match (digits, self.microseconds % unit) {
            (0, 0) => Ok(()),
            (_, 0) => write!(f, ".{:0digits$}", self.microseconds / unit),
            _ => write!(f, ".{:06}", self.microseconds),
        }
    }
}

/// The newtype name with which a [`DateTime`] requests its packed form from a row, to avoid text.
pub(super) const PACKED: &str = "$wf::mysql::DateTime";

struct DateTimeVisitor<T>(PhantomData<T>);

impl<'de, T: FromStr<Err = ValueError> + FromPacked> Visitor<'de> for DateTimeVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a date or time")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    #[inline]
    fn visit_u128<E: de::Error>(self, packed: u128) -> Result<T, E> {
        let [bytes @ .., _, _, _, _, _] = packed.to_le_bytes();
        let date_time = DateTime::unpack(bytes);
        T::from_packed(date_time)
            .ok_or_else(|| E::custom(format_args!("{date_time} does not fit the type")))
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<T, D::Error> {
        inner.deserialize_str(self)
    }
}

trait FromPacked: Sized {
    fn from_packed(date_time: DateTime) -> Option<Self>;
}

macro_rules! impl_text_conversions {
    ($($name:ident $example:literal $convert:expr;)+) => {$(
        impl FromStr for $name {
            type Err = ValueError;

            fn from_str(text: &str) -> Result<Self, ValueError> {
                Self::parse(text.trim().as_bytes())
                    .ok_or_else(|| ValueError::new(format_args!("{text:?} is not of the form {}", $example)))
            }
        }

        impl FromPacked for $name {
            #[inline]
            fn from_packed(date_time: DateTime) -> Option<Self> {
                $convert(date_time)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            #[inline]
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_newtype_struct(PACKED, DateTimeVisitor(PhantomData))
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    )+};
}

impl_text_conversions! {
    Date "2024-12-31" |date_time: DateTime| (date_time == date_time.date.into()).then_some(date_time.date);
    DateTime "2024-12-31 23:59:59.999999" Some;
    Time "-838:59:59.999999" |_| None;
}
