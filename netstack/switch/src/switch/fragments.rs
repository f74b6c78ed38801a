//! Sends each fragment of a packet where its first fragment goes.

use pinnace_dma::Packet;

use super::{Origin, Switch, SwitchPort, dhcp};
use crate::{
    DropReason,
    fragments::Fragments,
    packet::{
        FiveTuple, IP_OFFSET,
        ip::{Fragment, IpInfo},
        transport::{self, PacketKind},
    },
};

impl Switch {
    /// Forwards a fragment by the route of its packet's first fragment, or holds it until that
    /// arrives.
    pub(super) fn handle_fragment(
        &mut self,
        origin: Origin,
        frame: Packet,
        ip: &IpInfo,
        fragment: Fragment,
    ) -> Result<(), DropReason> {
        self.follow_first_fragment(
            origin,
            (frame, ip, fragment),
            |port| &mut port.fragments,
            |switch, tuple, kind| switch.route(origin, tuple, kind),
            |switch, frame, ip, route| switch.forward(origin, frame, ip, &route),
        )
    }

    /// Records a fragment in one of its port's tables. `decide` is called for a packet's first
    /// fragment, and `send` for each fragment once there is a decision.
    pub(super) fn follow_first_fragment<R: Copy>(
        &mut self,
        origin: Origin,
        (frame, ip, fragment): (Packet, &IpInfo, Fragment),
        table: fn(&mut SwitchPort) -> &mut Fragments<R>,
        decide: impl FnOnce(&mut Self, &FiveTuple, PacketKind) -> Result<R, DropReason>,
        send: impl Fn(&mut Self, Packet, &IpInfo, R) -> Result<(), DropReason>,
    ) -> Result<(), DropReason> {
        // The table is moved out of `self` for the moment, so that routing can borrow the rest.
        let mut fragments = core::mem::take(table(&mut self.ports[origin.port.index()]));
        let datagram = fragments.admit(ip, fragment, self.now);
        if datagram.route.is_none() && fragment.offset == 0 {
            let header = transport::parse(ip, &frame[IP_OFFSET + ip.payload_start..]).ok().filter(
                |(tuple, kind)| {
                    kind.is_ordinary()
                        && !dhcp::is_dhcp(origin, tuple)
                        && !ip.router_alert
                        && !self.is_multi_destination(ip.destination)
                },
            );
            let header = header.ok_or(DropReason::BadFragment);
            datagram.route = Some(header.and_then(|(tuple, kind)| decide(self, &tuple, kind)));
        }
        let outcome = match datagram.route {
            None => {
                datagram.held.push(frame.to_vec());
                Ok(())
            }
            Some(route) => {
                let outcome = route.and_then(|route| send(self, frame, ip, route));
                for held in datagram.held.drain(..) {
                    let outcome = route.and_then(|route| {
                        let (frame, v6) = (self.copy(&held)?, ip.is_v6());
                        send(self, frame, &IpInfo::parse(&held[IP_OFFSET..], v6)?, route)
                    });
                    self.count_drop(outcome);
                }
                outcome
            }
        };
        *table(&mut self.ports[origin.port.index()]) = fragments;
        outcome
    }
}
