//! The guest's arguments, which with no tender are the kernel command line. `docs/reference.md` lists
//! them. Any other word is left for the service, or for nobody.

use std::net::{IpAddr, Ipv4Addr};

use pinnace_dma::Mac;
use pinnace_stack::{Config, IpNet};
use pinnace_wire::address::{GatewayError, check_address, check_next_gateway, is_unicast};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot use the argument {0:?}; {1}")]
pub struct BadArgument<'a>(&'a str, &'static str);

const SYNTAX: &str =
    "write ip=ADDRESS/PREFIX, ip=dhcp, ip=ADDRESS::GATEWAY:MASK:::off or gateway=ADDRESS";
const MTUS: std::ops::RangeInclusive<u16> = 576..=u16::MAX;

/// What the arguments ask for.
pub struct Settings {
    pub network: Config,
    pub nic: Option<NicChoice>,
}

/// Which NIC to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NicChoice {
    Mac(Mac),
    /// A bus, a device and a function.
    Pci([u8; 3]),
    /// The number that Linux would give it, as in `eth0`.
    Number(usize),
}

/// Each word that starts with `key`, with the rest of that word.
fn words<'a>(arguments: &'a str, key: &str) -> impl Iterator<Item = (&'a str, &'a str)> {
    arguments.split_ascii_whitespace().filter_map(move |word| Some((word, word.strip_prefix(key)?)))
}

/// Whether the machine is to reboot after a fault.
pub fn reboots_on_fault(arguments: &str) -> Result<bool, BadArgument<'_>> {
    words(arguments, "on_fault=").try_fold(false, |_, (word, value)| match value {
        "reboot" | "halt" => Ok(value == "reboot"),
        _ => Err(BadArgument(word, "write on_fault=reboot or on_fault=halt")),
    })
}

/// DHCP is on unless addresses are given, and SLAAC unless an IPv6 one is.
pub fn parse(arguments: &str, seed: [u8; 32]) -> Result<Settings, BadArgument<'_>> {
    let (mut config, mut nic) = (Config::new(seed), None);
    let (mut gateways, mut name_servers) = (Vec::new(), Vec::new());
    for (word, value) in words(arguments, "ip=") {
        let ip = IpWord::parse(value).ok_or(BadArgument(word, SYNTAX))?;
        match ip.net {
            None => config.dhcp = true,
            Some(net) if check_address(net).is_err() => {
                return Err(BadArgument(word, "give one machine's address"));
            }
            Some(_) if config.addresses.len() == Config::MAX_ADDRESSES => {
                return Err(BadArgument(word, "give at most three addresses"));
            }
            Some(net) => config.addresses.push(net),
        }
        gateways.extend(ip.gateway.map(|it| (word, it)));
        name_servers.extend(ip.name_servers.into_iter().flatten().map(|it| (word, it)));
        nic = ip
            .device
            .strip_prefix("eth")
            .and_then(|it| it.parse().ok())
            .map(NicChoice::Number)
            .or(nic);
    }
    for (word, value) in gateways.into_iter().chain(words(arguments, "gateway=")) {
        let gateway: IpAddr = value.parse().map_err(|_| BadArgument(word, SYNTAX))?;
        check_next_gateway(gateway, &config.gateways, &config.addresses).map_err(|error| {
            match error {
                GatewayError::Duplicate => BadArgument(word, "give one router for each IP version"),
                GatewayError::NoAddress => {
                    BadArgument(word, "give an ip= address of the same IP version")
                }
                _ => BadArgument(word, "name another machine on the link"),
            }
        })?;
        config.gateways.push(gateway);
    }
    for (word, value) in name_servers.into_iter().chain(words(arguments, "dns=")) {
        let server = value.parse().ok().filter(|&it| is_unicast(it));
        config
            .name_servers
            .push(server.ok_or(BadArgument(word, "write dns=ADDRESS, once for each name server"))?);
    }
    for (word, value) in words(arguments, "mtu=") {
        let mtu = value.parse().ok().filter(|mtu| MTUS.contains(mtu));
        config.mtu = Some(mtu.ok_or(BadArgument(word, "give a number of bytes, at least 576"))?);
    }
    for (word, value) in words(arguments, "nic=") {
        let choice =
            value.parse().map(NicChoice::Mac).ok().or(pci_address(value).map(NicChoice::Pci));
        nic = Some(
            choice.ok_or(BadArgument(word, "write nic=52:54:00:12:34:56 or nic=0000:00:03.0"))?,
        );
    }
    config.dhcp |= config.addresses.is_empty();
    config.slaac = words(arguments, "slaac=off").next().is_none()
        && !config.addresses.iter().any(|net| net.addr().is_ipv6());
    Ok(Settings { network: config, nic })
}

/// Parses `BUS:DEVICE.FUNCTION`, which may follow the domain `0000:`.
fn pci_address(text: &str) -> Option<[u8; 3]> {
    let (bus, rest) = text.strip_prefix("0000:").unwrap_or(text).split_once(':')?;
    let (device, function) = rest.split_once('.')?;
    let [bus, device, function] = [bus, device, function].map(|it| u8::from_str_radix(it, 16).ok());
    Some([bus?, device?, function?])
}

/// The value of one `ip=`.
#[derive(Default)]
struct IpWord<'a> {
    /// The fixed address, or none for DHCP.
    net: Option<IpNet>,
    gateway: Option<&'a str>,
    device: &'a str,
    name_servers: [Option<&'a str>; 2],
}

