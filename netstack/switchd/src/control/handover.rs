//! Keeps the guests' connections alive from one switch to the next.

use std::{
    fs::{self, File, OpenOptions},
    io,
    os::{
        fd::AsFd,
        unix::fs::{MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
    time::Duration,
};

use super::{ClientKind, Control, Observer, process::PacketProcesses};
use crate::{
    error::Error,
    event::Event,
    options::Device,
    packets::messages::{Command, Message},
};

/// How long the host's kernel is kept from resetting the guests' connections.
const BLOCK_TIME: Duration = Duration::from_secs(10);
/// Flows that were saved longer ago than this are not loaded.
const MAX_AGE: Duration = Duration::from_secs(300);

fn flows_path(socket: &Path, process: &PacketProcesses) -> PathBuf {
    socket.with_added_extension(format!("{}.flows", process.uplink.name()))
}

/// Deletes the flows that a switch with this socket has saved.
pub fn remove_saved_flows(socket: &Path) {
    let Ok(socket) = std::path::absolute(socket) else { return };
    let prefix = [socket.as_os_str().as_encoded_bytes(), b"."].concat();
    let entries = socket.parent().and_then(|it| fs::read_dir(it).ok()).into_iter().flatten();
    for path in entries.flatten().map(|it| it.path()) {
        let name = path.as_os_str().as_encoded_bytes();
        if name.starts_with(&prefix) && name.ends_with(b".flows") {
            let _ = fs::remove_file(path);
        }
    }
}

/// Gives a packet process the flows that the previous switch has saved, and deletes their file.
pub fn load_flows(
    socket: &Path,
    process: &mut PacketProcesses,
    observer: Observer<'_>,
) -> Result<(), Error> {
    let path = flows_path(socket, process);
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let Ok(file) = OpenOptions::new().read(true).custom_flags(flags).open(&path) else {
        return Ok(());
    };
    let _ = fs::remove_file(path);
    let is_usable = file.metadata().is_ok_and(|it| {
        let age = it.modified().ok().and_then(|it| it.elapsed().ok()).unwrap_or_default();
        it.is_file() && it.uid() == rustix::process::geteuid().as_raw() && age < MAX_AGE
    });
    if is_usable && let Err(reason) = process.execute(&Command::LoadFlows, &[file.as_fd()])? {
        let text = format!("cannot load the previous switch's flows: {reason}");
        observer(Event::Notice(&process.uplink.name(), &text));
    }
    Ok(())
}

impl Control {
    /// Prepares each uplink that has guests for the time without a switch.
    pub fn hand_over(&mut self, observer: Observer<'_>) {
        for (number, process) in self.processes.iter_mut().enumerate() {
            let mut clients = self.clients.iter().filter(|(key, _)| key.uplink == number);
            if clients.any(|(_, it)| !matches!(it.kind, ClientKind::Host)) {
                let outcomes = [block_guest_ports(process), save_flows(&self.socket_path, process)];
                if let Some(error) = outcomes.into_iter().find_map(Result::err) {
                    let text =
                        format!("the guests' connections may not survive a restart: {error}");
                    observer(Event::Notice(&process.uplink.name(), &text));
                }
            }
        }
    }
}

/// The kernel is about to get the guests' packets, and would answer each with a reset.
fn block_guest_ports(process: &mut PacketProcesses) -> io::Result<()> {
    if !matches!(process.uplink.device, Device::Xdp(_) | Device::Macvtap(_)) {
        return Ok(());
    }
    let Message::Ports(ports) = execute(process, &Command::UsedPorts, None)? else { return Ok(()) };
    ports.into_iter().try_for_each(|port| pinnace_linux::block_tcp_port(port, BLOCK_TIME))
}

fn save_flows(socket: &Path, process: &mut PacketProcesses) -> io::Result<()> {
    let path = flows_path(socket, process);
    let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
    let saved = execute(process, &Command::SaveFlows, Some(&file));
    saved.map(drop).inspect_err(|_| drop(fs::remove_file(path)))
}

fn execute(
    process: &mut PacketProcesses,
    command: &Command,
    file: Option<&File>,
) -> io::Result<Message> {
    let reply = process.execute(command, file.map(AsFd::as_fd).as_slice());
    reply.map_err(io::Error::other)?.map(|(message, _)| message).map_err(io::Error::other)
}
