//! A method is always a token, and a standard one is never stored as an extension.

use alloc::boxed::Box;
use core::{fmt, str::FromStr};

use crate::{HttpError, syntax};

/// A request method: one of the constants, or any other token. Letter case matters.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Method {
    kind: Kind,
    /// Boxed twice, and apart from `kind`, so that a method is passed in two registers.
    extension: Option<Box<Box<str>>>,
}

macro_rules! methods {
    ($($name:ident $variant:ident,)*) => {
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        enum Kind {
            $($variant,)*
            Extension,
        }

        impl Method {
            $(
                #[doc = concat!("The `", stringify!($name), "` method.")]
                pub const $name: Self = Self { kind: Kind::$variant, extension: None };
            )*

            /// The method as it is written on the wire.
            #[inline]
            pub fn as_str(&self) -> &str {
                match self.kind {
                    $(Kind::$variant => stringify!($name),)*
                    Kind::Extension => self.extension.as_deref().map_or("", |token| token),
                }
            }

            /// `token` must have been checked.
            #[inline]
            pub(crate) fn from_token(token: &[u8]) -> Self {
                $(if token == stringify!($name).as_bytes() {
                    return Self::$name;
                })*
                Self { kind: Kind::Extension, extension: Some(Box::new(syntax::to_str(token).into())) }
            }
        }
    };
}

methods! {
    GET Get,
    POST Post,
    HEAD Head,
    PUT Put,
    DELETE Delete,
    PATCH Patch,
    OPTIONS Options,
    CONNECT Connect,
    TRACE Trace,
}

impl Method {
    /// Whether the method only reads (RFC 9110, 9.2.1). False for extensions.
    #[inline]
    pub fn is_safe(&self) -> bool {
        matches!(
            self.kind,
            Kind::Get | Kind::Head | Kind::Options | Kind::Trace
        )
    }

    /// Whether sending it twice has the effect of sending it once. False for extensions.
    #[inline]
    pub fn is_idempotent(&self) -> bool {
        self.is_safe() || matches!(self.kind, Kind::Put | Kind::Delete)
    }
}

impl FromStr for Method {
    type Err = HttpError;

    fn from_str(token: &str) -> Result<Self, HttpError> {
        if !syntax::is_token(token.as_bytes()) {
            return Err(HttpError::InvalidMethod);
        }
        Ok(Self::from_token(token.as_bytes()))
    }
}

impl PartialEq<Method> for &Method {
    #[inline]
    fn eq(&self, other: &Method) -> bool {
        **self == *other
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
