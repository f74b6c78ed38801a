//! The control process's handle to one packet process.

use std::{
    collections::VecDeque,
    fs::File,
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::Duration,
};

use pinnace_attach::{Line, Network};
use pinnace_linux::Interface;
use pinnace_sandbox::Child;
use rustix::net::{Shutdown, shutdown};

use crate::{
    error::{Error, host_error},
    journal::{Change, Journal},
    options::{Device, Options, Uplink},
    packets::{
        self,
        messages::{Command, Message},
    },
    plan::{Plan, macvtap_name},
};

const REPLY_TIMEOUT: Duration = Duration::from_secs(60);

pub struct PacketProcess {
    pub uplink: Uplink,
    pub network: Network,
    /// The name of the host's TAP.
    pub host_tap: Option<String>,
    /// Why the host's sockets that are bound to the interface get no replies, if they do not.
    pub bound_failure: Option<String>,
    socket: Line,
    /// Notifications that arrived while a reply was awaited.
    notifications: VecDeque<Message>,
    _child: Child,
}

impl PacketProcess {
    /// Records in the journal what the process will change on the host, forks it, and waits until
    /// it is ready.
    pub fn start(
        options: &Options,
        plan: &Plan,
        pcap: Option<&File>,
        journal: &mut Journal,
    ) -> Result<Self, Error> {
        let is_macvtap = matches!(plan.uplink.device, Device::Macvtap(_));
        for lower in plan
            .interface
            .iter()
            .filter(|_| is_macvtap)
            .chain(plan.vms.iter().filter_map(|(_, tap)| tap.as_ref()))
        {
            // A journalled macvtap will be deleted, so it must not be another switch's.
            if Interface::find(&macvtap_name(lower))
                .map_err(host_error("ask about an interface"))?
                .is_some()
            {
                return Err(Error::Interface(lower.name.clone(), "is in use by a switch; stop that one, or if it has died run it with --clean-up".into()));
            }
            journal.record(Change::Interface(macvtap_name(lower)))?;
        }
        match &plan.uplink.device {
            Device::Xdp(_) if journal.has_pin(&plan.pin_path()) => {}
            Device::Xdp(name) if plan.pin_path().exists() => {
                return Err(Error::Interface(
                    name.clone(),
                    "is kept closed by a switch with another --socket; run that one with --clean-up"
                        .into(),
                ));
            }
            Device::Xdp(_) if options.fail_closed => {
                journal.record(Change::Pin(plan.pin_path()))?
            }
            Device::Tap(name) => journal.record(Change::Offloads(name.clone()))?,
            _ => {}
        }
        let (socket, theirs) = Line::pair().map_err(host_error("make a socket pair"))?;
        let pcap =
            pcap.map(File::try_clone).transpose().map_err(host_error("share the capture file"))?;
        let child = Child::fork(|| packets::main(options, plan, theirs, pcap))
            .map_err(host_error("start a packet process"))?;
        let uplink = plan.uplink.clone();
        match check_alive(&uplink, &socket, socket.wait(REPLY_TIMEOUT))? {
            (Message::Ready { network, host_tap, bound_failure }, _) => Ok(Self {
                uplink,
                network,
                host_tap,
                bound_failure,
                socket,
                notifications: VecDeque::new(),
                _child: child,
            }),
            _ => Err(Error::Uplink(
                uplink.name(),
                "its packet process sent an unexpected message".into(),
            )),
        }
    }

    /// Whether `name` names this uplink. The host's TAP counts too, since that is the interface
    /// which a client finds on the default route.
    pub fn has_name(&self, name: &str) -> bool {
        self.uplink.has_name(name) || self.host_tap.as_deref() == Some(name)
    }

    /// Sends a command, and waits for its reply. The outer error is fatal to the switch. The inner
    /// one is the reason why the command was refused.
    pub fn execute(
        &mut self,
        command: &Command,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<Result<(Message, Option<OwnedFd>), String>, Error> {
        // This is not fatal, since a client can cause it, for example by putting too many
        // descriptors in flight.
        if let Err(error) = self.socket.send(command, descriptors) {
            return Ok(Err(error.to_string()));
        }
        loop {
            match check_alive(&self.uplink, &self.socket, self.socket.wait(REPLY_TIMEOUT))? {
                (message @ (Message::Notice(_) | Message::LinkFailed(..)), _) => {
                    self.notifications.push_back(message)
                }
                (Message::Refused(reason), _) => return Ok(Err(reason)),
                (message, mut descriptors) => return Ok(Ok((message, descriptors.pop()))),
            }
        }
    }

    /// Whether a notification has been read, and has yet to be handled.
    pub fn has_notifications(&self) -> bool {
        !self.notifications.is_empty()
    }

    /// Returns a waiting notification, without blocking.
    pub fn next_notification(&mut self) -> Result<Option<Message>, Error> {
        if let Some(message) = self.notifications.pop_front() {
            return Ok(Some(message));
        }
        match self.socket.receive() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            other => {
                check_alive(&self.uplink, &self.socket, other).map(|(message, _)| Some(message))
            }
        }
    }
}

/// Turns a packet process's failure, death or silence into an error.
fn check_alive(
    uplink: &Uplink,
    socket: &Line,
    received: io::Result<(Message, Vec<OwnedFd>)>,
) -> Result<(Message, Vec<OwnedFd>), Error> {
    match received {
        // A process that has ended with a command unread may still have said why.
        Err(error) if error.kind() == io::ErrorKind::ConnectionReset => {
            check_alive(uplink, socket, socket.receive())
        }
        Ok((Message::Failed(reason), _)) => Err(Error::Uplink(uplink.name(), reason)),
        Err(error) => Err(Error::Uplink(
            uplink.name(),
            format!("its packet process has died or hung ({error})"),
        )),
        Ok(received) => Ok(received),
    }
}

impl AsFd for PacketProcess {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for PacketProcess {
    /// Lets the process stop its uplink and finish its capture, before it is killed.
    fn drop(&mut self) {
        let _ = shutdown(&self.socket, Shutdown::Write);
        while self.socket.wait::<Message>(Duration::from_secs(5)).is_ok() {}
    }
}
