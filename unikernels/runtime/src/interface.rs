//! The guest's link: starts it if it is a NIC, and follows its state.

mod choice;

use std::{fmt, time::Duration};

use pinnace_abi::{DMA_PER_NIC, MAX_NICS};
use pinnace_dma::{
    Batch, DmaMemory, Link, LinkError, LinkInfo, LinkState, Mac, Nic, NicError, Pool, Rss,
};
use pinnace_drivers::SupportedNics;
use pinnace_stack::Stack;
use pinnace_time::Instant;

use crate::{
    arguments::{NicChoice, Settings},
    console::Console,
    control::Control,
    platform::{FoundNic, Network, NicDevice, Platform},
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The heap that each NIC must have for it to be tried. Its rings are never freed.
const HEAP_PER_NIC: usize = 12 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "this image drives an {SupportedNics} itself, and there is none; give it one with --net vfio:PCIADDR"
    )]
    NoNic,
    #[error("the image has no driver for this NIC; build it again with this version of pinnace")]
    UnknownNic,
    #[error("the command line names a NIC that is not there; give nic= one of these:{0}")]
    NoSuchNic(String),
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
    /// Polls the link, and returns its state if that has changed. A link with no state is polled again
    /// only if `has_other_polling`.
    pub fn poll_link(
        &mut self,
        has_other_polling: bool,
        now: Instant,
    ) -> Result<Option<LinkState>, LinkError> {
        let state = self.link.poll_link()?;
        self.next_poll =
            if state.is_some() || has_other_polling { now + POLL_INTERVAL } else { Instant::NEVER };
        Ok(state.filter(|&state| self.state.replace(state) != Some(state)))
    }

    /// Whether the link was down when it was last polled.
    pub fn is_down(&self) -> bool {
        self.state.is_some_and(|state| !state.is_up())
    }
}

/// How the console names a NIC.
struct NicName {
    number: usize,
    kind: &'static str,
    mac: Mac,
    pci_address: Option<[u8; 3]>,
}

impl NicName {
    fn is(&self, choice: NicChoice) -> bool {
        [
            Some(NicChoice::Mac(self.mac)),
            Some(NicChoice::Number(self.number)),
            self.pci_address.map(NicChoice::Pci),
        ]
        .contains(&Some(choice))
    }
}

impl fmt::Display for NicName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "NIC {} is the {} {}", self.number, self.kind, self.mac)?;
        self.pci_address.iter().try_for_each(|[bus, device, function]| {
            write!(out, " at {bus:02x}:{device:02x}.{function}")
        })
    }
}

/// A NIC whose MAC address is known.
enum OpenNic {
    /// It has been reset, and needs this much DMA memory to start.
    Reset(Box<dyn Nic>, usize),
    Running(Box<dyn Link>),
}

type StartedNic = (NicName, Box<dyn Link>);

/// What it takes to start the guest's link.
pub struct Opener<'a> {
    pub settings: &'a Settings,
    pub platform: &'static Platform,
    pub console: &'a Console,
    pub control: &'a mut Control,
}

impl Opener<'_> {
    /// Starts the link and its stack. If the guest drives its NICs itself, they are returned beside a
    /// null link.
    pub fn open(
        mut self,
        network: Network,
        drives_nics: bool,
    ) -> Result<(Interface, Stack, Option<Nics>), Error> {
        let (mut stack, mut nics) = (None, None);
        let link = match network {
            Network::Link(_) if drives_nics => return Err(Error::NoNic),
            Network::Link(link) => link,
            Network::Nics(found, memory, mac) if drives_nics => {
                let reset =
                    |(_, nic)| if let OpenNic::Reset(nic, _) = nic { Some(nic) } else { None };
                let mut cards =
                    Vec::from_iter(self.reset(found)?.into_iter().filter_map(reset).take(MAX_NICS));
                let first = cards.first_mut().ok_or(Error::NoNic)?;
                mac.inspect(|&mac| first.set_mac(mac));
                let memory = memory.unwrap_or_else(|| DmaMemory::new(cards.len() * DMA_PER_NIC));
                nics = Some(Nics { cards, memory });
                Box::new(NullLink)
            }
            Network::Nics(found, memory, mac) => {
                let candidates = self.start(found, memory, mac)?;
                let (name, link);
                (name, link, stack) = self.choose(candidates)?;
                self.console.print_line(format_args!("{name}"));
                link
            }
        };
        let (config, limit) = (&self.settings.network, link.info().mtu);
        if config.mtu.is_some_and(|mtu| mtu > limit) {
            self.console.print_line(format_args!(
                "warning: the link's MTU is {limit}, and mtu= cannot raise it"
            ));
        }
        let stack = stack.unwrap_or_else(|| Stack::for_link(config, &*link, self.platform.now()));
        Ok((Interface { link, next_poll: Instant::default(), state: None }, stack, nics))
    }

    /// Resets each NIC. One that fails is an error only if it is the last one left.
    fn reset(&self, found: Vec<FoundNic>) -> Result<Vec<(NicName, OpenNic)>, Error> {
        let (platform, count, mut opened) = (self.platform, found.len(), Vec::new());
        let clock = move || platform.now().since(Instant::default());
        for (number, FoundNic { pci_address, device }) in found.into_iter().enumerate() {
            let (kind, mac, nic) = match device {
                NicDevice::Virtio(link) => ("virtio-net", link.info().mac, OpenNic::Running(link)),
                NicDevice::Listed(id, registers) => {
                    let driver = pinnace_drivers::find(id).ok_or(Error::UnknownNic)?;
                    match (driver.open)(id, registers, Box::new(clock)) {
                        Ok(nic) => {
                            (driver.name, nic.mac(), OpenNic::Reset(nic, (driver.memory_needed)(1)))
                        }
                        Err(why) if opened.is_empty() && number + 1 == count => {
                            return Err(why.into());
                        }
                        Err(why) => {
                            self.console.print_line(format_args!(
                                "warning: cannot use NIC {number}: {why}"
                            ));
                            continue;
                        }
                    }
                }
            };
            opened.push((NicName { number, kind, mac, pci_address }, nic));
        }
        if opened.is_empty() { Err(Error::UnknownNic) } else { Ok(opened) }
    }

    /// Starts the NIC that the arguments name, or else as many as the memory allows.
    fn start(
        &self,
        found: Vec<FoundNic>,
        mut memory: Option<DmaMemory>,
        mac: Option<Mac>,
    ) -> Result<Vec<StartedNic>, Error> {
        let mut opened = self.reset(found)?;
        if let Some(choice) = self.settings.nic {
            let list = || opened.iter().map(|(name, _)| format!("\n  {name}")).collect();
            let index = opened.iter().position(|(name, _)| name.is(choice));
            let index = index.ok_or_else(|| Error::NoSuchNic(list()))?;
            opened = vec![opened.swap_remove(index)];
        }
        opened.truncate(MAX_NICS.max(self.platform.heap_len / HEAP_PER_NIC));
        let start = |(mut name, nic): (NicName, OpenNic)| match nic {
            OpenNic::Running(link) => Ok((name, link)),
            OpenNic::Reset(mut nic, needed) => {
                mac.inspect(|&mac| nic.set_mac(mac));
                name.mac = nic.mac();
                let link = match &mut memory {
                    Some(memory) => nic.start(memory, &Rss::NONE),
                    None => nic.start(&mut DmaMemory::new(needed), &Rss::NONE),
                };
                Ok((name, link? as Box<dyn Link>))
            }
        };
        opened.into_iter().map(start).collect()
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
