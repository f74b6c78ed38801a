//! Serves usnetd's protocol. A client is known by its socket's address and its user.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixDatagram,
    },
};

use pinnace_attach::send_to;
use pinnace_switch::{EndpointConfig, Protocol, Report, Rule};
use rustix::{
    net::{SendFlags, SocketAddrUnix, sockopt},
    process::{Pid, PidfdFlags, pidfd_open},
};
use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::{Client, ClientKey, ClientKind, Control};
use crate::{
    error::Error,
    packets::messages::{Command, LinkKind},
};

const OK: &[u8] = b"OK";
const ERROR: &[u8] = b"ER";
const CHANNEL_ATTACHED: &[u8] = b"$";
/// The most ports of each kind that are listed, so that the answer fits in a datagram.
const MAX_LISTED: usize = 4096;
const CHANNEL_BUFFER: usize = 1 << 20;

/// A usnetd client's request.
#[derive(Deserialize)]
pub enum Request {
    /// Asks for a datagram channel on an uplink. The process ID that the client states is ignored.
    #[serde(rename = "RequestUDS")]
    Channel(String, IgnoredAny),
    AddMatch(Match),
    RemoveMatch(Match),
    QueryUsedPorts,
    DeleteClient,
}

/// usnetd's form of a [`Rule`].
#[derive(Deserialize)]
pub struct Match {
    dst_addr: Ip,
    dst_port: Option<u16>,
    src_addr: Option<Ip>,
    src_port: Option<u16>,
    protocol: u8,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Ip {
    Ipv4(Ipv4Addr),
    Ipv6(Ipv6Addr),
}

#[derive(Serialize)]
enum Answer {
    QueryUsedPortsAnswer { listening: Vec<(u8, Ip, u16)>, connected: Vec<(u8, Ip, u16)> },
}

impl From<Ip> for IpAddr {
    fn from(ip: Ip) -> Self {
        match ip {
            Ip::Ipv4(v4) => v4.into(),
            Ip::Ipv6(v6) => v6.into(),
        }
    }
}

impl From<IpAddr> for Ip {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(v4) => Self::Ipv4(v4),
            IpAddr::V6(v6) => Self::Ipv6(v6),
        }
    }
}

impl From<Match> for Rule {
    fn from(it: Match) -> Self {
        const ICMPV6: u8 = 58;
        Self {
            protocol: if it.protocol == ICMPV6 { Protocol::ICMP } else { Protocol(it.protocol) },
            port: it.dst_port.unwrap_or(0),
            address: Some(it.dst_addr.into()),
            remote: it.src_addr.map(|ip| IpAddr::from(ip).into()),
            remote_port: it.src_port,
        }
    }
}

impl Control {
    pub(super) fn handle_usnetd_request(
        &mut self,
        bytes: &[u8],
        from: SocketAddrUnix,
        uid: u32,
        pid: Option<i32>,
    ) -> Result<(), Error> {
        let is_sender = |it: &Client| {
            it.uid == uid && matches!(&it.kind, ClientKind::Usnetd(address, _) if *address == from)
        };
        let known = self.clients.iter().find(|(_, it)| is_sender(it)).map(|(&key, _)| key);
        let (answer, channel) = match (serde_json::from_slice(bytes), known) {
            (Ok(Request::Channel(uplink, _)), _) => {
                match self.open_channel(&uplink, known, &from, uid, pid)? {
                    Some(channel) => (CHANNEL_ATTACHED.into(), Some(channel)),
                    None => (ERROR.into(), None),
                }
            }
            (Ok(Request::AddMatch(wanted)), Some(ClientKey { uplink, id })) => {
                let claimed =
                    self.processes[uplink].execute(&Command::Claim(id, wanted.into()), &[])?;
                (if claimed.is_ok() { OK } else { ERROR }.into(), None)
            }
            (Ok(Request::RemoveMatch(wanted)), Some(ClientKey { uplink, id })) => {
                return self.processes[uplink]
                    .execute(&Command::Release(id, wanted.into()), &[])
                    .map(drop);
            }
            (Ok(Request::DeleteClient), Some(key)) => return self.detach(key),
            // A client expects no answer to these requests, and would mistake one for the answer to
            // its next.
            (Ok(Request::RemoveMatch(_) | Request::DeleteClient), None) => return Ok(()),
            (Ok(Request::QueryUsedPorts), _) => {
                let uplinks = self.status()?.uplinks;
                (used_ports(uplinks.iter().flat_map(|it| &it.endpoints).map(|it| &it.report)), None)
            }
            // Requests that do not parse include the one for a netmap pipe.
            (Ok(Request::AddMatch(_)), None) | (Err(_), _) => (ERROR.into(), None),
        };
        // If the client's queue is full, the answer is dropped.
        let _ = send_to(
            &self.socket,
            Some(&from),
            &answer,
            channel.as_ref().map(AsFd::as_fd).as_slice(),
            SendFlags::DONTWAIT,
        );
        Ok(())
    }

    /// Attaches the client, and returns its end of the channel. This replaces any channel that it
    /// had.
    fn open_channel(
        &mut self,
        uplink: &str,
        previous: Option<ClientKey>,
        from: &SocketAddrUnix,
        uid: u32,
        pid: Option<i32>,
    ) -> Result<Option<OwnedFd>, Error> {
        let pair = UnixDatagram::pair()
            .and_then(|(ours, theirs)| ours.set_nonblocking(true).map(|()| (ours, theirs)));
        let (Some(key), Ok((ours, theirs))) = (self.new_key(Some(uplink)), pair) else {
            return Ok(None);
        };
        let Ok(process) =
            pid.and_then(Pid::from_raw).map(|pid| pidfd_open(pid, PidfdFlags::empty())).transpose()
        else {
            return Ok(None);
        };
        let _ = sockopt::set_socket_send_buffer_size_force(&ours, CHANNEL_BUFFER);
        let _ = pinnace_linux::refuse_descriptors(ours.as_fd());
        let (config, workers) = (
            EndpointConfig { owner: uid, ..EndpointConfig::default() },
            &mut self.processes[key.uplink],
        );
        if workers
            .attach(key.id, config, Vec::new(), LinkKind::Datagrams, &[ours.as_fd()])?
            .is_err()
        {
            return Ok(None);
        }
        previous.into_iter().try_for_each(|previous| self.detach(previous))?;
        let name =
            String::from_utf8_lossy(from.path_bytes().or(from.abstract_name()).unwrap_or_default())
                .into();
        self.clients.insert(
            key,
            Client { name, uid, pid, kind: ClientKind::Usnetd(from.clone(), process) },
        );
        Ok(Some(theirs.into()))
    }
}

/// Encodes the answer to `QueryUsedPorts`.
pub fn used_ports<'a>(endpoints: impl Iterator<Item = &'a Report>) -> Vec<u8> {
    let (mut listening, mut connected) = (Vec::new(), Vec::new());
    for report in endpoints {
        for (rules, list) in
            [(&report.rules, &mut listening), (&report.ports_in_use, &mut connected)]
        {
            for rule in rules {
                let addresses =
                    rule.address.as_ref().map_or(&report.addresses[..], std::slice::from_ref);
                list.extend(addresses.iter().map(|&it| (rule.protocol.0, it.into(), rule.port)));
            }
            list.truncate(MAX_LISTED);
        }
    }
    serde_json::to_vec(&Answer::QueryUsedPortsAnswer { listening, connected })
        .unwrap_or_else(|_| ERROR.into())
}
