//! Serves the protocol of `pinnace-attach`.

use std::{
    fs::{self, File},
    io::{self, Seek},
    os::fd::{AsFd, AsRawFd, OwnedFd},
};

use pinnace_attach::{Attach, EndpointStatus, Line, Reply, Request, Status, UplinkStatus, VERSION};
use pinnace_linux::SharedRing;
use pinnace_switch::EndpointConfig;

use super::{Client, Control, Key, Kind};
use crate::{
    Error,
    packets::{
        messages::{News, Order},
        orders::LARGEST_RING,
    },
};

const MAX_NAME: usize = 64;

impl Control {
    pub(super) fn native_request(
        &mut self,
        bytes: &[u8],
        line: Line,
        descriptors: Vec<OwnedFd>,
        uid: u32,
        pid: Option<i32>,
    ) -> Result<(), Error> {
        let refusal = match serde_json::from_slice(bytes) {
            Err(error) => format!("the request is not understood, or is over 4000 bytes: {error}"),
            Ok(Request::Status) => match to_file(&self.status()?) {
                Ok(file) => {
                    let _ = line.send(&Reply::Status, &[file.as_fd()]);
                    return Ok(());
                }
                Err(error) => error.to_string(),
            },
            Ok(Request::Attach(attach)) if !attach.grants.is_empty() && !self.is_neighbour(&line) => {
                "only a client in the host's own network namespace may grant its ports, on Linux 5.14 or later".into()
            }
            Ok(Request::Attach(attach)) => match self.attach(&attach, descriptors, uid)? {
                Ok((key, bell)) => {
                    // If it has gone already, its line says so next.
                    let _ = line.send(
                        &Reply::Welcome(self.lanes[key.0].network.clone()),
                        bell.as_ref().map(AsFd::as_fd).as_slice(),
                    );
                    let name = attach.name.chars().take(MAX_NAME).collect();
                    self.clients.insert(key, Client { name, uid, pid, kind: Kind::Ring(line) });
                    return Ok(());
                }
                Err(why) => why,
            },
        };
        let _ = line.send(&Reply::Refused(refusal), &[]);
        Ok(())
    }

    /// Whether a client can reach the host's loopback by itself.
    fn is_neighbour(&self, line: &Line) -> bool {
        matches!([line.as_fd(), self.socket.as_fd()].map(pinnace_linux::namespace_of), [Ok(theirs), Ok(ours)] if theirs == ours)
    }

    fn attach(
        &mut self,
        attach: &Attach,
        descriptors: Vec<OwnedFd>,
        owner: u32,
    ) -> Result<Result<(Key, Option<OwnedFd>), String>, Error> {
        let refuse = |why: String| Ok(Err(why));
        let Attach { version, uplink, addresses, rules, group, grants, .. } = attach.clone();
        if version != VERSION {
            return refuse(format!(
                "it speaks version {VERSION} of the protocol, and this client version {version}"
            ));
        }
        let Some(key) = self.new_key(uplink.as_deref()) else {
            let names: Vec<_> = self.lanes.iter().map(|lane| lane.uplink.name()).collect();
            return refuse(format!(
                "it has no uplink {:?}, only {}",
                uplink.unwrap_or_default(),
                names.join(" and ")
            ));
        };
        // Any other kind of file could make the packet process wait.
        let is_eventfd = |it: &OwnedFd| {
            fs::read_link(format!("/proc/self/fd/{}", it.as_raw_fd()))
                .is_ok_and(|it| it.as_os_str() == "anon_inode:[eventfd]")
        };
        let checked =
            <[OwnedFd; 2]>::try_from(descriptors).ok().filter(|[_, bell]| is_eventfd(bell));
        let Some((ring, bell)) = checked
            .and_then(|[ring, bell]| Some((SharedRing::adopt(ring, LARGEST_RING).ok()?, bell)))
        else {
            return refuse("after the line must come a sealed memfd with rings of at most 4 MiB, and an eventfd".into());
        };
        let joiner = EndpointConfig { owner, is_host: false, addresses, group, grants };
        let order = Order::AttachRing { id: key.1, joiner, rules, offloads: !attach.no_offloads };
        Ok(self.lanes[key.0]
            .ask(&order, &[ring.as_fd(), bell.as_fd()])?
            .map(|(_, bell)| (key, bell)))
    }

    /// Takes one message from an endpoint's line.
    pub(super) fn order(&mut self, key @ (lane, id): Key) -> Result<(), Error> {
        let Some(Client { kind: Kind::Ring(line), .. }) = self.clients.get(&key) else {
            return Ok(());
        };
        let order = match line.receive() {
            Ok((pinnace_attach::Order::Claim(rule), _)) => Ok(Order::Claim(id, rule)),
            Ok((pinnace_attach::Order::Release(rule), _)) => Ok(Order::Release(id, rule)),
            Ok((pinnace_attach::Order::Leave, _)) => Ok(Order::Leave(id)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                Err(format!("the order is not understood: {error}"))
            }
            Err(_) => return self.detach(key),
        };
        let outcome = match order {
            Ok(order) => self.lanes[lane].ask(&order, &[])?.map(drop),
            Err(why) => Err(why),
        };
        // A client that does not read its answers has lost count of them.
        line.send(&outcome.map_or_else(Reply::Refused, |()| Reply::Done), &[])
            .or_else(|_| self.detach(key))
    }

    pub(super) fn status(&mut self) -> Result<Status, Error> {
        let mut uplinks = Vec::new();
        for (number, lane) in self.lanes.iter_mut().enumerate() {
            let Ok((News::Totals(counters, drops), _)) = lane.ask(&Order::Totals, &[])? else {
                continue;
            };
            let mut endpoints = Vec::new();
            for (&(_, id), Client { name, uid, pid, kind }) in
                self.clients.range((number, 0)..(number + 1, 0))
            {
                let Ok((News::Report(report), _)) = lane.ask(&Order::Report(id), &[])? else {
                    continue;
                };
                let kind = match kind {
                    Kind::Host => "host",
                    Kind::Vm(_) => "vm",
                    Kind::Ring(_) => "ring",
                    Kind::Usnetd(..) => "usnetd",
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
                name: lane.uplink.name(),
                network: lane.network.clone(),
                counters,
                drops,
                endpoints,
            });
        }
        Ok(Status { uplinks })
    }
}

/// It can be too long for a message, and a pipe would make the switch wait for its reader.
fn to_file(status: &Status) -> io::Result<File> {
    let mut file = File::from(pinnace_linux::memfd("pinnace-status")?);
    io::Write::write_all(&mut file, &serde_json::to_vec(status)?)?;
    file.rewind().map(|()| file)
}
