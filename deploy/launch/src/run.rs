//! From flags and an image to a call of the tender.

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use pinnace_attach::{Protocol, Rule};
use pinnace_image::{
    Description, Image,
    solo5::{self as solo5_image, Target},
};
use pinnace_tender::{
    Address, Ended, Event, Network, Options, Publish, Station, SwitchOptions, solo5,
};

use crate::{
    Error, Opened,
    certificates::{Certificates, Source},
    events::show,
    flags::{BehindSwitch, Https, Mode, Net, Run, check_addresses},
    say,
};

const DEFAULT_MEMORY_MIB: u32 = 256;

/// Flags that agree with each other.
pub struct Launch<'a> {
    arguments: &'a Run,
    attached: Option<Network>,
    /// The certificates that they name.
    pub certificates: Vec<Source>,
}

impl<'a> Launch<'a> {
    /// Checks all that does not depend on the image.
    pub fn new(arguments: &'a Run) -> Result<Self, Error> {
        let Https { cert, key, .. } = &arguments.https;
        if !key.is_empty() && key.len() != cert.len() {
            return Err(Error::Usage("give --key once for each --cert, or not at all".into()));
        }
        let source = |(place, chain): (usize, &std::path::PathBuf)| Source {
            chain: chain.clone(),
            key: key.get(place).cloned(),
        };
        Ok(Self {
            arguments,
            attached: network(arguments)?,
            certificates: cert.iter().enumerate().map(source).collect(),
        })
    }

    /// Runs the image to its end, and returns its status. `certificates` are for want of any in the flags.
    pub fn run(self, image: Opened, certificates: Vec<Source>) -> Result<u8, Error> {
        let certificates =
            if self.certificates.is_empty() { certificates } else { self.certificates };
        match image {
            Opened::Pinnace(image) => run_ours(self.arguments, *image, self.attached, certificates),
            Opened::Solo5(image) => run_solo5(self.arguments, image, self.attached),
        }
    }
}

/// `None` for published ports.
fn network(arguments: &Run) -> Result<Option<Network>, Error> {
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
    Ok(match &arguments.net[..] {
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
    })
}

fn run_ours(
    arguments: &Run,
    image: Image,
    mut attached: Option<Network>,
    certificates: Vec<Source>,
) -> Result<u8, Error> {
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
    let description = image.manifest.description.clone();
    let mut certificates = secrets(arguments, &description, certificates)?;
    warn_of_upstreams(&description, attached.as_ref());
    if let Some(Network::Switch(switch, _)) = &mut attached {
        switch.name.clone_from(&image.manifest.description.name);
        // A flag for one of the manifest's ports narrows it.
        let listed = description.ports.iter().map(|it| Rule::new(Protocol::TCP, it.number));
        switch.rules.extend(listed.filter(|rule| {
            port.iter().all(|it| (it.protocol, it.port) != (rule.protocol, rule.port))
        }));
    }
    let mut options = Options {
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
            None => Network::Published(published(&arguments.publish, &description)?),
        },
        grace: Duration::from_secs(arguments.grace.into()),
        metrics: arguments.metrics,
    };
    replicate(arguments, &description, |number, observer| {
        let fixed = options.metrics.iter_mut().filter(|address| address.port() != 0);
        fixed.for_each(|address| address.set_port(address.port().saturating_add(number.into())));
        pinnace_tender::run(image, &options, certificates.as_mut().map(|it| it as _), observer)
    })
}

/// An image's own word on where its keys are is only a hint. If it were followed, an image
/// could help itself to any key on the host.
fn secrets(
    arguments: &Run,
    description: &Description,
    sources: Vec<Source>,
) -> Result<Option<Certificates>, Error> {
    let is_secure = description.ports.iter().any(|port| port.scheme == "https");
    if !is_secure && arguments.https != Https::default() {
        Err(Error::Usage(
            "the image does not serve HTTPS; add [https] to its pinnace.toml, or leave out --cert"
                .into(),
        ))
    } else if is_secure && sources.is_empty() && !description.has_keys {
        let named = description.settings["https"]["certificate"].as_array().into_iter().flatten();
        let flags = named.flat_map(|it| [("cert", &it["chain"]), ("key", &it["key"])]);
        let flags: Vec<_> = flags
            .filter_map(|(flag, path)| Some(format!("--{flag} {:?}", path.as_str()?)))
            .collect();
        Err(Error::NoCertificate(if flags.is_empty() {
            "--cert /etc/letsencrypt/live/NAME".into()
        } else {
            flags.join(" ")
        }))
    } else {
        Ok((!sources.is_empty()).then(|| Certificates::new(sources, arguments.https.await_certs)))
    }
}

