//! The message decoder.
//!
//! Each compression pointer must point before the labels that it terminates, and a name has at most
//! 128 pointers and 255 bytes, so decoding is linear in the message size. A record count never
//! allocates capacity for more records than the remaining bytes could hold.

use alloc::vec::Vec;

use super::{DNSSEC_OK, HEADER_BYTES, POINTER_TAG};
use crate::name::{MAX_NAME_BYTES, length_prefixed_strings};
use crate::{
    Class, Data, DnsError, Edns, Flags, Message, Mx, Name, Opcode, Question, Rcode, Record, Soa,
    Srv, Txt, Type,
};

const MAX_POINTERS: usize = 128;
const MIN_QUESTION_BYTES: usize = 5;
const MIN_RECORD_BYTES: usize = 11;

type Result<T> = core::result::Result<T, DnsError>;

impl Message {
    /// Decodes one message from a datagram, or from a stream frame without its length prefix. Bytes
    /// after the last record are ignored.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let (mut reader, mut message) = (Reader::new(bytes), Self::default());
        let [answers, authorities, additionals] = reader.read_head(&mut message)?;
        let mut opt = None;
        reader.read_section(answers, &mut message.answers, None)?;
        reader.read_section(authorities, &mut message.authorities, None)?;
        reader.read_section(additionals, &mut message.additionals, Some(&mut opt))?;
        if let Some((edns, rcode)) = opt {
            message.edns = Some(edns);
            message.rcode.0 |= u16::from(rcode) << 4;
        }
        Ok(message)
    }

    /// Decodes only the header and the question section, which are the only reliable parts of a
    /// truncated message.
    pub fn decode_head(bytes: &[u8]) -> Result<Self> {
        let mut message = Self::default();
        Reader::new(bytes).read_head(&mut message)?;
        Ok(message)
    }

    /// Decodes only the 12-byte header.
    pub fn decode_header(bytes: &[u8]) -> Result<Self> {
        let mut message = Self::default();
        Reader::new(bytes).read_header(&mut message)?;
        Ok(message)
    }
}

/// The OPT record and the upper bits of the response code.
type Opt = Option<(Edns, u8)>;

struct Reader<'a> {
    /// The message, truncated at the end of the record data that is being read.
    bytes: &'a [u8],
    offset: usize,
    /// The last decoded name, which starts at `scratch_offset` in the message.
    scratch: [u8; MAX_NAME_BYTES],
    scratch_length: usize,
    scratch_offset: usize,
}

