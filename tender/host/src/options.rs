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
    /// The memory for the guest's program, stack and heap, in MiB. The site does not count.
    pub memory_mib: u32,
    /// The guest's network.
    pub network: Network,
    /// How long the guest may take to finish its work after SIGTERM or SIGINT.
    pub grace: Duration,
    /// The guest's environment variables. Each is `NAME=VALUE` and a zero byte.
    pub environment: Vec<u8>,
    /// What the guest may connect to by way of the host. Each is the text of a [`Grant`](pinnace_abi::connector::Grant).
    pub grants: Vec<String>,
    /// How the guest's names are resolved.
    pub name_servers: NameServers,
    /// The folder in which the guest's blobs are kept, if it has any.
    pub state: Option<PathBuf>,
}

/// The name servers of a guest, and of the resolver of its grants.
#[derive(Clone, Debug, Default)]
pub struct NameServers {
    /// Those that the operator has named. If there are any, both use only these.
    pub given: Vec<SocketAddr>,
    /// The host's, for the resolver.
    pub of_host: Vec<SocketAddr>,
    /// Those of the host's that are not on its loopback, for a guest whose network names none.
    pub reachable: Vec<SocketAddr>,
    /// The text of `/etc/hosts`, for the resolver.
    pub hosts: String,
}

impl NameServers {
    pub(crate) fn arguments(&self) -> impl Iterator<Item = String> {
        let given = self.given.iter().map(|it| format!(" resolver={it}"));
        given.chain(self.reachable.iter().map(|it| format!(" host_resolver={it}")))
    }
}

/// What a guest is connected to.
#[derive(Clone, Debug)]
pub enum Network {
    /// A private network, to which some of the host's TCP ports are forwarded.
    Published(Vec<PublishedPort>),
    /// The TAP interface of this name, which must exist.
    Tap(String, Addressing),
    /// One or two NICs that are bound to vfio-pci, which the guest drives itself.
    Vfio(Vec<PciAddress>, Addressing),
    /// A switch. A guest that is given no address shares the host's.
    Switch(SwitchOptions, Addressing),
}

/// A TCP port of the host that is forwarded to a port of the guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublishedPort {
    /// Where the host listens. Port 0 picks a free one.
    pub host: SocketAddr,
    /// The guest's port.
    pub guest: u16,
}

/// A guest's IP and MAC addresses on a real network.
#[derive(Clone, Debug, Default)]
pub struct Addressing {
    /// The guest's IP addresses. An empty list means DHCP.
    pub addresses: Vec<Address>,
    /// The guest's default routers.
    pub gateways: Vec<IpAddr>,
    /// The guest's MAC address. By default it is the NIC's own, or is derived from the TAP's, so
    /// that it is the same on each run and differs between TAPs.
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
    /// A fixed address, with its prefix length.
    Fixed(IpNet),
    /// From a DHCP server.
    Dhcp,
}

/// The boot arguments that tell a guest its addresses and routers.
pub fn guest_arguments(addresses: &[Address], gateways: &[IpAddr]) -> Vec<String> {
    let addresses = addresses.iter().map(|address| match address {
        Address::Fixed(net) => format!("ip={net}"),
        Address::Dhcp => "ip=dhcp".into(),
    });
    addresses.chain(gateways.iter().map(|ip| format!("gateway={ip}"))).collect()
}

/// How a guest joins a switch.
#[derive(Clone, Debug)]
pub struct SwitchOptions {
    /// The switch's socket.
    pub socket: PathBuf,
    /// The switch's uplink to use. The default is its first.
    pub uplink: Option<String>,
    /// The guest's name in the switch's status.
    pub name: String,
    /// The ports that the switch forwards to the guest.
    pub rules: Vec<Rule>,
    /// The group of guests that share those ports.
    pub group: Option<String>,
    /// Whether the group has other guests than this one and those that replace it.
    pub shares_ports: bool,
    /// The ports on the host's loopback that the guest may connect to.
    pub grants: Vec<Rule>,
}
