//! An IPv4 address and router leased by DHCP.

use ipnet::{IpNet, Ipv4Net};
use smoltcp::{iface::SocketHandle, socket::dhcpv4, time::Duration};

use crate::network::Network;

/// smoltcp's DHCP client, and the lease that is currently applied to the interface.
pub struct Dhcp {
    socket: SocketHandle,
    lease: Option<IpNet>,
}

impl Dhcp {
    pub fn new(network: &mut Network) -> Self {
        let mut socket = dhcpv4::Socket::new();
        let mut retry = socket.get_retry_config();
        // smoltcp's default is ten seconds, and nothing is served until there is an address.
        retry.discover_timeout = Duration::from_secs(4);
        socket.set_retry_config(retry);
        Self { socket: network.interface.sockets.add(socket), lease: None }
    }

    /// Applies a lease that began, changed or ended.
    pub fn update(&mut self, network: &mut Network) {
        let (lease, router) =
            match network.interface.sockets.get_mut::<dhcpv4::Socket>(self.socket).poll() {
                None => return,
                Some(dhcpv4::Event::Deconfigured) => (None, None),
                Some(dhcpv4::Event::Configured(config)) => {
                    let net = Ipv4Net::new(config.address.address(), config.address.prefix_len());
                    (net.ok().map(IpNet::V4), config.router.map(Into::into))
                }
            };
        if let Some(old) = self.lease.take() {
            network.addresses.remove(old);
        } else if lease.is_none() {
            return;
        }
        self.lease = lease.filter(|&net| network.addresses.add(net));
        network.addresses.set_gateway(false, router);
        network.reconfigure();
    }
}
