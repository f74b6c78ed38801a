//! The socket library. It is in the test's own process, so each test runs again under the cap.

use std::{env, io, net, thread};

use pinnace_e2e::{GUEST, HOST, TIMEOUT, Testbed};
use pinnace_sockets::{Stack, TcpListener, UdpSocket};
use rustix::process::{Resource, getrlimit};

use crate::CAP;

fn on_a_capped_stack(test: fn()) {
    let bed = Testbed::new();
    if getrlimit(Resource::Data).current == Some(CAP << 20) {
        let stack = Stack::open("tap:tap0,ip=10.0.0.2/24").unwrap();
        let _entered = stack.enter();
        return test();
    }
    let (program, thread) = (env::current_exe().unwrap(), thread::current());
    let (program, name) = (program.display(), thread.name().unwrap());
    bed.run(&format!("prlimit --data={} {program} --exact {name}", CAP << 20))
        .assert(0, &["1 passed"]);
}

#[test]
fn a_stack_has_256_listeners_and_64_udp_sockets() {
    fn assert_limit<T>(limit: u16, bind: impl Fn(u16) -> io::Result<T>) {
        let mut held = Vec::from_iter((1..=limit).map(|port| bind(port).unwrap()));
        assert_eq!(bind(9999).err().unwrap().raw_os_error(), Some(libc::ENOBUFS));
        held.pop();
        bind(9999).unwrap();
    }
    on_a_capped_stack(|| {
        assert_limit(256, |port| TcpListener::bind((GUEST, port)));
        assert_limit(64, |port| UdpSocket::bind((GUEST, port)));
    });
}

#[test]
fn a_datagram_fills_a_packet_and_a_socket_queues_64_or_64_kib() {
    on_a_capped_stack(|| {
        let [ours, marker] = [1, 2].map(|port| UdpSocket::bind((GUEST, port)).unwrap());
        let (theirs, mut buffer) = (net::UdpSocket::bind((HOST, 1)).unwrap(), [0; 4096]);
        theirs.set_read_timeout(Some(TIMEOUT)).unwrap();
        let error = ours.send_to(&[0; 1473], (HOST, 1)).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::EMSGSIZE));
        ours.send_to(&[0; 1472], (HOST, 1)).unwrap();
        assert_eq!(theirs.recv(&mut buffer).unwrap(), 1472);

        marker.set_read_timeout(Some(TIMEOUT)).unwrap();
        ours.set_nonblocking(true).unwrap();
        for lengths in [vec![1; 64], [vec![1400; 46], vec![1136]].concat()] {
            for &len in lengths.iter().chain(&[1]) {
                theirs.send_to(&buffer[..len], (GUEST, 1)).unwrap();
            }
            // Once this marker has arrived, so have the datagrams before it.
            theirs.send_to(b"", (GUEST, 2)).unwrap();
            marker.recv(&mut buffer).unwrap();
            assert_eq!(Vec::from_iter(std::iter::from_fn(|| ours.recv(&mut buffer).ok())), lengths);
        }
    });
}
