//! Finds the SSH logins that the switch would cut off.

use std::{collections::BTreeSet, fs, net::SocketAddr, path::PathBuf};

use crate::connections::{self, Socket};

const SSH_PORT: u16 = 22;
const SERVERS: [&str; 2] = ["sshd", "dropbear"];

/// Returns the local and remote address of each connection to port 22 or to an SSH server.
pub fn logins() -> Vec<(SocketAddr, SocketAddr)> {
    let server_sockets = server_sockets();
    let is_login = |it: &Socket| {
        it.local.port() == SSH_PORT
            || server_sockets.contains(&PathBuf::from(format!("socket:[{}]", it.inode)))
    };
    connections::established()
        .into_iter()
        .filter(is_login)
        .map(|it| (it.local, it.remote))
        .collect()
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
