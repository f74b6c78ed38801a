//! What the operator asks for, and how it is written.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    str::FromStr,
};

use ipnet::IpNet;
use pinnace_dma::Mac;
use pinnace_linux::interface_name;
use pinnace_switch::{AddressPool, Rule};
use pinnace_vfio::PciAddress;

/// How to run the switch.
#[derive(Clone, Debug)]
pub struct Options {
    /// Each has its own addresses, rules and endpoints.
    pub uplinks: Vec<Uplink>,
    /// Where clients find it.
    pub socket: PathBuf,
    /// The group, besides root, whose members may be clients.
    pub group: Option<u32>,
    /// The host's ports that may be reached, on the named uplink or on all.
    pub allowed: Vec<(Option<String>, Rule)>,
    /// Where endpoints may take addresses of their own.
    pub pools: Vec<AddressPool>,
    /// Virtual machines with fixed rules.
    pub vms: Vec<Vm>,
    /// The address at which endpoints reach the host's loopback.
    pub alias: Ipv4Addr,
    /// Whether the host's kernel is left out.
    pub no_host: bool,
    /// Whether closed ports answer.
    pub reject_closed: bool,
    /// Whether an AF_XDP uplink stays shut if the switch dies.
    pub fail_closed: bool,
    /// Whether to start even if that cuts something off.
    pub force: bool,
    /// A file for every frame.
    pub pcap: Option<PathBuf>,
    /// Where to serve its metrics.
    pub metrics: Option<SocketAddr>,
}

/// A way to the wire, written `KIND:NAME[,ip=CIDR][,gateway=IP][,mac=MAC][,vlan=ID]`.
#[derive(Clone, Debug)]
pub struct Uplink {
    pub(crate) device: Device,
    /// The shared addresses. By default the interface's own.
    pub addresses: Vec<IpNet>,
    /// The routers, likewise.
    pub gateways: Vec<IpAddr>,
    pub(crate) mac: Option<Mac>,
    pub(crate) vlan: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Device {
    Xdp(String),
    Macvtap(String),
    Tap(String),
    Vfio(PciAddress),
}

impl Uplink {
    /// Its interface or its PCI address.
    pub fn name(&self) -> String {
        match &self.device {
            Device::Xdp(name) | Device::Macvtap(name) | Device::Tap(name) => name.clone(),
            Device::Vfio(address) => address.to_string(),
        }
    }

    /// Whether this is its name, in any spelling.
    pub(crate) fn is_called(&self, name: &str) -> bool {
        self.name() == name
            || name.parse().is_ok_and(|address| self.device == Device::Vfio(address))
    }
}

fn value<T: FromStr>(word: &str, text: &str, form: &str) -> Result<T, String> {
    text.parse().map_err(|_| format!("write {word:?} as {form}"))
}

fn vlan(word: &str, text: &str) -> Result<u16, String> {
    text.parse()
        .ok()
        .filter(|it| (1..4095).contains(it))
        .ok_or(format!("write {word:?} as vlan=ID, from 1 to 4094"))
}

impl FromStr for Uplink {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut words = text.split(',');
        let device = match words.next().and_then(|it| it.split_once(':')) {
            Some(("xdp", name)) => Device::Xdp(interface_name(name)?),
            Some(("macvtap", name)) => Device::Macvtap(interface_name(name)?),
            Some(("tap", name)) => Device::Tap(interface_name(name)?),
            Some(("vfio", address)) => {
                Device::Vfio(address.parse::<PciAddress>().map_err(|why| why.to_string())?)
            }
            _ => {
                return Err(
                    "write it as xdp:IFACE, macvtap:IFACE, tap:IFACE or vfio:PCIADDR".into()
                );
            }
        };
        let own_mac = matches!(device, Device::Tap(_) | Device::Vfio(_));
        let mut uplink =
            Self { device, addresses: Vec::new(), gateways: Vec::new(), mac: None, vlan: 0 };
        for word in words {
            match word.split_once('=') {
                Some(("ip", text)) => {
                    uplink.addresses.push(value(word, text, "ip=ADDRESS/PREFIX")?)
                }
                Some(("gateway", text)) => {
                    uplink.gateways.push(value(word, text, "gateway=ADDRESS")?)
                }
                Some(("mac", text)) if own_mac => {
                    uplink.mac = Some(text.parse::<Mac>().map_err(|why| why.to_string())?)
                }
                Some(("vlan", text)) => uplink.vlan = vlan(word, text)?,
                _ => {
                    return Err(format!(
                        "{word:?} is not ip=, gateway= or vlan=, or mac= for a TAP or a card"
                    ));
                }
            }
        }
        Ok(uplink)
    }
}

/// Reads `CIDR[,vlan=ID]`.
pub fn parse_pool(text: &str) -> Result<AddressPool, String> {
    let (net, id) = text.split_once(",vlan=").map_or((text, None), |(net, id)| (net, Some(id)));
    let net = value(text, net, "NETWORK/PREFIX, and then perhaps ,vlan=ID")?;
    Ok(AddressPool { net, vlan: id.map(|id| vlan(text, id)).transpose()? })
}

/// A virtual machine, written `tap:IFACE` or `socket:PATH`, and then its rules,
/// `ip=ADDRESS`, `grant=tcp:PORT` and `uplink=NAME`, with commas between them.
#[derive(Clone, Debug)]
pub struct Vm {
    pub(crate) plug: Plug,
    pub(crate) rules: Vec<Rule>,
    pub(crate) addresses: Vec<IpAddr>,
    pub(crate) grants: Vec<Rule>,
    pub(crate) uplink: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Plug {
    Tap(String),
    Socket(PathBuf),
}

impl FromStr for Vm {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut words = text.split(',');
        let plug = match words.next().and_then(|it| it.split_once(':')) {
            Some(("tap", name)) => Plug::Tap(interface_name(name)?),
            Some(("socket", path)) if !path.is_empty() => Plug::Socket(path.into()),
            _ => return Err(
                "write it as tap:IFACE or socket:PATH, and then its ports, as in tap:vm0,tcp:80"
                    .into(),
            ),
        };
        let mut vm = Self {
            plug,
            rules: Vec::new(),
            addresses: Vec::new(),
            grants: Vec::new(),
            uplink: None,
        };
        for word in words {
            match word.split_once('=') {
                Some(("ip", text)) => {
                    vm.addresses.push(value(word, text, "ip=ADDRESS, without a prefix")?)
                }
                Some(("grant", text)) => {
                    vm.grants.push(value(word, text, "grant=tcp:PORT or grant=udp:PORT")?)
                }
                Some(("uplink", name)) => vm.uplink = Some(name.into()),
                _ => {
                    vm.rules.push(value(word, word, "tcp:PORT, udp:PORT, ip=, grant= or uplink=")?)
                }
            }
        }
        Ok(vm)
    }
}
