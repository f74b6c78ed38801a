//! A guest's place at the switch. In place of a carrier it has an agent, which keeps that
//! place and takes it again after the switch has restarted. No frame passes through it.

use std::{io, os::fd::AsFd, path::PathBuf};

use pinnace_attach::{self as attach, Attach, Membership, MembershipEvent, Rule};
use pinnace_dma::{LinkInfo, Mac};
use pinnace_linux::Waiter;
use pinnace_sandbox::privileges::{self, CapabilitySet};

use crate::{
    Address, Error, Station,
    carrier::{Carrier, LINE_MESSAGE, Line, News, Order, Outcome},
    layout::Port,
    policy,
};

/// As many as a guest takes.
const MAX_ADDRESSES: usize = 3;

/// A guest's place at a switch.
#[derive(Clone, Debug)]
pub struct SwitchOptions {
    /// The switch's socket.
    pub socket: PathBuf,
    /// Which of its uplinks. By default the first.
    pub uplink: Option<String>,
    /// What the switch calls the guest.
    pub name: String,
    /// The guest's ports.
    pub rules: Vec<Rule>,
    /// The group in which it shares them.
    pub group: Option<String>,
    /// The host's ports that it may reach.
    pub grants: Vec<Rule>,
}

pub struct Place {
    pub membership: Membership,
    /// Whether the guest leases an address.
    leases: bool,
}

impl Place {
    pub fn take(
        options: &SwitchOptions,
        station: &Station,
        port: &Port,
        no_offloads: bool,
    ) -> Result<Self, Error> {
        let SwitchOptions { socket, uplink, name, rules, group, grants } = options.clone();
        let addresses = (!station.addresses.is_empty())
            .then(|| station.fixed().map(|net| net.addr()).collect());
        let request = Attach {
            version: attach::VERSION,
            name,
            uplink,
            addresses,
            rules,
            group,
            grants,
            no_offloads,
        };
        let membership = Membership::join(socket, request, port.ring.as_fd(), port.bell.as_fd())?;
        Ok(Self { membership, leases: station.addresses.contains(&Address::Dhcp) })
    }

    /// The guest's link and its addresses. Whatever the `station` leaves out is the switch's.
    pub fn describe(&self, station: &Station, spare_mac: Mac) -> (LinkInfo, Station) {
        let (network, mut station) = (&self.membership.connection().network, station.clone());
        let mut fixed = match station.addresses.is_empty() {
            true => network.shared(MAX_ADDRESSES),
            false => station.fixed().collect(),
        };
        network.route(&mut fixed, &mut station.gateways);
        station.addresses = fixed
            .into_iter()
            .map(Address::Fixed)
            .chain(self.leases.then_some(Address::Dhcp))
            .collect();
        (network.link(station.mac.or(self.leases.then_some(spare_mac))), station)
    }

    /// Starts the agent. `guest` is what the ring's other end sleeps on.
    pub fn start_agent(self, port: &Port, guest: &Waiter) -> io::Result<Carrier> {
        guest.watch(&self.membership.connection().doorbell, 0)?;
        let has_successors = self.membership.request.group.is_some();
        Ok(Carrier { has_successors, ..Carrier::start(|line| self.keep(port, guest, line))? })
    }

    fn keep(mut self, port: &Port, guest: &Waiter, line: &Line) -> Outcome {
        rustix::thread::set_name(c"pinnace-agent")?;
        let (waiter, stderr) = (Waiter::new()?, io::stderr());
        waiter.interrupt_on(line)?;
        waiter.watch(self.membership.connection(), 0)?;
        let held = [
            self.membership.connection().as_fd(),
            self.membership.connection().doorbell.as_fd(),
            port.ring.as_fd(),
            port.bell.as_fd(),
        ];
        pinnace_sandbox::close_all_except(
            &[&held[..], &[stderr.as_fd(), waiter.as_fd(), guest.as_fd(), line.as_fd()]].concat(),
        )?;
        // The switch must know it as the same user each time.
        privileges::keep_identity_and(CapabilitySet::empty())?;
        pinnace_sandbox::confine([
            pinnace_sandbox::base_policy(waiter.as_fd()),
            policy::line(line.as_fd()),
            pinnace_sandbox::unix_client_policy(),
        ])?;

        let fixed = self.membership.request.addresses.clone();
        loop {
            waiter.wait(self.membership.timeout(), drop)?;
            match line.next_order(&mut [0; LINE_MESSAGE]) {
                Some(Order::Finish) => return Ok(()),
                Some(Order::Drain) => {
                    // A switch that has gone sends nothing either.
                    let _ = self.membership.order(&attach::Order::Leave);
                }
                Some(Order::Address(lease)) if self.leases && lease.is_ipv4() => {
                    self.membership.request.addresses =
                        fixed.clone().map(|fixed| [fixed, vec![lease]].concat());
                }
                _ => {}
            }
            match self.membership.poll(port.ring.as_fd(), port.bell.as_fd())? {
                Some(MembershipEvent::Lost) => line.send(&News::Switch(false)),
                Some(MembershipEvent::Refused(error)) => {
                    line.send(&News::Refused(Line::fitted(&error.to_string())));
                }
                Some(MembershipEvent::Rejoined { old }) => {
                    guest.forget(&old.doorbell);
                    guest.watch(&self.membership.connection().doorbell, 0)?;
                    waiter.watch(self.membership.connection(), 0)?;
                    line.send(&News::Switch(true));
                }
                None => {}
            }
        }
    }
}
