//! Attaches a guest to a switch.
//!
//! The switch is given the guest's ring and moves the frames itself. So the guest's network helper
//! is only an *agent*, which holds the connection to the switch and rejoins it after a restart.

use std::{
    io, mem,
    os::fd::AsFd,
    thread,
    time::{Duration, Instant},
};

use pinnace_attach::{self as attach, Attach, Membership, MembershipEvent, Rule};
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

/// The most fixed addresses that a guest takes.
const MAX_ADDRESSES: usize = 3;
/// How long to wait for a switch that was started at the same moment, and how often to look.
const SWITCH_TIMEOUT: Duration = Duration::from_secs(5);
const SWITCH_RETRY: Duration = Duration::from_millis(50);

/// A guest's membership of a switch, until the agent takes it over.
pub struct SwitchAttachment {
    pub membership: Membership,
    /// Whether the guest gets an address by DHCP.
    uses_dhcp: bool,
    /// Whether other guests keep the ports when this command stops.
    shares_ports: bool,
    /// The ports that a guest on standby claims once it is ready.
    unclaimed: Vec<Rule>,
}

/// When the switch begins to give a guest new clients.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    AtOnce,
    /// When the supervisor says that the guest is ready.
    Standby,
    /// When the guest answers the switch's probe. This is for Solo5 guests, which also have no offloads.
    Probed,
}

impl SwitchAttachment {
    /// Joins the switch, and hands it the guest's network ring.
    pub fn join(
        options: &SwitchOptions,
        addressing: &Addressing,
        device: &RingDevice,
        start: Start,
    ) -> Result<Self, Error> {
        let SwitchOptions { socket, uplink, name, mut rules, group, shares_ports, grants } =
            options.clone();
        let is_solo5 = start == Start::Probed;
        let unclaimed = if start == Start::Standby { mem::take(&mut rules) } else { Vec::new() };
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
            no_offloads: is_solo5,
        };
        let (ring, bell, started) = (device.ring.as_fd(), device.bell.as_fd(), Instant::now());
        let membership = loop {
            match Membership::join_as(socket.clone(), request.clone(), is_solo5, ring, bell) {
                Err(attach::Error::Absent(_)) if started.elapsed() < SWITCH_TIMEOUT => {
                    thread::sleep(SWITCH_RETRY)
                }
                joined => break joined?,
            }
        };
        let uses_dhcp = addressing.addresses.contains(&Address::Dhcp);
        Ok(Self { membership, uses_dhcp, shares_ports, unclaimed })
    }

    /// The guest's link properties and addresses. The switch supplies whatever `addressing` leaves
    /// out. A guest that uses DHCP and was given no MAC address gets `random_mac`.
    pub fn describe(&self, addressing: &Addressing, random_mac: Mac) -> (LinkInfo, Addressing) {
        let (network, mut addressing) = (&self.membership.connection().network, addressing.clone());
        let mut fixed = match addressing.addresses.is_empty() {
            true => network.shared(MAX_ADDRESSES),
            false => addressing.fixed().collect(),
        };
        network.route(&mut fixed, &mut addressing.gateways);
        addressing.addresses = fixed
            .into_iter()
            .map(Address::Fixed)
            .chain(self.uses_dhcp.then_some(Address::Dhcp))
            .collect();
        (network.link(addressing.mac.or(self.uses_dhcp.then_some(random_mac))), addressing)
    }

    /// The TCP ports that the switch forwards to the guest.
    pub fn tcp_ports(&self) -> Vec<u16> {
        let rules = self.membership.request.rules.iter().chain(&self.unclaimed);
        rules.filter(|it| it.protocol == attach::Protocol::TCP).map(|it| it.port).collect()
    }

    /// Starts the agent. `guest` is the epoll instance on which the ring's guest side sleeps, and
    /// to which the switch's doorbell is added.
    pub fn start_agent(self, device: &RingDevice, guest: &Waiter) -> io::Result<Helper> {
        guest.watch(&self.membership.connection().doorbell, 0)?;
        Ok(Helper {
            shares_ports: self.shares_ports,
            ..Helper::start(|supervisor| self.run_agent(device, guest, supervisor))?
        })
    }

    fn claim_ports(&mut self) -> Result<(), attach::Error> {
        for rule in mem::take(&mut self.unclaimed) {
            match self.membership.order(&attach::Order::Claim(rule)) {
                // The switch is restarting, so the port is claimed when the guest rejoins.
                Err(attach::Error::Absent(_)) => self.membership.request.rules.push(rule),
                claimed => claimed?,
            }
        }
        Ok(())
    }

    /// The agent's main function.
    fn run_agent(
        mut self,
        device: &RingDevice,
        guest: &Waiter,
        supervisor: &HelperSocket,
    ) -> HelperResult {
        rustix::thread::set_name(c"pinnace-agent")?;
        let (waiter, stderr) = (Waiter::new()?, io::stderr());
        waiter.interrupt_on(supervisor)?;
        waiter.watch(self.membership.connection(), 0)?;
        let held = [
            self.membership.connection().as_fd(),
            self.membership.connection().doorbell.as_fd(),
            device.ring.as_fd(),
            device.bell.as_fd(),
        ];
        pinnace_sandbox::close_all_except(
            &[&held[..], &[stderr.as_fd(), waiter.as_fd(), guest.as_fd(), supervisor.as_fd()]]
                .concat(),
        )?;
        // The switch must see the same user each time that the agent joins.
        privileges::keep_identity_and(CapabilitySet::empty())?;
        pinnace_sandbox::confine([
            pinnace_sandbox::base_policy(waiter.as_fd()),
            policy::helper_socket(supervisor.as_fd()),
            pinnace_sandbox::unix_client_policy(),
        ])?;

        let fixed = self.membership.request.addresses.clone();
        loop {
            waiter.wait(self.membership.timeout(), drop)?;
            match supervisor.receive(&mut [0; MAX_HELPER_MESSAGE]) {
                Some(ToHelper::Finish) => return Ok(()),
                Some(ToHelper::Accept) => {
                    self.claim_ports()?;
                    supervisor.send(&FromHelper::Accepting);
                }
                Some(ToHelper::Drain) => {
                    // This fails if the switch has gone, and then no new clients come anyway.
                    let _ = self.membership.order(&attach::Order::Leave);
                }
                Some(ToHelper::Address(lease)) if self.uses_dhcp && lease.is_ipv4() => {
                    self.membership.request.addresses =
                        fixed.clone().map(|fixed| [fixed, vec![lease]].concat());
                }
                _ => {}
            }
            match self.membership.poll(device.ring.as_fd(), device.bell.as_fd())? {
                Some(MembershipEvent::Lost) => supervisor.send(&FromHelper::Switch(false)),
                Some(MembershipEvent::Refused(error)) => {
                    supervisor
                        .send(&FromHelper::Refused(HelperSocket::truncate(&error.to_string())));
                }
                Some(MembershipEvent::Rejoined { old }) => {
                    guest.forget(&old.doorbell);
                    guest.watch(&self.membership.connection().doorbell, 0)?;
                    waiter.watch(self.membership.connection(), 0)?;
                    supervisor.send(&FromHelper::Switch(true));
                }
                None => {}
            }
        }
    }
}
