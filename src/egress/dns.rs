//! Reads a task's DNS query and writes the reply.

use std::net::Ipv4Addr;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, OPCODE, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};

use crate::contract::HostName;

const HEADER_BYTES: usize = 12;
/// An address keeps its meaning for the whole task, so clients may keep it as long as they like.
const TTL_SECONDS: u32 = 3600;

pub struct Query(Packet<'static>);

impl Query {
    /// The error is the reply to a query that cannot be read, if it deserves one.
    pub fn parse(bytes: &[u8]) -> Result<Self, Option<Vec<u8>>> {
        let &[high, low, flags @ ..0x80, ..] = bytes else { return Err(None) };
        let malformed = || Some(vec![high, low, flags | 0x80, 1, 0, 0, 0, 0, 0, 0, 0, 0]);
        if bytes.len() < HEADER_BYTES || bytes[4..6] != [0, 1] {
            return Err(malformed());
        }
        // Only the question matters. With no records counted, no record parser runs.
        let mut bytes = bytes.to_vec();
        bytes[6..HEADER_BYTES].fill(0);
        let packet = Packet::parse(&bytes).ok();
        let packet = packet.filter(|packet| packet.opcode() == OPCODE::StandardQuery);
        let packet = packet.ok_or_else(malformed)?;
        let mut reply = Packet::new_reply(packet.id());
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        reply.questions.extend(packet.questions.into_iter().map(|question| question.into_owned()));
        Ok(Self(reply))
    }

    /// The name, or its spelling when it is no host name.
    pub fn name(&self) -> Result<HostName, String> {
        // A dot inside a label must not pass for the boundary between two.
        let spell = |label| String::from_utf8_lossy(label).replace('.', "\\.");
        let labels: Vec<_> = self.0.questions[0].qname.as_bytes().map(spell).collect();
        let text = labels.join(".");
        text.parse().map_err(|_| text)
    }

    /// Whether it asks for the name of an address, as servers and `netstat` do unbidden.
    pub fn is_reverse(&self) -> bool {
        self.0.questions[0].qtype == QTYPE::TYPE(TYPE::PTR)
    }

    /// A name has one IPv4 address and no other record, or does not exist.
    pub fn reply(self, address: Option<Ipv4Addr>) -> Option<Vec<u8>> {
        let mut reply = self.0;
        match (address, &reply.questions[0]) {
            (None, _) => *reply.rcode_mut() = RCODE::NameError,
            (Some(address), question) if question.qtype == QTYPE::TYPE(TYPE::A) => {
                let (name, data) = (question.qname.clone(), RData::A(address.into()));
                reply.answers.push(ResourceRecord::new(name, CLASS::IN, TTL_SECONDS, data));
            }
            _ => {}
        }
        reply.build_bytes_vec_compressed().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn query(name: &[u8], kind: u8) -> Vec<u8> {
        let edns = [0, 0, 41, 16, 0, 0, 0, 0, 0, 0, 0];
        [&[0xab, 0xcd, 1, 0x20, 0, 1, 0, 0, 0, 0, 0, 1], name, &[0, 0, kind, 0, 1], &edns].concat()
    }

    #[test]
    fn a_listed_name_has_one_address_and_no_other_record() {
        let reply = |kind, address| {
            Query::parse(&query(b"\x01A\x04tEst", kind)).unwrap().reply(address).unwrap()
        };
        let address = Some(Ipv4Addr::new(198, 19, 192, 1));
        let found = reply(1, address);
        assert_eq!(found[..19], *b"\xab\xcd\x81\x80\0\x01\0\x01\0\0\0\0\x01A\x04tEst");
        assert!(found.ends_with(&[0, 4, 198, 19, 192, 1]));
        assert_eq!(reply(28, address)[2..8], [0x81, 0x80, 0, 1, 0, 0]);
        assert_eq!(reply(1, None)[2..8], [0x81, 0x83, 0, 1, 0, 0]);
    }

    #[test]
    fn odd_bytes_in_a_label_make_no_host_name() {
        let name = |name| Query::parse(&query(name, 1)).unwrap().name();
        assert_eq!(name(b"\x01A\x04test").unwrap().as_str(), "a.test");
        for odd in [&b"\x06a.test"[..], b"\x02a\0\x04test", b"\x01a\x05test.", b"\x01\xff", b""] {
            assert!(name(odd).is_err(), "{odd:?}");
        }
    }

    #[test]
    fn damaged_queries_get_a_matching_reply_or_none() {
        let mut random = fastrand::Rng::with_seed(53);
        let mut read = 0;
        for _ in 0..crate::fuzz::rounds(50_000) {
            let bytes = crate::fuzz::damage(&mut random, query(b"\x03www\x01a\x04test", 1));
            let reply = match Query::parse(&bytes) {
                Ok(query) => {
                    read += usize::from(query.name().is_ok());
                    query.reply(Some(Ipv4Addr::LOCALHOST))
                }
                Err(reply) => reply,
            };
            assert!(reply.is_none_or(|reply| reply[..2] == bytes[..2] && reply[2] >= 0x80));
        }
        assert!(read > 1000);
    }
}
