//! A command, stored in its wire format.
//!
//! Each argument has a length prefix, so none can inject a second command. A short command is
//! stored inline.

use alloc::borrow::Cow;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use bytes::Bytes;

use crate::Blob;
use crate::codec::{Sink, format_double, write_header};

const INLINE_CAPACITY: usize = 47;

/// A command's name and arguments.
///
/// ```
/// use wf_proto_redis::Command;
///
/// let command = Command::new("SET").arg("visits").arg(7).args(["EX", "60"]);
/// assert_eq!(command.argv().nth(2), Some(&b"7"[..]));
/// ```
#[derive(Clone)]
#[must_use]
pub struct Command {
    argv: EncodedArgv,
    count: u32,
    pub(crate) idempotent: bool,
}

#[derive(Clone)]
enum EncodedArgv {
    Inline(InlineBytes),
    Heap(Vec<u8>),
}

/// The bytes and their length. Aligned so that a move copies machine words.
#[derive(Clone)]
#[repr(align(8))]
struct InlineBytes([u8; INLINE_CAPACITY], u8);

impl Command {
    /// Creates a command without arguments. `name` may be in any letter case.
    #[inline(always)]
    pub fn new(name: impl Arg) -> Self {
        let empty = Self {
            argv: EncodedArgv::Inline(InlineBytes([0; INLINE_CAPACITY], 0)),
            count: 0,
            idempotent: false,
        };
        empty.arg(name)
    }

    /// Appends one argument.
    #[inline(always)]
    pub fn arg(mut self, arg: impl Arg) -> Self {
        arg.append_to(&mut self);
        self
    }

    /// Appends each of `args`.
    #[inline]
    pub fn args(mut self, args: impl IntoIterator<Item: Arg>) -> Self {
        args.into_iter().for_each(|arg| arg.append_to(&mut self));
        self
    }

    /// Marks the command as safe to run twice, so that it is retried after a failure even if it may
    /// have run. Built-in read-only commands are retried without this.
    pub fn idempotent(mut self) -> Self {
        self.idempotent = true;
        self
    }

    /// Appends one argument as raw bytes, for an implementation of [`Arg`].
    #[inline(always)]
    pub fn push(&mut self, argument: &[u8]) {
        self.count += 1;
        write_header(b'$', argument.len(), &mut self.argv);
        self.argv.write(argument);
        self.argv.write(b"\r\n");
    }

    /// Returns the name, then each argument.
    #[inline]
    pub fn argv(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        let mut rest = self.argv.bytes();
        (0..self.count).map(move |_| {
            let (mut end, mut length) = (1, 0);
            while rest[end] != b'\r' {
                length = length * 10 + usize::from(rest[end] - b'0');
                end += 1;
            }
            let (argument, after) = rest[end + 2..].split_at(length);
            rest = &after[2..];
            argument
        })
    }

    /// Writes the command.
    #[inline]
    pub fn encode(&self, out: &mut impl Sink) {
        write_header(b'*', self.count as usize, out);
        out.write(self.argv.bytes());
    }

    #[cfg(feature = "runtime")]
    #[inline]
    pub(crate) fn name(&self) -> &[u8] {
        self.argv().next().unwrap_or_default()
    }

    /// The bytes that [`encode`](Self::encode) writes after the array header.
    #[cfg(feature = "runtime")]
    pub(crate) fn body(&self) -> &[u8] {
        self.argv.bytes()
    }

    /// Whether sharing the buffer with a connection is cheaper than copying it.
    #[cfg(feature = "runtime")]
    #[inline]
    pub(crate) fn is_large(&self) -> bool {
        matches!(&self.argv, EncodedArgv::Heap(bytes) if bytes.len() >= 64 << 10)
    }
}

impl EncodedArgv {
    #[inline]
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Inline(InlineBytes(bytes, length)) => &bytes[..usize::from(*length)],
            Self::Heap(bytes) => bytes,
        }
    }

    fn write_to_heap(&mut self, data: &[u8]) {
        // Spare capacity for the following arguments avoids reallocating after a long one.
        const SPARE_CAPACITY: usize = 64;
        match self {
            Self::Heap(bytes) => {
                if bytes.capacity() - bytes.len() < data.len() {
                    bytes.reserve(data.len() + SPARE_CAPACITY);
                }
                bytes.extend_from_slice(data);
            }
            Self::Inline(..) => {
                let mut bytes = Vec::with_capacity(INLINE_CAPACITY + data.len() + SPARE_CAPACITY);
                bytes.extend_from_slice(self.bytes());
                bytes.extend_from_slice(data);
                *self = Self::Heap(bytes);
            }
        }
    }
}

impl Sink for EncodedArgv {
    #[inline(always)]
    fn write(&mut self, data: &[u8]) {
        if let Self::Inline(InlineBytes(bytes, length)) = self
            && let Some(destination) = bytes[usize::from(*length)..].get_mut(..data.len())
        {
            destination.copy_from_slice(data);
            *length += data.len() as u8;
        } else {
            self.write_to_heap(data);
        }
    }
}

/// Shows only the name, since an argument may be a password.
impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.argv().next().unwrap_or_default();
        write!(f, "Command({}, ..)", name.escape_ascii())
    }
}

/// An argument: text, bytes or a number, or a pair of those such as a field and its value.
pub trait Arg {
    /// Appends this to `command`, with [`Command::push`].
    fn append_to(&self, command: &mut Command);
}

macro_rules! impl_arg {
    ($($($kind:ty),+ => |$name:ident| $bytes:expr;)+) => {$($(
        impl Arg for $kind {
            #[inline(always)]
            fn append_to(&self, command: &mut Command) {
                let $name = self;
                command.push($bytes);
            }
        }
    )+)+};
}

// Without `u8`, so that bytes cannot be mistaken for a list of arguments.
impl_arg! {
    str, String, Cow<'_, str> => |text| text.as_bytes();
    [u8], Vec<u8>, Bytes, Blob => |bytes| bytes;
    i16, u16, i32, u32, i64, u64, i128, u128, isize, usize => |number| itoa::Buffer::new().format(*number).as_bytes();
    f64 => |number| format_double(*number).as_bytes();
}

impl<const N: usize> Arg for [u8; N] {
    #[inline]
    fn append_to(&self, command: &mut Command) {
        command.push(self);
    }
}

impl<T: Arg + ?Sized> Arg for &T {
    #[inline(always)]
    fn append_to(&self, command: &mut Command) {
        (**self).append_to(command);
    }
}

impl<A: Arg, B: Arg> Arg for (A, B) {
    #[inline]
    fn append_to(&self, command: &mut Command) {
        self.0.append_to(command);
        self.1.append_to(command);
    }
}
