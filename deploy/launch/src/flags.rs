//! The flags of `pinnace run`.

use std::{
    ffi::OsString,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    num::NonZeroU16,
    path::PathBuf,
};

use clap::{Args, ValueEnum, value_parser};
use pinnace_attach::{DEFAULT_SOCKET, Rule};
use pinnace_tender::{Address, IpNet, Mac, PciAddress, PublishedPort, solo5::DeviceSetting};
use pinnace_wire::address::{
    MAX_STATIC_ADDRESSES, check_address, check_next_gateway, is_subnet_address,
};

use crate::{
    Error,
    device_flags::{DEVICE_HELP, DeviceFlag},
    grants::{self, GrantFlag},
    name_servers,
};

/// The most memory that a guest can be given.
pub const MAX_MEMORY_MIB: u32 = 1 << 20;
/// The default for `--grace`, in seconds.
pub const DEFAULT_GRACE: u32 = 30;

/// The value of one `--net` flag.
#[derive(Clone, PartialEq, Eq)]
pub enum Net {
    Tap(String),
    Vfio(PciAddress),
    Switch(PathBuf),
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Mode {
    /// A process with four system calls
    Process,
    /// A virtual machine, which needs /dev/kvm
    Kvm,
}

/// Run an image, a Solo5 image, a folder or the welcome page in a sandbox
#[derive(Args)]
#[command(after_help = DEVICE_HELP)]
pub struct Run {
    /// An image, or a folder to pack first [default: the welcome page]
    #[arg(value_name = "FILE|SRC")]
    pub source: Option<PathBuf>,
    /// For a Solo5 image: its arguments, after --
    #[arg(value_name = "ARGUMENT")]
    pub arguments: Vec<OsString>,
    #[arg(long, hide = true, value_name = "FLAG", value_parser = DeviceFlag)]
    pub(crate) device: Vec<(String, DeviceSetting)>,
    /// How to isolate the guest [default: process, or kvm for an hvt image]
    #[arg(long)]
    pub mode: Option<Mode>,
    /// The guest's memory, of which it takes only what it uses [default: the image's, or 256; Solo5: 512]
    #[arg(long, value_name = "MIB", value_parser = value_parser!(u32).range(1..=i64::from(MAX_MEMORY_MIB)))]
    pub mem: Option<u32>,
    /// Forward a host port to the guest, through the host's TCP stack [default: 127.0.0.1:8080:80, and 8443:443 for HTTPS]
    #[arg(long, value_name = "[ADDR:]HOSTPORT:GUESTPORT", value_parser = publish, conflicts_with = "net")]
    pub publish: Vec<PublishedPort>,
    /// Attach the guest to an existing TAP interface or a switch, or give it one or two bound NICs
    #[arg(long, value_name = "tap:IFACE|switch[:SOCKET]|vfio:PCIADDR", value_parser = net)]
    pub net: Vec<Net>,
    /// An address for the guest, up to three times [default: dhcp, or behind a switch the host's]
    #[arg(long, value_name = "CIDR|dhcp", value_parser = address)]
    pub ip: Vec<Address>,
    /// The guest's default router, once for IPv4 and once for IPv6
    #[arg(long, value_name = "IP")]
    pub gateway: Vec<IpAddr>,
    /// The guest's Ethernet address [default: the NIC's, or derived from the TAP's]
    #[arg(long)]
    pub mac: Option<Mac>,
    /// Start a guest that dies again, after a delay that grows if it keeps dying
    #[arg(long, overrides_with = "restart")]
    pub restart: bool,
    /// How long open connections may take after SIGTERM, Ctrl-C or a reload
    #[arg(long, value_name = "SECONDS", default_value_t = DEFAULT_GRACE)]
    pub grace: u32,
    /// Serve the guest's metrics for Prometheus on the host; further replicas take the next ports
    #[arg(long, value_name = "[ADDR:]PORT", value_parser = local_address)]
    pub metrics: Option<SocketAddr>,
    /// Let the guest connect to this by way of the host: a port of its loopback, a name, an address or a socket
    #[arg(long, value_name = "tcp:[HOST:]PORT|unix:PATH", value_parser = grants::parse)]
    pub(crate) grant: Vec<GrantFlag>,
    /// A name server, up to three times [default: the lease's, the router's or the host's]
    #[arg(long, value_name = "IP[:PORT]", value_parser = name_servers::parse)]
    pub dns: Vec<SocketAddr>,
    /// Where the certificates of `domains` are kept [default: a folder for this image's path, in ~/.local/state/pinnace]
    #[arg(long, value_name = "DIR", help_heading = "HTTPS")]
    pub state: Option<PathBuf>,
    /// Give the guest an environment variable; with NAME alone, this command's own value
    #[arg(long, short, value_name = "NAME[=VALUE]")]
    pub env: Vec<OsString>,
    /// Give the guest the variables in a file of NAME=VALUE lines; --env overrides them
    #[arg(long, value_name = "FILE")]
    pub env_file: Vec<PathBuf>,
    #[command(flatten)]
    pub(crate) https: HttpsFlags,
    #[command(flatten)]
    pub(crate) switch_flags: SwitchFlags,
}

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "HTTPS")]
pub struct HttpsFlags {
    /// A certificate's chain in PEM, or certbot's folder of it; may be repeated; SIGHUP reloads it
    #[arg(long, value_name = "FILE|FOLDER")]
    pub cert: Vec<PathBuf>,
    /// The certificate's private key, unless --cert holds it; once for each --cert, in their order
    #[arg(long, value_name = "FILE")]
    pub key: Vec<PathBuf>,
    /// Start even if a certificate is missing or has expired, so that certbot can get one
    #[arg(long)]
    pub await_certs: bool,
}

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Behind a switch")]
pub struct SwitchFlags {
    /// A port for the guest, besides those in its manifest
    #[arg(long, value_name = "tcp:PORT[:REMOTE]")]
    pub port: Vec<Rule>,
    /// Share the ports with this user's other guests of the same group
    #[arg(long, value_name = "NAME")]
    pub group: Option<String>,
    /// Run this many guests, which share the ports
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=32))]
    pub replicas: Option<u8>,
    /// Which of the switch's uplinks [default: its first]
    #[arg(long, value_name = "IFACE|PCIADDR")]
    pub uplink: Option<String>,
}

