//! The name servers for a guest: those of `--dns`, and the host's.

use std::{
    fs,
    net::{IpAddr, SocketAddr},
};

use pinnace_tender::NameServers;
use resolv_conf::{Config, ScopedIp};

/// The most servers of each kind, as in `resolv.conf`.
pub const MAX_SERVERS: usize = 3;
const PORT: u16 = 53;
/// The second file has the servers that systemd-resolved asks, where the first names only its stub.
const FILES: [&str; 2] = ["/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"];

pub fn parse(text: &str) -> Result<SocketAddr, &'static str> {
    let address = text.parse().or_else(|_| text.parse().map(|ip: IpAddr| (ip, PORT).into()));
    let address =
        address.ok().filter(|it: &SocketAddr| it.port() != 0 && !it.ip().is_unspecified());
    address.ok_or("write an address, such as 192.0.2.53 or 127.0.0.1:5353")
}

/// `has_network` says whether the guest can reach any server without the host.
pub fn gather(given: &[SocketAddr], has_network: bool) -> NameServers {
    let [of_host, behind_stub] = FILES.map(|path| {
        let (config, _) = Config::parse_with_errors(&fs::read(path).unwrap_or_default());
        // A guest's link is not the host's interface that a scope names.
        let servers =
            config.nameservers.into_iter().filter(|it| !matches!(it, ScopedIp::V6(_, Some(_))));
        Vec::from_iter(servers.take(MAX_SERVERS).map(|it| SocketAddr::new(it.into(), PORT)))
    });
    let reachable =
        of_host.iter().chain(&behind_stub).filter(|it| has_network && !it.ip().is_loopback());
    NameServers {
        given: given.into(),
        reachable: reachable.take(MAX_SERVERS).copied().collect(),
        of_host,
        hosts: String::from_utf8_lossy(&fs::read("/etc/hosts").unwrap_or_default()).into(),
    }
}
