//! Parses `PINNACE_NET`, which gives a stack's link and addresses.

mod usnet;

use std::{
    env,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    str::FromStr,
};

use ipnet::IpNet;
use pinnace_dma::Mac;
use pinnace_stack::Config;
use pinnace_vfio::PciAddress;
use pinnace_wire::address::{GatewayError, check_address, check_gateway};

use crate::error::StartError;

pub const VARIABLE: &str = "PINNACE_NET";
const USNET_VARIABLE: &str = "USNET_SOCKETS";

#[derive(Debug, PartialEq)]
pub enum Device {
    Switch(PathBuf),
    Tap(String),
    /// A TAP that is created for the stack. The host's end gets this address.
    NewTap(IpNet),
    /// An existing macvtap, or an interface to create one on. `None` is the interface of the
    /// default route.
    Macvtap(Option<String>),
    Vfio(PciAddress),
}

#[derive(Debug, PartialEq)]
pub struct Settings {
    pub device: Device,
    pub addresses: Vec<IpNet>,
    pub dhcp: bool,
    pub gateways: Vec<IpAddr>,
    pub mac: Option<Mac>,
    pub uplink: Option<String>,
    pub group: Option<String>,
    pub name_servers: Vec<SocketAddr>,
    pub offloads: bool,
}

impl Settings {
    pub fn new(device: Device) -> Self {
        Self {
            device,
            addresses: Vec::new(),
            dhcp: false,
            gateways: Vec::new(),
            mac: None,
            uplink: None,
            group: None,
            name_servers: Vec::new(),
            offloads: true,
        }
    }

    pub fn from_environment() -> Result<Self, StartError> {
        let read = |name| {
            Some(env::var_os(name)?.to_string_lossy().into_owned())
                .filter(|it| !it.trim().is_empty())
        };
        match (read(VARIABLE), read(USNET_VARIABLE)) {
            (None, Some(json)) => {
                usnet::parse(&json).map_err(|reason| StartError::Setting(USNET_VARIABLE, reason))
            }
            (text, _) => text
                .as_deref()
                .unwrap_or("switch")
                .parse()
                .map_err(|reason| StartError::Setting(VARIABLE, reason)),
        }
    }
}

fn parse_value<T: FromStr>(word: &str, text: &str, expected: &str) -> Result<T, String> {
    text.parse().map_err(|_| format!("write {word:?} as {expected}"))
}

impl FromStr for Settings {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut words = text.split(',').map(str::trim);
        let first = words.next().unwrap_or_default();
        let mut settings =
            Self::new(match first.split_once(':').filter(|(_, name)| !name.is_empty()) {
                None if first == "switch" => Device::Switch(pinnace_attach::DEFAULT_SOCKET.into()),
                Some(("switch", socket)) => Device::Switch(socket.into()),
                Some(("tap", name)) => Device::Tap(name.into()),
                Some(("macvtap", name)) => Device::Macvtap(Some(name.into())),
                Some(("vfio", address)) => {
                    Device::Vfio(parse_value(first, address, "vfio:0000:01:00.0")?)
                }
                _ => {
                    return Err(format!(
                        "{first:?} is not switch[:SOCKET], tap:IFACE, macvtap:IFACE or vfio:PCIADDR"
                    ));
                }
            });
        let is_switch = matches!(settings.device, Device::Switch(_));
        for word in words.filter(|word| !word.is_empty()) {
            match word.split_once('=').unwrap_or((word, "")) {
                ("ip", "dhcp") => settings.dhcp = true,
                ("ip", text) => {
                    settings.addresses.push(parse_value(word, text, "ip=192.0.2.2/24 or ip=dhcp")?)
                }
                ("gateway", text) => {
                    settings.gateways.push(parse_value(word, text, "gateway=192.0.2.1")?)
                }
                ("mac", text) => {
                    settings.mac = Some(parse_value(word, text, "mac=02:00:00:00:00:01")?)
                }
                ("dns", text) => settings.name_servers.push(match text.parse::<IpAddr>() {
                    Ok(address) => (address, 53).into(),
                    Err(_) => parse_value(word, text, "dns=192.0.2.1")?,
                }),
                ("offloads", "on" | "off") => settings.offloads = word.ends_with("on"),
                ("uplink", name) if is_switch => settings.uplink = Some(name.into()),
                ("group", name) if is_switch => settings.group = Some(name.into()),
                _ => {
                    return Err(format!(
                        "{word:?} is not ip=, gateway=, mac=, dns= or offloads=off, nor for a switch uplink= or group="
                    ));
                }
            }
        }
        if settings.addresses.len() > Config::MAX_ADDRESSES {
            return Err(format!("give at most {} addresses", Config::MAX_ADDRESSES));
        }
        for &net in &settings.addresses {
            check_address(net).map_err(|reason| format!("ip={net}: {reason}"))?;
        }
        for &gateway in &settings.gateways {
            match check_gateway(gateway, &settings.addresses) {
                // The subnet may come later, from DHCP or from the switch.
                Ok(()) | Err(GatewayError::OffLink) => {}
                Err(reason) => return Err(format!("gateway={gateway} {reason}")),
            }
        }
        Ok(settings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parsing_tolerates_spaces_and_names_each_mistake() {
        let settings: Settings =
            " tap:tap0, ip=10.0.0.2/24 ,gateway=10.0.0.1,dns=10.0.0.1,\n".parse().unwrap();
        assert_eq!(
            (settings.device, settings.name_servers[0].port()),
            (Device::Tap("tap0".into()), 53)
        );
        for (text, words) in [
            ("eth0", "is not switch"),
            ("tap:", "is not switch"),
            ("tap:tap0,ip=10.0.0.2", "ip=192.0.2.2/24"),
            ("tap:tap0,ip=224.0.0.1/24", "one machine's address"),
            ("tap:tap0,ip=10.0.0.2/24,gateway=10.0.0.2", "own address"),
            ("tap:tap0,group=web", "for a switch"),
            ("vfio:card", "vfio:0000"),
        ] {
            assert!(text.parse::<Settings>().unwrap_err().contains(words), "{text}");
        }
    }
}
