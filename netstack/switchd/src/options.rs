//! The switch's options, and the syntax of `--uplink`, `--pool` and `--vm`.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    str::FromStr,
    time::Duration,
};

use ipnet::IpNet;
use pinnace_dma::Mac;
use pinnace_linux::interface_name;
use pinnace_switch::{AddressPool, Rule, Worker};
use pinnace_vfio::PciAddress;

/// How to run the switch.
#[derive(Clone, Debug)]
pub struct Options {
    /// The uplinks. Each has its own addresses, rules and endpoints.
    pub uplinks: Vec<Uplink>,
    /// The path of the control socket.
    pub socket: PathBuf,
    /// The ID of the group whose members may be clients, as root may.
    pub group: Option<u32>,
    /// The host's ports that may be reached, on the named uplink or on all.
    pub allowed: Vec<(Option<String>, Rule)>,
    /// The networks from which endpoints may take addresses of their own.
    pub pools: Vec<AddressPool>,
    /// The networks from which endpoints may take addresses that the wire cannot reach.
    pub private: Vec<IpNet>,
    /// Virtual machines with fixed rules.
    pub vms: Vec<Vm>,
    /// The address at which endpoints reach the host's loopback.
    pub alias: Ipv4Addr,
    /// Whether the host's kernel gets no endpoint.
    pub no_host: bool,
    /// Whether a packet for a closed port is answered, instead of dropped silently.
    pub reject_closed: bool,
    /// Whether an AF_XDP uplink keeps dropping all packets if the switch dies.
    pub fail_closed: bool,
    /// Whether to start even if that cuts off an SSH login, or an interface on top of an uplink.
    pub force: bool,
    /// How long the switch runs unless a client confirms it.
    pub confirm_within: Option<Duration>,
    /// The number of packet processes for each uplink, from 1 to [`Options::MAX_WORKERS`].
    pub workers: u8,
    /// A file in which to capture every frame.
    pub pcap: Option<PathBuf>,
    /// The address at which to serve metrics.
    pub metrics: Option<SocketAddr>,
}

impl Options {
    /// The most packet processes that an uplink can have.
    pub const MAX_WORKERS: u8 = Worker::MAX;
}

/// The switch's link to the outside network, written
/// `KIND:NAME[,ip=CIDR][,gateway=IP][,mac=MAC][,vlan=ID]`. The kind `auto` needs no name.
#[derive(Clone, Debug)]
pub struct Uplink {
    pub(crate) device: Device,
    /// The addresses that the endpoints share. By default they are the interface's own.
    pub addresses: Vec<IpNet>,
    /// The default gateways. By default they are the interface's own.
    pub gateways: Vec<IpAddr>,
    pub(crate) mac: Option<Mac>,
    pub(crate) vlan: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Device {
    /// The named interface or that of the default route, with a kind that is yet to be chosen.
    Auto(Option<String>),
    Xdp(String),
    Macvtap(String),
    Tap(String),
    Vfio(PciAddress),
}

impl Uplink {
    /// The uplink's interface name or PCI address.
    pub fn name(&self) -> String {
        match &self.device {
            Device::Xdp(name) | Device::Macvtap(name) | Device::Tap(name) => name.clone(),
            Device::Auto(name) => name.as_deref().unwrap_or("auto").into(),
            Device::Vfio(address) => address.to_string(),
        }
    }

