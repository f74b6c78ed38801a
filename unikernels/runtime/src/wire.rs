//! The guest's link: starts it if it is a card, and follows its state.

use alloc::{boxed::Box, vec::Vec};
use core::time::Duration;

use pinnace_abi::ToGuest;
use pinnace_dma::{Batch, Link, LinkError, LinkInfo, LinkState, Mac, Nic, NicError, Pool, Rss};
use pinnace_drivers::SupportedNics;
use pinnace_time::Instant;

use crate::{
    cards::Cards,
    console::Console,
    control::Control,
    platform::{self, Network, Platform},
};

const TEND_EVERY: Duration = Duration::from_millis(250);
/// How long a link may take to come up before the guest starts without it.
const NEGOTIATION: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "this image drives an {SupportedNics} itself, and there is none; give it one with --net vfio:PCIADDR"
    )]
    NoCard,
    #[error("the image has no driver for this NIC; build it again with this version of pinnace")]
    UnknownCard,
    #[error(transparent)]
    Driver(#[from] NicError),
    #[error(transparent)]
    Link(#[from] LinkError),
}

pub struct Wire {
    pub link: Box<dyn Link>,
    /// When to call [`tend`](Self::tend).
    pub due: Instant,
    state: Option<LinkState>,
}

impl Wire {
    /// Returns the link's state if that is news.
    pub fn tend(&mut self, now: Instant) -> Result<Option<LinkState>, LinkError> {
        let state = self.link.poll_link()?;
        self.due = if state.is_some() { now + TEND_EVERY } else { Instant::NEVER };
        Ok(state.filter(|&state| self.state.replace(state) != Some(state)))
    }
}

/// The cards come back apart if the guest drives them itself.
pub fn open(
    network: Network,
    drives_cards: bool,
    platform: &'static Platform,
    console: &Console,
    control: &mut Control,
) -> Result<(Wire, Option<Cards>), Error> {
    let wire = |link| Wire { link, due: Instant::default(), state: None };
    let (found, mut memory, mac) = match network {
        Network::Link(_) if drives_cards => return Err(Error::NoCard),
        Network::Link(link) => return Ok((wire(link), None)),
        Network::Cards(found, ..) if found.is_empty() => return Err(Error::UnknownCard),
        Network::Cards(found, memory, mac) => (found, memory, mac),
    };
    let clock = move || platform.now().since(Instant::default());
    let (mut cards, mut names) = (Vec::new(), Vec::new());
    for (id, registers) in found {
        let driver = pinnace_drivers::find(id).ok_or(Error::UnknownCard)?;
        cards.push((driver.open)(id, registers, Box::new(clock))?);
        names.push(driver.name);
    }
    if drives_cards {
        cards.iter_mut().zip(mac).for_each(|(card, mac)| card.set_mac(mac));
        return Ok((wire(Box::new(Nowhere)), Some(Cards { cards, memory })));
    }
    let chosen = first_connected(&mut cards, platform, console, control)?;
    let mut card = cards.swap_remove(chosen);
    mac.inspect(|&mac| card.set_mac(mac));
    console
        .print_line(format_args!("NIC {chosen} is the {} {}", names[chosen], card.mac()), || false);
    Ok((wire(card.start(&mut memory, &Rss::NONE)?), None))
}

/// The first card to have a link. A card that is the only one is taken without, after a while.
fn first_connected(
    cards: &mut [Box<dyn Nic>],
    platform: &Platform,
    console: &Console,
    control: &mut Control,
) -> Result<usize, LinkError> {
    let mut deadline = platform.now() + NEGOTIATION;
    loop {
        for (index, card) in cards.iter_mut().enumerate() {
            if card.poll_link()?.is_up() {
                return Ok(index);
            }
        }
        let now = platform.now();
        if now >= deadline && cards.len() == 1 {
            return Ok(0);
        } else if now >= deadline {
            console.print_line(format_args!("Waiting for a link on either NIC"), || false);
            deadline = Instant::NEVER;
        }
        while let Some(order) = control.receive()? {
            if order == ToGuest::Drain {
                platform::exit(0);
            }
        }
        platform.sleep(
            now,
            now + if deadline == Instant::NEVER { TEND_EVERY } else { TEND_EVERY / 10 },
        );
    }
}

/// The link of a guest that drives its cards itself.
struct Nowhere;

impl Link for Nowhere {
    fn info(&self) -> LinkInfo {
        LinkInfo {
            mac: Mac::local([0; 6]),
            mtu: 1500,
            checksum_offload: true,
            segmentation_offload: false,
        }
    }

    fn receive(&mut self, _: &Pool, _: &mut Batch) -> Result<(), LinkError> {
        Ok(())
    }

    fn transmit(&mut self, batch: &mut Batch) -> Result<(), LinkError> {
        while batch.pop().is_some() {}
        Ok(())
    }

    fn may_sleep(&mut self) -> bool {
        true
    }
}
