//! Checks the flags, and turns them into the tender's options.

mod native;
mod solo5;

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
};

use pinnace_image::Description;
use pinnace_tender::{
    Address, Addressing, Event, Network, PublishedPort, SwitchOptions, TicketKeyReceiver,
};

use crate::{
    AnyImage, Error,
    certificates::CertificateSource,
    environment,
    events::show,
    flags::{HttpsFlags, Net, Run, SwitchFlags, check_addresses},
};

/// The flags of one run, checked against each other.
pub struct Launch<'a> {
    arguments: &'a Run,
    /// The network from `--net`, or `None` for published ports.
    attached: Option<Network>,
    environment: Vec<u8>,
    /// The certificates that `--cert` and `--key` name.
    pub certificates: Vec<CertificateSource>,
}

/// What decides which of the host's files and sockets a guest gets.
pub enum Trust {
    /// The flags alone do, since an image file may have come from anywhere.
    FlagsAlone,
    /// The image has just been packed from the user's folder, so its settings count too. They name
    /// these certificates, which are used if the flags name none.
    Settings(Vec<CertificateSource>),
}

impl<'a> Launch<'a> {
    /// Makes every check that does not depend on the image.
    pub fn new(arguments: &'a Run) -> Result<Self, Error> {
        let HttpsFlags { cert, key, .. } = &arguments.https;
        if !key.is_empty() && key.len() != cert.len() {
            return Err(Error::Usage("give --key once for each --cert, or not at all".into()));
        }
        let source = |(index, chain): (usize, &PathBuf)| CertificateSource {
            chain: chain.clone(),
            key: key.get(index).cloned(),
        };
        Ok(Self {
            arguments,
            attached: network(arguments)?,
            environment: environment::encode(&arguments.env_file, &arguments.env)?,
            certificates: cert.iter().enumerate().map(source).collect(),
        })
    }

    /// Runs the image to its end, and returns its exit status.
    pub fn run(self, image: AnyImage, trust: Trust) -> Result<u8, Error> {
        pinnace_output::start();
        let is_trusted = matches!(trust, Trust::Settings(_));
        let certificates = match trust {
            Trust::Settings(named) if self.certificates.is_empty() => named,
            _ => self.certificates,
        };
        match image {
            AnyImage::Pinnace(image) => native::run(
                self.arguments,
                *image,
                self.attached,
                self.environment,
                certificates,
                is_trusted,
            ),
            AnyImage::Solo5(image) => solo5::run(self.arguments, image, self.attached),
        }
    }
}

/// The network that `--net` asks for, or `None` for published ports.
fn network(arguments: &Run) -> Result<Option<Network>, Error> {
    let Run { ip, gateway, grant, .. } = arguments;
    check_addresses(ip, gateway)?;
    let addressing = addressing(arguments);
    let SwitchFlags { port, group, replicas, uplink } = &arguments.switch_flags;
    if !matches!(arguments.net[..], [Net::Switch(_)])
        && arguments.switch_flags != SwitchFlags::default()
    {
        return Err(Error::Usage(
            "--port, --group, --replicas and --uplink are for --net switch".into(),
        ));
    } else if !matches!(arguments.net[..], [Net::Switch(_)])
        && grant.iter().any(|it| it.stream.is_none())
    {
        return Err(Error::Usage("only a switch grants UDP ports; add --net switch".into()));
    } else if replicas.is_some_and(|count| count > 1) && ip.contains(&Address::Dhcp) {
        return Err(Error::Usage(
            "replicas share their addresses, so they cannot each use --ip dhcp".into(),
        ));
    }
    let max_first_port = u16::MAX - u16::from(replicas.unwrap_or(1).saturating_sub(1));
    if arguments.metrics.is_some_and(|address| address.port() > max_first_port) {
        return Err(Error::Usage(format!(
            "each replica takes the next port for its metrics; give --metrics one of at most {max_first_port}"
        )));
    }
    Ok(match &arguments.net[..] {
        [Net::Switch(socket)] => {
            let group = group
                .clone()
                .or_else(|| replicas.map(|_| format!("replicas-{}", std::process::id())));
            let (socket, uplink, rules, grants) = (
                socket.clone(),
                uplink.clone(),
                port.clone(),
                grant.iter().filter_map(|it| it.alias).collect(),
            );
            Some(Network::Switch(
                SwitchOptions { socket, uplink, name: String::new(), rules, group, grants },
                addressing,
            ))
        }
        [] => None,
        [Net::Tap(name)] => Some(Network::Tap(name.clone(), addressing)),
        [Net::Vfio(nic)] => Some(Network::Vfio(vec![*nic], addressing)),
        [Net::Vfio(one), Net::Vfio(other)] if one != other => {
            Some(Network::Vfio(vec![*one, *other], addressing))
        }
        _ => return Err(Error::Usage("give --net once, or twice with two different NICs".into())),
    })
}

