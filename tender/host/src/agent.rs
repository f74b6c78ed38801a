//! A guest's place at the switch. In place of a carrier it has an agent, which keeps that
//! place and takes it again after the switch has restarted. No frame passes through it.

use std::{io, os::fd::AsFd};

use pinnace_attach::{self as attach, Attach, Membership, MembershipEvent};
use pinnace_dma::{LinkInfo, Mac};
use pinnace_linux::Waiter;
use pinnace_sandbox::privileges::{self, CapabilitySet};

use crate::{
    error::Error,
    helper::{FromHelper, Helper, HelperResult, HelperSocket, MAX_HELPER_MESSAGE, ToHelper},
    options::{Address, Addressing, SwitchOptions},
    policy,
    rings::RingDevice,
};

/// As many as a guest takes.
const MAX_ADDRESSES: usize = 3;

pub struct SwitchAttachment {
    pub membership: Membership,
    /// Whether the guest leases an address.
    leases: bool,
}

impl SwitchAttachment {
    pub fn take(
        options: &SwitchOptions,
        addressing: &Addressing,
        port: &RingDevice,
        no_offloads: bool,
    ) -> Result<Self, Error> {
        let SwitchOptions { socket, uplink, name, rules, group, grants } = options.clone();
        let addresses = (!addressing.addresses.is_empty())
            .then(|| addressing.fixed().map(|net| net.addr()).collect());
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
        Ok(Self { membership, leases: addressing.addresses.contains(&Address::Dhcp) })
    }

    /// The guest's link and its addresses. Whatever the `addressing` leaves out is the switch's.
    pub fn describe(&self, addressing: &Addressing, spare_mac: Mac) -> (LinkInfo, Addressing) {
        let (network, mut addressing) = (&self.membership.connection().network, addressing.clone());
        let mut fixed = match addressing.addresses.is_empty() {
            true => network.shared(MAX_ADDRESSES),
            false => addressing.fixed().collect(),
        };
        network.route(&mut fixed, &mut addressing.gateways);
        addressing.addresses = fixed
            .into_iter()
            .map(Address::Fixed)
            .chain(self.leases.then_some(Address::Dhcp))
            .collect();
        (network.link(addressing.mac.or(self.leases.then_some(spare_mac))), addressing)
    }

    /// The TCP ports that the switch forwards to the guest.
    pub fn tcp_ports(&self) -> Vec<u16> {
        let rules = self.membership.request.rules.iter();
        rules.filter(|it| it.protocol == attach::Protocol::TCP).map(|it| it.port).collect()
    }

    /// Starts the agent. `guest` is what the ring's other end sleeps on.
    pub fn start_agent(self, port: &RingDevice, guest: &Waiter) -> io::Result<Helper> {
        guest.watch(&self.membership.connection().doorbell, 0)?;
        let shares_ports = self.membership.request.group.is_some();
        Ok(Helper { shares_ports, ..Helper::start(|line| self.keep(port, guest, line))? })
    }

    fn keep(mut self, port: &RingDevice, guest: &Waiter, line: &HelperSocket) -> HelperResult {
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
            policy::helper_socket(line.as_fd()),
            pinnace_sandbox::unix_client_policy(),
        ])?;

        let fixed = self.membership.request.addresses.clone();
        loop {
            waiter.wait(self.membership.timeout(), drop)?;
            match line.receive(&mut [0; MAX_HELPER_MESSAGE]) {
                Some(ToHelper::Finish) => return Ok(()),
                Some(ToHelper::Drain) => {
                    // A switch that has gone sends nothing either.
                    let _ = self.membership.order(&attach::Order::Leave);
                }
                Some(ToHelper::Address(lease)) if self.leases && lease.is_ipv4() => {
                    self.membership.request.addresses =
                        fixed.clone().map(|fixed| [fixed, vec![lease]].concat());
                }
                _ => {}
            }
            match self.membership.poll(port.ring.as_fd(), port.bell.as_fd())? {
                Some(MembershipEvent::Lost) => line.send(&FromHelper::Switch(false)),
                Some(MembershipEvent::Refused(error)) => {
                    line.send(&FromHelper::Refused(HelperSocket::truncate(&error.to_string())));
                }
                Some(MembershipEvent::Rejoined { old }) => {
                    guest.forget(&old.doorbell);
                    guest.watch(&self.membership.connection().doorbell, 0)?;
                    waiter.watch(self.membership.connection(), 0)?;
                    line.send(&FromHelper::Switch(true));
                }
                None => {}
            }
        }
    }
}
