//! One question, and what a reply says about it.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    time::Duration,
};

use simple_dns::{
    CLASS, Name, Packet, PacketFlag, Question, RCODE, ResourceRecord, TYPE, header_buffer,
    rdata::RData,
};

/// The longest chain of CNAMEs that is followed within one reply.
const MAX_CNAMES: usize = 16;
/// The most addresses that are taken from one reply.
const MAX_ADDRESSES: usize = 256;

pub struct Query<'a> {
    name: Name<'a>,
    kind: TYPE,
}

pub struct Reply {
    pub addresses: Vec<IpAddr>,
    pub ttl: Duration,
    /// The end of a chain of CNAMEs, if the server has said nothing about it.
    pub unresolved_target: Option<String>,
}

pub fn is_truncated(reply: &[u8]) -> bool {
    header_buffer::has_flags(reply, PacketFlag::TRUNCATION).unwrap_or(false)
}

fn is_same(one: &Name<'_>, other: &Name<'_>) -> bool {
    one.to_string().eq_ignore_ascii_case(&other.to_string())
}

impl<'a> Query<'a> {
    pub fn new(name: &'a str, kind: TYPE) -> Option<Self> {
        let is_plain = !name.is_empty() && name.bytes().all(|it| it.is_ascii_graphic());
        Some(Self { name: Name::new(name).ok().filter(|_| is_plain)?, kind })
    }

    pub fn encode(&self, id: u16) -> io::Result<Vec<u8>> {
        let mut query = Packet::new_query(id);
        query.set_flags(PacketFlag::RECURSION_DESIRED);
        let question = Question::new(self.name.clone(), self.kind.into(), CLASS::IN.into(), false);
        query.questions.push(question);
        query.build_bytes_vec().map_err(io::Error::other)
    }

    /// Whether a datagram answers this query. One that is truncated may end in the middle of a record.
    pub fn is_reply(&self, id: u16, bytes: &[u8]) -> bool {
        bytes.starts_with(&id.to_be_bytes()) && bytes.len() >= 12 && is_truncated(bytes)
            || self.parse(id, bytes).is_some()
    }

    fn parse<'b>(&self, id: u16, bytes: &'b [u8]) -> Option<Packet<'b>> {
        // A forger who lacks the ID does not reach the parser.
        let reply =
            Packet::parse(Some(bytes).filter(|it| it.starts_with(&id.to_be_bytes()))?).ok()?;
        let is_ours =
            |it: &Question<'_>| it.qtype == self.kind.into() && is_same(&it.qname, &self.name);
        (reply.has_flags(PacketFlag::RESPONSE) && reply.questions.first().is_some_and(is_ours))
            .then_some(reply)
    }

    /// Takes the addresses of the name, or of the end of its chain of CNAMEs, and no others.
    pub fn read(&self, id: u16, bytes: &[u8]) -> io::Result<Reply> {
        let invalid = |why: String| io::Error::new(io::ErrorKind::InvalidData, why);
        let reply =
            self.parse(id, bytes).ok_or_else(|| invalid("its reply is malformed".into()))?;
        if !matches!(reply.rcode(), RCODE::NoError | RCODE::NameError) {
            return Err(invalid(format!("it replied with {:?}", reply.rcode())));
        }
        let (mut name, mut ttl) = (&self.name, u32::MAX);
        for _ in 0..MAX_CNAMES {
            let target = reply.answers.iter().find_map(|record| match &record.rdata {
                RData::CNAME(target) if is_same(&record.name, name) => {
                    Some((&target.0, record.ttl))
                }
                _ => None,
            });
            let Some((target, its_ttl)) = target else { break };
            (name, ttl) = (target, ttl.min(its_ttl));
        }
        let address = |record: &ResourceRecord<'_>| match (&record.rdata, self.kind) {
            (RData::A(it), TYPE::A) => Some((IpAddr::V4(Ipv4Addr::from(it.address)), record.ttl)),
            (RData::AAAA(it), TYPE::AAAA) => Some((Ipv6Addr::from(it.address).into(), record.ttl)),
            _ => None,
        };
        let records = reply.answers.iter().filter(|it| is_same(&it.name, name));
        let (addresses, ttls): (Vec<IpAddr>, Vec<_>) =
            records.filter_map(address).take(MAX_ADDRESSES).unzip();
        let is_unresolved =
            addresses.is_empty() && reply.rcode() == RCODE::NoError && !is_same(name, &self.name);
        Ok(Reply {
            addresses,
            ttl: Duration::from_secs(ttls.into_iter().fold(ttl, u32::min).into()),
            unresolved_target: is_unresolved.then(|| name.to_string()),
        })
    }
}
