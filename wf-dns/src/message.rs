//! A DNS message. Its OPT record is stored in the `edns` field, not in a section.

use alloc::vec;
use alloc::vec::Vec;

use crate::{Class, Name, Opcode, Rcode, Record, Type};

/// A query or a response (RFC 1035, section 4).
///
/// ```
/// use wf_dns::{Message, Type};
///
/// let query = Message::query("example.com".parse()?, Type::MX);
/// let mut bytes = Vec::new();
/// query.encode(&mut bytes)?;
/// assert_eq!(Message::decode(&bytes)?, query);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// The identifier that matches a response to its query.
    pub id: u16,
    /// The header flags.
    pub flags: Flags,
    /// The requested operation.
    pub opcode: Opcode,
    /// The response code.
    pub rcode: Rcode,
    /// The question section, which usually has one entry.
    pub questions: Vec<Question>,
    /// The answer section.
    pub answers: Vec<Record>,
    /// The authority section: the zone's SOA or NS records.
    pub authorities: Vec<Record>,
    /// The additional section: related records that can avoid another query.
    pub additionals: Vec<Record>,
    /// The contents of the OPT record, if present.
    pub edns: Option<Edns>,
}

/// The one-bit fields of a header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags {
    /// QR: this is a response.
    pub response: bool,
    /// AA: the server is an authority for the name.
    pub authoritative: bool,
    /// TC: records were omitted because of the size limit.
    pub truncated: bool,
    /// RD: the client requests recursion.
    pub recursion_desired: bool,
    /// RA: the server supports recursion.
    pub recursion_available: bool,
    /// AD: the server reports that it validated the DNSSEC signatures.
    pub authentic_data: bool,
    /// CD: the client requests no DNSSEC validation.
    pub checking_disabled: bool,
}

impl Flags {
    /// Returns each flag with its bit mask in the header's second 16-bit word.
    #[inline]
    fn flag_masks(&mut self) -> [(&mut bool, u16); 7] {
        [
            (&mut self.response, 0x8000),
            (&mut self.authoritative, 0x0400),
            (&mut self.truncated, 0x0200),
            (&mut self.recursion_desired, 0x0100),
            (&mut self.recursion_available, 0x0080),
            (&mut self.authentic_data, 0x0020),
            (&mut self.checking_disabled, 0x0010),
        ]
    }

    #[inline]
    pub(crate) fn from_word(word: u16) -> Self {
        let mut flags = Self::default();
        for (flag, bit) in flags.flag_masks() {
            *flag = word & bit != 0;
        }
        flags
    }

    #[inline]
    pub(crate) fn to_word(mut self) -> u16 {
        let flag_masks = self.flag_masks().into_iter();
        flag_masks.fold(0, |word, (flag, bit)| word | if *flag { bit } else { 0 })
    }
}

/// An entry of the question section.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Question {
    /// The queried name.
    pub name: Name,
    /// The queried record type.
    pub kind: Type,
    /// The queried class.
    pub class: Class,
}

/// The extensions of EDNS (RFC 6891).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edns {
    /// The maximum UDP payload that the sender accepts. Default: 1,232 bytes, which fits the
    /// minimum IPv6 MTU and so is never fragmented.
    pub udp_size: u16,
    /// The EDNS version. Only 0 is defined.
    pub version: u8,
    /// DO: the sender requests DNSSEC records.
    pub dnssec_ok: bool,
    /// The code and data of each option.
    pub options: Vec<(u16, Vec<u8>)>,
}

impl Default for Edns {
    fn default() -> Self {
        Self {
            udp_size: 1232,
            version: 0,
            dnssec_ok: false,
            options: Vec::new(),
        }
    }
}

impl Message {
    /// Creates a recursive query of class IN, with EDNS and id 0.
    pub fn query(name: Name, kind: Type) -> Self {
        let class = Class::IN;
        Self {
            flags: Flags {
                recursion_desired: true,
                ..Flags::default()
            },
            questions: vec![Question { name, kind, class }],
            edns: Some(Edns::default()),
            ..Self::default()
        }
    }

    /// Creates an empty response with the id, opcode and questions of this query.
    pub fn reply(&self) -> Self {
        Self {
            id: self.id,
            flags: Flags {
                response: true,
                recursion_desired: self.flags.recursion_desired,
                checking_disabled: self.flags.checking_disabled,
                ..Flags::default()
            },
            opcode: self.opcode,
            questions: self.questions.clone(),
            ..Self::default()
        }
    }

    /// Returns whether this is a response with the id, opcode and questions of `query`. An error
    /// response may omit the questions, as some servers do.
    pub fn is_reply_to(&self, query: &Self) -> bool {
        let is_error = !matches!(self.rcode, Rcode::NOERROR | Rcode::NXDOMAIN);
        self.flags.response
            && (self.id, self.opcode) == (query.id, query.opcode)
            && (self.questions == query.questions || is_error && self.questions.is_empty())
    }
}
