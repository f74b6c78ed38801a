//! The guest's arguments: `ip=CIDR`, `ip=dhcp`, `gateway=IP` and `slaac=off`.

use std::net::IpAddr;

use pinnace_stack::{Config, IpNet};
use pinnace_wire::address::{GatewayError, check_address, check_next_gateway};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot use the argument {0:?}; {1}")]
pub struct BadArgument<'a>(&'a str, &'static str);

const SYNTAX: &str = "write ip=ADDRESS/PREFIX, ip=dhcp or gateway=ADDRESS";

/// DHCP is on unless addresses are given, and SLAAC unless an IPv6 one is.
pub fn network(arguments: &str, seed: [u8; 32]) -> Result<Config, BadArgument<'_>> {
    let (mut addresses, mut gateways, mut dhcp) =
        (Vec::<IpNet>::new(), Vec::<IpAddr>::new(), false);
    let words = |key| {
        arguments
            .split_ascii_whitespace()
            .filter_map(move |word| Some((word, word.strip_prefix(key)?)))
    };
    for (word, value) in words("ip=") {
        match value.parse::<IpNet>() {
            _ if value == "dhcp" => dhcp = true,
            Err(_) => return Err(BadArgument(word, SYNTAX)),
            Ok(net) if check_address(net).is_err() => {
                return Err(BadArgument(word, "give one machine's address"));
            }
            Ok(_) if addresses.len() == Config::MAX_ADDRESSES => {
                return Err(BadArgument(word, "give at most three addresses"));
            }
            Ok(net) => addresses.push(net),
        }
    }
    for (word, value) in words("gateway=") {
        let gateway: IpAddr = value.parse().map_err(|_| BadArgument(word, SYNTAX))?;
        check_next_gateway(gateway, &gateways, &addresses).map_err(|error| match error {
            GatewayError::Duplicate => BadArgument(word, "give one router for each IP version"),
            _ => BadArgument(word, "name another machine on the network of an ip= address"),
        })?;
        gateways.push(gateway);
    }
    Ok(Config {
        dhcp: dhcp || addresses.is_empty(),
        slaac: words("slaac=off").next().is_none()
            && !addresses.iter().any(|net| matches!(net, IpNet::V6(_))),
        addresses,
        gateways,
        max_connections: 0,
        buffer_memory: 0,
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
        assert_eq!(automatic("ip=10.0.0.2"), Err(BadArgument("ip=10.0.0.2", SYNTAX)));
    }

    #[test]
    fn an_argument_that_would_have_no_effect_is_refused_by_name() {
        for text in [
            "ip=224.0.0.1/24",
            "ip=0.0.0.0/0",
            "ip=fd00::1/64 ip=fd00::2/64 ip=fd00::3/64 ip=fd00::4/64",
            "ip=10.0.0.2/24 gateway=10.9.9.9",
            "ip=10.0.0.2/0 gateway=224.0.0.1",
            "ip=10.0.0.2/24 ip=10.0.0.3/24 gateway=10.0.0.3",
            "ip=fe80::2/64 gateway=fe80::2",
            "ip=10.0.0.2/24 gateway=10.0.0.1 gateway=10.0.0.3",
        ] {
            assert_eq!(network(text, [0; 32]).err().map(|bad| bad.0), text.split(' ').next_back());
        }
    }
}
