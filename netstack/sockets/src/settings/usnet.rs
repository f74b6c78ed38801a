//! Reads `USNET_SOCKETS`, the setting of the usnet_sockets library.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use pinnace_linux::random;
use serde::{Deserialize, de::IgnoredAny};

use super::{Device, Settings};

#[derive(Deserialize)]
enum Backend {
    #[serde(rename = "UsnetConfig")]
    Switch(Switch),
    #[serde(rename = "TapConfig")]
    Tap(Tap),
    #[serde(rename = "MacVtapConfig")]
    Macvtap(Macvtap),
    #[serde(rename = "NetmapConfig")]
    Netmap(IgnoredAny),
    #[serde(rename = "RawConfig")]
    Raw,
}

/// The `ipc` key is ignored, since a ring replaces both of its choices.
#[derive(Deserialize)]
enum Switch {
    Interface { interface: Parent, mac: Mac, ipv4: Address },
}

#[derive(Deserialize)]
enum Tap {
    Create { mac: Mac, ipv4: Address, host_ip: Ipv4Addr },
    Interface { interface: String, mac: Mac, ipv4: Address },
}

#[derive(Deserialize)]
enum Macvtap {
    Create { parent: Parent, mac: Mac, ipv4: Address },
    Interface { interface: String, ipv4: Address },
}

#[derive(Deserialize)]
enum Parent {
    DiscoverFromRoute,
    Interface(String),
}

#[derive(Deserialize)]
enum Mac {
    Passthru,
    Static(String),
    Random,
}

#[derive(Deserialize)]
enum Address {
    Passthru,
    Dhcp,
    Static { ipv4: Ipv4Addr, sub: u8, gateway: IpAddr },
}

impl Parent {
    fn name(self) -> Option<String> {
        if let Self::Interface(name) = self { Some(name) } else { None }
    }
}

pub fn parse(json: &str) -> Result<Settings, String> {
    let net = |address: Ipv4Addr, len| {
        IpNet::new(address.into(), len).map_err(|_| format!("{len} is not an IPv4 prefix length"))
    };
    let (mut settings, mac, address) = match serde_json::from_str(json)
        .map_err(|reason| reason.to_string())?
    {
        Backend::Switch(Switch::Interface { interface, mac, ipv4 }) => {
            let switch = Settings::new(Device::Switch(pinnace_attach::DEFAULT_SOCKET.into()));
            (Settings { uplink: interface.name(), ..switch }, mac, ipv4)
        }
        Backend::Tap(Tap::Create { mac, ipv4: ipv4 @ Address::Static { sub, .. }, host_ip }) => {
            (Settings::new(Device::NewTap(net(host_ip, sub)?)), mac, ipv4)
        }
        Backend::Tap(Tap::Create { .. }) => return Err("a new TAP needs a Static ipv4".into()),
        Backend::Tap(Tap::Interface { interface, mac, ipv4 }) => {
            (Settings::new(Device::Tap(interface)), mac, ipv4)
        }
        Backend::Macvtap(Macvtap::Create { parent, mac, ipv4 }) => {
            (Settings::new(Device::Macvtap(parent.name())), mac, ipv4)
        }
        Backend::Macvtap(Macvtap::Interface { interface, ipv4 }) => {
            (Settings::new(Device::Macvtap(Some(interface))), Mac::Passthru, ipv4)
        }
        Backend::Netmap(_) | Backend::Raw => {
            return Err(
                "there is no netmap or raw link; use UsnetConfig, TapConfig or MacVtapConfig"
                    .into(),
            );
        }
    };
    settings.mac = match mac {
        Mac::Passthru => None,
        Mac::Static(text) => Some(text.parse().map_err(|reason| format!("{text:?}: {reason}"))?),
        Mac::Random => {
            Some(pinnace_dma::Mac::local(random().map_err(|reason| reason.to_string())?))
        }
    };
    match address {
        Address::Passthru => {}
        Address::Dhcp => settings.dhcp = true,
        Address::Static { ipv4, sub, gateway } => {
            (settings.addresses, settings.gateways) = (vec![net(ipv4, sub)?], vec![gateway])
        }
    }
    Ok(settings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_backend_equals_its_pinnace_net_form() {
        let fixed = r#""mac":{"Static":"02:00:00:00:00:07"},"ipv4":{"Static":{"ipv4":"10.0.0.2","sub":24,"gateway":"10.0.0.1"}}"#;
        let words = ",mac=02:00:00:00:00:07,ip=10.0.0.2/24,gateway=10.0.0.1";
        for (json, pinnace_net) in [
            (
                r#"{"UsnetConfig":{"Interface":{"interface":{"Interface":"eth0"},"ipc":"NetmapPipe","mac":"Passthru","ipv4":"Passthru"}}}"#.into(),
                "switch,uplink=eth0".into(),
            ),
            (format!(r#"{{"TapConfig":{{"Interface":{{"interface":"tap0",{fixed}}}}}}}"#), format!("tap:tap0{words}")),
            (format!(r#"{{"MacVtapConfig":{{"Create":{{"parent":{{"Interface":"eth0"}},{fixed}}}}}}}"#), format!("macvtap:eth0{words}")),
            (r#"{"MacVtapConfig":{"Interface":{"interface":"mine","ipv4":"Dhcp"}}}"#.into(), "macvtap:mine,ip=dhcp".into()),
        ] {
            assert_eq!(parse(&json), pinnace_net.parse());
        }
        assert!(parse(r#"{"NetmapConfig":{"Interface":{}}}"#).unwrap_err().contains("no netmap"));
    }
}
