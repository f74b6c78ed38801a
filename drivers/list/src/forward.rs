//! Forwarding between NICs of any kind.

use alloc::{boxed::Box, vec::Vec};
use core::any::Any;

use pinnace_dma::{
    Batch, DmaMemory, Filter, LinkError, LinkState, Nic, NicError, NicLink, Offload, Rss,
    Statistics,
};
use pinnace_ixgbe::Ixgbe;

const BATCH_LEN: usize = 32;

/// Transmits on each of two NICs what the other receives. One NIC alone sends its frames back.
///
/// It uses a driver's own forwarding path where there is one, and otherwise the NICs' links.
pub struct Forwarder(Backend);

enum Backend {
    Ixgbe(pinnace_ixgbe::Forwarder),
    Links {
        links: Vec<Box<dyn NicLink>>,
        /// For each link, the frames that it has received and the other has not yet taken.
        pending: [Batch; 2],
    },
}

impl Forwarder {
    /// Starts one NIC or two, in promiscuous mode. Both must be able to reach `memory`.
    pub fn start(nics: Vec<Box<dyn Nic>>, memory: &mut DmaMemory) -> Result<Self, NicError> {
        if !(1..=2).contains(&nics.len()) {
            return Err(NicError::Limit(2, "NICs"));
        }
        if nics.iter().all(|nic| (&**nic as &dyn Any).is::<Ixgbe>()) {
            let nics = nics.into_iter().filter_map(|nic| (nic as Box<dyn Any>).downcast().ok());
            let forwarder = pinnace_ixgbe::Forwarder::start(nics.map(|nic| *nic).collect(), memory);
            return Ok(Self(Backend::Ixgbe(forwarder?)));
        }
        let start = |mut nic: Box<dyn Nic>| {
            nic.set_filter(&Filter::PROMISCUOUS)?;
            nic.start(memory, &Rss::NONE)
        };
        let links = nics.into_iter().map(start).collect::<Result<_, _>>()?;
        Ok(Self(Backend::Links { links, pending: [BATCH_LEN; 2].map(Batch::new) }))
    }

    /// Forwards one burst in each direction, and returns how many frames arrived.
    ///
    /// `filter` gets the index of the receiving NIC and the frame, which it may change.
    /// It returns false to drop the frame.
    #[inline]
    pub fn run(
        &mut self,
        mut filter: impl FnMut(usize, &mut [u8]) -> bool,
    ) -> Result<usize, LinkError> {
        let (links, pending) = match &mut self.0 {
            Backend::Ixgbe(forwarder) => return forwarder.run(filter),
            Backend::Links { links, pending } => (links, pending),
        };
        let mut arrived = 0;
        for (from, (to, pending)) in (0..links.len()).rev().zip(pending).enumerate() {
            let mut received = Batch::new(pending.room());
            links[from].awake();
            links[from].receive_from(0, &mut received)?;
            while let Some(mut frame) = received.pop() {
                arrived += 1;
                *frame.offload_mut() = Offload::default();
                if filter(from, &mut frame) {
                    pending.push(frame);
                }
            }
            links[to].transmit(pending)?;
        }
        Ok(arrived)
    }

    /// Asks every NIC for an interrupt, as [`Link::may_sleep`](pinnace_dma::Link::may_sleep) does.
    pub fn may_sleep(&mut self) -> bool {
        match &mut self.0 {
            Backend::Ixgbe(forwarder) => forwarder.may_sleep(),
            Backend::Links { links, .. } => links.iter_mut().all(|link| link.may_sleep()),
        }
    }

    /// Reports each NIC's index, link state and statistics. Call it a few times a second.
    pub fn poll_link(
        &mut self,
        mut report: impl FnMut(usize, LinkState, &Statistics),
    ) -> Result<(), LinkError> {
        match &mut self.0 {
            Backend::Ixgbe(forwarder) => forwarder.poll_link(report),
            Backend::Links { links, .. } => {
                for (index, link) in links.iter_mut().enumerate() {
                    if let Some(state) = link.poll_link()? {
                        report(index, state, link.nic().statistics());
                    }
                }
                Ok(())
            }
        }
    }
}
