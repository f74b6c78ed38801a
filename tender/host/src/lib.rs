//! The tender: runs an image in a sandbox, and watches over it.
//!
//! [`run`] makes three processes. The caller becomes the supervisor. The guest is a
//! fresh exec with four system calls, or a KVM monitor. The carrier moves the guest's
//! frames, to a TAP or through the relay, and is left out if the guest drives a card
//! itself. A reader of keys and an exporter of metrics join them if they are wanted.
//! All of them end up without privileges and under seccomp,
//! by the lists in `policy.rs`, and none outlives the supervisor. [`solo5::run`] does the
//! same for Solo5's guests.

#![deny(unsafe_code)]

mod agent;
mod carrier;
mod error;
mod guest;
mod kvm;
mod layout;
mod metrics;
mod network;
mod plan;
mod policy;
mod process;
mod reach;
mod replicas;
mod secrets;
pub mod solo5;
mod supervisor;
#[allow(unsafe_code)]
mod sys;
mod text;
mod voice;

use std::{
    collections::VecDeque,
    net::{IpAddr, SocketAddr},
    os::fd::AsFd,
    time::Duration,
};

pub use agent::SwitchOptions;
pub use error::Error;
pub use ipnet::IpNet;
pub use network::{Address, Network, Publish, Station, guest_arguments};
pub use pinnace_dma::Mac;
use pinnace_image::Image;
use pinnace_linux::{Bell, SharedRing, Waiter};
use pinnace_ring::{Capacity, Channel, Side};
pub use pinnace_vfio::PciAddress;
pub use pinnace_x86::Fault;
pub use replicas::run_replicas;
pub use secrets::Secrets;
pub use supervisor::Ended;
pub use text::printable;

use crate::{
    carrier::Carrier,
    layout::{Devices, Port},
    reach::Reach,
    supervisor::{Charges, Supervisor},
    voice::Voice,
};

const NETWORK_RING: Capacity = Capacity::new(512 << 10).unwrap();
const CONSOLE_RING: Capacity = Capacity::new(256 << 10).unwrap();
const CONTROL_RING: Capacity = Capacity::new(64 << 10).unwrap();

/// How a guest is isolated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// As a process under seccomp.
    Process,
    /// In ring 3 of a virtual machine.
    Kvm,
}

/// How to run an image.
#[derive(Clone, Debug)]
pub struct Options {
    /// How the guest is isolated.
    pub mode: Mode,
    /// The guest's memory: its program, stack and heap. Its site is mapped besides.
    pub memory_mib: u32,
    /// What it is connected to.
    pub network: Network,
    /// How long it may take to finish its work after SIGTERM or SIGINT.
    pub grace: Duration,
    /// Where the host serves its metrics.
    pub metrics: Option<SocketAddr>,
}

