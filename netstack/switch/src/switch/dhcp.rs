//! DHCP snooping: a reply goes to the endpoint that sent the request, and a lease gives that
//! endpoint the leased address.

use core::net::Ipv4Addr;

use pinnace_discovery::dhcp::{CLIENT_PORT, Kind, Message, SERVER_PORT};
use pinnace_dma::{Checksum, Mac, Packet};

use super::{Origin, PortId, Switch};
use crate::{
    DropReason, EndpointChange, Protocol,
    packet::{FiveTuple, IP_OFFSET, PackedIp, ip::IpInfo, transport::validate_for_host},
};

const UDP_HEADER: usize = 8;
/// The offset of the flags field in a DHCP message.
const FLAGS: usize = 10;
const BROADCAST_FLAG: u8 = 0x80;

/// Whether a packet is a DHCP request from an endpoint, or a DHCP reply from the uplink.
#[inline]
pub fn is_dhcp(origin: Origin, tuple: &FiveTuple) -> bool {
    let port = if origin.port == PortId::UPLINK { CLIENT_PORT } else { SERVER_PORT };
    (tuple.protocol, tuple.destination_port) == (Protocol::UDP, port) && tuple.source.is_v4()
}

impl Switch {
    pub(super) fn handle_dhcp(
        &mut self,
        origin: Origin,
        mut frame: Packet,
        ip: &IpInfo,
    ) -> Result<(), DropReason> {
        let start = IP_OFFSET + ip.payload_start + UDP_HEADER;
        let Message { kind, transaction, client, client_ip, your_ip: lease, .. } =
            Message::parse(&frame[start..])?;
        let transaction = transaction.to_be_bytes();
        if origin.port != PortId::UPLINK {
            self.check_client(origin, ip.source, client, client_ip)?;
            self.endpoints[origin.port].dhcp = Some((transaction, client));
            // The network does not know the endpoint's MAC address, so the reply must be broadcast.
            frame[start + FLAGS] |= BROADCAST_FLAG;
            frame[start - 2..start].fill(0);
            frame.offload_mut().checksum = Checksum::Unverified;
            return self.deliver(origin, PortId::UPLINK, frame, None);
        }
        let requester = self
            .endpoints
            .iter()
            .find(|(_, it)| it.dhcp == Some((transaction, client)) && it.vlan == origin.vlan);
        let (to, _) = requester.ok_or(DropReason::Unsolicited)?;
        validate_for_host(&mut frame, ip)?;
        let group = self.is_multi_destination(ip.destination).then_some(Mac::BROADCAST);
        if let Some(bound) = self.bound.filter(|_| Some(to) == self.host) {
            // The host's client may send by its routes, and still listen on the interface. The
            // address that it sets there reaches the switch as a shared one.
            self.deliver(origin, bound, self.copy(&frame)?, group)?;
        } else if kind == Kind::Ack
            && !lease.is_unspecified()
            && !self.endpoints[to].has(PackedIp::v4(lease))
        {
            self.lease(to, lease)?;
            self.share(to, EndpointChange::Leased(lease));
        }
        self.deliver(origin, to, frame, group)
    }

    /// Checks that a request names only the endpoint's own addresses. Only the host may use the
    /// uplink's MAC address or a shared IP address.
    fn check_client(
        &self,
        origin: Origin,
        source: PackedIp,
        client: Mac,
        client_ip: Ipv4Addr,
    ) -> Result<(), DropReason> {
        let is_host = Some(origin.port) == self.host;
        let own = |address: PackedIp| {
            address.ip().is_unspecified()
                || self.endpoints[origin.port].has(address)
                    && (is_host || !self.shared.contains(&address))
        };
        // A guest asks for the lease of the one in its group that it replaces.
        let mut others = self.endpoints.iter().filter(|&(port, it)| {
            port != origin.port && !it.shares_with(&self.endpoints[origin.port])
        });
        let mac_in_use = others.any(|(_, it)| it.dhcp.is_some_and(|(_, theirs)| theirs == client));
        let is_own_request = own(source)
            && own(PackedIp::v4(client_ip))
            && client == origin.mac
            && (client == self.config.mac) == is_host;
        if is_own_request && !mac_in_use { Ok(()) } else { Err(DropReason::Spoofed) }
    }

    /// Gives an endpoint a leased address, in place of any that it leased before.
    pub(super) fn lease(&mut self, port: PortId, ip: Ipv4Addr) -> Result<(), DropReason> {
        let address = PackedIp::v4(ip);
        self.grant(port, ip.into()).map_err(|_| DropReason::NotGranted)?;
        if let Some(earlier) = self.endpoints[port].lease.replace(address) {
            self.endpoints[port].addresses.retain(|&it| it != earlier);
            self.flows.remove_where(port, |flow| flow.outside.source == earlier);
        }
        self.rebuild_local_addresses();
        self.announce(address, self.endpoints[port].vlan);
        Ok(())
    }
}
