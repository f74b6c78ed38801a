//! Joins the switch at the socket that it is given, changes its ports, and prints its own status.

use std::{env, error::Error, os::fd::AsFd, path::PathBuf};

use pinnace_attach::{Attach, Connection, Order, Protocol, Rule, VERSION};
use rustix::{
    event::{EventfdFlags, eventfd},
    fs::{self, MemfdFlags, SealFlags},
};

/// A page of control words, and a ring of 4 KiB in each direction.
const RING_LEN: u64 = 3 * 4096;

fn main() -> Result<(), Box<dyn Error>> {
    let socket = PathBuf::from(env::args().nth(1).ok_or("name the switch's socket")?);
    let ring = fs::memfd_create("ring", MemfdFlags::ALLOW_SEALING)?;
    fs::ftruncate(&ring, RING_LEN)?;
    fs::fcntl_add_seals(&ring, SealFlags::SHRINK)?;
    let doorbell = eventfd(0, EventfdFlags::NONBLOCK)?;

    let request = Attach {
        version: VERSION,
        name: "client".into(),
        rules: vec!["udp:7".parse()?],
        ..Attach::default()
    };
    let connection = Connection::attach(&socket, &request, ring.as_fd(), doorbell.as_fd())?;
    println!("joined {:?}", connection.network.shared(1));
    connection.order(&Order::Claim(Rule::new(Protocol::TCP, 80)))?;
    connection.order(&Order::Release(request.rules[0]))?;
    connection.check()?;

    for uplink in pinnace_attach::status(&socket)?.uplinks {
        for endpoint in uplink.endpoints.iter().filter(|it| it.name == request.name) {
            let rules = Vec::from_iter(endpoint.report.rules.iter().map(Rule::to_string));
            println!("{} endpoint with {rules:?}", endpoint.kind);
        }
    }
    Ok(())
}
