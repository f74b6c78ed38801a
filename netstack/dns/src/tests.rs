use std::cell::RefCell;

use simple_dns::{
    CLASS, Name, Packet, PacketFlag, RCODE, ResourceRecord,
    rdata::{A, AAAA, CNAME, RData},
};

use super::*;

/// Servers that behave as their port says: 1 is silent, 2 fails, 3 truncates, and 4 answers.
#[derive(Default)]
struct Fake {
    asked: RefCell<Vec<String>>,
}

fn record<'a>(name: &'a str, ttl: u32, data: RData<'a>) -> ResourceRecord<'a> {
    ResourceRecord::new(Name::new_unchecked(name), CLASS::IN, ttl, data)
}

impl Fake {
    fn reply(&self, how: &str, port: u16, query: &[u8]) -> Vec<u8> {
        let mut reply = Packet::parse(query).unwrap().into_reply();
        let name = reply.questions[0].qname.to_string();
        self.asked.borrow_mut().push(format!("{how} {port} {name}"));
        let alias = |target| RData::CNAME(CNAME(Name::new_unchecked(target)));
        reply.answers = match &*name {
            "www.test" => vec![
                record("other.test", 1, RData::A(A { address: 9 })),
                record("B.test", 30, alias("c.test")),
                record("WWW.test", 60, alias("b.test")),
            ],
            "c.test" => vec![
                record("c.test", 90, RData::AAAA(AAAA { address: 1 })),
                record("c.test", 90, RData::A(A { address: 1 })),
            ],
            "loop.test" => vec![record("loop.test", 9, alias("pool.test"))],
            "pool.test" => vec![record("pool.test", 9, alias("loop.test"))],
            _ => Vec::new(),
        };
        match (how, port) {
            (_, 2) => *reply.rcode_mut() = RCODE::ServerFailure,
            ("udp", 3) => reply.set_flags(PacketFlag::TRUNCATION),
            _ => {}
        }
        reply.build_bytes_vec().unwrap()
    }
}

impl Transport for Fake {
    fn random_id(&self) -> io::Result<u16> {
        Ok(7)
    }

    async fn over_udp(
        &self,
        server: SocketAddr,
        query: &[u8],
        _: Duration,
        is_reply: &dyn Fn(&[u8]) -> bool,
    ) -> io::Result<Vec<u8>> {
        let reply = self.reply("udp", server.port(), query);
        let forged = [&[0, 8], &reply[2..]].concat();
        assert!(
            is_reply(&reply) && !is_reply(&forged) && !is_reply(query) && !is_reply(&reply[..3])
        );
        if server.port() == 1 { Err(io::ErrorKind::TimedOut.into()) } else { Ok(reply) }
    }

    async fn over_tcp(&self, server: SocketAddr, bytes: &[u8], _: Duration) -> io::Result<Vec<u8>> {
        Ok(self.reply("tcp", server.port(), &read_message(bytes)?))
    }
}

fn ask(ports: &[u16], name: &str) -> (Result<Answer, Error>, Vec<String>) {
    let servers = Servers::new(ports.iter().map(|&port| ([10, 0, 0, 1], port).into()).collect());
    let fake = Fake::default();
    (lookup_blocking(&fake, &servers, name), fake.asked.into_inner())
}

#[test]
fn cnames_are_followed_and_records_of_other_names_are_ignored() {
    let addresses = vec![[0, 0, 0, 1].into(), "::1".parse().unwrap()];
    assert_eq!(
        ask(&[4], "www.test.").0.unwrap(),
        Answer { addresses, ttl: Duration::from_secs(30) }
    );
    let (answer, asked) = ask(&[4], "loop.test");
    assert_eq!((answer.unwrap().addresses.len(), asked.len()), (0, 2 * MAX_QUERIES));
}

#[test]
fn the_next_server_is_asked_after_a_failure_and_tcp_after_truncation() {
    let (answer, asked) = ask(&[1, 2, 3], "c.test");
    assert_eq!(answer.unwrap().addresses.len(), 2);
    assert_eq!(
        asked,
        ["udp 1", "udp 2", "udp 3", "tcp 3", "udp 3", "tcp 3"].map(|it| format!("{it} c.test"))
    );
    let (answer, asked) = ask(&[1, 2], "c.test");
    assert!(answer.unwrap_err().to_string().contains("ServerFailure") && asked.len() == 6);
    assert!(matches!(ask(&[], "c.test").0, Err(Error::NoServer)));
    assert!(matches!(ask(&[4], "a b").0, Err(Error::BadName)));
}

#[test]
fn the_cache_follows_ttls_and_is_bounded() {
    let (mut cache, seconds) = (Cache::default(), Duration::from_secs);
    for name in ["www.test", "none.test"] {
        cache.insert(name, &ask(&[4], name).0.unwrap(), seconds(100));
    }
    let len = |name, at| cache.get(name, seconds(at)).map(<[_]>::len);
    assert_eq!([len("WWW.test", 129), len("www.test", 130)], [Some(2), None]);
    assert_eq!([len("none.test", 104), len("none.test", 105)], [Some(0), None]);
    let answer = ask(&[4], "c.test").0.unwrap();
    (0..1000).for_each(|it| cache.insert(&it.to_string(), &answer, seconds(it)));
    assert_eq!((0..1000).filter_map(|it| cache.get(&it.to_string(), seconds(0))).count(), 256);
}

#[test]
fn the_hosts_file_may_have_comments_tabs_and_any_case() {
    let file = "# 10.0.0.9 db\r\n10.0.0.1\tone DB # db2\r\nfd00::1 db\nnonsense db\n";
    assert_eq!(
        find_in_hosts(file, "db."),
        ["10.0.0.1", "fd00::1"].map(|it| it.parse::<IpAddr>().unwrap())
    );
    assert!(find_in_hosts(file, "db2").is_empty());
}
