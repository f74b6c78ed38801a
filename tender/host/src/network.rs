//! Opens a guest's network, which is the part of the set-up that may need privileges.

use std::{
    io,
    net::{SocketAddr, TcpListener},
};

use pinnace_dma::{LinkInfo, Mac};
use pinnace_linux::{InterfaceMonitor, Tap, TapError};
use pinnace_vfio::{Passthrough, PciAddress};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use crate::{
    agent::SwitchAttachment,
    error::Error,
    options::{Addressing, Network, PublishedPort},
    rings::RingDevice,
};

/// The guest's MAC address on the private network behind published ports.
pub const PUBLISHED_MAC: Mac = Mac([0x02, 0, 10, 0, 2, 15]);
/// The most published ports that fit in the guest's arguments.
const MAX_PORTS_IN_ARGUMENTS: usize = 32;
const BACKLOG: i32 = 4096;

/// A TAP that a guest uses, and the state of its link.
pub struct OpenTap {
    pub name: String,
    pub tap: Tap,
    pub watch: InterfaceMonitor,
    pub is_up: bool,
}

impl OpenTap {
    /// Starts to monitor `tap`, and returns it with the guest's link properties. The guest's MAC
    /// address is `mac`, or else is derived from the TAP's.
    pub fn new(name: &str, tap: Tap, mac: Option<Mac>) -> Result<(Self, LinkInfo), Error> {
        let watch = InterfaceMonitor::new(&tap.interface)
            .map_err(|error| TapError::Other(name.into(), error))?;
        let mac = mac.unwrap_or(tap.peer_mac());
        if mac == tap.host_mac {
            return Err(Error::SameMac(mac));
        }
        let mtu = u16::try_from(tap.interface.mtu).unwrap_or(u16::MAX);
        let link = LinkInfo { mac, mtu, checksum_offload: true, segmentation_offload: true };
        Ok((Self { name: name.into(), tap, watch, is_up: true }, link))
    }
}

/// A guest's network, opened: one of a TAP, NICs, a switch or published ports.
pub struct OpenNetwork {
    pub link: LinkInfo,
    /// The boot arguments that configure the guest's addresses.
    pub arguments: String,
    pub tap: Option<OpenTap>,
    pub nics: Option<Passthrough>,
    /// The switch. The network helper takes this.
    pub switch: Option<SwitchAttachment>,
    /// The host's listening sockets, each with the guest's port. The network helper takes these.
    pub listeners: Vec<(TcpListener, u16)>,
    /// The addresses that the listeners are bound to.
    pub published: Vec<PublishedPort>,
}

impl OpenNetwork {
    fn new(link: LinkInfo, arguments: String) -> Self {
        Self {
            link,
            arguments,
            tap: None,
            nics: None,
            switch: None,
            listeners: Vec::new(),
            published: Vec::new(),
        }
    }
}

/// Opens `network`. `ring` is the guest's network ring, which it has unless it drives NICs.
pub fn open(network: &Network, ring: Option<&RingDevice>) -> Result<OpenNetwork, Error> {
    match (network, ring) {
        (Network::Published(ports), _) => publish(ports),
        (Network::Tap(name, addressing), _) => {
            let (tap, link) = OpenTap::new(name, Tap::open(name)?, addressing.mac)?;
            Ok(OpenNetwork { tap: Some(tap), ..OpenNetwork::new(link, addressing.arguments()) })
        }
        (Network::Vfio(addresses, addressing), _) => open_nics(addresses, addressing),
        (Network::Switch(options, addressing), ring) => {
            let failed = |error| Error::Setup("join the switch", error);
            let switch = SwitchAttachment::join(
                options,
                addressing,
                ring.ok_or_else(|| failed(io::ErrorKind::NotFound.into()))?,
                false,
            )?;
            let (link, addressing) =
                switch.describe(addressing, Mac::local(pinnace_sandbox::random().map_err(failed)?));
            let arguments = format!(
                "{} slaac=off host={}",
                addressing.arguments(),
                switch.membership.connection().network.alias
            );
            Ok(OpenNetwork { switch: Some(switch), ..OpenNetwork::new(link, arguments) })
        }
    }
}

/// Listens on the host's side of each published port.
pub fn publish(ports: &[PublishedPort]) -> Result<OpenNetwork, Error> {
    let (mut listeners, mut published) = (Vec::new(), Vec::new());
    for &PublishedPort { host, guest } in ports {
        let failed = |cause| Error::Listen { address: host, cause };
        let listener = listen(host).map_err(failed)?;
        published.push(PublishedPort { host: listener.local_addr().map_err(failed)?, guest });
        listeners.push((listener, guest));
    }
    let pinnace_relay::Addresses { guest, router } = pinnace_relay::ADDRESSES;
    let mut arguments = format!("ip={guest}/{}", router.prefix_len());
    let named = published.iter().take(MAX_PORTS_IN_ARGUMENTS);
    arguments.extend(named.map(|it| format!(" published={}:{}", it.host.port(), it.guest)));
    Ok(OpenNetwork {
        listeners,
        published,
        ..OpenNetwork::new(LinkInfo { mac: PUBLISHED_MAC, ..pinnace_relay::LINK }, arguments)
    })
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let family = if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
    let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    if address.is_ipv6() {
        // So that `[::]` means what it says, and `0.0.0.0` can be published beside it.
        sockopt::set_ipv6_v6only(&socket, true)?;
    }
    net::bind(&socket, &address)?;
    net::listen(&socket, BACKLOG)?;
    Ok(socket.into())
}

fn open_nics(addresses: &[PciAddress], addressing: &Addressing) -> Result<OpenNetwork, Error> {
    if addresses.len() > pinnace_abi::MAX_NICS {
        return Err(Error::TooManyNics);
    }
    let mac = addressing.mac.unwrap_or(Mac([0; 6]));
    let link = LinkInfo { mac, mtu: 0, checksum_offload: false, segmentation_offload: false };
    let nics = Passthrough::open(addresses, addresses.len() * pinnace_abi::DMA_PER_NIC)?;
    Ok(OpenNetwork { nics: Some(nics), ..OpenNetwork::new(link, addressing.arguments()) })
}
