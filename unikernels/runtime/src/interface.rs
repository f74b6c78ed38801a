//! The guest's link: starts it if it is a NIC, and follows its state.

use std::time::Duration;

use pinnace_abi::ToGuest;
use pinnace_dma::{
    Batch, DmaMemory, Link, LinkError, LinkInfo, LinkState, Mac, Nic, NicError, Pool, Rss,
};
use pinnace_drivers::SupportedNics;
use pinnace_time::Instant;

use crate::{
    console::Console,
    control::Control,
    platform::{self, Network, Platform},
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How long a link may take to come up before the guest starts without it.
const NEGOTIATION_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "this image drives an {SupportedNics} itself, and there is none; give it one with --net vfio:PCIADDR"
    )]
    NoNic,
    #[error("the image has no driver for this NIC; build it again with this version of pinnace")]
    UnknownNic,
    #[error(transparent)]
    Driver(#[from] NicError),
    #[error(transparent)]
    Link(#[from] LinkError),
}

/// The NICs of a guest that drives them itself. They are reset, and their links are starting.
#[non_exhaustive]
pub struct Nics {
    /// One or two NICs, in the order of the command line or of the PCI bus.
    pub cards: Vec<Box<dyn Nic>>,
    /// The NICs' DMA memory, which is enough to start each with one queue.
    pub memory: DmaMemory,
}

pub struct Interface {
    pub link: Box<dyn Link>,
    /// When to call [`poll_link`](Self::poll_link).
    pub next_poll: Instant,
    state: Option<LinkState>,
}

impl Interface {
    /// Polls the link, and returns its state if that has changed.
    pub fn poll_link(&mut self, now: Instant) -> Result<Option<LinkState>, LinkError> {
        let state = self.link.poll_link()?;
        self.next_poll = if state.is_some() { now + POLL_INTERVAL } else { Instant::NEVER };
        Ok(state.filter(|&state| self.state.replace(state) != Some(state)))
    }
}

/// Starts the guest's link. If the guest drives its NICs itself, they are returned beside a null link.
pub fn open(
    network: Network,
    drives_nics: bool,
    platform: &'static Platform,
    console: &Console,
    control: &mut Control,
) -> Result<(Interface, Option<Nics>), Error> {
    let interface = |link| Interface { link, next_poll: Instant::default(), state: None };
    let (found, mut memory, mac) = match network {
        Network::Link(_) if drives_nics => return Err(Error::NoNic),
        Network::Link(link) => return Ok((interface(link), None)),
        Network::Nics(found, ..) if found.is_empty() => return Err(Error::UnknownNic),
        Network::Nics(found, memory, mac) => (found, memory, mac),
    };
    let clock = move || platform.now().since(Instant::default());
    let (mut nics, mut names) = (Vec::new(), Vec::new());
    for (id, registers) in found {
        let driver = pinnace_drivers::find(id).ok_or(Error::UnknownNic)?;
        nics.push((driver.open)(id, registers, Box::new(clock))?);
        names.push(driver.name);
    }
    if drives_nics {
        nics.iter_mut().zip(mac).for_each(|(nic, mac)| nic.set_mac(mac));
        return Ok((interface(Box::new(NullLink)), Some(Nics { cards: nics, memory })));
    }
    let chosen = first_connected(&mut nics, platform, console, control)?;
    let mut nic = nics.swap_remove(chosen);
    mac.inspect(|&mac| nic.set_mac(mac));
    console.print_line(format_args!("NIC {chosen} is the {} {}", names[chosen], nic.mac()));
    Ok((interface(nic.start(&mut memory, &Rss::NONE)?), None))
}

/// The first NIC to have a link. A lone NIC is taken without one, after a timeout.
fn first_connected(
    nics: &mut [Box<dyn Nic>],
    platform: &Platform,
    console: &Console,
    control: &mut Control,
) -> Result<usize, LinkError> {
    let mut deadline = platform.now() + NEGOTIATION_TIMEOUT;
    loop {
        for (index, nic) in nics.iter_mut().enumerate() {
            if nic.poll_link()?.is_up() {
                return Ok(index);
            }
        }
        let now = platform.now();
        if now >= deadline && nics.len() == 1 {
            return Ok(0);
        } else if now >= deadline {
            console.print_line(format_args!("Waiting for a link on either NIC"));
            deadline = Instant::NEVER;
        }
        while let Some(message) = control.receive()? {
            if message == ToGuest::Drain {
                platform::exit(0);
            }
        }
        platform.sleep(
            now,
            now + if deadline == Instant::NEVER { POLL_INTERVAL } else { POLL_INTERVAL / 10 },
        );
    }
}

/// The stack's link in a guest that drives its NICs itself. It drops every frame.
struct NullLink;

impl Link for NullLink {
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
