//! `pinnace run`.

use std::{
    fmt::Display,
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    time::Duration,
};

use pinnace_attach::{Protocol, Rule};
use pinnace_build::{Effort, mirage};
use pinnace_image::{
    Image, Port,
    solo5::{self as solo5_image, Target},
};
use pinnace_tender::{
    Address, Ended, Event, Network, Options, Publish, Station, SwitchOptions, printable, solo5,
};

use crate::{
    Error, Opened,
    arguments::{BehindSwitch, Mode, Net, Run, check_addresses},
    open_image,
    project::Project,
    say,
};

const DEFAULT_MEMORY_MIB: u32 = 256;
const DEFAULT_HOST: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 8080);

pub fn run(arguments: &Run) -> Result<u8, Error> {
    let Run { ip, gateway, mac, .. } = arguments;
    check_addresses(ip, gateway)?;
    let station = Station { addresses: ip.clone(), gateways: gateway.clone(), mac: *mac };
    let BehindSwitch { port, grant, group, replicas, uplink } = &arguments.behind_switch;
    if !matches!(arguments.net[..], [Net::Switch(_)])
        && arguments.behind_switch != BehindSwitch::default()
    {
        return Err(Error::Usage(
            "--port, --grant, --group, --replicas and --uplink are for --net switch".into(),
        ));
    } else if grant.iter().any(|it| !it.protocol.has_ports() || it.remote.is_some()) {
        return Err(Error::Usage("write --grant as tcp:PORT or udp:PORT".into()));
    } else if replicas.is_some_and(|count| count > 1) && ip.contains(&Address::Dhcp) {
        return Err(Error::Usage(
            "replicas share their addresses, so they cannot each use --ip dhcp".into(),
        ));
    }
    let attached = match &arguments.net[..] {
        [Net::Switch(socket)] => {
            let group = group
                .clone()
                .or_else(|| replicas.map(|_| format!("replicas-{}", std::process::id())));
            let (socket, uplink, rules, grants) =
                (socket.clone(), uplink.clone(), port.clone(), grant.clone());
            Some(Network::Switch(
                SwitchOptions { socket, uplink, name: String::new(), rules, group, grants },
                station,
            ))
        }
        [] => None,
        [Net::Tap(name)] => Some(Network::Tap(name.clone(), station)),
        [Net::Vfio(card)] => Some(Network::Vfio(vec![*card], station)),
        [Net::Vfio(one), Net::Vfio(other)] if one != other => {
            Some(Network::Vfio(vec![*one, *other], station))
        }
        _ => return Err(Error::Usage("give --net once, or twice with two different cards".into())),
    };
    let image = match &arguments.source {
        None => pack(&Project::welcome())?,
        Some(folder) if mirage::is_project(folder) => return Err(Error::Unbuilt(folder.clone())),
        Some(folder) if folder.is_dir() => pack(&Project::load(folder, None, None)?)?,
        Some(file) => match open_image(file)? {
            Opened::Pinnace(image) => *image,
            Opened::Solo5(image) => return run_solo5(arguments, file, image, attached),
        },
    };
    run_ours(arguments, image, attached)
}