impl<'a> IpWord<'a> {
    /// Reads our form, or Linux's `ADDRESS:SERVER:GATEWAY:MASK:HOST:DEVICE:METHOD:DNS:DNS`. As with
    /// dracut, the mask may be a prefix length, and IPv6 addresses are in brackets.
    fn parse(value: &'a str) -> Option<Self> {
        let is_dhcp = |method| matches!(method, "dhcp" | "on" | "any");
        if value.contains('/') || is_dhcp(value) {
            let net = if is_dhcp(value) { None } else { Some(value.parse().ok()?) };
            return Some(Self { net, ..Self::default() });
        }
        let mut is_bracketed = false;
        let mut fields = value.split(|character| {
            is_bracketed = character == '[' || is_bracketed && character != ']';
            character == ':' && !is_bracketed
        });
        let [address, _, gateway, mask, _, device, method, first, second] =
            [(); 9].map(|()| fields.next().unwrap_or_default().trim_matches(['[', ']']));
        let given = |text: &'a str| Some(text).filter(|&it| !matches!(it, "" | "0.0.0.0"));
        let word = Self { device, name_servers: [first, second].map(given), ..Self::default() };
        let Some(address) = given(address).filter(|_| !is_dhcp(method)) else {
            return is_dhcp(method).then_some(word);
        };
        let address: IpAddr = address.parse().ok()?;
        let net = match mask.parse::<Ipv4Addr>() {
            Ok(mask) => IpNet::with_netmask(address, mask.into()).ok()?,
            Err(_) => IpNet::new(address, mask.parse().ok()?).ok()?,
        };
        matches!(method, "" | "off" | "none").then_some(Self {
            net: Some(net),
            gateway: given(gateway),
            ..word
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn network(text: &str) -> Result<Config, BadArgument<'_>> {
        parse(text, [0; 32]).map(|settings| settings.network)
    }

    #[test]
    fn a_fixed_address_turns_off_only_what_it_replaces() {
        let automatic = |text| network(text).map(|config| (config.dhcp, config.slaac));
        assert_eq!(automatic("quiet"), Ok((true, true)));
        assert_eq!(automatic("ip=10.0.0.2/24 gateway=10.0.0.1"), Ok((false, true)));
        assert_eq!(automatic("ip=fd00::2/64"), Ok((false, false)));
        assert_eq!(automatic("ip=fd00::2/64 ip=dhcp"), Ok((true, false)));
        assert_eq!(automatic("ip=10.0.0.2"), Err(BadArgument("ip=10.0.0.2", SYNTAX)));
    }

    #[test]
    fn linuxs_form_means_the_same_as_ours() {
        for (theirs, ours) in [
            ("ip=10.0.0.2::10.0.0.1:255.255.255.0::eth0:off", "ip=10.0.0.2/24 gateway=10.0.0.1"),
            (
                "ip=203.0.113.9::10.0.0.1:255.255.255.255:::off",
                "ip=203.0.113.9/32 gateway=10.0.0.1",
            ),
            (
                "ip=10.0.0.2:10.0.0.7::24:web:ens3:none:10.0.0.53:0.0.0.0",
                "ip=10.0.0.2/24 dns=10.0.0.53",
            ),
            ("ip=10.0.0.2::0.0.0.0:255.0.0.0", "ip=10.0.0.2/8"),
            ("ip=[fd00::2]::[fd01::1]:128::eth0:none", "ip=fd00::2/128 gateway=fd01::1"),
            ("ip=:::::eth0:dhcp", "ip=dhcp"),
            ("ip=on", "ip=dhcp"),
        ] {
            let [theirs, ours] = [theirs, ours].map(|text| format!("{:?}", network(text).unwrap()));
            assert_eq!(theirs, ours);
        }
    }

    #[test]
    fn a_nic_is_named_by_its_mac_address_its_pci_address_or_its_number() {
        let nic = |text| parse(text, [0; 32]).unwrap().nic;
        assert_eq!(
            nic("nic=52:54:00:AB:cd:01"),
            Some(NicChoice::Mac(Mac([0x52, 0x54, 0, 0xab, 0xcd, 1])))
        );
        assert_eq!(nic("ip=:::::eth1:dhcp nic=0000:01:1f.2"), Some(NicChoice::Pci([1, 0x1f, 2])));
        assert_eq!(
            [nic("ip=:::::eth1:dhcp"), nic("ip=:::::ens3:dhcp")],
            [Some(NicChoice::Number(1)), None]
        );
    }

    #[test]
    fn an_argument_that_would_have_no_effect_is_refused_by_name() {
        for text in [
            "ip=224.0.0.1/24",
            "ip=0.0.0.0/0",
            "ip=fd00::1/64 ip=fd00::2/64 ip=fd00::3/64 ip=fd00::4/64",
            "ip=10.0.0.2/24 gateway=fd00::1",
            "ip=10.0.0.2/0 gateway=224.0.0.1",
            "ip=10.0.0.2/24 ip=10.0.0.3/24 gateway=10.0.0.3",
            "ip=fe80::2/64 gateway=fe80::2",
            "ip=10.0.0.2/24 gateway=10.0.0.1 gateway=10.0.0.3",
            "ip=10.0.0.2::10.0.0.1:255.0.255.0:::off",
            "ip=10.0.0.2::router:255.0.0.0:::off",
            "ip=::::::rarp",
            "mtu=100",
            "dns=example.com",
            "nic=first",
        ] {
            assert_eq!(network(text).err().map(|bad| bad.0), text.split(' ').next_back());
        }
        assert!(reboots_on_fault("on_fault=restart").is_err());
    }
}
