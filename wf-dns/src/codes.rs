//! The numeric codes of DNS. Every number is valid, whether or not it has a named constant.

use core::fmt;
use core::str::FromStr;

use crate::TextError;

macro_rules! code {
    ($(#[$doc:meta])* $code:ident($int:ty), $prefix:literal, $description:literal,
     $($name:ident = $value:literal),+) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $code(pub $int);

        impl $code {
            $(#[doc = concat!("The code ", $value, ".")] pub const $name: Self = Self($value);)+
            const NAMES: &[(&str, Self)] = &[$((stringify!($name), Self::$name)),+];

            /// Returns the mnemonic, if the code is one of the named constants.
            pub fn name(self) -> Option<&'static str> {
                Self::NAMES.iter().find(|(_, code)| *code == self).map(|(name, _)| *name)
            }
        }

        impl fmt::Display for $code {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self.name() {
                    Some(name) => f.write_str(name),
                    None => write!(f, "{}{}", $prefix, self.0),
                }
            }
        }

        impl fmt::Debug for $code {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        /// Parses a case-insensitive mnemonic or a number.
        impl FromStr for $code {
            type Err = TextError;

            fn from_str(text: &str) -> Result<Self, TextError> {
                let upper = text.trim().to_ascii_uppercase();
                let named = Self::NAMES.iter().find(|(name, _)| *name == upper);
                let number = upper.strip_prefix($prefix).unwrap_or(&upper).parse();
                let hint = concat!("expected a number or one of", $(" ", stringify!($name)),+);
                let code = named.map(|(_, code)| *code).or(number.ok().map(Self));
                code.ok_or_else(|| TextError::new(text, $description, hint))
            }
        }
    };
}

code! {
    /// The type of a record or a question.
    Type(u16), "TYPE", "a record type",
    A = 1, NS = 2, CNAME = 5, SOA = 6, PTR = 12, HINFO = 13, MX = 15, TXT = 16, AAAA = 28,
    SRV = 33, NAPTR = 35, DNAME = 39, OPT = 41, DS = 43, SSHFP = 44, RRSIG = 46, NSEC = 47,
    DNSKEY = 48, TLSA = 52, SVCB = 64, HTTPS = 65, ANY = 255, CAA = 257
}

code! {
    /// The class of a record or a question, nearly always [`IN`](Self::IN).
    Class(u16), "CLASS", "a class",
    IN = 1, CH = 3, HS = 4, NONE = 254, ANY = 255
}

code! {
    /// The kind of operation that a message requests. Only the low four bits are encoded.
    Opcode(u8), "OPCODE", "an opcode",
    QUERY = 0, STATUS = 2, NOTIFY = 4, UPDATE = 5
}

code! {
    /// A response code, including the upper bits that EDNS adds.
    Rcode(u16), "RCODE", "a response code",
    NOERROR = 0, FORMERR = 1, SERVFAIL = 2, NXDOMAIN = 3, NOTIMP = 4, REFUSED = 5, BADVERS = 16
}
