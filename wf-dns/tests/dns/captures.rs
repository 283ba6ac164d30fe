//! Captured traffic, decoded offline and compared with dnscap's output.

use std::collections::BTreeMap;
use std::fs;

use wf_dns::Message;

use crate::{encode_message, invariants};

fn read_u16(bytes: &[u8], offset: usize) -> usize {
    u16::from_be_bytes([bytes[offset], bytes[offset + 1]]).into()
}

/// Extracts the DNS messages, in order, from a pcap capture of IPv4 over Ethernet.
fn extract_messages(capture: &[u8]) -> Vec<Vec<u8>> {
    let (mut remainder, mut messages) = (&capture[24..], Vec::new());
    let mut streams = BTreeMap::<usize, Vec<u8>>::new();
    while let Some(header) = remainder.split_off(..16) {
        let length = u32::from_le_bytes(header[8..12].try_into().unwrap());
        let frame = remainder.split_off(..length as usize).unwrap();
        if read_u16(frame, 12) != 0x0800 {
            continue;
        }
        let packet = &frame[14..][..read_u16(frame, 16)];
        let segment = &packet[usize::from(packet[0] & 15) * 4..];
        match packet[9] {
            17 => messages.push(segment[8..].to_vec()),
            6 => {
                let stream = streams.entry(read_u16(segment, 0)).or_default();
                stream.extend(&segment[usize::from(segment[12] >> 4) * 4..]);
                while stream.len() >= 2 && stream.len() >= 2 + read_u16(stream, 0) {
                    messages.push(stream.drain(..2 + read_u16(stream, 0)).skip(2).collect());
                }
            }
            _ => {}
        }
    }
    messages
}

/// Returns the fields that dnscap prints for `message`, excluding EDNS options.
fn format_fields(message: &Message) -> Vec<String> {
    let flags = message.flags;
    let flags = [
        ("qr", flags.response),
        ("aa", flags.authoritative),
        ("tc", flags.truncated),
        ("rd", flags.recursion_desired),
        ("ra", flags.recursion_available),
        ("ad", flags.authentic_data),
    ];
    let flags: Vec<_> = flags
        .iter()
        .filter(|flag| flag.1)
        .map(|flag| flag.0)
        .collect();
    let Message {
        opcode,
        rcode,
        id,
        questions,
        edns,
        ..
    } = message;
    let mut fields = vec![
        format!("{opcode},{rcode},{id},{}", flags.join("|")),
        questions.len().to_string(),
    ];
    fields.extend(
        questions
            .iter()
            .map(|entry| format!("{},{},{}", entry.name, entry.class, entry.kind)),
    );
    let opt = usize::from(edns.is_some());
    for (section, opt) in [
        (&message.answers, 0),
        (&message.authorities, 0),
        (&message.additionals, opt),
    ] {
        fields.push((section.len() + opt).to_string());
        fields.extend(section.iter().map(|entry| {
            format!(
                "{},{},{},{},{}",
                entry.name,
                entry.class,
                entry.kind(),
                entry.ttl,
                entry.data
            )
        }));
    }
    fields.extend(edns.iter().map(|edns| {
        let length: usize = edns.options.iter().map(|(_, bytes)| 4 + bytes.len()).sum();
        let (size, version, dnssec_ok) = (edns.udp_size, edns.version, u8::from(edns.dnssec_ok));
        format!(
            ".,{size},{size},0,edns0[len={length},UDP={size},ver={version},rcode=0,DO={dnssec_ok},z=0]"
        )
    }));
    fields
}

#[test]
fn captured_messages_decode_as_in_dnscap() {
    let Some(directory) = wf_testkit::find_corpus("dnscap") else {
        return;
    };
    for (capture, golden_file, count) in [
        ("dns.pcap", "dns.gold", 82),
        ("edns.pcap", "edns.gold", 14),
        ("dnso1tcp.pcap", "test7.gold", 82),
    ] {
        let golden_file = fs::read_to_string(directory.join(golden_file))
            .unwrap()
            .replace("\\\n", " ");
        let entries = golden_file
            .lines()
            .filter(|line| line.contains(&format!(" {capture} ")));
        let entries = entries.filter_map(|line| line.split_once("\tdns "));
        let expected: Vec<_> = entries.take(count).map(|(_, text)| text).collect();
        let messages = extract_messages(&fs::read(directory.join(capture)).unwrap());
        assert_eq!(
            (messages.len(), expected.len()),
            (count, count),
            "{capture}"
        );
        for (bytes, expected) in messages.iter().zip(expected) {
            let message = Message::decode(bytes).unwrap();
            let expected = expected.split(",edns0opt").next().unwrap();
            assert_eq!(
                format_fields(&message),
                expected.split_whitespace().collect::<Vec<_>>()
            );
            assert!(
                encode_message(&message).len() <= bytes.len(),
                "the encoding is longer than the captured message"
            );
            invariants::check_message(bytes);
        }
    }
}
