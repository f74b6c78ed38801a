//! Moves frames between a TAP and the rings of the guests that share it.
//!
//! The pump outlives each guest. During a reload it has several, with the same addresses. It gives new
//! clients to one, and keeps every connection on the guest that has it. When a guest ends, the pump
//! resets the connections that it has left open.
//!
//! With one guest, the kernel copies frames straight to and from the ring, or from the site where a
//! frame borrows from that. The pump reads only a copy of their headers.
//!
//! Create a [`Pump`], [`attach`](Pump::attach) a guest, and call
//! [`run`](Pump::run), which returns whenever its waiter is interrupted.

#![forbid(unsafe_code)]

mod flows;
mod packet;

use std::{
    io::{self, IoSlice},
    time::{Duration, Instant},
};

use pinnace_dma::{MAX_FRAME, Offload, Pool, VIRTIO_HEADER_LEN};
use pinnace_linux::{Bell, Lendable, Tap, Waiter, Woken};
use pinnace_ring::{Channel, Corrupt, Frame};
use rustix::io::Errno;

pub use crate::flows::GuestId;
use crate::{
    flows::{Flows, Verdict},
    packet::{Class, HEADERS_LEN, Reset, classify},
};

/// The most frames that are moved in one direction before the other is served.
const BATCH: usize = 64;
const TAP: u64 = 1;
/// How long [`Pump::finish`] waits for peers to answer a reset with an inexact number.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(200);

pinnace_dma::counters! {
    /// Why the pump dropped a frame.
    enum Reason counted by Drops {
        /// The interface is down.
        Down = "tap_dropped_down",
        /// The kernel refused the frame.
        Refused = "tap_dropped_refused",
        /// No guest takes new clients.
        NoGuest = "tap_dropped_no_guest",
        /// The ring of one of several guests is full. The others must not wait for it.
        RingFull = "tap_dropped_ring_full",
        /// The frame's virtio-net header or its loan is invalid.
        BadOffload = "tap_dropped_bad_offload",
    }
}

/// Why a pump stopped.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A guest broke its ring's rules. The pump can go on once that guest has been detached.
    #[error("the guest corrupted its network ring: {1}")]
    Corrupt(GuestId, #[source] Corrupt),
    /// The interface is gone.
    #[error("the TAP was deleted; make it again and restart")]
    Deleted,
    /// Reading the TAP or waiting for it failed.
    #[error("cannot read the TAP: {0}")]
    Io(#[from] io::Error),
}

/// Whether a guest gets new clients. They go to the newest of the guests with the greatest role.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// The guest is starting, and gets none.
    Standby,
    /// The guest is finishing its connections.
    Draining,
    /// The guest serves.
    Active,
}

struct Guest {
    id: GuestId,
    role: Role,
    channel: Channel<Bell>,
    /// The doorbell that the guest rings.
    bell: Bell,
    lendable: Lendable,
}

/// A TAP joined to the host's ends of guests' channels.
pub struct Pump<'a> {
    tap: &'a Tap,
    waiter: &'a Waiter,
    /// The guests, oldest first.
    guests: Vec<Guest>,
    last_id: u64,
    flows: Flows,
    /// Whether the TAP has become readable, and no read has found it empty since.
    tap_ready: bool,
    /// Until when peers may answer the latest resets.
    answers_until: Instant,
    /// Holds a frame while the pump decides which of several guests gets it.
    buffer: Vec<u8>,
    pool: Pool,
    drops: Drops,
}

impl<'a> Pump<'a> {
    /// Makes a pump with no guest. It uses the tokens 0 and 1 of `waiter`.
    pub fn new(tap: &'a Tap, waiter: &'a Waiter) -> io::Result<Self> {
        waiter.watch(tap, TAP)?;
        Ok(Self {
            tap,
            waiter,
            guests: Vec::new(),
            last_id: 0,
            flows: Flows::new(Instant::now()),
            tap_ready: true,
            answers_until: Instant::now(),
            buffer: vec![0; VIRTIO_HEADER_LEN + MAX_FRAME],
            pool: Pool::new(1, 0),
            drops: Drops::default(),
        })
    }

