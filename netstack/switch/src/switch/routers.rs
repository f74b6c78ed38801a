//! IPv6 router solicitations and advertisements.

use pinnace_dma::Packet;

use super::{
    Origin, PortId, Switch,
    multicast::ALL_NODES,
    neighbours::{SOURCE_OPTION, link_address},
};
use crate::{
    DropReason, Protocol,
    packet::{IP_OFFSET, PackedIp, build::IpBuilder, ip::IpInfo, transport::PacketKind},
};

const ALL_ROUTERS: PackedIp = PackedIp(0xff02 << 112 | 2);
const ROUTER_SOLICITATION: u8 = 133;

impl Switch {
    /// Handles a router solicitation or advertisement. Advertisements go to the endpoints that have
    /// solicited one, and never to the host.
    pub(super) fn handle_routers(
        &mut self,
        origin: Origin,
        frame: &Packet,
        ip: &IpInfo,
        kind: PacketKind,
    ) -> Result<(), DropReason> {
        match (kind, origin.port) {
            (PacketKind::RouterAdvertisement, PortId::UPLINK) => {
                link_address(
                    frame.get(IP_OFFSET + ip.payload_start + 16..).ok_or(DropReason::Malformed)?,
                    SOURCE_OPTION,
                )?;
                if ip.hop_limit != u8::MAX || ip.source.0 >> 118 != 0x3fa {
                    return Err(DropReason::BadSource);
                }
                let receivers = self
                    .endpoints
                    .iter()
                    .filter(|(_, it)| it.wants_router_adverts && it.vlan == origin.vlan);
                let receivers = receivers.map(|(port, _)| port).collect();
                self.deliver_copies(origin, receivers, frame, ALL_NODES.multicast_mac())
            }
            (PacketKind::RouterAdvertisement, _) => Err(DropReason::Spoofed),
            (_, PortId::UPLINK) => Err(DropReason::NotForUs),
            (_, port) if Some(port) == self.host => Ok(()),
            (_, port) => {
                self.endpoints[port].wants_router_adverts = true;
                self.solicit_routers(origin.vlan)
            }
        }
    }

    /// Sends a router solicitation on the uplink. This also serves a host that is about to get its
    /// interface back, and has missed the advertisements meanwhile.
    pub fn solicit_routers(&mut self, vlan: u16) -> Result<(), DropReason> {
        // The source is unspecified, so that the router multicasts its answer to all nodes.
        let builder = IpBuilder {
            source: PackedIp(0),
            destination: ALL_ROUTERS,
            protocol: Protocol::ICMP,
            hop_limit: u8::MAX,
        };
        let frame = builder.build(&self.pool, &[ROUTER_SOLICITATION, 0, 0, 0, 0, 0, 0, 0], &[])?;
        self.emit(PortId::UPLINK, vlan, ALL_ROUTERS.multicast_mac(), frame)
    }
}
