//! Runs one of Pinnace's own images, as opposed to a Solo5 image.

mod layout;
mod monitor;

use std::{collections::VecDeque, os::fd::AsFd};

use pinnace_abi::connector::Grant;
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
    helper::HelperSocket,
    key_reader::{self, Secrets},
    kvm, metrics,
    network::{self, KeptNetwork},
    network_helper,
    options::{Address, Mode, Network, Options},
    parent::Parent,
    policy, process,
    readiness::Readiness,
    resolver,
    rings::{CONNECTOR_RING, CONSOLE_RING, CONTROL_RING, GuestRings, NETWORK_RING, RingDevice},
    site::Site,
    state,
    supervisor::{Children, Supervisor},
};

/// What a supervisor gets from the manager.
pub struct Inherited<'a> {
    pub parent: Parent,
    pub network: KeptNetwork<'a>,
    /// The socket on which to join the metrics exporter.
    pub exporter: Option<HelperSocket>,
    /// Whether the guest gets no client until it is ready.
    pub is_standby: bool,
}

/// Makes this process the supervisor of a guest, and confines it for good.
pub fn supervise(
    image: Image,
    options: &Options,
    secrets: Option<&mut dyn Secrets>,
    Inherited { parent, network, exporter, is_standby }: Inherited<'_>,
    mut observer: impl FnMut(Event<'_>),
) -> Result<Ended, Error> {
    let setup = |step| move |error| Error::Setup(step, error);
    let heap_len = layout::heap_len(&image, options.memory_mib)?;
    let ports = Vec::from_iter(image.manifest.description.ports.iter().map(|it| it.number));
    let serves = !ports.is_empty();
    let kvm = (options.mode == Mode::Kvm).then(kvm::open).transpose()?;

    let reader = secrets.map(|secrets| key_reader::start(secrets, &mut observer)).transpose()?;
    let exporter =
        exporter.map(metrics::join).transpose().map_err(setup("join the metrics exporter"))?;

    let state = options.state.as_deref().map(state::start).transpose()?;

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
    let mut opened = network::open(&options.network, network, is_standby, rings.network.as_ref())?;
    if reader.is_some() {
        opened.arguments += " secrets=yes";
    }
    if state.is_some() {
        opened.arguments += " state=yes";
    }
    opened.arguments.extend(options.name_servers.arguments());
    let claimed = opened.switch.as_ref().map(SwitchAttachment::tcp_ports);
    let endpoints = Endpoints::new(std::mem::take(&mut opened.published), claimed);
    if let Some(nics) = &opened.nics {
        nics.interrupt_on(guest_bell.as_fd())?;
        nics.missing_huge_pages().inspect(|&count| observer(Event::NoHugePages(count)));
    }

    let helper = rings.network.as_ref().map(|device| {
        network_helper::start(&mut opened, is_standby, &site, device, &guest_bell, &rings.wait)
    });
    let helper = helper.transpose().map_err(setup("start the network"))?;
    let has_names = options.grants.iter().any(|it| matches!(Grant::parse(it), Ok(Grant::Name(..))));
    let resolver = has_names.then(|| resolver::start(&options.grants, &options.name_servers));
    let (resolver, questions) = resolver.transpose().map_err(setup("start the resolver"))?.unzip();
    let connector = rings
        .connector
        .as_ref()
        .map(|it| connector::start(&options.grants, questions, it, &guest_bell));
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
        helpers: [helper, connector, resolver, reader, state, exporter]
            .into_iter()
            .flatten()
            .collect(),
        taps: opened.tap.into_iter().collect(),
        nics: opened.nics,
        site_guard: site.guard,
    };
    drop((image, site.file, rings, network_bell));
    let readiness = Readiness::new(is_standby, ports, opened.addresses);
    let mut supervisor = Supervisor::new(children, parent, readiness, options.grace)?;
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
    supervisor.run(&mut observer)
}
