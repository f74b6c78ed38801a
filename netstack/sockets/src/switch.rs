//! The stack as a client of the switch: its ring, its ports, and rejoining after a restart.

use std::{
    io::{self, ErrorKind},
    os::fd::{AsFd, OwnedFd},
    path::PathBuf,
};

use pinnace_attach::{Attach, Error, Membership, MembershipEvent, Order, Rule, VERSION};
use pinnace_dma::Mac;
use pinnace_linux::{Bell, SharedRing, Waiter, random};
use pinnace_ring::{Capacity, Channel, RingLink, Side};
use pinnace_stack::Config;

use crate::{error::StartError, settings::Settings, tokens};

const RING_CAPACITY: Capacity = Capacity::new(1 << 20).unwrap();

pub struct SwitchClient {
    pub membership: Membership,
    ring: SharedRing,
    bell: OwnedFd,
}

impl SwitchClient {
    /// Joins the switch, and fills in the addresses and gateways that `settings` leave to it.
    pub fn join(
        socket: PathBuf,
        settings: &mut Settings,
        waiter: &Waiter,
    ) -> Result<(Self, RingLink<Bell>), StartError> {
        let (ring, bell) = (SharedRing::new("pinnace-network", RING_CAPACITY)?, Bell::new()?);
        let has_own_addresses = settings.dhcp || !settings.addresses.is_empty();
        let request = Attach {
            version: VERSION,
            name: std::env::current_exe()?.file_name().unwrap_or_default().to_string_lossy().into(),
            uplink: settings.uplink.clone(),
            addresses: has_own_addresses
                .then(|| settings.addresses.iter().map(|net| net.addr()).collect()),
            group: settings.group.clone(),
            no_offloads: !settings.offloads,
            ..Attach::default()
        };
        let membership = Membership::join(socket, request, ring.as_fd(), bell.as_fd())?;
        let network = &membership.connection().network;
        if !has_own_addresses {
            settings.addresses = network.shared(Config::MAX_ADDRESSES);
        }
        network.route(&mut settings.addresses, &mut settings.gateways);
        let random_mac = Mac::local(random()?);
        let info = network.link(settings.mac.or(settings.dhcp.then_some(random_mac)));
        let (bell_copy, channel) =
            (bell.as_fd().try_clone_to_owned()?, Channel::new(ring.map()?, Side::Guest, bell));
        let client = Self { membership, ring, bell: bell_copy };
        client.watch(waiter)?;
        Ok((client, RingLink::new(channel, info)))
    }

    fn watch(&self, waiter: &Waiter) -> io::Result<()> {
        let connection = self.membership.connection();
        waiter.watch(&connection.doorbell, tokens::LINK)?;
        waiter.watch(connection, tokens::SWITCH)
    }

    pub fn claim(&mut self, rule: Rule) -> io::Result<()> {
        self.membership.order(&Order::Claim(rule)).map_err(|error| match error {
            // The rule is valid and the address is ours, so the port must be taken.
            Error::Refused(reason) => io::Error::new(ErrorKind::AddrInUse, reason),
            error => StartError::Switch(error).into(),
        })
    }

    pub fn release(&mut self, rule: Rule) {
        // A switch that has ended has already forgotten the rule.
        let _ = self.membership.order(&Order::Release(rule));
    }

    /// Checks the connection, and returns whether it has just been made again after a restart.
    /// Fails if the switch has evicted the stack, or a new switch has given its ports away.
    pub fn poll(&mut self, waiter: &Waiter) -> Result<bool, StartError> {
        match self.membership.poll(self.ring.as_fd(), self.bell.as_fd())? {
            Some(MembershipEvent::Refused(error @ Error::Refused(_))) => Err(error.into()),
            Some(MembershipEvent::Rejoined { old }) => {
                waiter.forget(&old.doorbell);
                self.watch(waiter)?;
                Ok(true)
            }
            _ => Ok(false),
        }
    }
}