/// Checks the grants for a `guest` that has no connector, and so reaches the host only by a switch's alias.
fn require_alias(Run { grant, net, .. }: &Run, guest: &str) -> Result<(), Error> {
    if grant.iter().all(|it| it.alias.is_some() && matches!(net[..], [Net::Switch(_)])) {
        return Ok(());
    }
    Err(Error::Usage(format!(
        "{guest} can be granted only ports of the loopback, and only with --net switch"
    )))
}

fn addressing(Run { ip, gateway, mac, .. }: &Run) -> Addressing {
    Addressing { addresses: ip.clone(), gateways: gateway.clone(), mac: *mac }
}

fn has_addressing(Run { ip, gateway, mac, .. }: &Run) -> bool {
    !ip.is_empty() || !gateway.is_empty() || mac.is_some()
}

/// Calls `run` with a replica's number, its source of ticket keys and an observer of events: once in
/// this process, or with `--replicas` once in each replica's process.
fn run_each_replica(
    arguments: &Run,
    description: &Description,
    run: impl FnOnce(
        u8,
        Option<TicketKeyReceiver>,
        &mut dyn FnMut(Event<'_>),
    ) -> Result<u8, pinnace_tender::Error>,
) -> Result<u8, Error> {
    let Some(count @ 2..) = arguments.switch_flags.replicas else {
        return Ok(run(0, None, &mut |event| show(event, description))?);
    };
    // Each forked replica takes its own copy of this.
    let mut run = Some(run);
    Ok(pinnace_tender::run_replicas(count, |number, ticket_keys| {
        // Only the first replica prints the events that are the same for all.
        let mut observer = |event: Event<'_>| match event {
            Event::Console(_)
            | Event::ErrorLog(_)
            | Event::Counter(..)
            | Event::ServingMetrics(_) => show(event, description),
            _ if number == 0 => show(event, description),
            _ => {}
        };
        run.take().map_or(1, |run| {
            run(number, Some(ticket_keys), &mut observer)
                .unwrap_or_else(|error| Error::from(error).report())
        })
    })?)
}

/// Checks the `--publish` flags against the image's ports, or supplies the defaults if there are
/// none.
fn published(
    asked: &[PublishedPort],
    Description { ports, metrics_port, .. }: &Description,
) -> Result<Vec<PublishedPort>, Error> {
    let repeats = |(index, it): &(usize, &PublishedPort)| {
        it.host.port() != 0 && asked[..*index].iter().any(|earlier| earlier.host == it.host)
    };
    if let Some((_, twice)) = asked.iter().enumerate().find(repeats) {
        return Err(Error::Usage(format!(
            "--publish names {} twice; give each host port once",
            twice.host
        )));
    }
    let first = ports.first().map(|port| port.number);
    let unserved = asked.iter().find(|publish| {
        ports.iter().all(|port| port.number != publish.guest)
            && *metrics_port != Some(publish.guest)
    });
    match (unserved, first) {
        (Some(unserved), Some(port)) => {
            Err(Error::NotListening { asked: unserved.guest, port, host: unserved.host.port() })
        }
        _ if asked.is_empty() => {
            let secure =
                ports.iter().find(|port| port.scheme == "https").map(|port| (8443, port.number));
            let pairs = [(8080, first.unwrap_or(80))].into_iter().chain(secure);
            Ok(pairs
                .map(|(port, guest)| PublishedPort {
                    host: SocketAddr::from((Ipv4Addr::LOCALHOST, port)),
                    guest,
                })
                .collect())
        }
        _ => Ok(asked.into()),
    }
}