    /// Adds a guest. `bell` is the doorbell that it rings.
    pub fn attach(
        &mut self,
        channel: Channel<Bell>,
        bell: Bell,
        lendable: Lendable,
        role: Role,
    ) -> io::Result<GuestId> {
        self.waiter.watch(&bell, 0)?;
        self.last_id += 1;
        let id = GuestId(self.last_id);
        self.guests.push(Guest { id, role, channel, bell, lendable });
        Ok(id)
    }

    /// Changes a guest's role.
    pub fn set_role(&mut self, id: GuestId, role: Role) {
        self.guests.iter_mut().filter(|it| it.id == id).for_each(|it| it.role = role);
    }

    /// Removes a guest that has ended. This sends what it has left in its ring, and resets its connections.
    pub fn detach(&mut self, id: GuestId) {
        let Some(index) = self.guests.iter().position(|it| it.id == id) else { return };
        // A ring that is corrupt has nothing more to send.
        let _ = self.send(index, 1 << 16);
        self.waiter.forget(self.guests.remove(index).bell);
        if self.flows.reset(id, |reset| send_reset(self.tap, &self.pool, &reset)) {
            self.answers_until = Instant::now() + ANSWER_TIMEOUT;
        }
    }

    /// Moves frames until the waiter is interrupted, or `deadline` has come.
    pub fn run(&mut self, deadline: Option<Instant>) -> Result<(), Error> {
        loop {
            (0..self.guests.len()).try_for_each(|index| self.send(index, BATCH))?;
            let mut is_busy = self.receive()?;
            for Guest { channel, .. } in &mut self.guests {
                channel.flush();
                is_busy = is_busy || !channel.may_sleep();
            }
            let left = deadline.map(|it| it.saturating_duration_since(Instant::now()));
            let limit = is_busy.then_some(Duration::ZERO).or(left);
            let woken = self.waiter.wait(limit, |token| self.tap_ready |= token == TAP)?;
            self.guests.iter_mut().for_each(|it| it.channel.awake());
            if woken == Woken::Interrupted || left == Some(Duration::ZERO) {
                return Ok(());
            }
        }
    }

    /// Detaches every guest, and stays for a moment if a peer may need another reset.
    pub fn finish(&mut self) -> Result<(), Error> {
        while let Some(guest) = self.guests.first() {
            self.detach(guest.id);
        }
        self.run(Some(self.answers_until))
    }

    /// The drop counters, each with its name.
    pub fn counters(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.drops.iter()
    }

    /// Moves up to `limit` frames from one guest's ring to the TAP.
    fn send(&mut self, index: usize, limit: usize) -> Result<(), Error> {
        let Guest { id, channel, lendable, .. } = &mut self.guests[index];
        for _ in 0..limit {
            let mut conflict = None;
            let outcome = channel.receive_with(|record| {
                Some(Frame::read(record, lendable.size()).map(|frame| {
                    if let Class::Flow(key, segment) =
                        classify(frame.head.copy_to(&mut [0; HEADERS_LEN]))
                    {
                        conflict = self.flows.conflict(*id, key, &segment);
                        if conflict.is_some() {
                            return Ok(());
                        }
                        self.flows.sent(*id, key, &segment, Instant::now);
                    }
                    self.tap.write(frame, lendable)
                }))
            });
            if let Some(frame) = conflict.and_then(|it| it.build(&self.pool)) {
                // If the ring is full, the guest repeats its SYN.
                channel
                    .send([0; VIRTIO_HEADER_LEN], &frame)
                    .map_err(|why| Error::Corrupt(*id, why))?;
            }
            match outcome.map_err(|why| Error::Corrupt(*id, why))? {
                None => break,
                Some(Some(Ok(()))) => {}
                Some(Some(Err(error))) if Errno::from_io_error(&error) == Some(Errno::IO) => {
                    self.drops.count(Reason::Down)
                }
                Some(Some(Err(_))) => self.drops.count(Reason::Refused),
                Some(None) => self.drops.count(Reason::BadOffload),
            }
        }
        Ok(())
    }

