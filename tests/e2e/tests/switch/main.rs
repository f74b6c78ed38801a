//! `pinnace switch`, between network namespaces with real clients.

#![cfg(test)]

mod endpoints;
mod firewall;
mod host;
mod hosts;
mod ordinary_host;
mod private;
mod replicas;
mod restart;
mod sharing;
mod uplinks;
mod usnetd;
mod workers;

use std::{
    io::{self, Read},
    net::{SocketAddr, TcpListener},
    thread,
};

use pinnace_e2e::{Client, Process, Testbed, eventually, status_field, switch::HostPair};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    net::{self, AddressFamily, SocketFlags, SocketType},
    process::Signal,
};

/// Starts an echo server, which runs until the test ends.
fn start_echo_server(bed: &Testbed, address: &str) {
    bed.enter();
    let listener = TcpListener::bind(address).unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || io::copy(&mut &stream, &mut &stream));
        }
    });
}

/// Sends a megabyte to an echo server, and checks what comes back.
#[track_caller]
fn assert_echoes(bed: &Testbed, address: &str) {
    bed.enter();
    Client::connect(address).assert_echoes();
}

/// Checks that a connection that is open still echoes.
#[track_caller]
fn assert_still_echoes(client: &mut Client) {
    let mut echoed = [0; 4];
    client.send("ping");
    client.0.read_exact(&mut echoed).unwrap();
    assert_eq!(&echoed, b"ping");
}

/// Checks that the switch drops connections from the remote machine to `address`, with no answer.
#[track_caller]
fn assert_unsolicited(pair: &HostPair, address: &str) {
    assert_syns_dropped(pair, address, || pair.drop_count("unsolicited"));
}

/// Sends SYNs from the remote machine to `address`. Checks that the counter `drops` rises by as many,
/// which shows that they arrived, and that none of them was answered.
#[track_caller]
fn assert_syns_dropped(pair: &HostPair, address: &str, drops: impl Fn() -> u64) {
    /// Enough that a stray packet cannot stand in for them.
    const COUNT: u64 = 16;
    let (address, before) = (address.parse::<SocketAddr>().unwrap(), drops());
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    pair.remote.enter();
    let connect = |_| {
        let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::NONBLOCK, None);
        let socket = socket.unwrap();
        assert_eq!(net::connect(&socket, &address), Err(Errno::INPROGRESS));
        socket
    };
    let sockets = Vec::from_iter((0..COUNT).map(connect));
    eventually("the SYNs to be dropped", || {
        let are_dropped = drops() >= before + COUNT;
        let mut waits = Vec::from_iter(sockets.iter().map(|it| PollFd::new(it, PollFlags::OUT)));
        let answered = poll(&mut waits, Some(&Timespec::default())).unwrap();
        assert_eq!(answered, 0, "{address} answered");
        are_dropped.then_some(())
    });
}

/// Kills a switch, and waits until its packet processes have ended too.
fn kill(switch: Process) {
    let packets = switch.descendants("pinnace-packets");
    switch.signal(Signal::KILL);
    switch.wait();
    let has_ended = |&id: &u32| status_field(id, "State").is_none_or(|it| it.starts_with('Z'));
    eventually("the packet processes to end", || packets.iter().all(has_ended).then_some(()));
}

/// Starts dnsmasq with these flags alone.
fn start_dnsmasq(bed: &Testbed, flags: &str) -> Process {
    bed.write("dnsmasq.conf", "");
    let server = bed.start(&format!(
        "dnsmasq --no-daemon --conf-file=dnsmasq.conf --no-resolv --no-ping --leasefile-ro {flags}"
    ));
    server.wait_for("IP range");
    server
}
