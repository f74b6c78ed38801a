//! A stack's place at the switch: its ports, and taking it again after the switch has restarted.

use std::{
    io::{self, ErrorKind},
    os::fd::{AsFd, OwnedFd},
    path::PathBuf,
};

use pinnace_attach::{Attach, Connection, Error, Order, Rule, VERSION};
use pinnace_dma::Mac;
use pinnace_linux::{Bell, SharedRing, Waiter};
use pinnace_ring::{Capacity, Channel, RingLink, Side};
use pinnace_stack::Config;

use crate::{
    engine::{LINK, PLACE},
    error::StartError,
    link::random,
    settings::Settings,
};

const RING: Capacity = Capacity::new(1 << 20).unwrap();

pub struct Place {
    socket: PathBuf,
    pub request: Attach,
    ring: SharedRing,
    bell: OwnedFd,
    connection: Connection,
    is_attached: bool,
}

/// What became of a place.
#[derive(PartialEq)]
pub enum Standing {
    Kept,
    Lost,
    Regained,
}

impl Place {
    pub fn take(
        socket: PathBuf,
        settings: &mut Settings,
        waiter: &Waiter,
    ) -> Result<(Self, RingLink<Bell>), StartError> {
        let (ring, bell) = (SharedRing::new("pinnace-network", RING)?, Bell::new()?);
        let has_own = settings.dhcp || !settings.addresses.is_empty();
        let request = Attach {
            version: VERSION,
            name: std::env::current_exe()?.file_name().unwrap_or_default().to_string_lossy().into(),
            uplink: settings.uplink.clone(),
            addresses: has_own.then(|| settings.addresses.iter().map(|net| net.addr()).collect()),
            group: settings.group.clone(),
            no_offloads: !settings.offloads,
            ..Attach::default()
        };
        let connection = Connection::attach(&socket, &request, ring.as_fd(), bell.as_fd())?;
        let network = &connection.network;
        if !has_own {
            settings.addresses = network.shared(Config::MAX_ADDRESSES);
        }
        network.route(&mut settings.addresses, &mut settings.gateways);
        let spare_mac = Mac::local(random()?);
        let info = network.link(settings.mac.or(settings.dhcp.then_some(spare_mac)));
        let (kept, channel) =
            (bell.as_fd().try_clone_to_owned()?, Channel::new(ring.map()?, Side::Guest, bell));
        let place = Self { socket, request, ring, bell: kept, connection, is_attached: true };
        place.watch(waiter)?;
        Ok((place, RingLink::new(channel, info)))
    }

    fn watch(&self, waiter: &Waiter) -> io::Result<()> {
        waiter
            .watch(&self.connection.doorbell, LINK)
            .and_then(|()| waiter.watch(&self.connection, PLACE))
    }

    pub fn claim(&mut self, rule: Rule) -> io::Result<()> {
        match self.connection.order(&Order::Claim(rule)) {
            Ok(()) => self.request.rules.push(rule),
            // The rule is sound and the address is ours, which leaves one reason.
            Err(Error::Refused(why)) => return Err(io::Error::new(ErrorKind::AddrInUse, why)),
            Err(_) => return Err(StartError::Switch(Error::Absent(self.socket.clone())).into()),
        }
        Ok(())
    }

    pub fn release(&mut self, rule: Rule) {
        self.request.rules.retain(|it| *it != rule);
        // A switch that has gone has forgotten it already.
        let _ = self.connection.order(&Order::Release(rule));
    }

    /// Fails if the switch has put it out, or a new one has given its ports away.
    pub fn keep(&mut self, waiter: &Waiter) -> Result<Standing, StartError> {
        match self.connection.check() {
            Ok(()) if self.is_attached => return Ok(Standing::Kept),
            Err(error @ Error::Evicted(_)) => return Err(error.into()),
            _ => self.is_attached = false,
        }
        let connection = match Connection::attach(
            &self.socket,
            &self.request,
            self.ring.as_fd(),
            self.bell.as_fd(),
        ) {
            Err(error @ Error::Refused(_)) => return Err(error.into()),
            Err(_) => return Ok(Standing::Lost),
            Ok(connection) => connection,
        };
        waiter.forget(&self.connection.doorbell);
        (self.connection, self.is_attached) = (connection, true);
        self.watch(waiter)?;
        Ok(Standing::Regained)
    }
}
