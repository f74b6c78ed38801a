//! The switch's forwarding rules, and their text form.

use core::{fmt, net::IpAddr, str::FromStr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::Protocol;

/// A rule that asks the switch for the incoming packets to a port.
///
/// A rule with an unknown field is refused, because ignoring a restriction would widen the rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// The IP protocol to match.
    pub protocol: Protocol,
    /// The destination port, or 0 for a protocol that has none.
    pub port: u16,
    /// The destination address to match. By default the rule covers all the endpoint's addresses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    /// The source addresses to match. By default any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remote: Option<IpNet>,
    /// The source port to match. By default any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remote_port: Option<u16>,
}

impl Rule {
    /// A rule that matches every packet to a port.
    pub const fn new(protocol: Protocol, port: u16) -> Self {
        Self { protocol, port, address: None, remote: None, remote_port: None }
    }

    /// Whether the rule matches packets from this source address and port.
    #[inline(always)]
    pub fn admits(&self, remote: impl FnOnce() -> IpAddr, port: u16) -> bool {
        self.remote_port.is_none_or(|it| it == port)
            && self.remote.is_none_or(|it| it.contains(&remote()))
    }
}

/// The error for text that cannot be parsed as a [`Rule`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "write tcp:PORT, udp:PORT, icmp or ipNUMBER, optionally followed by :REMOTE, an address or a network"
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
    use alloc::string::ToString;

    use super::*;

    #[test]
    fn rules_parse_and_display() {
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
