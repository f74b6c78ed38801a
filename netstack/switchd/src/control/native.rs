//! Serves the protocol of `pinnace-attach`.

use std::{
    fs::{self, File},
    io::{self, Seek},
    os::fd::{AsFd, AsRawFd, OwnedFd},
};

use pinnace_attach::{
    Attach, EndpointStatus, ExtendedRequest, Line, Order, Reply, Request, Status, UplinkStatus,
    VERSION,
};
use pinnace_linux::SharedRing;
use pinnace_switch::EndpointConfig;

use super::{Client, ClientKey, ClientKind, Control, process::PacketProcesses};
use crate::{
    error::Error,
    packets::{
        commands::MAX_RING_CAPACITY,
        messages::{Command, LinkKind, Message},
    },
};

const MAX_NAME: usize = 64;

impl Control {
    pub(super) fn handle_native_request(
        &mut self,
        bytes: &[u8],
        connection: Line,
        descriptors: Vec<OwnedFd>,
        uid: u32,
        pid: Option<i32>,
    ) -> Result<(), Error> {
        let is_booting = match serde_json::from_slice(bytes) {
            Ok(ExtendedRequest::Confirm) => {
                self.confirm_within = None;
                let _ = connection.send(&Reply::Done, &[]);
                return Ok(());
            }
            Ok(ExtendedRequest::Attach { booting, .. }) => booting,
            Err(_) => false,
        };
        let refusal = match serde_json::from_slice(bytes) {
            Err(error) => format!("the request is not understood, or is over 4000 bytes: {error}"),
            Ok(Request::Status) => match status_file(&self.status()?) {
                Ok(file) => {
                    let _ = connection.send(&Reply::Status, &[file.as_fd()]);
                    return Ok(());
                }
                Err(error) => error.to_string(),
            },
            Ok(Request::Attach(attach)) if !attach.grants.is_empty() && !self.shares_network_namespace(&connection) => {
                "only a client in the host's own network namespace may use --grant for the host's ports, which also needs Linux 5.14 or later".into()
            }
            Ok(Request::Attach(attach)) => match self.attach(&attach, is_booting, descriptors, uid)? {
                Ok((key, bell)) => {
                    // If the client has already gone, the main loop sees its connection close.
                    let network = self.processes[key.uplink].network.clone();
                    let _ = connection.send(
                        &Reply::Welcome(network.clone()),
                        bell.as_ref().map(AsFd::as_fd).as_slice(),
                    );
                    let name = attach.name.chars().take(MAX_NAME).collect();
                    let kind = ClientKind::Ring(connection, attach.addresses.is_none().then_some(network));
                    self.clients.insert(key, Client { name, uid, pid, kind });
                    return Ok(());
                }
                Err(reason) => reason,
            },
        };
        let _ = connection.send(&Reply::Refused(refusal), &[]);
        Ok(())
    }

    /// Whether a client is in the host's network namespace, and so can reach its loopback anyway.
    fn shares_network_namespace(&self, connection: &Line) -> bool {
        matches!([connection.as_fd(), self.socket.as_fd()].map(pinnace_linux::namespace_of), [Ok(theirs), Ok(ours)] if theirs == ours)
    }