/// Parses `ADDRESS:PORT`, or a bare port, which means that port on 127.0.0.1.
pub fn local_address(text: &str) -> Result<SocketAddr, &'static str> {
    let on_loopback = text.parse().map(|port| SocketAddr::new(Ipv4Addr::LOCALHOST.into(), port));
    on_loopback
        .or_else(|_| text.parse())
        .map_err(|_| "write it as 9100, 0.0.0.0:9100 or [::1]:9100, with a port of up to 65535")
}

fn publish(text: &str) -> Result<PublishedPort, &'static str> {
    let parse = || {
        let (host, guest) = text.rsplit_once(':')?;
        Some(PublishedPort {
            host: local_address(host).ok()?,
            guest: guest.parse::<NonZeroU16>().ok()?.get(),
        })
    };
    parse().ok_or(
        "write it as 8080:80, 0.0.0.0:8080:80 or [::1]:8080:80, with a guest port from 1 to 65535",
    )
}

fn net(text: &str) -> Result<Net, String> {
    match text.split_once(':') {
        Some(("tap", name)) => Ok(Net::Tap(pinnace_linux::interface_name(name)?)),
        Some(("vfio", address)) => address.parse().map(Net::Vfio).map_err(|why| why.to_string()),
        Some(("switch", socket)) if !socket.is_empty() => Ok(Net::Switch(socket.into())),
        None if text == "switch" => Ok(Net::Switch(DEFAULT_SOCKET.into())),
        _ => Err("write it as tap:IFACE, switch, switch:SOCKET or vfio:PCIADDR".into()),
    }
}

/// Parses the value of `--ip`.
pub fn address(text: &str) -> Result<Address, &'static str> {
    if text == "dhcp" {
        return Ok(Address::Dhcp);
    }
    let net: IpNet = text
        .parse()
        .map_err(|_| "write an address with its prefix length, such as 10.0.0.2/24, or dhcp")?;
    if check_address(net).is_err() || is_subnet_address(net) {
        return Err(
            "that cannot be one machine's address; choose a free one on the guest's network",
        );
    }
    Ok(Address::Fixed(net))
}

/// Checks `--ip` and `--gateway` against each other.
pub fn check_addresses(ip: &[Address], gateway: &[IpAddr]) -> Result<(), Error> {
    let fixed: Vec<IpNet> = ip
        .iter()
        .filter_map(|address| if let Address::Fixed(net) = address { Some(*net) } else { None })
        .collect();
    if fixed.len() > MAX_STATIC_ADDRESSES {
        return Err(Error::Usage(format!("give --ip at most {MAX_STATIC_ADDRESSES} addresses")));
    }
    for (index, &router) in gateway.iter().enumerate() {
        check_next_gateway(router, &gateway[..index], &fixed)
            .map_err(|problem| Error::Usage(format!("--gateway {router} {problem}")))?;
    }
    Ok(())
}
