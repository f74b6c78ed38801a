//! Opens a guest's network, which is the part of the set-up that may need privileges.

use std::{
    io,
    net::{IpAddr, SocketAddr, TcpListener},
    os::fd::OwnedFd,
};

use pinnace_dma::{LinkInfo, Mac};
use pinnace_linux::{InterfaceMonitor, Tap, TapError};
use pinnace_vfio::{Passthrough, PciAddress};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use crate::{
    agent::{Start, SwitchAttachment},
    error::Error,
    helper::HelperSocket,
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
    /// `None` if the manager has it.
    pub tap: Option<Tap>,
    pub watch: InterfaceMonitor,
    pub is_up: bool,
}

impl OpenTap {
    /// Starts to monitor `tap`, and returns it with the guest's link properties. The guest's MAC
    /// address is `mac`, or else is derived from the TAP's.
    pub fn new(name: &str, tap: &Tap, mac: Option<Mac>) -> Result<(Self, LinkInfo), Error> {
        let watch = InterfaceMonitor::new(&tap.interface)
            .map_err(|error| TapError::Other(name.into(), error))?;
        let mac = mac.unwrap_or(tap.peer_mac());
        if mac == tap.host_mac {
            return Err(Error::SameMac(mac));
        }
        let mtu = u16::try_from(tap.interface.mtu).unwrap_or(u16::MAX);
        let link = LinkInfo { mac, mtu, checksum_offload: true, segmentation_offload: true };
        Ok((Self { name: name.into(), tap: None, watch, is_up: true }, link))
    }
}

/// A guest's network, opened: one of a TAP, NICs, a switch or published ports.
pub struct OpenNetwork {
    pub link: LinkInfo,
    /// The boot arguments that configure the guest's addresses.
    pub arguments: String,
    /// The addresses among them that are fixed.
    pub addresses: Vec<IpAddr>,
    pub tap: Option<OpenTap>,
    /// The socket on which to join the TAP's pump. The network helper takes this.
    pub pump: Option<HelperSocket>,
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
            addresses: Vec::new(),
            tap: None,
            pump: None,
            nics: None,
            switch: None,
            listeners: Vec::new(),
            published: Vec::new(),
        }
    }

    fn with_addresses(link: LinkInfo, addressing: &Addressing) -> Self {
        let addresses = addressing.fixed().map(|it| it.addr()).collect();
        Self { addresses, ..Self::new(link, addressing.arguments()) }
    }
}

/// The part of a network that the manager keeps open from one guest to the next.
#[derive(Default)]
pub struct KeptNetwork<'a> {
    /// The host's listening sockets, each with the guest's port.
    pub listeners: Vec<(TcpListener, u16)>,
    /// A TAP, of which only the description can be used, and the socket to its pump.
    pub tap: Option<(&'a Tap, HelperSocket)>,
}

/// Opens `network`. `ring` is the guest's network ring, which it has unless it drives NICs.
pub fn open(
    network: &Network,
    kept: KeptNetwork<'_>,
    is_standby: bool,
    ring: Option<&RingDevice>,
) -> Result<OpenNetwork, Error> {
    let missing = || Error::Setup("open the network", io::ErrorKind::NotFound.into());
    match network {
        Network::Published(_) => published(kept.listeners)
            .map(|it| OpenNetwork { arguments: it.arguments + " relay=proxy", ..it }),
        Network::Tap(name, addressing) => {
            let (tap, pump) = kept.tap.ok_or_else(missing)?;
            let (tap, link) = OpenTap::new(name, tap, addressing.mac)?;
            let opened = OpenNetwork::with_addresses(link, addressing);
            Ok(OpenNetwork { tap: Some(tap), pump: Some(pump), ..opened })
        }
        Network::Vfio(addresses, addressing) => open_nics(addresses, addressing),
        Network::Switch(options, addressing) => {
            let start = if is_standby { Start::Standby } else { Start::AtOnce };
            let switch =
                SwitchAttachment::join(options, addressing, ring.ok_or_else(missing)?, start)?;
            let random =
                pinnace_sandbox::random().map_err(|it| Error::Setup("join the switch", it))?;
            let (link, addressing) = switch.describe(addressing, Mac::local(random));
            let mut opened = OpenNetwork::with_addresses(link, &addressing);
            let alias = switch.membership.connection().network.alias;
            opened.arguments += &format!(" slaac=off host={alias}");
            Ok(OpenNetwork { switch: Some(switch), ..opened })
        }
    }
}

/// Listens on the host's side of a published port.
pub fn publish(address: SocketAddr) -> Result<TcpListener, Error> {
    // `[::]` then means what it says, and `0.0.0.0` can be published beside it.
    let only_v6 = |socket: &OwnedFd| match address {
        SocketAddr::V4(_) => Ok(()),
        SocketAddr::V6(_) => sockopt::set_ipv6_v6only(socket, true),
    };
    listen(address, only_v6).map_err(|cause| Error::Listen { address, cause })
}

/// The private network behind these listeners, each of which comes with the guest's port.
pub fn published(listeners: Vec<(TcpListener, u16)>) -> Result<OpenNetwork, Error> {
    let published = listeners.iter().map(|(listener, guest)| {
        let host = listener.local_addr().map_err(|it| Error::Setup("open the network", it))?;
        Ok(PublishedPort { host, guest: *guest })
    });
    let published: Vec<_> = published.collect::<Result<_, Error>>()?;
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

/// Listens on `address`, with the options that `configure` sets.
pub fn listen(
    address: SocketAddr,
    configure: impl FnOnce(&OwnedFd) -> rustix::io::Result<()>,
) -> io::Result<TcpListener> {
    let family = if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
    let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    configure(&socket)?;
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
    Ok(OpenNetwork { nics: Some(nics), ..OpenNetwork::with_addresses(link, addressing) })
}
