//! Finds the SSH logins that the switch would cut off.

use std::{
    collections::BTreeSet,
    fs,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
};

const SSH_PORT: u16 = 22;
const ESTABLISHED: &str = "01";
const SERVERS: [&str; 2] = ["sshd", "dropbear"];

/// Returns the local and remote address of each connection to port 22 or to an SSH server.
pub fn logins() -> Vec<(SocketAddr, SocketAddr)> {
    let server_sockets = server_sockets();
    let login = |line: &str| {
        let &[_, local, remote, ESTABLISHED, _, _, _, _, _, inode, ..] =
            &Vec::from_iter(line.split_whitespace())[..]
        else {
            return None;
        };
        let (local, remote) = (parse_address(local)?, parse_address(remote)?);
        (local.port() == SSH_PORT
            || server_sockets.contains(&PathBuf::from(format!("socket:[{inode}]"))))
        .then_some((local, remote))
    };
    let tables = ["tcp", "tcp6"]
        .map(|name| fs::read_to_string(format!("/proc/self/net/{name}")).unwrap_or_default());
    tables.iter().flat_map(|table| table.lines().filter_map(login)).collect()
}

fn server_sockets() -> BTreeSet<PathBuf> {
    let entries = |folder: PathBuf| {
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
    };
    let is_server = |process: &PathBuf| {
        fs::read_to_string(process.join("comm"))
            .is_ok_and(|name| SERVERS.iter().any(|server| name.starts_with(server)))
    };
    entries("/proc".into())
        .filter(is_server)
        .flat_map(|process| entries(process.join("fd")))
        .filter_map(|it| it.read_link().ok())
        .collect()
}

/// Parses an address in `/proc/net/tcp`, where it is written as 32-bit words in native byte order.
fn parse_address(text: &str) -> Option<SocketAddr> {
    let (digits, port) = text.split_once(':')?;
    let words = digits
        .as_bytes()
        .chunks(8)
        .map(|word| u32::from_str_radix(str::from_utf8(word).ok()?, 16).ok().map(u32::to_ne_bytes));
    let bytes = words.collect::<Option<Vec<_>>>()?.concat();
    let ip = <[u8; 4]>::try_from(&bytes[..])
        .map(IpAddr::from)
        .or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from));
    Some(SocketAddr::new(ip.ok()?.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}
