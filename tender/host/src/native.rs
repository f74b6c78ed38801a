//! Runs one of Pinnace's own images, as opposed to a Solo5 image.

mod layout;
mod monitor;

use std::{collections::VecDeque, os::fd::AsFd};

use pinnace_image::Image;
use pinnace_linux::{Bell, SharedRing, Waiter};
use pinnace_ring::{Channel, Side};

use crate::{
    agent::SwitchAttachment,
    connector,
    console::{GuestConsole, Pace},
    endpoints::Endpoints,
    error::Error,
    event::{Ended, Event},
    key_reader::{self, Secrets},
    kvm, metrics, network, network_helper,
    options::{Address, Mode, Network, Options},
    policy, process,
    rings::{CONNECTOR_RING, CONSOLE_RING, CONTROL_RING, GuestRings, NETWORK_RING, RingDevice},
    site::Site,
    supervisor::{Children, Supervisor},
    ticket_keys::TicketKeyReceiver,
};

/// Runs `image` until it ends, and returns its exit status.
///
/// This forks, takes over the signals and confines the caller for good. Call it from a
/// program with one thread, which may only print and exit afterwards.
pub fn run(
    image: Image,
    options: &Options,
    secrets: Option<&mut dyn Secrets>,
    ticket_keys: Option<TicketKeyReceiver>,
    mut observer: impl FnMut(Event<'_>),
) -> Result<u8, Error> {
    let setup = |step| move |error| Error::Setup(step, error);
    let heap_len = layout::heap_len(&image, options.memory_mib)?;
    let serves = !image.manifest.description.ports.is_empty();
    let signals = pinnace_sandbox::Signals::take().map_err(setup("take over the signals"))?;
    let kvm = (options.mode == Mode::Kvm).then(kvm::open).transpose()?;

    let reader = secrets.map(|secrets| key_reader::start(secrets, &mut observer)).transpose()?;
    let exporter =
        options.metrics.map(|address| metrics::start(address, &mut observer)).transpose()?;

    let site = Site::open(&image, &mut observer).map_err(setup("load the site"))?;

    let ring = |name, capacity, bell: &Bell, io_port| {
        SharedRing::new(name, capacity).map(|ring| RingDevice { ring, bell: bell.clone(), io_port })
    };
    let bell = || Bell::new().map_err(setup("make a doorbell"));
    let (guest_bell, supervisor_bell, network_bell) = (bell()?, bell()?, bell()?);
    let rings = (|| {
        let wait = Waiter::new()?;
        wait.watch(&guest_bell, 0)?;
        Ok(GuestRings {
            control: ring("pinnace-control", CONTROL_RING, &supervisor_bell, 0x520)?,
            console: ring("pinnace-console", CONSOLE_RING, &supervisor_bell, 0x528)?,
            network: (!matches!(options.network, Network::Vfio(..)))
                .then(|| ring("pinnace-network", NETWORK_RING, &network_bell, 0x530))
                .transpose()?,
            connector: (!options.grants.is_empty())
                .then(|| ring("pinnace-connector", CONNECTOR_RING, &Bell::new()?, 0x538))
                .transpose()?,
            wait,
        })
    })()
    .map_err(setup("make the guest's rings"))?;
    let mut opened = network::open(&options.network, rings.network.as_ref())?;
    if reader.is_some() {
        opened.arguments += " secrets=yes";
    }
    let claimed = opened.switch.as_ref().map(SwitchAttachment::tcp_ports);
    let endpoints = Endpoints::new(std::mem::take(&mut opened.published), claimed);
    if let Some(nics) = &opened.nics {
        nics.interrupt_on(guest_bell.as_fd())?;
        nics.missing_huge_pages().inspect(|&count| observer(Event::NoHugePages(count)));
    }

    let helper = rings
        .network
        .as_ref()
        .map(|device| network_helper::start(&mut opened, &site, device, &guest_bell, &rings.wait));
    let helper = helper.transpose().map_err(setup("start the network"))?;
    let connector =
        rings.connector.as_ref().map(|it| connector::start(&options.grants, it, &guest_bell));
    let connector = connector.transpose().map_err(setup("start the connector"))?;
    pinnace_sandbox::privileges::drop_all().map_err(setup("give up privileges"))?;
    let plan = layout::plan(&image, &site, options, heap_len, &rings, &opened)
        .map_err(setup("lay out the guest"))?;
    let guest = match kvm {
        Some(kvm) => monitor::start(&kvm, &plan, &rings),
        None => {
            let bells: Vec<_> = rings.iter().map(|device| device.bell.as_fd()).collect();
            let kept = [&bells[..], &[rings.wait.as_fd()]].concat();
            process::start(&plan, &kept, None, policy::guest(rings.wait.as_fd(), &bells))
        }
    };
    let guest = guest.map_err(setup("start the guest"))?;
    drop(plan);

    let channel =
        |device: &RingDevice| Ok(Channel::new(device.ring.map()?, Side::Host, guest_bell.clone()));
    let control = channel(&rings.control).map_err(setup("map the control ring"))?;
    let console = channel(&rings.console).map_err(setup("map the console ring"))?;
    let children = Children {
        guest,
        console: GuestConsole::Rings {
            control,
            console,
            bell: supervisor_bell,
            guest_bell,
            endpoints,
            unsent: VecDeque::new(),
            reported_losses: (image.program.abi() >= 2).then_some(0),
            pace: Pace::Idle,
            error_line: Vec::new(),
        },
        helpers: [helper, connector, reader, exporter].into_iter().flatten().collect(),
        taps: opened.tap.into_iter().collect(),
        nics: opened.nics,
        site_guard: site.guard,
        ticket_keys,
        serves,
    };
    drop((image, site.file, rings, network_bell));
    let mut supervisor = Supervisor::new(children, signals)?;
    match &options.network {
        Network::Tap(name, addressing) if addressing.asks_dhcp() => {
            observer(Event::AwaitingDhcp(name))
        }
        // An image that forwards frames has no port, and wants no address.
        Network::Vfio(_, addressing) if addressing.asks_dhcp() && serves => {
            observer(Event::AwaitingDhcp("the NIC"))
        }
        Network::Switch(_, addressing) if addressing.addresses.contains(&Address::Dhcp) => {
            observer(Event::AwaitingDhcp("the switch"))
        }
        _ => {}
    }
    supervisor.run(options.grace, &mut observer).map(|ended| match ended {
        Ended::Exited(status) => status,
        Ended::Stopped(_) => 0,
    })
}
