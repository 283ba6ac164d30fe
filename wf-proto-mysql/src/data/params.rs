//! Rust values as parameters, or as the cells of a server's row.

use alloc::borrow::{Cow, ToOwned};
use alloc::boxed::Box;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::{Date, DateTime, Time, Value};

/// A type that can be one parameter.
pub trait ToValue {
    /// Returns `self` as a [`Value`].
    fn to_value(&self) -> Value<'_>;
}

macro_rules! to_value {
    ($($($type:ty),+ => |$input:ident| $value:expr;)+) => {$($(
        impl ToValue for $type {
            #[inline]
            fn to_value(&self) -> Value<'_> {
                let $input = self;
                $value
            }
        }
    )+)+};
}

to_value! {
    bool, i8, i16, i32, isize => |input| Value::Int(*input as i64);
    i64 => |input| Value::Int(*input);
    u8, u16, u32, usize => |input| Value::UInt(*input as u64);
    u64 => |input| Value::UInt(*input);
    i128, u128 => |input| Value::Decimal(alloc::format!("{input}").into());
    f32 => |input| Value::Float(*input);
    f64 => |input| Value::Double(*input);
    str, String => |input| Value::Text(Cow::Borrowed(input));
    [u8], Vec<u8> => |input| Value::Bytes(Cow::Borrowed(input));
    Date => |input| Value::Date(*input);
    DateTime => |input| Value::DateTime(*input);
    Time => |input| Value::Time(*input);
    Value<'_> => |input| input.borrowed();
}

impl<const N: usize> ToValue for [u8; N] {
    fn to_value(&self) -> Value<'_> {
        self[..].to_value()
    }
}

impl<T: ToValue> ToValue for Option<T> {
    #[inline]
    fn to_value(&self) -> Value<'_> {
        self.as_ref().map_or(Value::Null, T::to_value)
    }
}

macro_rules! pointers {
    ($($pointer:ty $(: $bound:path)?),+) => {$(
        impl<T: ToValue + ?Sized $(+ $bound)?> ToValue for $pointer {
            #[inline]
            fn to_value(&self) -> Value<'_> {
                (**self).to_value()
            }
        }
    )+};
}

pointers!(&T, Box<T>, Arc<T>, Cow<'_, T>: ToOwned);

/// The parameters of a statement: `()`, a tuple such as `(id,)`, a slice, an array or a vector.
#[diagnostic::on_unimplemented(note = "parameters are a tuple, such as `(id,)`, or `()` for none")]
pub trait Params {
    /// Returns the number of parameters.
    fn count(&self) -> usize;

    /// Returns the parameter at `index`, which is below the count.
    fn value(&self, index: usize) -> Value<'_>;
}

impl<P: Params + ?Sized> Params for &P {
    fn count(&self) -> usize {
        (**self).count()
    }

    fn value(&self, index: usize) -> Value<'_> {
        (**self).value(index)
    }
}

macro_rules! lists {
    ($($list:ty $(: $size:ident)?),+) => {$(
        impl<T: ToValue $(, const $size: usize)?> Params for $list {
            fn count(&self) -> usize {
                self.len()
            }

            fn value(&self, index: usize) -> Value<'_> {
                self[index].to_value()
            }
        }
    )+};
}

lists!([T], Vec<T>, [T; N]: N);

macro_rules! tuples {
    ($($name:ident $index:tt)* ; $($next:ident $next_index:tt $($rest:tt)*)?) => {
        impl<$($name: ToValue),*> Params for ($($name,)*) {
            #[inline]
            fn count(&self) -> usize {
                <[usize]>::len(&[$($index),*])
            }

            #[inline]
            fn value(&self, index: usize) -> Value<'_> {
                match index {
                    $($index => self.$index.to_value(),)*
                    _ => Value::Null,
                }
            }
        }
        tuples!(@next [$($name $index)*] $($next $next_index $($rest)*)?);
    };
    (@next [$($done:tt)*]) => {};
    (@next [$($done:tt)*] $next:ident $index:tt $($rest:tt)*) => {
        tuples!($($done)* $next $index ; $($rest)*);
    };
}

tuples!(; A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11 M 12 N 13 O 14 P 15);
