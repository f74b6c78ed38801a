//! Runs the DHCP client, and applies its lease to the interface.

use alloc::vec::Vec;

use pinnace_discovery::dhcp::{Action, CLIENT_PORT, Client, Lease, Message, Outgoing, SERVER_PORT};
use pinnace_time::Instant;
use pinnace_wire::{IpBuilder, Protocol};

use crate::{
    DropReason, Event, addresses::Origin, egress::HOP_LIMIT, network::Network, routes::Route,
};

/// The DHCP client, and the lease that is applied to the interface.
pub struct Dhcp {
    pub client: Client,
    applied: Option<Lease>,
}

impl Dhcp {
    pub fn new(network: &Network) -> Self {
        let link = network.egress.link;
        Self { client: Client::new(link.mac, link.mtu, network.now), applied: None }
    }

    /// Handles a datagram to the client's port.
    pub fn on_message(&mut self, bytes: &[u8], network: &mut Network) -> Result<(), DropReason> {
        let is_ours = self.client.on_message(&Message::parse(bytes)?, network.now);
        self.apply(network);
        if is_ours { Ok(()) } else { Err(DropReason::NotForUs) }
    }

    /// Declines the lease if its address was given up to another node.
    pub fn decline_if_taken(&mut self, network: &mut Network) {
        let mut addresses = network.addresses.all.iter();
        let taken = addresses.find(|it| it.origin == Origin::Lease && !it.check.is_usable());
        if let Some(address) = taken.map(|it| it.net.addr())
            && let Some(decline) = self.client.decline(network.now)
        {
            self.apply(network);
            send(decline, network);
            network.report(Event::LeaseDeclined(address));
        }
    }

    /// Sends what is due, and returns when to call this again.
    pub fn poll(&mut self, network: &mut Network) -> Instant {
        while let Some(action) = self.client.poll(network.now, network.random()) {
            match action {
                Action::Send(message) => send(message, network),
                Action::Expired => network.report(Event::LeaseExpired),
                Action::Unanswered => network.report(Event::NoDhcpServer),
            }
        }
        self.apply(network);
        self.client.deadline()
    }

    /// Applies a lease that began, changed or ended. What it leaves as it was keeps its state.
    fn apply(&mut self, network: &mut Network) {
        let lease = self.client.lease();
        if lease == self.applied.as_ref() {
            return;
        }
        let net = lease.map(|it| it.net.into());
        network.addresses.all.retain(|it| it.origin != Origin::Lease || Some(it.net) == net);
        if let Some(net) = net {
            network.add_address(net, Origin::Lease);
        }
        network.apply_addresses();
        network.settings.set_lease(lease);

        let leased = lease.into_iter().flat_map(Lease::routes);
        let leased = leased.map(|(net, via)| (net.into(), via.map(Into::into)));
        let routes = net.map(|net| (net, None)).into_iter().chain(leased);
        let routes = Vec::from_iter(routes.map(|(net, via)| Route::new(net, via, Origin::Lease)));
        let is_kept = |old: &Route| routes.iter().any(|it| (it.net, it.via) == (old.net, old.via));
        network.routes.remove(|old| old.origin == Origin::Lease && !is_kept(old));
        // The server lists its routers best first.
        for (route, rank) in routes.into_iter().zip((i8::MIN..=0).rev()) {
            network.routes.set(Route { preference: rank, ..route });
        }
        self.applied = lease.cloned();
    }
}

/// Sends a message. One for a server to which there is no route is broadcast.
fn send(Outgoing { source, destination, bytes }: Outgoing, network: &mut Network) {
    let is_routed = network.routes.next_hop(destination.into()).is_some();
    let destination = if is_routed { destination } else { core::net::Ipv4Addr::BROADCAST };
    let (source, destination) = (source.into(), destination.into());
    let builder = IpBuilder { source, destination, protocol: Protocol::UDP, hop_limit: HOP_LIMIT };
    let len = u16::try_from(8 + bytes.len()).unwrap_or(u16::MAX);
    let header = [CLIENT_PORT, SERVER_PORT, len, 0].map(u16::to_be_bytes);
    network.send_control(builder, header.as_flattened(), &bytes, usize::MAX);
}
