//! usnetd's protocol and settings, byte for byte as its clients use them.

use std::{
    io::Write,
    net::{TcpListener, TcpStream, UdpSocket},
    os::{fd::AsFd, unix::net::UnixDatagram},
    path::PathBuf,
    time::Duration,
};

use pinnace_e2e::{
    Process, TIMEOUT, eventually, status_field,
    switch::{HostPair, SHARED},
};
use rustix::{
    net::{SendFlags, SocketAddrUnix, sockopt},
    process::Signal,
};

use crate::{assert_echoes, start_echo_server};

struct Client(UnixDatagram, PathBuf);

impl Client {
    fn new(pair: &HostPair, name: &str) -> Self {
        let socket = UnixDatagram::bind(pair.host.path(name)).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        Self(socket, pair.host.path("switch.socket"))
    }

    fn send(&self, request: &str) {
        self.0.send_to(request.as_bytes(), &self.1).unwrap();
    }

    /// Sends a request. Returns the answer, and the frame socket if one came with it.
    fn request(&self, request: &str) -> (String, Option<UnixDatagram>) {
        self.send(request);
        let mut answer =
            eventually("an answer", || pinnace_attach::receive_from(&self.0, 100_000).ok());
        assert_eq!(answer.from.unwrap().path_bytes(), Some(&b"switch.socket"[..]));
        (String::from_utf8(answer.bytes).unwrap(), answer.descriptors.pop().map(Into::into))
    }
}

fn rule(kind: &str, port: u16, remote: &str) -> String {
    format!(
        r#"{{"{kind}":{{"dst_addr":{{"Ipv4":"{SHARED}"}},"dst_port":{port},"src_addr":{remote},"src_port":null,"protocol":17}}}}"#
    )
}

const CHANNEL: &str = r#"{"RequestUDS":["eth0",1]}"#;

#[test]
fn a_client_gets_a_channel_and_its_port_and_nobody_elses() {
    let pair = HostPair::new();
    let _switch = pair.start_switch("--uplink xdp:eth0 --allow tcp:22");
    let [first, second] = ["first", "second"].map(|name| Client::new(&pair, name));
    assert_eq!(first.request(&rule("AddMatch", 7, "null")).0, "ER");
    let (answer, channel) = first.request(CHANNEL);
    let channel = channel.unwrap();
    assert_eq!((&*answer, &*first.request(&rule("AddMatch", 7, "null")).0), ("$", "OK"));

    let _other = second.request(&CHANNEL.replace("eth0", "pinnace0")).1.unwrap();
    let long = format!("{}{}", rule("AddMatch", 8, "null"), " ".repeat(4000));
    let narrower = rule("AddMatch", 7, r#"{"Ipv4":"192.0.2.1"}"#);
    for bad in [
        &narrower,
        &long,
        "end",
        "",
        r#"{"RequestUDS":["eth9",1]}"#,
        r#"{"RequestNetmapPipe":["eth0",1]}"#,
        &rule("AddMatch", 0, "null"),
    ] {
        assert_eq!(second.request(bad).0, "ER", "{bad}");
    }
    second.send(&rule("RemoveMatch", 7, "null"));
    let used = second.request(r#""QueryUsedPorts""#).0;
    assert!(
        used.starts_with(r#"{"QueryUsedPortsAnswer":{"listening":[[6,{"Ipv4":"192.0.2.2"},22],"#),
        "{used}"
    );
    assert!(used.ends_with(r#"[17,{"Ipv4":"192.0.2.2"},7]],"connected":[]}}"#), "{used}");

    // An echo is the same frame with its addresses and ports swapped.
    pair.remote.enter();
    let (socket, mut frame) = (UdpSocket::bind("0.0.0.0:0").unwrap(), [0; 2048]);
    socket
        .set_read_timeout(Some(TIMEOUT))
        .and_then(|()| channel.set_read_timeout(Some(TIMEOUT)))
        .unwrap();
    socket.send_to(b"hello", (SHARED, 7)).unwrap();
    while channel.recv(&mut frame).unwrap() != 14 + 28 + 5 {}
    frame[..6].copy_from_slice(&[2; 6]);
    [0..12, 26..34, 34..38]
        .into_iter()
        .for_each(|ends| frame[ends.clone()].rotate_left(ends.len() / 2));
    channel.send(&frame[..47]).unwrap();
    assert_eq!(socket.recv(&mut [0; 9]).unwrap(), 5);

    first.send(&rule("RemoveMatch", 7, "null"));
    assert_eq!(second.request(&narrower).0, "OK");
    second.send(r#""DeleteClient""#);
    assert_eq!(first.request(&rule("AddMatch", 7, "null")).0, "OK");
}

#[test]
fn a_lingering_socket_that_a_client_sends_does_not_block_the_switch() {
    let pair = HostPair::new();
    let switch = pair.start_switch("--uplink xdp:eth0");
    let (client, listener) =
        (Client::new(&pair, "client"), TcpListener::bind("127.0.0.1:0").unwrap());
    let server = SocketAddrUnix::new(&client.1).unwrap();
    for _ in 0..5 {
        let mut slow = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        slow.set_nonblocking(true).unwrap();
        while slow.write(&[0; 1 << 16]).is_ok() {}
        sockopt::set_socket_linger(&slow, Some(Duration::from_secs(3600))).unwrap();
        // Stopped meanwhile, the switch is sure to hold the last reference.
        switch.signal(Signal::STOP);
        eventually("the switch to stop", || {
            status_field(switch.id(), "State")?.starts_with('T').then_some(())
        });
        pinnace_attach::send_to(
            &client.0,
            Some(&server),
            b"x",
            &[slow.as_fd()],
            SendFlags::empty(),
        )
        .unwrap();
        drop(slow);
        switch.signal(Signal::CONT);
        assert_eq!(client.0.recv(&mut [0; 9]).unwrap(), 2);
    }
}

#[test]
fn usnetds_settings_come_from_a_file_as_people_save_it_or_from_the_environment() {
    let pair = HostPair::new();
    let host = &pair.host;
    start_echo_server(host, "[::]:2222");
    host.write("usnetd.conf", "\u{feff}# usnetd\r\nINTERFACES=eth0\r\nALLOW_GID=1\r\nDEBUG_PORTS=\"eth0:TCP:2222:192.0.2.1, eth0:ICMP\"\r\nADD_MACS=02:00:00:00:00:01\r\nPCAP_LOG=all.pcap\r\n");
    let switch = Process::start(
        host.command("pinnace switch --socket switch.socket --settings usnetd.conf")
            .env("ALLOW_GID", "4000"),
    );
    switch.wait_for("Listening at");
    assert_echoes(&pair.remote, &format!("{SHARED}:2222"));
    pair.remote.run_ok(&format!("ping -c 1 -w 60 {SHARED}"));
    assert_eq!(host.run_ok("stat -c %a:%g switch.socket"), "660:4000\n");
    switch.stop().assert(0, &[]);
    assert!(host.run_ok("tshark -n -r all.pcap -Y icmp").contains("Echo (ping) reply"));

    host.write("usnetd.conf", "INTERFACES=eth0\nNO_HOST_RINGS=true\n");
    pair.start_switch("--settings usnetd.conf").stop().assert(0, &["the host is left out"]);
    host.write("usnetd.conf", "INTERFACES=eth0\nDEBUG_PORTS=eth0:22\n");
    host.assert_fails(
        "pinnace switch --socket switch.socket --settings usnetd.conf",
        1,
        &["DEBUG_PORTS", "eth0:TCP:22"],
    );
}
