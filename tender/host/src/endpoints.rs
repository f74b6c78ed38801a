//! Works out where clients can reach a guest, from the ports and addresses that it reports.

use std::net::{IpAddr, SocketAddr};

use crate::{event::Event, options::PublishedPort};

/// The most ports, and the most addresses, that are tracked. Further ones are ignored.
const LIMIT: usize = 256;

/// Tracks a guest's ports and addresses, and announces each address at which it can be reached.
pub struct Endpoints {
    /// The published ports. If there are none, clients use the guest's own addresses.
    published: Vec<PublishedPort>,
    /// Behind a switch, the only ports that are forwarded to the guest.
    claimed: Option<Vec<u16>>,
    ports: Vec<u16>,
    addresses: Vec<IpAddr>,
}

impl Endpoints {
    /// Starts with no port and no address reported.
    pub fn new(published: Vec<PublishedPort>, claimed: Option<Vec<u16>>) -> Self {
        Self { published, claimed, ports: Vec::new(), addresses: Vec::new() }
    }

    /// Records that the guest listens on `port`.
    pub fn listening(&mut self, port: u16, observer: &mut dyn FnMut(Event<'_>)) {
        if self.ports.len() < LIMIT && !self.ports.contains(&port) {
            if self.claimed.as_ref().is_some_and(|claimed| !claimed.contains(&port)) {
                return observer(Event::PortNotForwarded(port));
            }
            self.ports.push(port);
            let published = self.published.iter().filter(|it| it.guest == port).map(|it| it.host);
            let own = self.addresses.iter().map(|&address| SocketAddr::new(address, port));
            published.chain(own).for_each(|address| observer(Event::Serving(port, address)));
        }
    }

    /// Records that the guest has gained `address`.
    pub fn address_added(&mut self, address: IpAddr, observer: &mut dyn FnMut(Event<'_>)) {
        // A URL cannot name a link-local address without the client's interface.
        let link_local = pinnace_wire::address::is_link_local(address);
        if self.published.is_empty()
            && !link_local
            && self.addresses.len() < LIMIT
            && !self.addresses.contains(&address)
        {
            self.addresses.push(address);
            self.ports
                .iter()
                .for_each(|&port| observer(Event::Serving(port, SocketAddr::new(address, port))));
        }
    }

    /// Records that the guest has lost `address`.
    pub fn address_removed(&mut self, address: IpAddr, observer: &mut dyn FnMut(Event<'_>)) {
        self.addresses
            .extract_if(.., |known| *known == address)
            .for_each(|lost| observer(Event::AddressLost(lost)));
    }
}