    fn attach(
        &mut self,
        attach: &Attach,
        is_booting: bool,
        descriptors: Vec<OwnedFd>,
        owner: u32,
    ) -> Result<Result<(ClientKey, Option<OwnedFd>), String>, Error> {
        let refuse = |reason: String| Ok(Err(reason));
        let Attach { version, uplink, addresses, rules, group, grants, .. } = attach.clone();
        if version != VERSION {
            return refuse(format!(
                "it speaks version {VERSION} of the protocol, and this client version {version}"
            ));
        }
        let Some(key) = self.new_key(uplink.as_deref()) else {
            let names: Vec<_> =
                self.processes.iter().map(|process| process.uplink.name()).collect();
            return refuse(format!(
                "it has no uplink {:?}, only {}",
                uplink.unwrap_or_default(),
                names.join(" and ")
            ));
        };
        let PacketProcesses { uplink, network, .. } = &self.processes[key.uplink];
        if addresses.is_none() && network.addresses.is_empty() {
            return refuse(format!(
                "{} has no address yet; check the host's DHCP client",
                uplink.name()
            ));
        }
        // Any other kind of file could block the packet process.
        let is_eventfd = |it: &OwnedFd| {
            fs::read_link(format!("/proc/self/fd/{}", it.as_raw_fd()))
                .is_ok_and(|it| it.as_os_str() == "anon_inode:[eventfd]")
        };
        let checked =
            <[OwnedFd; 2]>::try_from(descriptors).ok().filter(|[_, bell]| is_eventfd(bell));
        let Some((ring, bell)) = checked.and_then(|[ring, bell]| {
            Some((SharedRing::adopt(ring, MAX_RING_CAPACITY).ok()?, bell))
        }) else {
            return refuse("after the connection, the request must carry a sealed memfd with rings of at most 4 MiB, and an eventfd".into());
        };
        // A client keeps its ring when the switch restarts. The high bit sets it apart from a VM.
        let identity = rustix::fs::fstat(&ring).ok().map(|it| it.st_ino | 1 << 63);
        let is_booting = is_booting && group.is_some();
        let config = EndpointConfig {
            owner,
            addresses,
            group,
            grants,
            identity,
            is_booting,
            ..EndpointConfig::default()
        };
        let link = LinkKind::Ring { offloads: !attach.no_offloads };
        Ok(self.processes[key.uplink]
            .attach(key.id, config, rules, link, &[ring.as_fd(), bell.as_fd()])?
            .map(|(_, bell)| (key, bell)))
    }

    /// Serves one order from an endpoint's connection.
    pub(super) fn handle_order(&mut self, key: ClientKey) -> Result<(), Error> {
        let ClientKey { uplink, id } = key;
        let Some(Client { kind: ClientKind::Ring(connection, _), .. }) = self.clients.get(&key)
        else {
            return Ok(());
        };
        let command = match connection.receive() {
            Ok((Order::Claim(rule), _)) => Ok(Command::Claim(id, rule)),
            Ok((Order::Release(rule), _)) => Ok(Command::Release(id, rule)),
            Ok((Order::Leave, _)) => Ok(Command::Drain(id)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                Err(format!("the request is not understood: {error}"))
            }
            Err(_) => return self.detach(key),
        };
        let result = match command {
            Ok(command) => self.processes[uplink].execute(&command, &[])?.map(drop),
            Err(reason) => Err(reason),
        };
        // If the reply cannot be sent, the client would pair later replies with the wrong orders.
        connection
            .send(&result.map_or_else(Reply::Refused, |()| Reply::Done), &[])
            .or_else(|_| self.detach(key))
    }

    pub(super) fn status(&mut self) -> Result<Status, Error> {
        let first_key = |uplink| ClientKey { uplink, id: 0 };
        let mut uplinks = Vec::new();
        for (number, process) in self.processes.iter_mut().enumerate() {
            let Ok((Message::Totals(mut counters, mut drops), _)) =
                process.execute(&Command::Totals, &[])?
            else {
                continue;
            };
            self.kernel[number].report(&mut counters, &mut drops);
            let mut endpoints = Vec::new();
            for (&ClientKey { id, .. }, Client { name, uid, pid, kind }) in
                self.clients.range(first_key(number)..first_key(number + 1))
            {
                let Ok((Message::Report(report), _)) =
                    process.execute(&Command::Report(id), &[])?
                else {
                    continue;
                };
                let kind = match kind {
                    ClientKind::Host => "host",
                    ClientKind::Vm(_) => "vm",
                    ClientKind::Ring(..) => "ring",
                    ClientKind::Usnetd(..) => "usnetd",
                };
                endpoints.push(EndpointStatus {
                    name: name.clone(),
                    kind: kind.into(),
                    uid: *uid,
                    pid: *pid,
                    report,
                });
            }
            uplinks.push(UplinkStatus {
                name: process.uplink.name(),
                network: process.network.clone(),
                counters,
                drops,
                endpoints,
            });
        }
        Ok(Status { uplinks })
    }
}

/// Writes the status to a memfd. It can be too long for a message, and a pipe would make the switch
/// wait for its reader.
fn status_file(status: &Status) -> io::Result<File> {
    let mut file = File::from(pinnace_linux::memfd("pinnace-status")?);
    io::Write::write_all(&mut file, &serde_json::to_vec(status)?)?;
    file.rewind().map(|()| file)
}
