//! Checks the flags, and turns them into the tender's options.

mod native;
mod solo5;

use std::{
    fs::File,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use pinnace_image::Description;
use pinnace_tender::{
    Address, Addressing, Event, Guest, Mac, Network, PublishedPort, RunOptions, Source,
    SwitchOptions, Watcher,
};

use crate::{
    AnyImage, Error,
    certificates::CertificateSource,
    environment,
    events::show,
    flags::{HttpsFlags, Net, Run, SwitchFlags, check_addresses},
    open_image, read_image,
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

/// A folder that the image has been packed from. Its settings are the user's own, so the guest gets the
/// certificates and the upstreams that they name. An image file gets only what the flags name.
pub struct Folder<'a> {
    /// Packs the folder anew.
    pub pack: &'a dyn Fn() -> Result<File, String>,
    /// For `--watch`, what reports changes in the folder.
    pub watcher: Option<Box<dyn Watcher>>,
}

impl<'a> Launch<'a> {
    /// Makes every check that does not depend on the image.
    pub fn new(arguments: &'a Run) -> Result<Self, Error> {
        pinnace_sandbox::Signals::defer_hangup();
        let HttpsFlags { cert, key, .. } = &arguments.https;
        if !key.is_empty() && key.len() != cert.len() {
            return Err(Error::Usage("give --key once for each --cert, or not at all".into()));
        } else if arguments.dns.len() > crate::name_servers::MAX_SERVERS {
            return Err(Error::Usage("give --dns at most three times".into()));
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

    /// Runs the image, and those that replace it, to their end. Returns the exit status.
    pub fn run(self, image: AnyImage, folder: Option<Folder<'_>>) -> Result<u8, Error> {
        pinnace_output::start();
        let (pack, watcher) = folder.map(|it| (it.pack, it.watcher)).unzip();
        let (arguments, source) = (self.arguments, FlagSource { launch: self, pack });
        let options = RunOptions {
            replicas: arguments.switch_flags.replicas.unwrap_or(1),
            restarts: arguments.restart,
            grace: Duration::from_secs(arguments.grace.into()),
            metrics: arguments.metrics,
            // During a change-over, two commands of one group run with the same flags.
            shares_metrics: arguments.switch_flags.group.is_some(),
            path: arguments.source.clone(),
        };
        let guest = source.apply_flags(image, source.launch.environment.clone())?;
        native::print_certificate_notes(arguments, &guest);
        native::warn_of_unpublished_https(&guest);
        Ok(pinnace_tender::run(guest, &options, &source, watcher.flatten())?)
    }
}

/// Gives the tender each image with the flags applied to it.
struct FlagSource<'a> {
    launch: Launch<'a>,
    pack: Option<&'a dyn Fn() -> Result<File, String>>,
}

impl FlagSource<'_> {
    fn path(&self) -> &Path {
        self.launch.arguments.source.as_deref().unwrap_or(Path::new(""))
    }

    fn apply_flags(&self, image: AnyImage, environment: Vec<u8>) -> Result<Guest, Error> {
        let Launch { arguments, attached, certificates, .. } = &self.launch;
        let (attached, folder) = (attached.clone(), self.pack.map(|_| self.path()));
        match image {
            AnyImage::Pinnace(image) => {
                native::prepare(arguments, image, attached, environment, certificates, folder)
            }
            AnyImage::Solo5(image, file) => solo5::prepare(arguments, image, file, attached),
        }
    }
}

impl Source for FlagSource<'_> {
    fn fetch(&self) -> Result<File, String> {
        if let Some(pack) = self.pack {
            return pack();
        }
        let image = open_image(self.path()).map_err(|error| error.to_string())?;
        // A guest that serves is not given up for one whose files are damaged.
        image.check_files().map_err(|it| Error::Image(self.path().into(), it).to_string())?;
        Ok(image.into_file())
    }

    fn environment(&self) -> Result<Vec<u8>, String> {
        let Run { env_file, env, .. } = self.launch.arguments;
        // A pipe can be read only once.
        if env_file.iter().any(|path| path.metadata().is_ok_and(|it| !it.is_file())) {
            return Ok(self.launch.environment.clone());
        }
        environment::encode(env_file, env).map_err(|error| error.to_string())
    }

    fn prepare(&self, file: File, environment: Vec<u8>) -> Result<Guest, String> {
        let guest = read_image(file, self.path()).and_then(|it| self.apply_flags(it, environment));
        guest.map_err(|error| error.to_string())
    }

    fn show(&self, event: Event<'_>, description: &Description, replica: u8) {
        // Only the first replica prints the events that are the same for all.
        let is_own = matches!(
            event,
            Event::Console(_)
                | Event::ErrorLog(_)
                | Event::Counter(..)
                | Event::ReplacedGuestCut(_)
        );
        if is_own || replica == 0 {
            show(event, description);
        }
    }

    fn report(&self, error: pinnace_tender::Error) -> u8 {
        Error::from(error).report()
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
            let random: [u8; 6] = pinnace_sandbox::random()
                .map_err(|error| pinnace_tender::Error::Setup("join the switch", error))?;
            // A guest shares its ports with the one that replaces it. Process IDs repeat among containers.
            let (shares_ports, id) = (group.is_some() || replicas.is_some(), std::process::id());
            let group = group.clone().or_else(|| {
                let own =
                    || format!("run-{id}-{:02x}{:02x}{:02x}", random[3], random[4], random[5]);
                Some(replicas.map_or_else(own, |_| format!("replicas-{id}")))
            });
            // With the same MAC address, each guest gets the same lease.
            let mac = addressing.mac.or(ip.contains(&Address::Dhcp).then(|| Mac::local(random)));
            let (socket, uplink, rules, grants) = (
                socket.clone(),
                uplink.clone(),
                port.clone(),
                grant.iter().filter_map(|it| it.alias).collect(),
            );
            Some(Network::Switch(
                SwitchOptions {
                    socket,
                    uplink,
                    name: String::new(),
                    rules,
                    group,
                    shares_ports,
                    grants,
                },
                Addressing { mac, ..addressing },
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
