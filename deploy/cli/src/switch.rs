//! `pinnace switch`.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use clap::Args;
use pinnace_attach::{DEFAULT_SOCKET, Rule};
use pinnace_switchd::{AddressPool, Event, Options, Uplink, Vm};
use pinnace_tender::{IpNet, printable};

use crate::{Error, say};

#[derive(Args)]
pub struct SwitchArguments {
    /// The link to the network; may be repeated, each with ,ip=CIDR ,gateway=IP or ,vlan=ID
    #[arg(long, value_name = "auto[:IFACE]|xdp:IFACE|macvtap:IFACE|tap:IFACE|vfio:PCIADDR")]
    uplink: Vec<Uplink>,
    /// The socket at which endpoints attach to the switch
    #[arg(long, value_name = "PATH", default_value = DEFAULT_SOCKET)]
    socket: PathBuf,
    /// A port that the host's kernel may be reached on; may be repeated
    #[arg(long, value_name = "tcp:22[:REMOTE]")]
    allow: Vec<Rule>,
    /// An address to share, if there is one uplink [default: the interface's own]
    #[arg(long, value_name = "CIDR")]
    ip: Vec<IpNet>,
    /// The default router, if there is one uplink
    #[arg(long, value_name = "IP")]
    gateway: Vec<IpAddr>,
    /// The group whose members may attach endpoints, besides root
    #[arg(long, value_name = "NAME|GID", value_parser = parse_group)]
    allow_group: Option<u32>,
    /// Addresses that the members of --allow-group may give their endpoints
    #[arg(long, value_name = "CIDR[,vlan=ID]", value_parser = pinnace_switchd::parse_pool)]
    pool: Vec<AddressPool>,
    /// Addresses for endpoints that only the host and other endpoints can reach
    #[arg(long, value_name = "CIDR")]
    private: Vec<IpNet>,
    /// A virtual machine and its ports, as in tap:vm0,tcp:80 or socket:PATH,tcp:80
    #[arg(long, value_name = "tap:IFACE|socket:PATH,RULE...")]
    vm: Vec<Vm>,
    /// The address at which endpoints reach the ports of the host that they are granted
    #[arg(long, value_name = "IP", default_value = "169.254.77.1")]
    alias: Ipv4Addr,
    /// Do not attach the host's kernel to the switch
    #[arg(long)]
    no_host: bool,
    /// Tell senders that a port is closed, at most 100 times a second
    #[arg(long)]
    reject_closed: bool,
    /// Keep an xdp: uplink blocked if the switch dies, until it is started again or cleaned up
    #[arg(long)]
    fail_closed: bool,
    /// Start even if that cuts off an SSH login, or an interface on top of the uplink
    #[arg(long)]
    force: bool,
    /// Stop, with status 3, unless `pinnace status --confirm` is run within this time
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    confirm_within: Option<u32>,
    /// The number of packet processes for each uplink, which needs a queue for each
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=Options::MAX_WORKERS.into()))]
    workers: u8,
    /// Write every frame to this file
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
    /// Serve the switch's metrics for Prometheus on the host
    #[arg(long, value_name = "[ADDR:]PORT", value_parser = pinnace_launch::local_address)]
    metrics: Option<SocketAddr>,
    /// A dotenv file of usnetd's settings, which are also read from the environment
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// Only undo what a switch that died has left on the host
    #[arg(long)]
    clean_up: bool,
}

fn parse_group(text: &str) -> Result<u32, &'static str> {
    let named = || Some(nix::unistd::Group::from_name(text).ok()??.gid.as_raw());
    text.parse().ok().or_else(named).ok_or("there is no such group")
}

pub fn run(arguments: SwitchArguments) -> Result<(), Error> {
    let SwitchArguments {
        uplink,
        socket,
        allow,
        ip,
        gateway,
        allow_group,
        pool,
        private,
        vm,
        alias,
        no_host,
        reject_closed,
        fail_closed,
        force,
        confirm_within,
        workers,
        pcap,
        metrics,
        settings,
        clean_up,
    } = arguments;
    if clean_up {
        let undone = pinnace_switchd::clean_up(&socket)?;
        say!(
            stdout,
            "{}",
            if undone { "The host's network is as it was" } else { "There was nothing to undo" }
        );
        return Ok(());
    }
    let allowed = allow.into_iter().map(|rule| (None, rule)).collect();
    let mut options = Options {
        uplinks: uplink,
        socket,
        group: allow_group,
        allowed,
        pools: pool,
        private,
        vms: vm,
        confirm_within: confirm_within.map(|seconds| Duration::from_secs(seconds.into())),
        alias,
        no_host,
        reject_closed,
        fail_closed,
        force,
        workers,
        pcap,
        metrics,
    };
    options.add_settings(settings.as_deref())?;
    match &mut options.uplinks[..] {
        [only] => {
            only.addresses.extend(ip);
            only.gateways.extend(gateway);
        }
        [_, _, ..] if !ip.is_empty() || !gateway.is_empty() => {
            return Err(Error::usage(
                "with several uplinks give each its own, as in --uplink tap:tap0,ip=CIDR,gateway=IP",
            ));
        }
        _ => {}
    }
    pinnace_launch::output::start();
    Ok(pinnace_switchd::run(&options, |event| match event {
        Event::Recovered => say!(stderr, "Undid what an earlier switch had left"),
        Event::Chosen(choice) => say!(stdout, "{}", printable(choice.as_bytes())),
        Event::Confirmed => say!(stdout, "Confirmed, so the switch keeps running"),
        Event::Serving(name, network, host) => {
            let addresses: Vec<_> = network.addresses.iter().map(ToString::to_string).collect();
            say!(
                stdout,
                "Sharing {} on {name}; the host is {}",
                if addresses.is_empty() { "no address yet".into() } else { addresses.join(" ") },
                host.map_or("left out".into(), |tap| format!("on {tap}"))
            );
        }
        Event::Exporting(address) => say!(stdout, "Metrics at http://{address}/metrics"),
        Event::Ready => {
            let socket = printable(options.socket.as_os_str().as_encoded_bytes());
            if let Some(seconds) = confirm_within {
                say!(
                    stdout,
                    "Open a new SSH session and run `pinnace status --confirm` within {seconds} s, or the switch stops"
                );
            }
            say!(stdout, "Listening at {socket}");
        }
        Event::Notice(name, text) => say!(stderr, "{name}: {}", printable(text.as_bytes())),
    })?)
}