fn warn_of_upstreams(description: &Description, network: Option<&Network>) {
    for &port in &description.host_ports {
        let remedy = match network {
            Some(Network::Switch(switch, _))
                if switch.grants.contains(&Rule::new(Protocol::TCP, port)) =>
            {
                continue;
            }
            Some(Network::Switch(..)) => "add",
            _ => "use --net switch and",
        };
        say!(
            stderr,
            "warning: nothing leads to the upstream on the host's port {port}, so its requests will fail; {remedy} --grant tcp:{port}"
        );
    }
}

fn has_station(Run { ip, gateway, mac, .. }: &Run) -> bool {
    !ip.is_empty() || !gateway.is_empty() || mac.is_some()
}

fn run_solo5(
    arguments: &Run,
    image: solo5_image::Image,
    mut attached: Option<Network>,
) -> Result<u8, Error> {
    let Run { ip, gateway, mac, publish, device, behind_switch, .. } = arguments;
    let path = arguments.source.clone().unwrap_or_default();
    let usage = |why: &str| Err(Error::Usage(why.into()));
    if arguments.mode.is_some_and(|mode| (mode == Mode::Kvm) != (image.target == Target::Hvt)) {
        return Err(Error::OtherTender(path, image.target));
    } else if arguments.https != Https::default() || arguments.metrics.is_some() {
        return usage("--cert and --metrics are not for a Solo5 image");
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
            attached = Some(Network::Published(published(publish, &Description::default())?))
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
    replicate(arguments, &Description::default(), |_, observer| {
        solo5::run(image, &options, observer)
            .map(|it| if let Ended::Exited(status) = it { status } else { 0 })
    })
}

/// Calls `run` once, or with its number in each replica's process.
fn replicate(
    arguments: &Run,
    description: &Description,
    run: impl FnOnce(u8, &mut dyn FnMut(Event<'_>)) -> Result<u8, pinnace_tender::Error>,
) -> Result<u8, Error> {
    let Some(count @ 2..) = arguments.behind_switch.replicas else {
        return Ok(run(0, &mut |event| show(event, description))?);
    };
    // Each replica has a copy of its own.
    let mut run = Some(run);
    Ok(pinnace_tender::run_replicas(count, |number| {
        // What all of them would say alike is said by the first.
        let mut observer = |event: Event<'_>| match event {
            Event::Console(_) | Event::Counter(..) | Event::Exporting(_) => {
                show(event, description)
            }
            _ if number == 0 => show(event, description),
            _ => {}
        };
        run.take().map_or(1, |run| {
            run(number, &mut observer).unwrap_or_else(|error| Error::from(error).report())
        })
    })?)
}

fn published(
    asked: &[Publish],
    Description { ports, metrics_port, .. }: &Description,
) -> Result<Vec<Publish>, Error> {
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
    let stray = asked.iter().find(|publish| {
        ports.iter().all(|port| port.number != publish.guest)
            && *metrics_port != Some(publish.guest)
    });
    match (stray, first) {
        (Some(stray), Some(port)) => {
            Err(Error::NotListening { asked: stray.guest, port, host: stray.host.port() })
        }
        _ if asked.is_empty() => {
            let secure =
                ports.iter().find(|port| port.scheme == "https").map(|port| (8443, port.number));
            let pairs = [(8080, first.unwrap_or(80))].into_iter().chain(secure);
            Ok(pairs
                .map(|(port, guest)| Publish {
                    host: SocketAddr::from((Ipv4Addr::LOCALHOST, port)),
                    guest,
                })
                .collect())
        }
        _ => Ok(asked.into()),
    }
}