    /// Whether `name` names this uplink. A PCI address has several spellings.
    pub(crate) fn has_name(&self, name: &str) -> bool {
        self.name() == name
            || name.parse().is_ok_and(|address| self.device == Device::Vfio(address))
    }
}

fn parse_value<T: FromStr>(word: &str, text: &str, expected: &str) -> Result<T, String> {
    text.parse().map_err(|_| format!("write {word:?} as {expected}"))
}

fn parse_vlan(word: &str, text: &str) -> Result<u16, String> {
    text.parse()
        .ok()
        .filter(|it| (1..4095).contains(it))
        .ok_or(format!("write {word:?} as vlan=ID, from 1 to 4094"))
}

impl FromStr for Uplink {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut words = text.split(',');
        let first = words.next().unwrap_or_default();
        let device = match first.split_once(':') {
            None if first == "auto" => Device::Auto(None),
            Some(("auto", name)) => Device::Auto(Some(interface_name(name)?)),
            Some(("xdp", name)) => Device::Xdp(interface_name(name)?),
            Some(("macvtap", name)) => Device::Macvtap(interface_name(name)?),
            Some(("tap", name)) => Device::Tap(interface_name(name)?),
            Some(("vfio", address)) => {
                Device::Vfio(address.parse::<PciAddress>().map_err(|reason| reason.to_string())?)
            }
            _ => {
                return Err(
                    "write it as auto, auto:IFACE, xdp:IFACE, macvtap:IFACE, tap:IFACE or vfio:PCIADDR".into()
                );
            }
        };
        let takes_mac = matches!(device, Device::Tap(_) | Device::Vfio(_));
        let mut uplink =
            Self { device, addresses: Vec::new(), gateways: Vec::new(), mac: None, vlan: 0 };
        for word in words {
            match word.split_once('=') {
                Some(("ip", text)) => {
                    uplink.addresses.push(parse_value(word, text, "ip=ADDRESS/PREFIX")?)
                }
                Some(("gateway", text)) => {
                    uplink.gateways.push(parse_value(word, text, "gateway=ADDRESS")?)
                }
                Some(("mac", text)) if takes_mac => {
                    uplink.mac = Some(text.parse::<Mac>().map_err(|reason| reason.to_string())?)
                }
                Some(("vlan", text)) => uplink.vlan = parse_vlan(word, text)?,
                _ => {
                    return Err(format!(
                        "{word:?} is not ip=, gateway= or vlan=, or mac= for a TAP or a NIC"
                    ));
                }
            }
        }
        Ok(uplink)
    }
}

/// Parses the value of `--pool`, which is `CIDR[,vlan=ID]`.
pub fn parse_pool(text: &str) -> Result<AddressPool, String> {
    let (net, id) = text.split_once(",vlan=").map_or((text, None), |(net, id)| (net, Some(id)));
    let net = parse_value(text, net, "NETWORK/PREFIX, optionally followed by ,vlan=ID")?;
    Ok(AddressPool { net, vlan: id.map(|id| parse_vlan(text, id)).transpose()? })
}

/// A virtual machine, written `tap:IFACE` or `socket:PATH`, and then its rules,
/// `ip=ADDRESS`, `grant=tcp:PORT` and `uplink=NAME`, with commas between them.
#[derive(Clone, Debug)]
pub struct Vm {
    pub(crate) link: VmLink,
    pub(crate) rules: Vec<Rule>,
    pub(crate) addresses: Vec<IpAddr>,
    pub(crate) grants: Vec<Rule>,
    pub(crate) uplink: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum VmLink {
    Tap(String),
    Socket(PathBuf),
}

impl FromStr for Vm {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut words = text.split(',');
        let link = match words.next().and_then(|it| it.split_once(':')) {
            Some(("tap", name)) => VmLink::Tap(interface_name(name)?),
            Some(("socket", path)) if !path.is_empty() => VmLink::Socket(path.into()),
            _ => return Err(
                "write it as tap:IFACE or socket:PATH, and then its ports, as in tap:vm0,tcp:80"
                    .into(),
            ),
        };
        let mut vm = Self {
            link,
            rules: Vec::new(),
            addresses: Vec::new(),
            grants: Vec::new(),
            uplink: None,
        };
        for word in words {
            match word.split_once('=') {
                Some(("ip", text)) => {
                    vm.addresses.push(parse_value(word, text, "ip=ADDRESS, without a prefix")?)
                }
                Some(("grant", text)) => {
                    vm.grants.push(parse_value(word, text, "grant=tcp:PORT or grant=udp:PORT")?)
                }
                Some(("uplink", name)) => vm.uplink = Some(name.into()),
                _ => vm.rules.push(parse_value(
                    word,
                    word,
                    "tcp:PORT, udp:PORT, ip=, grant= or uplink=",
                )?),
            }
        }
        Ok(vm)
    }
}