fn run_ours(arguments: &Run, image: Image, mut attached: Option<Network>) -> Result<u8, Error> {
    let port = &arguments.behind_switch.port;
    if !arguments.device.is_empty() {
        return Err(Error::Usage(
            "--net:NAME= and its like are for a Solo5 image; use --net tap:IFACE".into(),
        ));
    } else if let Some(word) = arguments.arguments.first() {
        return Err(Error::Usage(format!(
            "{word:?} is one word too many; only a Solo5 image takes arguments"
        )));
    } else if attached.is_none() && has_station(arguments) {
        return Err(Error::Usage("--ip, --gateway and --mac need --net".into()));
    }
    let ports = image.manifest.description.ports.clone();
    if let Some(Network::Switch(switch, _)) = &mut attached {
        switch.name.clone_from(&image.manifest.description.name);
        // A flag for one of the manifest's ports narrows it.
        let listed = ports.iter().map(|it| Rule::new(Protocol::TCP, it.number));
        switch.rules.extend(listed.filter(|rule| {
            port.iter().all(|it| (it.protocol, it.port) != (rule.protocol, rule.port))
        }));
    }
    let options = Options {
        mode: match arguments.mode {
            None | Some(Mode::Process) => pinnace_tender::Mode::Process,
            Some(Mode::Kvm) => pinnace_tender::Mode::Kvm,
        },
        memory_mib: arguments
            .mem
            .or(image.manifest.description.memory_mib)
            .unwrap_or(DEFAULT_MEMORY_MIB),
        network: match attached {
            Some(network) => network,
            None => Network::Published(published(&arguments.publish, &ports)?),
        },
        grace: Duration::from_secs(arguments.grace.into()),
    };
    replicate(arguments, &ports, |observer| pinnace_tender::run(image, &options, observer))
}

fn has_station(Run { ip, gateway, mac, .. }: &Run) -> bool {
    !ip.is_empty() || !gateway.is_empty() || mac.is_some()
}

fn run_solo5(
    arguments: &Run,
    path: &Path,
    image: solo5_image::Image,
    mut attached: Option<Network>,
) -> Result<u8, Error> {
    let Run { ip, gateway, mac, publish, device, behind_switch, .. } = arguments;
    let usage = |why: &str| Err(Error::Usage(why.into()));
    if arguments.mode.is_some_and(|mode| (mode == Mode::Kvm) != (image.target == Target::Hvt)) {
        return Err(Error::OtherTender(path.into(), image.target));
    } else if behind_switch.replicas > Some(1) && !device.is_empty() {
        return usage(
            "replicas cannot share a device; leave out --replicas, or --net:NAME= and its like",
        );
    }
    match &mut attached {
        Some(Network::Switch(switch, _)) => {
            switch.name = path.file_stem().unwrap_or_default().to_string_lossy().into();
            if switch.rules.is_empty() {
                say!(
                    stderr,
                    "warning: no port leads to this guest; name each with --port tcp:PORT"
                );
            }
        }
        None if !publish.is_empty() => {
            attached = Some(Network::Published(published(publish, &[])?))
        }
        None if has_station(arguments) => {
            return usage("--ip, --gateway and --mac need --net or --publish");
        }
        Some(Network::Tap(..)) if !ip.is_empty() || !gateway.is_empty() => {
            return usage(
                "a Solo5 guest takes its address from its own arguments, as in `-- --ipv4=10.0.0.2/24`; leave out --ip and --gateway",
            );
        }
        _ => {}
    }
    let options = solo5::Options {
        memory_mib: arguments.mem.unwrap_or(crate::solo5::DEFAULT_MEMORY_MIB),
        arguments: arguments.arguments.clone(),
        devices: device.clone(),
        network: attached,
        station: Station { addresses: ip.clone(), gateways: gateway.clone(), mac: *mac },
        raw_console: false,
        grace: Duration::from_secs(arguments.grace.into()),
    };
    replicate(arguments, &[], |observer| {
        solo5::run(image, &options, observer)
            .map(|it| if let Ended::Exited(status) = it { status } else { 0 })
    })
}

