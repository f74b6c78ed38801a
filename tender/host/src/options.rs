//! What the caller asks for: the guest's isolation, memory and network.

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use ipnet::IpNet;
use pinnace_attach::Rule;
use pinnace_dma::Mac;
use pinnace_vfio::PciAddress;

/// How a guest is isolated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// As a process under seccomp.
    Process,
    /// In ring 3 of a virtual machine.
    Kvm,
}

/// How to run an image.
#[derive(Clone, Debug)]
pub struct Options {
    /// How the guest is isolated.
    pub mode: Mode,
    /// The guest's memory: its program, stack and heap. Its site is mapped besides.
    pub memory_mib: u32,
    /// What it is connected to.
    pub network: Network,
    /// How long it may take to finish its work after SIGTERM or SIGINT.
    pub grace: Duration,
    /// Where the host serves its metrics.
    pub metrics: Option<SocketAddr>,
}

/// What a guest is connected to.
#[derive(Clone, Debug)]
pub enum Network {
    /// A private network, into which some of the host's TCP ports lead.
    Published(Vec<PublishedPort>),
    /// The TAP interface of this name, which must exist.
    Tap(String, Addressing),
    /// One or two cards that are bound to vfio-pci, which the guest drives itself.
    Vfio(Vec<PciAddress>, Addressing),
    /// A switch. A addressing with no address takes the shared ones.
    Switch(SwitchOptions, Addressing),
}

/// One of the host's ports that leads to one of the guest's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublishedPort {
    /// Where the host listens. RingDevice 0 picks a free one.
    pub host: SocketAddr,
    /// The guest's port.
    pub guest: u16,
}

/// A guest's place on a real network.
#[derive(Clone, Debug, Default)]
pub struct Addressing {
    /// The guest's addresses. None means DHCP.
    pub addresses: Vec<Address>,
    /// Its default routers.
    pub gateways: Vec<IpAddr>,
    /// Its Ethernet address. By default a card's own, or one that follows from a TAP's
    /// own, so that it is the same on each run and differs between TAPs.
    pub mac: Option<Mac>,
}

impl Addressing {
    pub(crate) fn arguments(&self) -> String {
        guest_arguments(&self.addresses, &self.gateways).join(" ")
    }

    pub(crate) fn fixed(&self) -> impl Iterator<Item = IpNet> {
        self.addresses
            .iter()
            .filter_map(|it| if let Address::Fixed(net) = it { Some(*net) } else { None })
    }

    pub(crate) fn asks_dhcp(&self) -> bool {
        self.addresses.is_empty() || self.addresses.contains(&Address::Dhcp)
    }
}

/// Where one of a guest's addresses comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Address {
    /// It is this one.
    Fixed(IpNet),
    /// From a DHCP server.
    Dhcp,
}

/// The words that tell a guest its addresses and routers.
pub fn guest_arguments(addresses: &[Address], gateways: &[IpAddr]) -> Vec<String> {
    let addresses = addresses.iter().map(|address| match address {
        Address::Fixed(net) => format!("ip={net}"),
        Address::Dhcp => "ip=dhcp".into(),
    });
    addresses.chain(gateways.iter().map(|ip| format!("gateway={ip}"))).collect()
}

/// A guest's place at a switch.
#[derive(Clone, Debug)]
pub struct SwitchOptions {
    /// The switch's socket.
    pub socket: PathBuf,
    /// Which of its uplinks. By default the first.
    pub uplink: Option<String>,
    /// What the switch calls the guest.
    pub name: String,
    /// The guest's ports.
    pub rules: Vec<Rule>,
    /// The group in which it shares them.
    pub group: Option<String>,
    /// The host's ports that it may reach.
    pub grants: Vec<Rule>,
}
