//! Published ports and the switch for a Solo5 guest, which expects a TAP. It gets a datagram
//! socket in place of one, and a network helper has the other end.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    os::fd::{AsFd, OwnedFd},
    time::Duration,
};

use ipnet::IpNet;
use pinnace_attach::Protocol;
use pinnace_dma::{Batch, Link, LinkInfo, Mac, Pool};
use pinnace_linux::{Bell, FrameLink, Framing, SharedRing, Waiter, Woken};
use pinnace_relay::{Addresses, DhcpServer};
use pinnace_ring::{Channel, RingLink, Side};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use crate::{
    agent::{Start, SwitchAttachment},
    error::{Error, Solo5Error},
    event::Event,
    helper::{FromHelper, Helper, HelperResult, HelperSocket, MAX_HELPER_MESSAGE, ToHelper},
    network,
    options::{Address, Addressing, PublishedPort, SwitchOptions},
    policy, relay,
    rings::{NETWORK_RING, RingDevice},
};

/// What MirageOS takes if it is built without DHCP and given no address.
const DEFAULT_ADDRESS: IpNet = IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(10, 0, 0, 2)), 24);
/// The send buffer of each socket. It is large because a guest treats a full socket as a fatal
/// error, since a TAP is never full.
const SOCKET_BUFFER: usize = 2 << 20;
const BATCH: usize = 64;

fn failed(error: io::Error) -> Error {
    Error::Setup("start the network", error)
}

/// Makes the guest's socket and the helper's. The helper keeps both open, so that neither side ever
/// sees the other close.
fn sockets() -> io::Result<[OwnedFd; 2]> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let pair: [OwnedFd; 2] =
        net::socketpair(AddressFamily::UNIX, SocketType::DGRAM, flags, None)?.into();
    for socket in &pair {
        // Without privileges it is cut to `net.core.wmem_max`.
        sockopt::set_socket_send_buffer_size_force(socket, SOCKET_BUFFER)
            .or_else(|_| sockopt::set_socket_send_buffer_size(socket, SOCKET_BUFFER))?;
    }
    Ok(pair)
}

