//! The helper that relays the published ports to a guest.

use std::{io, net::TcpListener, os::fd::AsFd};

use pinnace_dma::Link;
use pinnace_linux::{Bell, Waiter};
use pinnace_relay::{Addresses, Relay};
use pinnace_ring::{Channel, RingLink, Side};
use pinnace_sandbox::Policy;

use crate::{
    helper::{FromHelper, Helper, HelperResult, HelperSocket, MAX_HELPER_MESSAGE, ToHelper},
    policy,
    rings::RingDevice,
};

/// Starts a relay on the guest's network ring. The doorbell `guest` wakes the guest.
pub fn start(
    listeners: Vec<(TcpListener, u16)>,
    device: &RingDevice,
    guest: &Bell,
) -> io::Result<Helper> {
    Helper::start(|supervisor| {
        let (channel, waiter) =
            (Channel::new(device.ring.map()?, Side::Host, guest.clone()), Waiter::new()?);
        waiter.watch(&device.bell, 0)?;
        let mut kept = vec![device.bell.as_fd(), guest.as_fd()];
        kept.extend(listeners.iter().map(|(listener, _)| listener.as_fd()));
        let allowed =
            [supervisor.enter_sandbox(&waiter, &kept)?, policy::doorbell(guest.as_fd())].concat();
        let link = Box::new(RingLink::new(channel, pinnace_relay::LINK));
        let relay = Relay::new(
            listeners,
            link,
            pinnace_relay::ADDRESSES,
            &waiter,
            pinnace_sandbox::random()?,
        )?;
        serve(relay.await_ports(), &waiter, allowed, supervisor)
    })
}

/// The main loop of a helper that forwards connections from `listeners` to the guest on `link`.
pub fn run<'a>(
    listeners: Vec<(TcpListener, u16)>,
    link: Box<dyn Link + 'a>,
    addresses: Addresses,
    waiter: &'a Waiter,
    allowed: Policy<'a>,
    supervisor: &HelperSocket,
) -> HelperResult {
    serve(
        Relay::new(listeners, link, addresses, waiter, pinnace_sandbox::random()?)?,
        waiter,
        allowed,
        supervisor,
    )
}

fn serve<'a>(
    mut relay: Relay<'a>,
    waiter: &'a Waiter,
    allowed: Policy<'a>,
    supervisor: &HelperSocket,
) -> HelperResult {
    pinnace_sandbox::confine([allowed, policy::relay(waiter.as_fd())])?;
    loop {
        relay.run()?;
        match supervisor.receive(&mut [0; MAX_HELPER_MESSAGE]) {
            Some(ToHelper::Report) => relay
                .counters()
                .for_each(|(name, value)| supervisor.send(&FromHelper::Counter(&name, value))),
            Some(ToHelper::Finish) => return Ok(relay.finish()?),
            Some(ToHelper::Accept) => {
                relay.start_accepting()?;
                supervisor.send(&FromHelper::Accepting);
            }
            Some(ToHelper::WantsProxyHeaders(port)) => relay.set_port(port, true),
            Some(ToHelper::Listening(port)) => relay.set_port(port, false),
            Some(ToHelper::Drain) => relay.stop_accepting(),
            _ => {}
        }
    }
}
