//! The process that touches one uplink's packets.

pub mod messages;
pub mod orders;
pub mod pcap;
mod setup;

use std::{
    collections::BTreeMap,
    io,
    os::fd::{AsFd, OwnedFd},
    rc::Rc,
    time::{self, Duration},
};

use pinnace_attach::Line;
use pinnace_dma::{Link, LinkError, LinkInfo, LinkState};
use pinnace_linux::{Waiter, Woken};
use pinnace_switch::{PortId, Switch};
use pinnace_time::Instant;
pub use setup::life;

use self::{
    messages::{Id, News},
    pcap::Pcap,
};
use crate::{Error, error::failed};

/// While every turn moves frames, descriptors and orders are looked at once in so many.
const BUSY_TURNS: u32 = 8;
const TEND_EVERY: Duration = Duration::from_millis(250);
/// How soon an uplink that had no room is tried again.
const RETRY: Duration = Duration::from_millis(1);

/// A link, and how to know that it has frames.
struct Wire {
    link: Box<dyn Link>,
    /// Its frames are in memory, so looking is cheap. Otherwise it is read when it is `ready`.
    polled: bool,
    ready: bool,
    /// A copy of what wakes the process for it, unless it lasts as long as the process.
    watched: Option<OwnedFd>,
}

struct Packets {
    switch: Switch,
    uplink: LinkInfo,
    /// By port.
    wires: Vec<Option<Wire>>,
    /// The ports that have one.
    wired: Vec<PortId>,
    ports: BTreeMap<Id, PortId>,
    waiter: Waiter,
    line: Rc<Line>,
    pcap: Option<Pcap>,
    started: time::Instant,
    link_state: Option<LinkState>,
}

impl Packets {
    fn now(&self) -> Instant {
        Instant::default() + self.started.elapsed()
    }

    /// Runs until the control process hangs up.
    fn run(&mut self) -> Result<(), Error> {
        let (mut busy_turns, mut tend_at, mut tick_at) =
            (0, Instant::default(), Instant::default());
        loop {
            let now = self.now();
            if now >= tend_at {
                tend_at = if self.tend()? { now + TEND_EVERY } else { Instant::NEVER };
            }
            if now >= tick_at {
                self.switch.tick(now);
                tick_at = now + Switch::TICK;
            }
            busy_turns = if self.turn(now)? { busy_turns + 1 } else { 0 };
            if busy_turns % BUSY_TURNS != 0 {
                continue;
            }
            let limit = match busy_turns == 0 && self.may_sleep() {
                false => Duration::ZERO,
                true if self.switch.is_uplink_congested() => RETRY,
                true => tend_at.min(tick_at).since(now),
            };
            if !limit.is_zero() {
                self.pcap.iter().for_each(Pcap::flush);
            }
            busy_turns = 0;
            let wires = &mut self.wires;
            let note = |token| {
                wires
                    .get_mut(usize::try_from(token).unwrap_or(0))
                    .into_iter()
                    .flatten()
                    .for_each(|it| it.ready = true)
            };
            let woken = self.waiter.wait(Some(limit), note).map_err(failed("wait for frames"))?;
            self.wired.iter().for_each(|port| {
                self.wires[port.index()].iter_mut().for_each(|it| it.link.awake())
            });
            if woken == Woken::Interrupted && !self.obey()? {
                self.pcap.iter().for_each(Pcap::flush);
                let _ = self.switch.solicit_routers(0);
                self.transmit(PortId::UPLINK)?;
                return self.wires[0].iter_mut().try_for_each(|it| Ok(it.link.finish()?));
            }
        }
    }

    /// Takes a batch from each port. False if none had a frame.
    fn turn(&mut self, now: Instant) -> Result<bool, Error> {
        let (mut moved, mut place) = (false, 0);
        // A port that fails leaves the list, and the one after it waits for the next turn.
        while let Some(&port) = self.wired.get(place) {
            moved |= self.serve(port, now)? > 0;
            place += 1;
        }
        self.transmit(PortId::UPLINK)?;
        Ok(moved)
    }

    /// Takes one batch from a port, and sends all that comes of it.
    fn serve(&mut self, port: PortId, now: Instant) -> Result<usize, Error> {
        let Some(wire) = self.wires[port.index()].as_mut().filter(|it| it.polled || it.ready)
        else {
            return Ok(0);
        };
        let outcome = self.switch.receive(port, &mut *wire.link, now);
        wire.ready = !wire.polled && !wire.link.may_sleep();
        match outcome {
            // A ring tells its other end of the room with its next transmission.
            Ok(1..) if wire.polled && port != PortId::UPLINK => self.transmit(port)?,
            Ok(_) => {}
            Err(error) => self.fail(port, error)?,
        }
        self.transmit_due().map(|()| outcome.unwrap_or(0))
    }

    fn transmit_due(&mut self) -> Result<(), Error> {
        while let Some(port) = self.switch.next_pending_port() {
            self.transmit(port)?;
        }
        Ok(())
    }

    fn transmit(&mut self, port: PortId) -> Result<(), Error> {
        let link = self.wires[port.index()].as_mut().map(|it| &mut *it.link as &mut dyn Link);
        self.switch.transmit(port, link).or_else(|error| self.fail(port, error))
    }

    fn may_sleep(&mut self) -> bool {
        // Frames that wait at an endpoint are no reason to spin while the uplink is full.
        let asked = if self.switch.is_uplink_congested() { &self.wired[..1] } else { &self.wired };
        asked.iter().all(|port| {
            self.wires[port.index()]
                .as_mut()
                .is_none_or(|it| if it.polled { it.link.may_sleep() } else { !it.ready })
        })
    }

    /// False if the uplink needs no tending.
    fn tend(&mut self) -> Result<bool, Error> {
        let Some(state) =
            self.wires[0].as_mut().map(|it| it.link.poll_link()).transpose()?.flatten()
        else {
            return Ok(false);
        };
        if self.link_state.replace(state) != Some(state) {
            self.tell(&News::Notice(format!("the link is {state}")));
            if state.is_up() {
                self.switch.announce_all();
            }
        }
        Ok(true)
    }

    /// An endpoint whose link fails loses that link. The control process decides the rest.
    fn fail(&mut self, port: PortId, error: LinkError) -> Result<(), Error> {
        if port == PortId::UPLINK {
            return Err(error.into());
        }
        self.unplug(port);
        if let Some((&id, _)) = self.ports.iter().find(|&(_, &it)| it == port) {
            self.tell(&News::Unplugged(id, error.to_string()));
        }
        Ok(())
    }

    fn plug(
        &mut self,
        port: PortId,
        link: Box<dyn Link>,
        polled: bool,
        watched: Option<OwnedFd>,
    ) -> io::Result<()> {
        self.unplug(port);
        watched.iter().try_for_each(|it| self.waiter.watch(it, port.index() as u64))?;
        self.wires[port.index()] = Some(Wire { link, polled, ready: true, watched });
        self.wired.push(port);
        Ok(())
    }

    fn unplug(&mut self, port: PortId) {
        self.wires[port.index()]
            .take()
            .and_then(|it| it.watched)
            .inspect(|it| self.waiter.forget(it.as_fd()));
        self.wired.retain(|&it| it != port);
    }

    /// If the control process is gone, its line says so next.
    fn tell(&self, news: &News) {
        let _ = self.line.send(news, &[]);
    }
}