/// Starts a relay for published ports, and returns the guest's socket and link properties.
pub fn publish(
    device: &str,
    ports: &[PublishedPort],
    addressing: &Addressing,
    mac: Option<Mac>,
    helpers: &mut Vec<Helper>,
    observer: &mut dyn FnMut(Event<'_>),
) -> Result<(OwnedFd, LinkInfo), Error> {
    let guest = match addressing.addresses[..] {
        [] => DEFAULT_ADDRESS,
        [Address::Dhcp] => DEFAULT_ADDRESS,
        [Address::Fixed(net)] => net,
        _ => return Err(Solo5Error::PublishedAddress.into()),
    };
    let is_free = |it: &IpAddr| *it != guest.addr() && *it != guest.network();
    let router = addressing.gateways.iter().copied().chain(guest.hosts()).find(is_free);
    let router = IpNet::new_assert(router.ok_or(Solo5Error::PublishedAddress)?, guest.prefix_len());
    let listeners = ports.iter().map(|it| Ok((network::publish(it.host)?, it.guest)));
    let opened = network::published(listeners.collect::<Result<_, Error>>()?)?;
    let [theirs, ours] = sockets().map_err(failed)?;
    let listeners = opened.listeners;
    let helper = Helper::start(|supervisor| {
        let waiter = Waiter::new()?;
        waiter.watch_both_ways(&ours, 0)?;
        let mut kept = vec![ours.as_fd(), theirs.as_fd()];
        kept.extend(listeners.iter().map(|(listener, _)| listener.as_fd()));
        let allowed =
            [supervisor.enter_sandbox(&waiter, &kept)?, policy::frame_socket(ours.as_fd())]
                .concat();
        let LinkInfo { mac, mtu, .. } = pinnace_relay::LINK;
        let addresses = Addresses { guest: guest.addr(), router };
        let link = Box::new(DhcpServer::new(
            FrameLink::new(ours.as_fd(), Framing::Datagram, mac, mtu),
            addresses,
        ));
        relay::run(listeners, link, addresses, &waiter, allowed, supervisor)
    });
    helpers.push(helper.map_err(failed)?);
    observer(Event::OffersAddress(device, guest));
    opened.published.iter().for_each(|it| observer(Event::Forwarding(it.guest, it.host)));
    Ok((theirs, LinkInfo { mac: mac.unwrap_or(opened.link.mac), ..opened.link }))
}

/// Joins a switch through an agent and a [`bridge`], and returns the guest's socket and link
/// properties.
pub fn join(
    device: &str,
    options: &SwitchOptions,
    addressing: &Addressing,
    helpers: &mut Vec<Helper>,
    observer: &mut dyn FnMut(Event<'_>),
) -> Result<(OwnedFd, LinkInfo), Error> {
    let ring = SharedRing::new("pinnace-network", NETWORK_RING).map_err(failed)?;
    let ring_device = RingDevice { ring, bell: Bell::new().map_err(failed)?, io_port: 0 };
    let switch = SwitchAttachment::join(options, addressing, &ring_device, Start::Probed)?;
    let (link, addressing) =
        switch.describe(addressing, Mac::local(pinnace_sandbox::random().map_err(failed)?));
    let (waiter, pair) = (Waiter::new().map_err(failed)?, sockets().map_err(failed)?);
    let lease = lease(&addressing);
    helpers.push(switch.start_agent(&ring_device, &waiter).map_err(failed)?);
    helpers.push(
        Helper::start(|supervisor| bridge(&pair, &ring_device, link, lease, &waiter, supervisor))
            .map_err(failed)?,
    );

    let addresses: Vec<_> = addressing.fixed().collect();
    observer(Event::NeedsAddresses(device, &addresses, &addressing.gateways));
    for port in options.rules.iter().filter(|it| it.protocol == Protocol::TCP).map(|it| it.port) {
        addresses
            .iter()
            .for_each(|net| observer(Event::Forwarding(port, SocketAddr::new(net.addr(), port))));
    }
    let [theirs, _] = pair;
    Ok((theirs, link))
}

/// What the bridge leases to a guest that asks by DHCP: its IPv4 address, unless it is to get one
/// from the network's own server.
fn lease(addressing: &Addressing) -> Option<Addresses> {
    let guest = addressing.fixed().find(|net| net.addr().is_ipv4())?;
    let router = addressing.gateways.iter().copied().find(IpAddr::is_ipv4);
    let router = router.or_else(|| guest.hosts().find(|&it| it != guest.addr()))?;
    let router = IpNet::new_assert(router, guest.prefix_len());
    (!addressing.addresses.contains(&Address::Dhcp))
        .then_some(Addresses { guest: guest.addr(), router })
}

/// Moves frames between the guest's socket and a ring to the switch. The switch is not given
/// the socket, since whoever else holds one can make it block.
fn bridge(
    [theirs, ours]: &[OwnedFd; 2],
    ring_device: &RingDevice,
    link: LinkInfo,
    lease: Option<Addresses>,
    waiter: &Waiter,
    supervisor: &HelperSocket,
) -> HelperResult {
    let mut ring = RingLink::new(
        Channel::new(ring_device.ring.map()?, Side::Guest, ring_device.bell.clone()),
        link,
    );
    // DHCP replies come from the relay's MAC address, since a guest ignores frames from its own.
    let plain = FrameLink::new(ours, Framing::Datagram, pinnace_relay::LINK.mac, link.mtu);
    let mut socket: Box<dyn Link> = match lease {
        Some(addresses) => Box::new(DhcpServer::unfiltered(plain, addresses)),
        None => Box::new(plain),
    };
    waiter.watch(ours, 0)?;
    let common = supervisor
        .enter_sandbox(waiter, &[ours.as_fd(), theirs.as_fd(), ring_device.bell.as_fd()])?;
    pinnace_sandbox::confine([
        common,
        policy::frame_socket(ours.as_fd()),
        policy::doorbell(ring_device.bell.as_fd()),
    ])?;
    let [(in_pool, mut inward), (out_pool, mut outward)] =
        [(); 2].map(|()| (Pool::new(BATCH, BATCH), Batch::new(BATCH)));
    let (mut dropped, mut finishing) = (0, false);
    loop {
        socket.receive(&out_pool, &mut outward)?;
        ring.receive(&in_pool, &mut inward)?;
        ring.transmit(&mut outward)?;
        socket.transmit(&mut inward)?;
        // As on a TAP, a guest that does not read loses frames, and can still send.
        dropped += std::iter::from_fn(|| inward.pop()).count() as u64;
        let has_sent_all = socket.may_sleep() || !outward.is_empty();
        if finishing && has_sent_all {
            return Ok(());
        }
        let limit = (!has_sent_all || !ring.may_sleep()).then_some(Duration::ZERO);
        if waiter.wait(limit, drop)? == Woken::Interrupted {
            match supervisor.receive(&mut [0; MAX_HELPER_MESSAGE]) {
                Some(ToHelper::Finish) => finishing = true,
                Some(ToHelper::Report) => {
                    socket.counters(&mut |name, value| {
                        supervisor.send(&FromHelper::Counter(name, value))
                    });
                    supervisor.send(&FromHelper::Counter("link_dropped_guest_full", dropped));
                }
                _ => {}
            }
        }
        ring.awake();
    }
}
