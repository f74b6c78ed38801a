//! Works out where a guest can be reached from what it says about itself.

use std::net::{IpAddr, SocketAddr};

use crate::{event::Event, options::PublishedPort};

/// A guest that names more ports or addresses than this is not listened to.
const LIMIT: usize = 256;

/// Tracks a guest's ports and addresses, and announces each address at which it can be reached.
pub struct Endpoints {
    /// Empty when the guest's own addresses are the ones to use.
    published: Vec<PublishedPort>,
    /// The only ports that lead to the guest, if a switch decides that.
    claimed: Option<Vec<u16>>,
    ports: Vec<u16>,
    addresses: Vec<IpAddr>,
}

impl Endpoints {
    pub fn new(published: Vec<PublishedPort>, claimed: Option<Vec<u16>>) -> Self {
        Self { published, claimed, ports: Vec::new(), addresses: Vec::new() }
    }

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

    pub fn address_removed(&mut self, address: IpAddr, observer: &mut dyn FnMut(Event<'_>)) {
        self.addresses
            .extract_if(.., |known| *known == address)
            .for_each(|lost| observer(Event::AddressLost(lost)));
    }
}
