//! IPv6 router solicitations and advertisements.

use pinnace_dma::Packet;

use super::{
    Origin, PortId, Switch,
    groups::ALL_NODES,
    neighbours::{SOURCE_OPTION, link_address},
};
use crate::{
    DropReason, Protocol,
    wire::{Address, ETHERNET, build::Envelope, ip::Ip, transport::Kind},
};

const ALL_ROUTERS: Address = Address(0xff02 << 112 | 2);
const ROUTER_SOLICITATION: u8 = 133;

impl Switch {
    /// Routers are heard by the endpoints that have asked for them, and never by the host.
    pub(super) fn routers(
        &mut self,
        origin: Origin,
        frame: &Packet,
        ip: &Ip,
        kind: Kind,
    ) -> Result<(), DropReason> {
        match (kind, origin.port) {
            (Kind::RouterAdvertisement, PortId::UPLINK) => {
                link_address(
                    frame.get(ETHERNET + ip.payload + 16..).ok_or(DropReason::Malformed)?,
                    SOURCE_OPTION,
                )?;
                if ip.hop_limit != u8::MAX || ip.source.0 >> 118 != 0x3fa {
                    return Err(DropReason::BadSource);
                }
                let hearers = self
                    .endpoints
                    .iter()
                    .filter(|(_, it)| it.hears_routers && it.vlan == origin.vlan);
                let hearers = hearers.map(|(port, _)| port).collect();
                self.pass_to_each(origin, hearers, frame, ALL_NODES.group_mac())
            }
            (Kind::RouterAdvertisement, _) => Err(DropReason::Spoofed),
            (_, PortId::UPLINK) => Err(DropReason::NotForUs),
            (_, port) if Some(port) == self.host => Ok(()),
            (_, port) => {
                self.endpoints[port].hears_routers = true;
                self.solicit_routers(origin.vlan)
            }
        }
    }

    /// Asks the routers to advertise themselves. A host that is about to get its interface
    /// back has not heard them meanwhile.
    pub fn solicit_routers(&mut self, vlan: u16) -> Result<(), DropReason> {
        // From no address, so that the answer goes to every node.
        let envelope = Envelope {
            source: Address(0),
            destination: ALL_ROUTERS,
            protocol: Protocol::ICMP,
            hop_limit: u8::MAX,
        };
        let frame =
            envelope.around(&self.pool, &[ROUTER_SOLICITATION, 0, 0, 0, 0, 0, 0, 0], &[])?;
        self.emit(PortId::UPLINK, vlan, ALL_ROUTERS.group_mac(), frame)
    }
}
