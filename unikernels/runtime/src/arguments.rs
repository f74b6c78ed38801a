//! The guest's arguments: `ip=CIDR`, `ip=dhcp` and `gateway=IP`.

use alloc::vec::Vec;

use pinnace_stack::Config;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot use the argument {0:?}; write ip=ADDRESS/PREFIX, ip=dhcp or gateway=ADDRESS")]
pub struct BadArgument<'a>(&'a str);

/// DHCP is on unless addresses are given, and SLAAC unless an IPv6 one is.
pub fn network(arguments: &str, seed: [u8; 32]) -> Result<Config, BadArgument<'_>> {
    let (mut addresses, mut gateways, mut dhcp) = (Vec::new(), Vec::new(), false);
    for word in arguments.split_ascii_whitespace() {
        match word.split_once('=') {
            Some(("ip", "dhcp")) => dhcp = true,
            Some(("ip", net)) => addresses.push(net.parse().map_err(|_| BadArgument(word))?),
            Some(("gateway", ip)) => gateways.push(ip.parse().map_err(|_| BadArgument(word))?),
            _ => {}
        }
    }
    Ok(Config {
        dhcp: dhcp || addresses.is_empty(),
        slaac: !addresses.iter().any(|net| matches!(net, pinnace_stack::IpNet::V6(_))),
        addresses,
        gateways,
        max_connections: 0,
        seed,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fixed_address_turns_off_only_what_it_replaces() {
        let automatic = |text| network(text, [0; 32]).map(|config| (config.dhcp, config.slaac));
        assert_eq!(automatic("quiet"), Ok((true, true)));
        assert_eq!(automatic("ip=10.0.0.2/24 gateway=10.0.0.1"), Ok((false, true)));
        assert_eq!(automatic("ip=fd00::2/64"), Ok((false, false)));
        assert_eq!(automatic("ip=fd00::2/64 ip=dhcp"), Ok((true, false)));
        assert_eq!(automatic("ip=10.0.0.2"), Err(BadArgument("ip=10.0.0.2")));
    }
}