impl<'a> Reader<'a> {
    #[inline]
    fn new(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            offset: 0,
            scratch: [0; MAX_NAME_BYTES],
            scratch_length: 0,
            scratch_offset: usize::MAX,
        }
    }

    #[inline]
    fn remaining(&self) -> usize {
        self.bytes.len() - self.offset
    }

    #[inline]
    fn read_bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        let bytes = self.bytes.get(self.offset..self.offset + count);
        let bytes = bytes.ok_or(DnsError::Truncated)?;
        self.offset += count;
        Ok(bytes)
    }

    #[inline]
    fn read_array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.read_bytes(N)?
            .try_into()
            .map_err(|_| DnsError::Truncated)
    }

    #[inline]
    fn read_words<const N: usize>(&mut self) -> Result<[u16; N]> {
        let (pairs, _) = self.read_bytes(2 * N)?.as_chunks();
        Ok(core::array::from_fn(|index| {
            u16::from_be_bytes(pairs[index])
        }))
    }

    #[inline]
    fn read_u32(&mut self) -> Result<u32> {
        self.read_array().map(u32::from_be_bytes)
    }

    #[inline(always)]
    fn read_name(&mut self) -> Result<Name> {
        match self.bytes.get(self.offset..self.offset + 2) {
            Some([0, _]) => {
                self.offset += 1;
                return Ok(Name::ROOT);
            }
            // Most records begin with a pointer to the last decoded name.
            Some(&[high @ 0xC0..=0xFF, low])
                if pointer_offset(high, low) == self.scratch_offset =>
            {
                self.offset += 2
            }
            _ => self.decompress_name()?,
        }
        Ok(Name::from_buffer(&self.scratch, self.scratch_length))
    }

    /// Decompresses a name into `scratch`, with one copy per contiguous run of labels.
    fn decompress_name(&mut self) -> Result<()> {
        let byte_at = |offset: usize| self.bytes.get(offset).copied().ok_or(DnsError::Truncated);
        let (mut start, mut length, mut resume_offset) = (self.offset, 0, None);
        for _ in 0..=MAX_POINTERS {
            let mut end = start;
            let last = loop {
                match byte_at(end)? {
                    label @ 1..64 if end - start < MAX_NAME_BYTES => end += 1 + usize::from(label),
                    1..64 => return Err(DnsError::NameTooLong),
                    other => break other,
                }
            };
            let run = &self.bytes[start..end + usize::from(last == 0)];
            if !run.is_empty() {
                if length == 0 {
                    self.scratch_offset = start;
                }
                let destination = self.scratch.get_mut(length..length + run.len());
                destination
                    .ok_or(DnsError::NameTooLong)?
                    .copy_from_slice(run);
                length += run.len();
            }
            match last {
                0 => {
                    self.offset = resume_offset.unwrap_or(end + 1);
                    self.scratch_length = length;
                    return Ok(());
                }
                0xC0.. => match pointer_offset(last, byte_at(end + 1)?) {
                    earlier if (HEADER_BYTES..start).contains(&earlier) => start = earlier,
                    _ => return Err(DnsError::BadPointer),
                },
                _ => return Err(DnsError::BadLabel),
            }
            resume_offset.get_or_insert(end + 2);
        }
        Err(DnsError::TooManyPointers)
    }

    /// Reads the header into `message`, and returns the entry counts of the four sections.
    #[inline(always)]
    fn read_header(&mut self, message: &mut Message) -> Result<[u16; 4]> {
        let [id, word, counts @ ..] = self.read_words::<6>()?;
        message.id = id;
        message.flags = Flags::from_word(word);
        message.opcode = Opcode((word >> 11) as u8 & 15);
        message.rcode = Rcode(word & 15);
        Ok(counts)
    }

    /// Reads the header and questions into `message`, and returns the three record counts.
    #[inline(always)]
    fn read_head(&mut self, message: &mut Message) -> Result<[u16; 3]> {
        let [questions, counts @ ..] = self.read_header(message)?;
        message.questions =
            Vec::with_capacity(usize::from(questions).min(self.remaining() / MIN_QUESTION_BYTES));
        for _ in 0..questions {
            let name = self.read_name()?;
            let [kind, class] = self.read_words()?;
            let (kind, class) = (Type(kind), Class(class));
            message.questions.push(Question { name, kind, class });
        }
        Ok(counts)
    }

    /// Reads `count` records. `opt` is `Some` if the section may contain an OPT record.
    #[inline(always)]
    fn read_section(
        &mut self,
        count: u16,
        records: &mut Vec<Record>,
        opt: Option<&mut Opt>,
    ) -> Result<()> {
        match count {
            0 => Ok(()),
            _ => self.read_records(count, records, opt),
        }
    }

    fn read_records(
        &mut self,
        count: u16,
        records: &mut Vec<Record>,
        mut opt: Option<&mut Opt>,
    ) -> Result<()> {
        let message_bytes = self.bytes;
        for remaining_count in (1..=usize::from(count)).rev() {
            let name = self.read_name()?;
            let [kind, class, ttl_high, ttl_low, length] = self.read_words()?;
            let (kind, ttl) = (Type(kind), u32::from(ttl_high) << 16 | u32::from(ttl_low));
            let end = self.offset + usize::from(length);
            self.bytes = message_bytes.get(..end).ok_or(DnsError::Truncated)?;
            let map_truncation = |error| match error {
                DnsError::Truncated => DnsError::BadData(kind),
                other => other,
            };
            if kind == Type::OPT {
                let slot = opt.take().filter(|_| name.wire().len() == 1);
                *slot.ok_or(DnsError::BadOpt)? =
                    self.read_opt(class, ttl).map_err(map_truncation)?;
            } else {
                if records.capacity() == 0 {
                    *records = Vec::with_capacity(
                        remaining_count.min(1 + (message_bytes.len() - end) / MIN_RECORD_BYTES),
                    );
                }
                let class = Class(class);
                let data = self.read_record_data(kind, class).map_err(map_truncation)?;
                records.push(Record {
                    name,
                    class,
                    ttl,
                    data,
                });
            }
            if self.offset != end {
                return Err(DnsError::BadData(kind));
            }
            self.bytes = message_bytes;
        }
        Ok(())
    }

    #[inline(always)]
    fn read_record_data(&mut self, kind: Type, class: Class) -> Result<Data> {
        Ok(match kind {
            Type::A if class == Class::IN => Data::A(self.read_array()?.into()),
            Type::AAAA if class == Class::IN => Data::Aaaa(self.read_array::<16>()?.into()),
            // A dynamic update refers to an entire record set by omitting the data.
            _ if class != Class::IN && self.remaining() == 0 => Data::Raw(kind, Vec::new()),
            Type::CNAME => Data::Cname(self.read_name()?),
            Type::NS => Data::Ns(self.read_name()?),
            Type::PTR => Data::Ptr(self.read_name()?),
            Type::MX => {
                let ([preference], exchange) = (self.read_words()?, self.read_name()?);
                Data::Mx(Mx {
                    preference,
                    exchange,
                })
            }
            Type::SRV => {
                let ([priority, weight, port], target) = (self.read_words()?, self.read_name()?);
                Data::Srv(Srv {
                    priority,
                    weight,
                    port,
                    target,
                })
            }
            Type::SOA => Data::from(Soa {
                primary: self.read_name()?,
                mailbox: self.read_name()?,
                serial: self.read_u32()?,
                refresh: self.read_u32()?,
                retry: self.read_u32()?,
                expire: self.read_u32()?,
                minimum: self.read_u32()?,
            }),
            Type::TXT => {
                let lengths = length_prefixed_strings(&self.bytes[self.offset..])
                    .map(|string| 1 + string.len());
                Data::Txt(Txt(self.read_bytes(lengths.sum())?.to_vec()))
            }
            _ => Data::Raw(kind, self.read_raw_data(kind)?),
        })
    }

    /// Reads opaque record data. Names in the legacy types that allow compression are decompressed
    /// (RFC 3597, section 4), because a pointer is invalid in another message.
    fn read_raw_data(&mut self, kind: Type) -> Result<Vec<u8>> {
        let (prefix_length, name_count) = match kind.0 {
            // MD, MF, MB, MG and MR.
            3 | 4 | 7..=9 => (0, 1),
            // MINFO and RP.
            14 | 17 => (0, 2),
            // AFSDB and RT.
            18 | 21 => (2, 1),
            // PX.
            26 => (2, 2),
            _ => (self.remaining(), 0),
        };
        let mut bytes = self.read_bytes(prefix_length)?.to_vec();
        for _ in 0..name_count {
            bytes.extend_from_slice(self.read_name()?.wire());
        }
        Ok(bytes)
    }

    #[inline(always)]
    fn read_opt(&mut self, udp_size: u16, ttl: u32) -> Result<Opt> {
        let mut options = Vec::new();
        while self.remaining() > 0 {
            let [code, length] = self.read_words()?;
            options.push((code, self.read_bytes(length.into())?.to_vec()));
        }
        let [rcode, version, ..] = ttl.to_be_bytes();
        let edns = Edns {
            udp_size,
            version,
            dnssec_ok: ttl & DNSSEC_OK != 0,
            options,
        };
        Ok(Some((edns, rcode)))
    }
}

#[inline]
fn pointer_offset(high: u8, low: u8) -> usize {
    (u16::from_be_bytes([high, low]) & !POINTER_TAG).into()
}
