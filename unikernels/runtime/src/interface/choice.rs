//! Chooses among a machine's NICs: the first that has a link and a default route.
//!
//! Each NIC with a link gets a stack of its own, which asks for a lease and for routers. The stack of
//! the chosen one is kept, so the guest does not ask twice.

use std::{cmp::Reverse, time::Duration};

use pinnace_abi::ToGuest;
use pinnace_dma::{Link, LinkError, Mac};
use pinnace_stack::{Config, Stack};
use pinnace_time::Instant;

use super::{NicName, Opener, StartedNic};
use crate::platform;

const POLL_INTERVAL: Duration = Duration::from_millis(25);
/// How long a link may take to come up before the guest says so, or starts a lone NIC without it.
const NEGOTIATION_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a NIC with a default route waits for an earlier one to get one too.
const TIE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a NIC without one waits for another to get one.
const ROUTE_TIMEOUT: Duration = Duration::from_secs(10);

/// How good a NIC is, worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    NoLink,
    NoAddress,
    NoRoute,
    /// It has an IPv6 router, but not the lease that was asked for.
    NoLease,
    Complete,
}

struct Candidate {
    name: NicName,
    /// Declared before `link`, whose pool its frames are from.
    stack: Option<Stack>,
    link: Box<dyn Link>,
    groups: Vec<Mac>,
    rank: Rank,
    ranked_at: Instant,
}

impl Candidate {
    /// Runs the NIC's stack and ranks it. Unless `needs_route`, a link is all that counts.
    fn poll(&mut self, config: &Config, needs_route: bool, now: Instant) -> Result<(), LinkError> {
        self.link.awake();
        let rank = match self.link.poll_link()?.is_none_or(|state| state.is_up()) {
            false => Rank::NoLink,
            true if needs_route => self.run_stack(config, now)?,
            true => Rank::Complete,
        };
        if std::mem::replace(&mut self.rank, rank) != rank {
            self.ranked_at = now;
        }
        Ok(())
    }

    fn run_stack(&mut self, config: &Config, now: Instant) -> Result<Rank, LinkError> {
        let link = &mut *self.link;
        let stack = self.stack.get_or_insert_with(|| Stack::for_link(config, link, now));
        if stack.multicast_macs() != self.groups {
            self.groups = stack.multicast_macs();
            link.join_multicast(&self.groups);
        }
        stack.receive(link, now)?;
        stack.transmit(link)?;
        let has_address = !config.dhcp || stack.addresses().iter().any(|net| net.addr().is_ipv4());
        Ok(match (stack.has_default_route(), has_address) {
            (false, false) => Rank::NoAddress,
            (false, true) => Rank::NoRoute,
            (true, false) => Rank::NoLease,
            (true, true) => Rank::Complete,
        })
    }
}

/// A NIC, and the stack that has run on it, if one has.
type Chosen = (NicName, Box<dyn Link>, Option<Stack>);

impl Opener<'_> {
    /// Waits until one of `nics` is the best, and stops the others.
    pub(super) fn choose(&mut self, nics: Vec<StartedNic>) -> Result<Chosen, LinkError> {
        let (config, start, is_lone) =
            (&self.settings.network, self.platform.now(), nics.len() == 1);
        let needs_route = !is_lone && (config.dhcp || !config.gateways.is_empty());
        let candidate = |(name, link)| Candidate {
            name,
            stack: None,
            link,
            groups: Vec::new(),
            rank: Rank::NoLink,
            ranked_at: start,
        };
        let mut candidates = Vec::from_iter(nics.into_iter().map(candidate));
        let mut has_logged_wait = false;
        loop {
            let now = self.platform.now();
            candidates.iter_mut().try_for_each(|it| it.poll(config, needs_route, now))?;
            let index = (0..candidates.len())
                .min_by_key(|&index| Reverse(candidates[index].rank))
                .unwrap_or(0);
            let (best, is_first) =
                (&candidates[index], candidates[..index].iter().all(|it| it.rank == Rank::NoLink));
            let timeout = match best.rank {
                Rank::Complete if is_first => Duration::ZERO,
                Rank::Complete => TIE_TIMEOUT,
                Rank::NoRoute | Rank::NoLease => ROUTE_TIMEOUT,
                _ if is_lone => NEGOTIATION_TIMEOUT,
                _ => Duration::MAX,
            };
            if now.since(best.ranked_at) >= timeout {
                let Candidate { name, link, stack, .. } = candidates.swap_remove(index);
                return Ok((name, link, stack));
            } else if now.since(start) >= NEGOTIATION_TIMEOUT && !has_logged_wait {
                let wanted = if best.rank == Rank::NoLink { "a link" } else { "a default route" };
                self.console.print_line(format_args!(
                    "Waiting for {wanted} on any NIC; nic= on the command line names one"
                ));
                has_logged_wait = true;
            }
            let mut must_stop = self.platform.poll_power_button() == Some(true);
            while let Some(message) = self.control.receive()? {
                must_stop |= message == ToGuest::Drain;
            }
            if must_stop {
                platform::exit(0);
            }
            self.platform.sleep(now, now + POLL_INTERVAL);
        }
    }
}
