//! What a guest is connected to, and the part of setting that up which needs privileges.

use std::{
    io,
    net::{IpAddr, SocketAddr, TcpListener},
};

use ipnet::IpNet;
use pinnace_dma::{LinkInfo, Mac};
use pinnace_linux::{InterfaceMonitor, Tap, TapError};
use pinnace_vfio::{Passthrough, PciAddress};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use crate::{Error, SwitchOptions, agent::Place, layout::Port};

pub const PUBLISHED_MAC: Mac = Mac([0x02, 0, 10, 0, 2, 15]);
/// So many published ports fit in the guest's arguments.
const MAX_NAMED: usize = 32;
const BACKLOG: i32 = 4096;

/// What a guest is connected to.
#[derive(Clone, Debug)]
pub enum Network {
    /// A private network, into which some of the host's TCP ports lead.
    Published(Vec<Publish>),
    /// The TAP interface of this name, which must exist.
    Tap(String, Station),
    /// One or two cards that are bound to vfio-pci, which the guest drives itself.
    Vfio(Vec<PciAddress>, Station),
    /// A switch. A station with no address takes the shared ones.
    Switch(SwitchOptions, Station),
}

/// One of the host's ports that leads to one of the guest's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publish {
    /// Where the host listens. Port 0 picks a free one.
    pub host: SocketAddr,
    /// The guest's port.
    pub guest: u16,
}

/// A guest's place on a real network.
#[derive(Clone, Debug, Default)]
pub struct Station {
    /// The guest's addresses. None means DHCP.
    pub addresses: Vec<Address>,
    /// Its default routers.
    pub gateways: Vec<IpAddr>,
    /// Its Ethernet address. By default a card's own, or one that follows from a TAP's
    /// own, so that it is the same on each run and differs between TAPs.
    pub mac: Option<Mac>,
}

impl Station {
    fn arguments(&self) -> String {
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

pub struct OpenTap {
    pub name: String,
    pub tap: Tap,
    pub watch: InterfaceMonitor,
    pub is_up: bool,
}

impl OpenTap {
    /// With the guest's link, whose address is `mac` if that is given.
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

pub struct Opened {
    pub link: LinkInfo,
    pub arguments: String,
    pub tap: Option<OpenTap>,
    pub cards: Option<Passthrough>,
    /// The carrier takes this and the listeners.
    pub place: Option<Place>,
    pub listeners: Vec<(TcpListener, u16)>,
    /// What they are bound to.
    pub published: Vec<Publish>,
}

impl Opened {
    fn new(link: LinkInfo, arguments: String) -> Self {
        Self {
            link,
            arguments,
            tap: None,
            cards: None,
            place: None,
            listeners: Vec::new(),
            published: Vec::new(),
        }
    }
}

/// A guest has a `ring` unless it has cards.
pub fn open(network: &Network, ring: Option<&Port>) -> Result<Opened, Error> {
    match (network, ring) {
        (Network::Published(ports), _) => publish(ports),
        (Network::Tap(name, station), _) => {
            let (tap, link) = OpenTap::new(name, Tap::open(name)?, station.mac)?;
            Ok(Opened { tap: Some(tap), ..Opened::new(link, station.arguments()) })
        }
        (Network::Vfio(addresses, station), _) => cards(addresses, station),
        (Network::Switch(options, station), ring) => {
            let failed = |error| Error::Setup("join the switch", error);
            let place = Place::take(
                options,
                station,
                ring.ok_or_else(|| failed(io::ErrorKind::NotFound.into()))?,
                false,
            )?;
            let (link, station) =
                place.describe(station, Mac::local(pinnace_sandbox::random().map_err(failed)?));
            let arguments = format!(
                "{} slaac=off host={}",
                station.arguments(),
                place.membership.connection().network.alias
            );
            Ok(Opened { place: Some(place), ..Opened::new(link, arguments) })
        }
    }
}

pub fn publish(ports: &[Publish]) -> Result<Opened, Error> {
    let (mut listeners, mut published) = (Vec::new(), Vec::new());
    for &Publish { host, guest } in ports {
        let failed = |cause| Error::Listen { address: host, cause };
        let listener = listen(host).map_err(failed)?;
        published.push(Publish { host: listener.local_addr().map_err(failed)?, guest });
        listeners.push((listener, guest));
    }
    let pinnace_relay::Addresses { guest, router } = pinnace_relay::ADDRESSES;
    let mut arguments = format!("ip={guest}/{}", router.prefix_len());
    let named = published.iter().take(MAX_NAMED);
    arguments.extend(named.map(|it| format!(" published={}:{}", it.host.port(), it.guest)));
    Ok(Opened {
        listeners,
        published,
        ..Opened::new(LinkInfo { mac: PUBLISHED_MAC, ..pinnace_relay::LINK }, arguments)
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

fn cards(addresses: &[PciAddress], station: &Station) -> Result<Opened, Error> {
    if addresses.len() > pinnace_abi::MAX_NICS {
        return Err(Error::TooManyCards);
    }
    let mac = station.mac.unwrap_or(Mac([0; 6]));
    let link = LinkInfo { mac, mtu: 0, checksum_offload: false, segmentation_offload: false };
    let cards = Passthrough::open(addresses, addresses.len() * pinnace_abi::DMA_PER_NIC)?;
    Ok(Opened { cards: Some(cards), ..Opened::new(link, station.arguments()) })
}
