//! A claim to incoming packets, and how people write one.

use std::{fmt, net::IpAddr, str::FromStr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

/// An IP protocol, by its number. [`ICMP`](Self::ICMP) stands for ICMPv6 too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Protocol(pub u8);

impl Protocol {
    /// Echo requests, for a rule.
    pub const ICMP: Self = Self(1);
    /// TCP.
    pub const TCP: Self = Self(6);
    /// UDP.
    pub const UDP: Self = Self(17);

    pub(crate) const IGMP: Self = Self(2);
    pub(crate) const ICMPV6: Self = Self(58);

    /// Whether its rules name a port.
    pub fn has_ports(self) -> bool {
        matches!(self, Self::TCP | Self::UDP)
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::ICMP => out.write_str("icmp"),
            Self::TCP => out.write_str("tcp"),
            Self::UDP => out.write_str("udp"),
            Self(number) => write!(out, "ip{number}"),
        }
    }
}

/// A claim to the packets that come to a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// Their protocol.
    pub protocol: Protocol,
    /// The port, or 0 for a protocol that has none.
    pub port: u16,
    /// Only at this address, and not at each of the endpoint's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    /// Only from these machines.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remote: Option<IpNet>,
    /// Only from this port.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remote_port: Option<u16>,
}

impl Rule {
    /// A claim to all that comes to a port.
    pub const fn new(protocol: Protocol, port: u16) -> Self {
        Self { protocol, port, address: None, remote: None, remote_port: None }
    }

    /// Whether it takes packets from this sender.
    #[inline(always)]
    pub fn admits(&self, remote: impl FnOnce() -> IpAddr, port: u16) -> bool {
        self.remote_port.is_none_or(|it| it == port)
            && self.remote.is_none_or(|it| it.contains(&remote()))
    }
}

/// Some text is not a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "write tcp:PORT, udp:PORT, icmp or ipNUMBER, and then perhaps :REMOTE, an address or a network"
)]
pub struct RuleError;

impl FromStr for Rule {
    type Err = RuleError;

    fn from_str(text: &str) -> Result<Self, RuleError> {
        fn first(text: &str) -> (&str, Option<&str>) {
            text.split_once(':').map_or((text, None), |(word, rest)| (word, Some(rest)))
        }
        let (name, rest) = first(text);
        let protocol = match name.to_ascii_lowercase().as_str() {
            "tcp" => Protocol::TCP,
            "udp" => Protocol::UDP,
            "icmp" => Protocol::ICMP,
            // A lone 22 or 80 is far more often a port that lacks its protocol.
            other => other
                .strip_prefix("ip")
                .and_then(|it| it.parse().ok())
                .map(Protocol)
                .ok_or(RuleError)?,
        };
        let (port, remote) = match rest.map(first) {
            _ if !protocol.has_ports() => (0, rest),
            Some((port, remote)) => {
                (port.parse().ok().filter(|&port| port != 0).ok_or(RuleError)?, remote)
            }
            None => return Err(RuleError),
        };
        let network = |text: &str| {
            let text = text.trim_start_matches('[').replace(']', "");
            text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).map_err(|_| RuleError)
        };
        Ok(Self { remote: remote.map(network).transpose()?, ..Self::new(protocol, port) })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.protocol)?;
        if self.protocol.has_ports() {
            write!(out, ":{}", self.port)?;
        }
        self.address.iter().try_for_each(|address| write!(out, " at {address}"))?;
        self.remote.iter().try_for_each(|remote| write!(out, " from {remote}"))?;
        self.remote_port.iter().try_for_each(|port| write!(out, " from port {port}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_are_read_as_people_write_them() {
        for (text, shown) in [
            ("TCP:22", "tcp:22"),
            ("udp:53:10.0.0.0/8", "udp:53 from 10.0.0.0/8"),
            ("tcp:22:fd00::1", "tcp:22 from fd00::1/128"),
            ("tcp:22:[fd00::1]", "tcp:22 from fd00::1/128"),
            ("icmp:192.0.2.1", "icmp from 192.0.2.1/32"),
            ("ip47", "ip47"),
        ] {
            assert_eq!(text.parse::<Rule>().unwrap().to_string(), shown);
        }
        for text in
            ["", "22", "tcp", "tcp:0", "tcp:65536", "tcp:22:", "tcp:22:example.org", "icmp:8"]
        {
            assert_eq!(text.parse::<Rule>(), Err(RuleError), "{text}");
        }
    }
}