/// Calls `run` once, or once in each replica's process.
fn replicate(
    arguments: &Run,
    ports: &[Port],
    run: impl FnOnce(&mut dyn FnMut(Event<'_>)) -> Result<u8, pinnace_tender::Error>,
) -> Result<u8, Error> {
    let Some(count @ 2..) = arguments.behind_switch.replicas else {
        return Ok(run(&mut |event| show(event, ports))?);
    };
    // Each replica has a copy of its own.
    let mut run = Some(run);
    Ok(pinnace_tender::run_replicas(count.into(), |number| {
        // What all of them would say alike is said by the first.
        let mut observer = |event: Event<'_>| match event {
            Event::Console(_) | Event::Counter(..) => show(event, ports),
            _ if number == 0 => show(event, ports),
            _ => {}
        };
        run.take()
            .map_or(1, |run| run(&mut observer).unwrap_or_else(|error| Error::from(error).report()))
    })?)
}

fn pack(project: &Project) -> Result<Image, Error> {
    let file = project.build(Effort::Quick, |build| build.to_temporary())?;
    Image::open(file).map_err(|error| Error::Image("the packed site".into(), error))
}

fn published(asked: &[Publish], ports: &[Port]) -> Result<Vec<Publish>, Error> {
    let repeats = |(index, it): &(usize, &Publish)| {
        it.host.port() != 0 && asked[..*index].iter().any(|earlier| earlier.host == it.host)
    };
    if let Some((_, twice)) = asked.iter().enumerate().find(repeats) {
        return Err(Error::Usage(format!(
            "--publish names {} twice; give each host port once",
            twice.host
        )));
    }
    let first = ports.first().map(|port| port.number);
    let stray = asked.iter().find(|publish| ports.iter().all(|port| port.number != publish.guest));
    match (stray, first) {
        (Some(stray), Some(port)) => {
            Err(Error::NotListening { asked: stray.guest, port, host: stray.host.port() })
        }
        _ if asked.is_empty() => {
            Ok(vec![Publish { host: DEFAULT_HOST, guest: first.unwrap_or(80) }])
        }
        _ => Ok(asked.into()),
    }
}

/// What the guest says and where it serves go to standard output, the rest to standard error.
pub fn show(event: Event<'_>, ports: &[Port]) {
    match event {
        Event::Console(line) => say!(stdout, "{line}"),
        Event::Serving(port, address) => {
            let scheme = ports.iter().find(|it| it.number == port).map_or("tcp", |it| &it.scheme);
            say!(stdout, "Serving on {}://{address}", printable(scheme.as_bytes()));
        }
        Event::Leading(port, address) => {
            say!(stdout, "Leading tcp://{address} to the guest's port {port}")
        }
        Event::Offers(device, address) => {
            let how = if address.addr().is_ipv4() { ", by DHCP or from its arguments" } else { "" };
            say!(stderr, "The guest must take {address} on {device}{how}")
        }
        Event::Expects(device, [], _) => {
            say!(stderr, "The guest must ask for an address by DHCP on {device}")
        }
        Event::Expects(device, addresses, []) => {
            say!(stderr, "The guest must take {} on {device}", list(addresses))
        }
        Event::Expects(device, addresses, routers) => {
            say!(
                stderr,
                "The guest must take {} on {device}, and route through {}",
                list(addresses),
                list(routers)
            )
        }
        Event::Counter(name, value) => say!(stdout, "counter {name} {value}"),
        Event::AwaitingDhcp(name) => {
            say!(stderr, "Asking for an address by DHCP on {name}; for a fixed one, use --ip")
        }
        Event::NoHugePages(count) => say!(
            stderr,
            "warning: there are too few huge pages, so the card's memory is in 4 KiB pages, which is slower; add {count} to the sysctl vm.nr_hugepages"
        ),
        Event::AddressLost(address) => {
            say!(stderr, "warning: the guest no longer has the address {address}")
        }
        Event::LinkDown(name) => say!(
            stderr,
            "warning: {name} is down, so nothing is served; bring it up with `sudo ip link set {name} up`"
        ),
        Event::LinkUp(name) => say!(stderr, "{name} is up"),
        Event::SwitchLost => {
            say!(stderr, "warning: the switch has gone, so nothing is served until it is back")
        }
        Event::SwitchRefused(why) => say!(stderr, "warning: {why}"),
        Event::SwitchBack => say!(stderr, "The switch is back"),
        Event::Unclaimed(port) => say!(
            stderr,
            "warning: the guest listens on port {port}, which is not led to it; add --port tcp:{port}"
        ),
        Event::Draining => say!(stderr, "Finishing open connections; signal again to cut them"),
    }
}

fn list(items: &[impl Display]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(" or ")
}
