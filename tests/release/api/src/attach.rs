//! `pinnace-attach`. Its exhaustive structs and enums are taken apart in full, since a new field
//! or variant would break a user's literal or `match`.

use std::{
    collections::BTreeMap,
    fmt::{Debug, Display},
    hash::Hash,
    io,
    net::{IpAddr, Ipv4Addr},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use ipnet::IpNet;
use pinnace_attach::{
    Attach, Connection, EndpointStatus, Error, Line, Network, Order, Protocol, Received, Reply,
    Report, Request, Rule, Status, UplinkStatus,
};
use rustix::net::{SendFlags, SocketAddrUnix, UCred};
use serde::{Serialize, de::DeserializeOwned};

trait Message: Debug + Serialize + DeserializeOwned + Send + Sync {}

impl<T: Debug + Serialize + DeserializeOwned + Send + Sync> Message for T {}

implements! {
    Attach: [Message + Clone + Default];
    Connection: [AsFd + Debug + Send + Sync];
    EndpointStatus: [Message];
    Error: [std::error::Error + From<io::Error> + Send + Sync];
    Line: [AsFd + Debug + Send + Sync];
    Network: [Message + Clone + Eq];
    Order: [Message];
    Protocol: [Message + Copy + Display + Eq + Hash];
    Received: [Debug];
    Reply: [Message];
    Report: [Message + Clone + Default];
    Request: [Message];
    Rule: [Message + Copy + Display + Eq + FromStr<Err: Copy + Eq + std::error::Error>];
    Status: [Message];
    UplinkStatus: [Message];
}

signatures! {
    pinnace_attach::is_link_local => fn(IpAddr) -> bool;
    pinnace_attach::stand_in_router => fn(IpNet) -> Option<(IpNet, IpAddr)>;
    pinnace_attach::status => fn(&Path) -> Result<Status, Error>;
    Connection::attach => fn(&Path, &Attach, BorrowedFd<'_>, BorrowedFd<'_>) -> Result<Connection, Error>;
    Connection::check => fn(&Connection) -> Result<(), Error>;
    Connection::order => fn(&Connection, &Order) -> Result<(), Error>;
    Line::adopt => fn(OwnedFd) -> Option<Line>;
    Line::pair => fn() -> io::Result<(Line, Line)>;
    Network::route => fn(&Network, &mut [IpNet], &mut Vec<IpAddr>);
    Network::shared => fn(&Network, usize) -> Vec<IpNet>;
    Protocol::has_ports => fn(Protocol) -> bool;
}

const SOCKET: &str = pinnace_attach::DEFAULT_SOCKET;
const VERSION: u32 = pinnace_attach::VERSION;
const PROTOCOLS: [Protocol; 4] = [Protocol::ICMP, Protocol::TCP, Protocol::UDP, Protocol(47u8)];
const SSH: Rule = Rule::new(Protocol::TCP, 22);

fn rule(address: IpAddr, remote: IpNet) -> bool {
    let rule = Rule {
        protocol: Protocol::TCP,
        port: 80u16,
        address: Some(address),
        remote: Some(remote),
        remote_port: Some(1024u16),
    };
    rule.admits(|| address, 1024u16)
}

fn attach(address: IpAddr) -> Attach {
    Attach {
        version: VERSION,
        name: String::new(),
        uplink: Some(String::new()),
        addresses: Some(vec![address]),
        rules: vec![SSH],
        group: Some(String::new()),
        grants: vec![SSH],
        no_offloads: true,
    }
}

fn network(net: IpNet, gateway: IpAddr, alias: Ipv4Addr) {
    let network = Network {
        mac: [0u8; 6],
        mtu: 1500u16,
        addresses: vec![net],
        gateways: vec![gateway],
        alias,
    };
    let link = network.link("02:00:00:00:00:01".parse().ok());
    let _: ([u8; 6], String, bool) = (link.mac.0, link.mac.to_string(), link.mac.is_multicast());
    let _: (u16, bool, bool) = (link.mtu, link.checksum_offload, link.segmentation_offload);
}

fn messages(request: Request, order: Order, reply: Reply) {
    let _: Option<Attach> = match request {
        Request::Attach(attach) => Some(attach),
        Request::Status => None,
    };
    let _: Option<Rule> = match order {
        Order::Claim(rule) | Order::Release(rule) => Some(rule),
        Order::Leave => None,
    };
    let _: Result<Option<Network>, String> = match reply {
        Reply::Welcome(network) => Ok(Some(network)),
        Reply::Status | Reply::Done => Ok(None),
        Reply::Refused(why) | Reply::Evicted(why) => Err(why),
    };
}

fn errors(path: PathBuf, cause: io::Error) -> [Error; 5] {
    [
        Error::Absent(path.clone()),
        Error::Denied(path),
        Error::Refused(String::new()),
        Error::Evicted(String::new()),
        Error::Io(cause),
    ]
}

fn connection(connection: &Connection) -> (&OwnedFd, &Network) {
    (&connection.doorbell, &connection.network)
}

fn status(network: Network, report: Report, counters: BTreeMap<String, u64>) -> Status {
    let _: (&Vec<IpAddr>, u16, &Option<String>) = (&report.addresses, report.vlan, &report.group);
    let _: [&Vec<Rule>; 3] = [&report.rules, &report.ports_in_use, &report.grants];
    let _: (bool, usize) = (report.leaving, report.flows);
    let _: [u64; 2] = [report.frames_from, report.frames_to];
    let (name, kind) = (String::new(), String::new());
    let endpoints = vec![EndpointStatus { name, kind, uid: 0u32, pid: Some(1i32), report }];
    let (name, drops) = (String::new(), counters.clone());
    Status { uplinks: vec![UplinkStatus { name, network, counters, drops, endpoints }] }
}

fn channel(line: &Line, to: &SocketAddrUnix, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let () = line.send(&"any message", descriptors)?;
    let _: (u8, Vec<OwnedFd>) = line.receive::<u8>()?;
    let _: (u8, Vec<OwnedFd>) = line.wait::<u8>(Duration::ZERO)?;
    let () = pinnace_attach::send_to(line, Some(to), b"bytes", descriptors, SendFlags::empty())?;
    let Received { bytes, descriptors, from, sender } = pinnace_attach::receive_from(line, 1usize)?;
    let _: (Vec<u8>, Vec<OwnedFd>) = (bytes, descriptors);
    let _: (Option<SocketAddrUnix>, Option<UCred>) = (from, sender);
    Ok(())
}
