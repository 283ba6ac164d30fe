//! The message encoder. On error, the output buffer is unchanged.

use alloc::vec::Vec;

use super::compress::CompressionTable;
use super::{DNSSEC_OK, HEADER_BYTES};
use crate::{Data, DnsError, Edns, Flags, Message, Name, Record, Type};

const MAX_MESSAGE_BYTES: usize = u16::MAX as usize;

impl Message {
    /// Appends the message to `out`, with name compression.
    pub fn encode(&self, out: &mut Vec<u8>) -> Result<(), DnsError> {
        self.encode_sections(self.flags, self.sections(), MAX_MESSAGE_BYTES, out)
    }

    /// Appends at most `limit` bytes. If the message exceeds `limit`, its additional records are
    /// omitted. If it still does, all records are omitted and the TC flag is set, so that a client
    /// never receives a partial record set (RFC 2181, section 9).
    pub fn encode_within(&self, limit: usize, out: &mut Vec<u8>) -> Result<(), DnsError> {
        let (flags, limit) = (self.flags, limit.min(MAX_MESSAGE_BYTES));
        let mut result = self.encode_sections(flags, self.sections(), limit, out);
        // A referral has no answers, and requires its additional records.
        if result.is_err() && !self.answers.is_empty() && !self.additionals.is_empty() {
            result =
                self.encode_sections(flags, [&self.answers, &self.authorities, &[]], limit, out);
        }
        let truncated = Flags {
            truncated: true,
            ..flags
        };
        result.or_else(|_| self.encode_sections(truncated, [&[]; 3], limit, out))
    }

    fn sections(&self) -> [&[Record]; 3] {
        [&self.answers, &self.authorities, &self.additionals]
    }

    fn encode_sections(
        &self,
        flags: Flags,
        sections: [&[Record]; 3],
        limit: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), DnsError> {
        if self.rcode.0 > if self.edns.is_some() { 0xFFF } else { 0xF } {
            return Err(DnsError::BadRcode);
        }
        let start = out.len();
        // A count or length that overflows 16 bits, here or below, also exceeds `limit`.
        let [answers, authorities, additionals] = sections.map(<[_]>::len);
        out.reserve(limit.min(HEADER_BYTES + 64 + 24 * (answers + authorities + additionals)));
        let mut writer = Writer {
            out,
            start,
            suffixes: CompressionTable::new(),
        };
        writer.write_words([
            self.id,
            flags.to_word() | u16::from(self.opcode.0 & 15) << 11 | self.rcode.0 & 15,
            self.questions.len() as u16,
            answers as u16,
            authorities as u16,
            (additionals + usize::from(self.edns.is_some())) as u16,
        ]);
        // A message with a single question and no records has no names to compress.
        let is_single_question = self.questions.len() + answers + authorities + additionals == 1;
        for question in &self.questions {
            if is_single_question {
                writer.write_bytes(question.name.wire())
            } else {
                writer.write_name(&question.name)
            }
            writer.write_words([question.kind.0, question.class.0]);
        }
        for section in sections {
            for record in section {
                if writer.len() > limit {
                    break;
                }
                writer.write_record(record);
            }
        }
        if let Some(edns) = &self.edns {
            writer.write_opt(edns, (self.rcode.0 >> 4) as u8);
        }
        if writer.len() > limit {
            writer.out.truncate(start);
            return Err(DnsError::TooLarge { limit });
        }
        Ok(())
    }
}

struct Writer<'a> {
    out: &'a mut Vec<u8>,
    /// The offset of the message in `out`.
    start: usize,
    suffixes: CompressionTable<'a>,
}

impl<'a> Writer<'a> {
    #[inline]
    fn len(&self) -> usize {
        self.out.len() - self.start
    }

    #[inline]
    fn write_bytes(&mut self, bytes: &[u8]) {
        self.out.extend_from_slice(bytes);
    }

    #[inline]
    fn write_words<const N: usize>(&mut self, words: [u16; N]) {
        self.write_bytes(words.map(u16::to_be_bytes).as_flattened());
    }

    #[inline]
    fn write_name(&mut self, name: &'a Name) {
        let (wire, offset) = (name.wire(), self.len());
        for suffix in name.suffixes() {
            let prefix_length = wire.len() - suffix.len();
            if let Some(pointer) = self.suffixes.find_or_add(suffix, offset + prefix_length) {
                if prefix_length > 0 {
                    self.write_bytes(&wire[..prefix_length]);
                }
                return self.write_words([pointer]);
            }
        }
        self.write_bytes(wire);
    }

    /// Writes the type, class, TTL and data length of a record, followed by the output of
    /// `write_data`.
    #[inline]
    fn write_record_fields(
        &mut self,
        kind: Type,
        class: u16,
        ttl: u32,
        write_data: impl FnOnce(&mut Self),
    ) {
        self.write_words([kind.0, class, (ttl >> 16) as u16, ttl as u16, 0]);
        let start = self.out.len();
        write_data(self);
        let length = (self.out.len() - start) as u16;
        self.out[start - 2..start].copy_from_slice(&length.to_be_bytes());
    }

    #[inline]
    fn write_record(&mut self, record: &'a Record) {
        self.write_name(&record.name);
        self.write_record_fields(record.kind(), record.class.0, record.ttl, |writer| {
            writer.write_record_data(&record.data);
        });
    }

    #[inline]
    fn write_record_data(&mut self, data: &'a Data) {
        match data {
            Data::A(ip) => self.write_bytes(&ip.octets()),
            Data::Aaaa(ip) => self.write_bytes(&ip.octets()),
            Data::Cname(name) | Data::Ns(name) | Data::Ptr(name) => self.write_name(name),
            Data::Soa(soa) => {
                self.write_name(&soa.primary);
                self.write_name(&soa.mailbox);
                let numbers = [soa.serial, soa.refresh, soa.retry, soa.expire, soa.minimum];
                self.write_bytes(numbers.map(u32::to_be_bytes).as_flattened());
            }
            Data::Srv(srv) => {
                self.write_words([srv.priority, srv.weight, srv.port]);
                // RFC 2782 forbids compressing the target, but later names may point to it.
                self.suffixes.find_or_add(srv.target.wire(), self.len());
                self.write_bytes(srv.target.wire());
            }
            Data::Mx(mx) => {
                self.write_words([mx.preference]);
                self.write_name(&mx.exchange);
            }
            Data::Txt(text) => self.write_bytes(&text.0),
            Data::Raw(_, bytes) => self.write_bytes(bytes),
        }
    }

    fn write_opt(&mut self, edns: &Edns, rcode: u8) {
        let flags = if edns.dnssec_ok { DNSSEC_OK } else { 0 };
        let ttl = u32::from_be_bytes([rcode, edns.version, 0, 0]) | flags;
        self.write_bytes(&[0]);
        self.write_record_fields(Type::OPT, edns.udp_size, ttl, |writer| {
            for (code, bytes) in &edns.options {
                writer.write_words([*code, bytes.len() as u16]);
                writer.write_bytes(bytes);
            }
        });
    }
}
