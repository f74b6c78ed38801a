//! IPv6 router solicitations and advertisements.

use pinnace_discovery::router;
use pinnace_dma::Packet;
use pinnace_wire::address::{ALL_NODES, multicast_mac};

use super::{Origin, PortId, Switch};
use crate::{
    DropReason,
    packet::{ip::IpInfo, transport::PacketKind},
};

impl Switch {
    /// Handles a router solicitation or advertisement. Advertisements go to the endpoints that have
    /// solicited one. The host gets them on the uplink's own interface, and never on its TAP.
    pub(super) fn handle_routers(
        &mut self,
        origin: Origin,
        frame: &Packet,
        ip: &IpInfo,
        kind: PacketKind,
    ) -> Result<(), DropReason> {
        match (kind, origin.port) {
            (PacketKind::RouterAdvertisement, PortId::UPLINK) => {
                let (header, message) = ip.split(frame)?;
                router::Advert::parse(&header, message)?;
                let receivers = self
                    .endpoints
                    .iter()
                    .filter(|(_, it)| it.wants_router_adverts && it.vlan == origin.vlan);
                let receivers = receivers.map(|(port, _)| port).collect();
                self.deliver_copies(origin, receivers, frame, multicast_mac(ALL_NODES))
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
        self.send(PortId::UPLINK, vlan, router::solicitation(None, &self.pool))
    }
}
