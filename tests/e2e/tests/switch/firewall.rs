//! What reaches the host's kernel.

use std::{
    net::UdpSocket,
    os::fd::{AsRawFd, OwnedFd},
};

use pinnace_e2e::{
    Process, eventually, random_bytes,
    switch::{HostPair, SHARED, SHARED_V6},
};
use rustix::net::{AddressFamily, SendFlags, SocketType};

use crate::start_echo_server;

/// A socket that sends whole frames from `eth0`.
fn raw_socket() -> OwnedFd {
    let socket = rustix::net::socket(AddressFamily::PACKET, SocketType::RAW, None).unwrap();
    let index = rustix::net::netdevice::name_to_index(&socket, "eth0").unwrap();
    // The family, no protocol, and the interface, as a `sockaddr_ll`.
    let address = [libc::AF_PACKET.cast_unsigned(), index, 0, 0, 0];
    // SAFETY: `bind` reads only the 20 bytes of `address`.
    assert_eq!(unsafe { libc::bind(socket.as_raw_fd(), address.as_ptr().cast(), 20) }, 0);
    socket
}

/// An IPv4 frame to the broadcast MAC address, with a valid header checksum.
fn ipv4(protocol: u8, to: [u8; 4], fragment: u16, payload: &[u8]) -> Vec<u8> {
    let len = u16::try_from(20 + payload.len()).unwrap().to_be_bytes();
    let mut header = [
        &[0x45, 0][..],
        &len,
        &[0, 7],
        &fragment.to_be_bytes(),
        &[64, protocol, 0, 0, 192, 0, 2, 1],
        &to,
    ]
    .concat();
    let sum =
        header.chunks(2).map(|it| u32::from(it[0]) << 8 | u32::from(it[1])).sum::<u32>() % 0xffff;
    header[10..12].copy_from_slice(&(!sum).to_be_bytes()[2..]);
    [&[0xff; 6][..], &[2; 6], &[8, 0], &header, payload].concat()
}

/// Frames that are well-formed and unsolicited, or malformed and aimed at the one port that is allowed.
fn flood() -> impl Iterator<Item = Vec<u8>> {
    let (junk, shared) = (random_bytes(1 << 20), [192, 0, 2, 2]);
    (0..3000).flat_map(move |round: usize| {
        let bytes = &junk[round * 300..][..20 + round % 200];
        let allowed = |flags| {
            [&bytes[..2], &2222u16.to_be_bytes(), &bytes[4..12], &[bytes[12], flags], &bytes[14..]]
                .concat()
        };
        let datagram = [
            &bytes[..2],
            &[0, 53],
            &u16::try_from(bytes.len()).unwrap().to_be_bytes(),
            &[0, 0],
            &bytes[8..],
        ]
        .concat();
        let frame =
            |ethertype: u16| [&[0xff; 6][..], &[2; 6], &ethertype.to_be_bytes(), bytes].concat();
        [
            ipv4(17, shared, 0, &datagram),
            ipv4(17, [255; 4], 0, &datagram),
            ipv4(17, [224, 0, 0, 1], 0, &datagram),
            ipv4(bytes[0], shared, 0, bytes),
            ipv4(6, shared, 0, &allowed(bytes[13])),
            ipv4(6, shared, 0, &allowed(2)[..round % 20]),
            ipv4(6, shared, 1 + u16::from(bytes[1]), &allowed(2)),
            ipv4(6, [127, 0, 0, 1], 0, &allowed(2)),
            frame([0x0800, 0x0806, 0x86dd, 0x8100, 0x8847][round % 5]),
        ]
    })
}

fn nothing_unsolicited_arrives(uplink: &str) {
    let pair = HostPair::new();
    let HostPair { host, remote } = &pair;
    start_echo_server(host, "[::]:2222");
    start_echo_server(host, "[::]:2223");
    let _switch = pair.start_switch(&format!(
        "--uplink {uplink}:eth0 --allow tcp:2222 --allow udp:9 --pcap all.pcap"
    ));
    let mut tshark =
        host.command("tshark -l -n -i pinnace0 -T fields -e frame.protocols -e udp.dstport");
    let own =
        host.run_ok("ip -brief link show pinnace0").split_whitespace().nth(2).unwrap().to_owned();
    let tshark = Process::start(tshark.args(["-Y", &format!("eth.src != {own}")]));
    tshark.wait_for("Capture started");
    let received = || {
        Vec::from_iter(
            host.run_ok("nstat -asz IpInReceives Ip6InReceives")
                .split_whitespace()
                .filter_map(|it| it.parse::<u64>().ok()),
        )
    };
    let _sink = UdpSocket::bind("0.0.0.0:9").unwrap();
    let before = received();

    remote.enter();
    let (socket, sentinel) = (raw_socket(), UdpSocket::bind("0.0.0.0:0").unwrap());
    assert!(
        flood()
            .filter(|frame| rustix::net::send(&socket, frame, SendFlags::empty()).is_ok())
            .count()
            > 20_000
    );
    remote.run_ok(&format!("ping -c 1 -w 60 {SHARED}"));
    for address in [SHARED, SHARED_V6] {
        crate::assert_unsolicited(&pair, &format!("{address}:2223"));
    }
    remote.run("ping -c 1 -W 0.1 ff02::1%eth0");
    sentinel.send_to(b"the end", (SHARED, 9)).unwrap();
    tshark.wait_for("udp:d");

    let text = tshark.text();
    assert_eq!(text.lines().filter(|it| it.starts_with("eth:")).count(), 1, "{text}");
    // Nor has any reached the kernel by the uplink's own interface.
    assert_eq!(received(), [before[0] + 1, before[1]]);
    for reason in
        ["unsolicited", "malformed", "bad_checksum", "bad_fragment", "unsupported", "not_for_us"]
    {
        assert!(pair.drop_count(reason) > 0, "{reason}");
    }
    eventually("the capture", || {
        host.run("tshark -n -r all.pcap -Y icmp.type==0")
            .text
            .contains("Echo (ping) reply")
            .then_some(())
    });
}

#[test]
fn no_unsolicited_or_malformed_packet_reaches_the_kernel_on_af_xdp() {
    nothing_unsolicited_arrives("xdp");
}

#[test]
fn no_unsolicited_or_malformed_packet_reaches_the_kernel_on_a_macvtap() {
    nothing_unsolicited_arrives("macvtap");
}

#[test]
fn closed_ports_answer_if_that_is_asked_for_and_a_rule_can_name_its_senders() {
    let pair = HostPair::new();
    pair.remote.run_ok("ip address add 192.0.2.9/24 dev eth0");
    start_echo_server(&pair.host, "[::]:2222");
    let _switch = pair.start_switch("--uplink xdp:eth0 --reject-closed --allow tcp:2222:192.0.2.9");
    for address in [SHARED, SHARED_V6] {
        pair.remote
            .run(&format!("curl -qsS --globoff --max-time 50 http://{address}:2222"))
            .assert(7, &[]);
        let socket = UdpSocket::bind("[::]:0").unwrap();
        socket.set_read_timeout(Some(pinnace_e2e::TIMEOUT)).unwrap();
        socket.connect(format!("{address}:53")).and_then(|()| socket.send(b"?")).unwrap();
        assert_eq!(
            socket.recv(&mut [0]).unwrap_err().kind(),
            std::io::ErrorKind::ConnectionRefused
        );
    }
    pair.remote.run_ok("ip route add 192.0.2.2 dev eth0 src 192.0.2.9");
    crate::assert_echoes(&pair.remote, &format!("{SHARED}:2222"));
}
