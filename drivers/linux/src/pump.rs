//! Moves frames between a TAP and a guest's ring. The kernel copies them straight to
//! and from the ring, or from the site where a frame borrows from that. This process looks
//! only at their virtio headers.

use std::{io, time::Duration};

use pinnace_dma::{MAX_FRAME, Offload};
use pinnace_ring::{Channel, Corrupt, Frame};

use crate::{Bell, Lendable, Tap, Waiter, Woken};

/// The most frames that are moved in one direction before the other is served.
const BATCH: usize = 64;
const TAP: u64 = 1;

pinnace_dma::counters! {
    /// Why the pump dropped a frame.
    enum Reason counted by Drops {
        /// The interface is down.
        Down = "tap_dropped_down",
        /// The kernel refused the frame.
        Refused = "tap_dropped_refused",
        /// The frame's virtio-net header or its loan is invalid.
        BadOffload = "tap_dropped_bad_offload",
    }
}

/// Why a pump stopped.
#[derive(Debug, thiserror::Error)]
pub enum PumpError {
    /// The guest broke the ring's rules.
    #[error("the guest corrupted its network ring: {0}")]
    Corrupt(#[from] Corrupt),
    /// The interface is gone.
    #[error("the TAP was deleted; make it again and restart")]
    Deleted,
    /// Reading the TAP or waiting for it failed.
    #[error("cannot read the TAP: {0}")]
    Io(#[from] io::Error),
}

/// A TAP joined to the host's end of a channel.
pub struct Pump<'a> {
    tap: &'a Tap,
    channel: Channel<Bell>,
    lendable: Lendable,
    waiter: &'a Waiter,
    /// Whether the TAP has become readable, and no read has found it empty since.
    tap_ready: bool,
    drops: Drops,
}

impl<'a> Pump<'a> {
    /// Joins `tap` to `channel`. `waiter` must already watch the channel's doorbell, with token 0.
    pub fn new(
        tap: &'a Tap,
        channel: Channel<Bell>,
        lendable: Lendable,
        waiter: &'a Waiter,
    ) -> io::Result<Self> {
        waiter.watch(tap, TAP)?;
        Ok(Self { tap, channel, lendable, waiter, tap_ready: true, drops: Drops::default() })
    }

    /// Moves frames until the waiter is interrupted.
    pub fn run(&mut self) -> Result<(), PumpError> {
        loop {
            self.send(BATCH)?;
            let more = self.receive()?;
            self.channel.flush();
            let limit = (more || !self.channel.may_sleep()).then_some(Duration::ZERO);
            let woken = self.waiter.wait(limit, |token| self.tap_ready |= token == TAP)?;
            self.channel.awake();
            if woken == Woken::Interrupted {
                return Ok(());
            }
        }
    }

    /// Sends what a guest that has exited left in the ring.
    pub fn finish(&mut self) -> Result<(), PumpError> {
        self.send(usize::MAX)
    }

    /// The drop counters, each with its name.
    pub fn counters(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.drops.iter()
    }

    fn send(&mut self, limit: usize) -> Result<(), PumpError> {
        for _ in 0..limit {
            let outcome = self.channel.receive_with(|record| {
                let frame = Frame::read(record, self.lendable.len());
                Some(frame.map(|frame| self.tap.write(frame, &self.lendable)))
            })?;
            match outcome {
                None => break,
                Some(Some(Ok(()))) => {}
                Some(Some(Err(error))) if error.raw_os_error() == Some(libc::EIO) => {
                    self.drops.count(Reason::Down)
                }
                Some(Some(Err(_))) => self.drops.count(Reason::Refused),
                Some(None) => self.drops.count(Reason::BadOffload),
            }
        }
        Ok(())
    }

    /// Moves frames from the TAP to the ring. True if there is more to read, and room for it.
    fn receive(&mut self) -> Result<bool, PumpError> {
        for _ in 0..BATCH {
            let mut failure = None;
            let room = self.tap_ready
                && self.channel.send_with(MAX_FRAME, |frame| {
                    let (header, len) =
                        self.tap.read(frame).map_err(|error| failure = Some(error)).ok()?;
                    let valid = Offload::from_virtio(header, len).is_some();
                    if !valid {
                        self.drops.count(Reason::BadOffload);
                    }
                    valid.then_some((header, len))
                })?;
            match failure {
                None if room => {}
                None => return Ok(false),
                Some(error) => match error.raw_os_error() {
                    Some(libc::EAGAIN) => self.tap_ready = false,
                    Some(libc::EBADFD) => return Err(PumpError::Deleted),
                    // The kernel has no virtio header for that frame, and has dropped it.
                    Some(libc::EINVAL) => self.drops.count(Reason::BadOffload),
                    _ => return Err(error.into()),
                },
            }
        }
        Ok(self.tap_ready)
    }
}
