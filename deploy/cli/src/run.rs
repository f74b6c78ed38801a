//! `pinnace run`.

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use pinnace_attach::{Protocol, Rule};
use pinnace_build::Effort;
use pinnace_image::{Image, Port};
use pinnace_tender::{
    Address, Event, Network, Options, Publish, Station, SwitchOptions, printable,
};

use crate::{
    Error,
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
    let mut attached = match &arguments.net[..] {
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
        Some(folder) if folder.is_dir() => pack(&Project::load(folder, None, None)?)?,
        Some(file) => open_image(file)?,
    };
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
            Mode::Process => pinnace_tender::Mode::Process,
            Mode::Kvm => pinnace_tender::Mode::Kvm,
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
    let Some(count @ 2..) = *replicas else {
        return Ok(pinnace_tender::run(image, &options, |event| show(event, &ports))?);
    };
    // Each replica has a copy of its own.
    let mut image = Some(image);
    Ok(pinnace_tender::run_replicas(count.into(), |number| {
        // What all of them would say alike is said by the first.
        let observer = |event: Event<'_>| match event {
            Event::Console(_) | Event::Counter(..) => show(event, &ports),
            _ if number == 0 => show(event, &ports),
            _ => {}
        };
        image.take().map_or(1, |image| {
            pinnace_tender::run(image, &options, observer)
                .unwrap_or_else(|error| Error::from(error).report())
        })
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
fn show(event: Event<'_>, ports: &[Port]) {
    match event {
        Event::Console(line) => say!(stdout, "{line}"),
        Event::Serving(port, address) => {
            let scheme = ports.iter().find(|it| it.number == port).map_or("tcp", |it| &it.scheme);
            say!(stdout, "Serving on {}://{address}", printable(scheme.as_bytes()));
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
