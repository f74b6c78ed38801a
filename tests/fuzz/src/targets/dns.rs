//! A name server's replies to one lookup.

use std::{
    cell::{Cell, RefCell},
    io,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use pinnace_dns::{Servers, Transport, lookup_blocking};

use crate::Input;

/// Answers each query with the input's next chunk.
struct Server<'a, 'b> {
    input: RefCell<&'b mut Input<'a>>,
    replies: RefCell<Vec<u8>>,
    queries: Cell<usize>,
}

impl Server<'_, '_> {
    fn reply(&self) -> Vec<u8> {
        self.queries.update(|it| it + 1);
        let reply = self.input.borrow_mut().chunk();
        self.replies.borrow_mut().extend(reply);
        reply.into()
    }
}

impl Transport for Server<'_, '_> {
    fn random_id(&self) -> io::Result<u16> {
        Ok(1)
    }

    async fn over_udp(
        &self,
        _: SocketAddr,
        _: &[u8],
        _: Duration,
        is_reply: &dyn Fn(&[u8]) -> bool,
    ) -> io::Result<Vec<u8>> {
        Some(self.reply()).filter(|it| is_reply(it)).ok_or(io::ErrorKind::TimedOut.into())
    }

    async fn over_tcp(&self, _: SocketAddr, _: &[u8], _: Duration) -> io::Result<Vec<u8>> {
        Ok(self.reply())
    }
}

pub fn run(input: &mut Input<'_>) {
    let server = Server { input: input.into(), replies: RefCell::default(), queries: Cell::new(0) };
    let servers = Servers::new(vec![([10, 0, 0, 1], 53).into()]);
    let answer = lookup_blocking(&server, &servers, "a.test");
    assert!(server.queries.get() <= 100);
    for address in answer.iter().flat_map(|it| &it.addresses) {
        let bytes = match address {
            IpAddr::V4(it) => it.octets().to_vec(),
            IpAddr::V6(it) => it.octets().to_vec(),
        };
        assert!(server.replies.borrow().windows(bytes.len()).any(|it| it == bytes));
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    // A reply for a.test, whose records are a CNAME and the address of its target.
    let reply = |flags: u8, kind: u8, address: &[u8]| {
        let reply = [
            &[0, 1, flags, 0x80, 0, 1, 0, 2, 0, 0, 0, 0][..],
            b"\x01a\x04test\0",
            &[0, kind, 0, 1],
            b"\xc0\x0c\0\x05\0\x01\0\0\0\x3c\0\x04\x01b\xc0\x0e",
            &[0xc0, 36, 0, kind, 0, 1, 0, 0, 0, 9, 0, u8::try_from(address.len()).unwrap()],
            address,
        ]
        .concat();
        [&u16::try_from(reply.len()).unwrap().to_le_bytes()[..], &reply].concat()
    };
    let both = [reply(0x81, 1, &[192, 0, 2, 1]), reply(0x81, 28, &[0x20; 16])].concat();
    vec![[reply(0x83, 1, &[]), both.clone()].concat(), both]
}