/// Something that the operator may want to know. Its text is [`printable`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event<'a> {
    /// The guest printed a line.
    Console(&'a str),
    /// The guest's TCP port can now be reached at this address.
    Serving(u16, SocketAddr),
    /// The Solo5 guest's device of this name needs these addresses and routers.
    Expects(&'a str, &'a [IpNet], &'a [IpAddr]),
    /// Or it needs this address, which DHCP offers it.
    Offers(&'a str, IpNet),
    /// This address leads to the Solo5 guest's TCP port, whether or not it listens.
    Leading(u16, SocketAddr),
    /// The guest is about to ask for an address on the network of this name.
    AwaitingDhcp(&'a str),
    /// There were too few huge pages for the cards' memory, which would take this many.
    NoHugePages(usize),
    /// The guest no longer has this address.
    AddressLost(IpAddr),
    /// The TAP of this name is down.
    LinkDown(&'a str),
    /// It is up again.
    LinkUp(&'a str),
    /// The switch has gone.
    SwitchLost,
    /// It is there, but refuses the guest for this reason.
    SwitchRefused(&'a str),
    /// The guest has its place again.
    SwitchBack,
    /// The guest listens on a port that the switch does not lead to it.
    Unclaimed(u16),
    /// Its metrics can be had at this address of the host.
    Exporting(SocketAddr),
    /// It uses the keys that were read after SIGHUP.
    Reloaded,
    /// Something is wrong with its keys.
    Warning(&'a str),
    /// The guest has been asked to finish.
    Draining,
    /// One counter, in answer to SIGUSR1.
    Counter(&'a str, u64),
}

/// Runs `image` until it ends, and returns its exit status.
///
/// This forks, takes over the signals and confines the caller for good. Call it from a
/// program with one thread, which has only to print and exit afterwards.
pub fn run(
    image: Image,
    options: &Options,
    secrets: Option<&mut dyn Secrets>,
    mut observer: impl FnMut(Event<'_>),
) -> Result<u8, Error> {
    let setup = |step| move |error| Error::Setup(step, error);
    let heap_len = layout::heap_len(&image, options.memory_mib)?;
    let serves = !image.manifest.description.ports.is_empty();
    let signals = pinnace_sandbox::Signals::take().map_err(setup("take over the signals"))?;
    let kvm = (options.mode == Mode::Kvm).then(kvm::open).transpose()?;

    let reader = secrets.map(|secrets| secrets::start(secrets, &mut observer)).transpose()?;
    let exporter =
        options.metrics.map(|address| metrics::start(address, &mut observer)).transpose()?;

    let port = |name, capacity, bell: &Bell, number| {
        SharedRing::new(name, capacity).map(|ring| Port { ring, bell: bell.clone(), number })
    };
    let bell = || Bell::new().map_err(setup("make a doorbell"));
    let (guest_bell, supervisor_bell, carrier_bell) = (bell()?, bell()?, bell()?);
    let devices = (|| {
        let wait = Waiter::new()?;
        wait.watch(&guest_bell, 0)?;
        Ok(Devices {
            control: port("pinnace-control", CONTROL_RING, &supervisor_bell, 0x520)?,
            console: port("pinnace-console", CONSOLE_RING, &supervisor_bell, 0x528)?,
            network: (!matches!(options.network, Network::Vfio(..)))
                .then(|| port("pinnace-network", NETWORK_RING, &carrier_bell, 0x530))
                .transpose()?,
            wait,
        })
    })()
    .map_err(setup("make the guest's rings"))?;
    let mut opened = network::open(&options.network, devices.network.as_ref())?;
    if reader.is_some() {
        opened.arguments += " secrets=yes";
    }
    let mut claimed = None;
    if let Some(place) = &opened.place {
        claimed = Some(
            place
                .membership
                .request
                .rules
                .iter()
                .filter(|it| it.protocol == pinnace_attach::Protocol::TCP)
                .map(|it| it.port)
                .collect(),
        );
    }
    let reach = Reach::new(std::mem::take(&mut opened.published), claimed);
    if let Some(cards) = &opened.cards {
        cards.interrupt_on(guest_bell.as_fd())?;
        cards.missing_huge_pages().inspect(|&count| observer(Event::NoHugePages(count)));
    }

    let carrier = devices
        .network
        .as_ref()
        .map(|port| Carrier::for_ring(&mut opened, &image, port, &guest_bell, &devices.wait));
    let carrier = carrier.transpose().map_err(setup("start the network"))?;
    pinnace_sandbox::privileges::drop_all().map_err(setup("give up privileges"))?;
    let plan = layout::plan(&image, options.mode, heap_len, &devices, &opened)
        .map_err(setup("lay out the guest"))?;
    let guest = match kvm {
        Some(kvm) => kvm::native::start(&kvm, &plan, &devices),
        None => {
            let bells: Vec<_> = devices.ports().map(|port| port.bell.as_fd()).collect();
            let kept = [&bells[..], &[devices.wait.as_fd()]].concat();
            process::start(&plan, &kept, None, policy::guest(devices.wait.as_fd(), &bells))
        }
    };
    let guest = guest.map_err(setup("start the guest"))?;
    drop(plan);

    let channel = |port: &Port| Ok(Channel::new(port.ring.map()?, Side::Host, guest_bell.clone()));
    let control = channel(&devices.control).map_err(setup("map the control ring"))?;
    let console = channel(&devices.console).map_err(setup("map the console ring"))?;
    let charges = Charges {
        guest,
        voice: Voice::Rings {
            control,
            console,
            bell: supervisor_bell,
            guest: guest_bell,
            reach,
            unsent: VecDeque::new(),
        },
        carriers: [carrier, reader, exporter].into_iter().flatten().collect(),
        taps: opened.tap.into_iter().collect(),
        cards: opened.cards,
        serves,
    };
    drop((image, devices, carrier_bell));
    let mut supervisor = Supervisor::new(charges, signals)?;
    match &options.network {
        Network::Tap(name, station) if station.asks_dhcp() => observer(Event::AwaitingDhcp(name)),
        // An image that forwards frames has no port, and wants no address.
        Network::Vfio(_, station) if station.asks_dhcp() && serves => {
            observer(Event::AwaitingDhcp("the card"))
        }
        Network::Switch(_, station) if station.addresses.contains(&Address::Dhcp) => {
            observer(Event::AwaitingDhcp("the switch"))
        }
        _ => {}
    }
    supervisor.run(options.grace, &mut observer).map(|ended| match ended {
        Ended::Exited(status) => status,
        Ended::Stopped(_) => 0,
    })
}
