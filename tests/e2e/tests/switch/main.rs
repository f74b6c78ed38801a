//! `pinnace switch`, between network namespaces with real clients.

#![cfg(test)]

mod endpoints;
mod firewall;
mod host;
mod replicas;
mod sharing;
mod usnetd;

use std::{
    io::{self, Read},
    net::{TcpListener, TcpStream, ToSocketAddrs},
    thread,
    time::Duration,
};

use pinnace_e2e::{Client, Testbed};

/// Echoes for each client, until the test ends.
fn echo(bed: &Testbed, address: &str) {
    bed.enter();
    let listener = TcpListener::bind(address).unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || io::copy(&mut &stream, &mut &stream));
        }
    });
}

/// Sends a megabyte to such a server, and checks what comes back.
#[track_caller]
fn exchange(bed: &Testbed, address: &str) {
    bed.enter();
    Client::connect(address).assert_echoes();
}

/// Checks that a connection that is open still echoes.
#[track_caller]
fn still_echoes(client: &mut Client) {
    let mut heard = [0; 4];
    client.send("ping");
    client.0.read_exact(&mut heard).unwrap();
    assert_eq!(&heard, b"ping");
}

/// Whether a connection gets no answer of any kind for a moment.
fn is_silent(bed: &Testbed, address: &str) -> bool {
    bed.enter();
    let address = address.to_socket_addrs().unwrap().next().unwrap();
    TcpStream::connect_timeout(&address, Duration::from_millis(300))
        .is_err_and(|it| it.kind() == io::ErrorKind::TimedOut)
}
