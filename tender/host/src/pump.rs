//! The helper process that has a TAP's pump. The manager starts it, and each supervisor joins it.

use std::{
    io,
    net::IpAddr,
    ops::Range,
    os::fd::{AsFd, OwnedFd},
    time::{Duration, Instant},
};

use pinnace_linux::{Bell, Lendable, SharedRing, Tap, Waiter};
use pinnace_pump::{GuestId, Pump, Role};
use pinnace_ring::{Channel, Side};
use pinnace_sandbox::RELEASE_SETUP_AFTER;
use serde::{Deserialize, Serialize};

use crate::{
    helper::{self, FromHelper, Helper, HelperResult, HelperSocket, MAX_HELPER_MESSAGE, ToHelper},
    policy,
    rings::{NETWORK_RING, RingDevice},
    site::Site,
};

/// How long a new guest may take to get the addresses that the old one has, as by DHCP and SLAAC.
const ADDRESS_TIMEOUT: Duration = Duration::from_secs(10);
/// The most addresses of one guest that are compared.
const MAX_ADDRESSES: usize = 16;

/// A supervisor's first message. It comes with the guest's ring, both doorbells and the site's file.
#[derive(Serialize, Deserialize)]
struct Join {
    is_standby: bool,
    /// The part of the file that the guest's frames may refer to.
    lendable: Range<u64>,
}

/// Forks the helper. It first calls `forget_image`, since it would otherwise keep its copy for ever.
pub fn start(tap: &Tap, forget_image: impl FnOnce()) -> io::Result<Helper> {
    Helper::start_shared(|manager| {
        forget_image();
        pinnace_sandbox::release_free_memory();
        run(tap, manager)
    })
}

/// Hands a guest's ring to the pump that listens on `shared`. The doorbell `guest` wakes the guest.
pub fn join(
    shared: HelperSocket,
    is_standby: bool,
    site: &Site,
    device: &RingDevice,
    guest: &Bell,
) -> io::Result<Helper> {
    let lent = site.lendable()?;
    let join = Join { is_standby, lendable: site.offset + lent.start..site.offset + lent.end };
    let descriptors = [device.ring.as_fd(), device.bell.as_fd(), guest.as_fd(), site.file.as_fd()];
    Helper::join(shared, helper::Role::Network, &join, &descriptors)
}

/// A guest, and the socket to its supervisor.
struct Member {
    id: GuestId,
    supervisor: HelperSocket,
    addresses: Vec<IpAddr>,
    is_active: bool,
    /// For a guest that is ready, when it gets clients even if it lacks an address.
    activate_by: Option<Instant>,
}

/// The helper's main function. It ends when the manager closes its socket.
fn run(tap: &Tap, manager: &HelperSocket) -> HelperResult {
    let waiter = Waiter::new()?;
    let allowed = manager.enter_sandbox(&waiter, &[tap.as_fd()])?;
    let (mut pump, mut members) = (Pump::new(tap, &waiter)?, Vec::<Member>::new());
    let shared = policy::shared_helper(manager.as_fd(), waiter.as_fd());
    pinnace_sandbox::confine([allowed, shared, policy::pump(tap.as_fd())])?;
    let mut release_at = None;
    while !manager.is_closed() {
        while let Some((join, descriptors)) = manager.receive_descriptors() {
            members.push(Member::attach(&join, descriptors, &mut pump, &waiter)?);
            release_at = Some(Instant::now() + RELEASE_SETUP_AFTER);
        }
        if release_at.take_if(|at| *at <= Instant::now()).is_some() {
            pinnace_sandbox::release_setup_pages();
        }
        let mut ended = Vec::from_iter(members.extract_if(.., |it| !it.poll(&mut pump)));
        activate(&mut members, &mut pump);
        if ended.is_empty() {
            match pump.run(members.iter().filter_map(|it| it.activate_by).chain(release_at).min()) {
                Err(error @ pinnace_pump::Error::Corrupt(id, _)) => {
                    ended.extend(members.extract_if(.., |it| it.id == id));
                    let message = FromHelper::Failed(&error.to_string());
                    ended.iter().for_each(|it| it.supervisor.send(&message));
                }
                outcome => outcome?,
            }
        }
        for member in ended {
            pump.detach(member.id);
            waiter.forget(&member.supervisor);
        }
    }
    waiter.forget(manager);
    members.iter().for_each(|it| waiter.forget(&it.supervisor));
    Ok(pump.finish()?)
}

/// Gives new clients to each guest that is ready and has the addresses of the one that it replaces.
fn activate(members: &mut [Member], pump: &mut Pump<'_>) {
    let serving = members.iter().filter(|it| it.is_active);
    let needed = Vec::from_iter(serving.flat_map(|it| &it.addresses).copied());
    for member in members {
        let has_addresses = needed.iter().all(|it| member.addresses.contains(it));
        if member.activate_by.take_if(|by| has_addresses || *by <= Instant::now()).is_some() {
            member.is_active = true;
            pump.set_role(member.id, Role::Active);
            member.supervisor.send(&FromHelper::Accepting);
        }
    }
}

impl Member {
    fn attach(
        Join { is_standby, lendable }: &Join,
        descriptors: Vec<OwnedFd>,
        pump: &mut Pump<'_>,
        waiter: &Waiter,
    ) -> io::Result<Self> {
        let [socket, ring, bell, guest_bell, site] =
            descriptors.try_into().map_err(|_| io::ErrorKind::InvalidInput)?;
        let memory = SharedRing::adopt(ring, NETWORK_RING)?.map()?;
        let id = pump.attach(
            Channel::new(memory, Side::Host, Bell::adopt(guest_bell)),
            Bell::adopt(bell),
            Lendable::map(site.as_fd(), lendable.start, lendable.end - lendable.start)?,
            if *is_standby { Role::Standby } else { Role::Active },
        )?;
        waiter.interrupt_on(&socket)?;
        let supervisor = socket.into();
        Ok(Self { id, supervisor, addresses: Vec::new(), is_active: false, activate_by: None })
    }

    /// Handles the supervisor's messages. Returns false once the guest has ended.
    fn poll(&mut self, pump: &mut Pump<'_>) -> bool {
        while let Some(message) = self.supervisor.receive(&mut [0; MAX_HELPER_MESSAGE]) {
            match message {
                ToHelper::Finish => return false,
                ToHelper::Accept => self.activate_by = Some(Instant::now() + ADDRESS_TIMEOUT),
                ToHelper::Drain => {
                    if std::mem::take(&mut self.is_active) {
                        pump.set_role(self.id, Role::Draining);
                    }
                    self.activate_by = None;
                }
                ToHelper::Address(address)
                    if self.addresses.len() < MAX_ADDRESSES
                        && !pinnace_wire::address::is_link_local(address) =>
                {
                    self.addresses.push(address)
                }
                ToHelper::Report => pump.counters().for_each(|(name, value)| {
                    self.supervisor.send(&FromHelper::Counter(name, value))
                }),
                _ => {}
            }
        }
        !self.supervisor.is_closed()
    }
}
