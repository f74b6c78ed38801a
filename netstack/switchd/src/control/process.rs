//! The control process's handle to the packet processes of one uplink.

use std::{
    collections::VecDeque,
    fs::File,
    io,
    os::fd::{BorrowedFd, OwnedFd},
    time::Duration,
};

use pinnace_attach::{Line, Network};
use pinnace_linux::Interface;
use pinnace_sandbox::Child;
use rustix::net::{Shutdown, shutdown};

use super::placement::Placement;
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

/// The reply to a command, with its descriptor. The outer error is fatal to the switch. The inner
/// one is the reason why the command was refused.
pub type Outcome = Result<Result<(Message, Option<OwnedFd>), String>, Error>;

pub struct PacketProcesses {
    pub uplink: Uplink,
    pub network: Network,
    /// The name of the host's TAP.
    pub host_tap: Option<String>,
    /// Why the host's sockets that are bound to the interface get no replies, if they do not.
    pub bound_failure: Option<String>,
    /// The control socket of each worker.
    pub(super) lines: Vec<Line>,
    pub(super) placement: Placement,
    /// Notifications that arrived while a reply was awaited.
    notifications: VecDeque<(usize, Message)>,
    /// The first worker, with which the others end.
    _child: Child,
}

impl PacketProcesses {
    /// Records in the journal what the workers will change on the host, starts them, and waits
    /// until they are ready.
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
                    "is still blocked by --fail-closed from a switch with another --socket; run that one with --clean-up"
                        .into(),
                ));
            }
            Device::Xdp(_) if options.fail_closed => {
                journal.record(Change::Pin(plan.pin_path()))?
            }
            Device::Tap(name) => journal.record(Change::Offloads(name.clone()))?,
            _ => {}
        }
        let pairs = (0..options.workers).map(|_| Line::pair()).collect::<io::Result<_>>();
        let (lines, theirs): (Vec<_>, _) = pairs.map_err(host_error("make a socket pair"))?;
        let pcap =
            pcap.map(File::try_clone).transpose().map_err(host_error("share the capture file"))?;
        let child = Child::fork(|| packets::main(options, plan, theirs, pcap))
            .map_err(host_error("start a packet process"))?;
        let uplink = plan.uplink.clone();
        let mut first_messages =
            lines.iter().map(|it| check_alive(&uplink, it, it.wait(REPLY_TIMEOUT)));
        match first_messages.try_fold(None, |_, it| it.map(|(message, _)| Some(message)))? {
            Some(Message::Ready { network, host_tap, bound_failure }) => Ok(Self {
                uplink,
                network,
                host_tap,
                bound_failure,
                lines,
                placement: Placement::new(options.workers),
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

    /// Sends a command to one worker, and waits for its reply.
    pub(super) fn ask(
        &mut self,
        worker: usize,
        command: &Command,
        descriptors: &[BorrowedFd<'_>],
    ) -> Outcome {
        let line = &self.lines[worker];
        // This is not fatal, since a client can cause it, for example by putting too many
        // descriptors in flight.
        if let Err(error) = line.send(command, descriptors) {
            return Ok(Err(error.to_string()));
        }
        loop {
            match check_alive(&self.uplink, line, line.wait(REPLY_TIMEOUT))? {
                (
                    message @ (Message::Notice(_) | Message::LinkFailed(..) | Message::Changed(..)),
                    _,
                ) => self.notifications.push_back((worker, message)),
                (Message::Refused(reason), _) => return Ok(Err(reason)),
                (message, mut descriptors) => return Ok(Ok((message, descriptors.pop()))),
            }
        }
    }

    /// Whether a notification has been read, and has yet to be handled.
    pub fn has_notifications(&self) -> bool {
        !self.notifications.is_empty()
    }

    /// Returns a waiting notification and the worker that sent it, without blocking.
    pub fn next_notification(&mut self) -> Result<Option<(usize, Message)>, Error> {
        if let Some(notification) = self.notifications.pop_front() {
            return Ok(Some(notification));
        }
        for (worker, line) in self.lines.iter().enumerate() {
            match line.receive() {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                other => return Ok(Some((worker, check_alive(&self.uplink, line, other)?.0))),
            }
        }
        Ok(None)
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

impl Drop for PacketProcesses {
    /// Lets the workers finish their captures before they are killed. The first goes last, since it
    /// stops the uplink.
    fn drop(&mut self) {
        for line in self.lines.iter().rev() {
            let _ = shutdown(line, Shutdown::Write);
            while line.wait::<Message>(Duration::from_secs(5)).is_ok() {}
        }
    }
}