    /// Moves frames from the TAP to the rings. True if there is more to read, and room for it.
    fn receive(&mut self) -> Result<bool, Error> {
        for _ in 0..BATCH {
            let outcome = match &self.guests[..] {
                _ if !self.tap_ready => return Ok(false),
                // Frames wait in the TAP's queue for the next guest.
                [] if self.answers_until < Instant::now() => None,
                [only] if only.role != Role::Standby => self.receive_in_place()?,
                _ => Some(self.receive_copy()?),
            };
            let Some(outcome) = outcome else { return Ok(false) };
            let Err(error) = outcome else { continue };
            match Errno::from_io_error(&error) {
                Some(Errno::AGAIN) => self.tap_ready = false,
                Some(Errno::BADFD) => return Err(Error::Deleted),
                // The kernel has no virtio header for that frame, or one that is invalid.
                Some(Errno::INVAL) => self.drops.count(Reason::BadOffload),
                _ => return Err(error.into()),
            }
        }
        Ok(self.tap_ready)
    }

    /// Reads one frame into the ring of the only guest. `None` if that has no room.
    fn receive_in_place(&mut self) -> Result<Option<io::Result<()>>, Error> {
        let (Guest { id, channel, .. }, mut outcome) = (&mut self.guests[0], Ok(()));
        let has_room = channel.send_with(MAX_FRAME, |frame| {
            let read = self.tap.read(frame).and_then(|(header, len)| {
                Offload::from_virtio(header, len).ok_or(Errno::INVAL)?;
                Ok((header, len))
            });
            let (header, len) = read.map_err(|error| outcome = Err(error)).ok()?;
            // The guest itself resets a connection that an earlier guest had.
            if let Class::Flow(key, segment) =
                classify(frame.copy_to(&mut [0; HEADERS_LEN][..len.min(HEADERS_LEN)]))
            {
                self.flows.received(key, &segment);
            }
            Some((header, len))
        });
        Ok(has_room.map_err(|why| Error::Corrupt(*id, why))?.then_some(outcome))
    }

    /// Reads one frame, and copies it to the guests that it concerns.
    fn receive_copy(&mut self) -> Result<io::Result<()>, Error> {
        let len = match rustix::io::read(self.tap, &mut self.buffer[..]) {
            Ok(len) => len,
            Err(error) => return Ok(Err(error.into())),
        };
        let parts = self.buffer[..len].split_first_chunk();
        let Some((&header, frame)) =
            parts.filter(|(header, frame)| Offload::from_virtio(**header, frame.len()).is_some())
        else {
            return Ok(Err(Errno::INVAL.into()));
        };
        let verdict = match classify(frame) {
            Class::Flow(key, segment) => Some(self.flows.received(key, &segment)),
            Class::Request => Some(Verdict::New),
            Class::Shared => None,
        };
        let serving = self.guests.iter().filter(|it| it.role != Role::Standby);
        let only = match (verdict, serving.max_by_key(|it| it.role)) {
            (None, _) => None,
            (Some(Verdict::Deliver(id)), _) | (Some(Verdict::New), Some(&Guest { id, .. })) => {
                Some(id)
            }
            (Some(Verdict::New), None) => {
                self.drops.count(Reason::NoGuest);
                return Ok(Ok(()));
            }
            (Some(Verdict::Answer(reset)), _) => {
                send_reset(self.tap, &self.pool, &reset);
                return Ok(Ok(()));
            }
        };
        for guest in self.guests.iter_mut().filter(|it| only.is_none_or(|id| id == it.id)) {
            if !guest.channel.send(header, frame).map_err(|why| Error::Corrupt(guest.id, why))? {
                self.drops.count(Reason::RingFull);
            }
        }
        Ok(Ok(()))
    }
}

fn send_reset(tap: &Tap, pool: &Pool, reset: &Reset) {
    let Some(frame) = reset.build(pool) else { return };
    // This fails if the interface is down, and then no peer can be told.
    let _ = rustix::io::writev(tap, &[IoSlice::new(&[0; VIRTIO_HEADER_LEN]), IoSlice::new(&frame)]);
}
