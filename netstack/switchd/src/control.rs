//! The control process, which knows who each client is and passes its requests to a packet process.

mod follow;
mod handover;
mod kernel;
mod native;
mod placement;
mod process;
#[doc(hidden)]
pub mod usnetd;
mod workers;

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    io,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{
            fs::{FileTypeExt, PermissionsExt, chown},
            net::{UnixDatagram, UnixListener},
        },
    },
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use pinnace_attach::{Line, Network, Received, Reply, receive_from};
use pinnace_linux::NetworkMonitor;
use pinnace_sandbox::{
    InterruptTimer, Signals,
    privileges::{self, CapabilitySet},
};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::Mode,
    io::retry_on_intr,
    net::{SocketAddrUnix, sockopt},
    process::umask,
};

pub use self::handover::remove_saved_flows;
use self::{follow::HostSide, kernel::KernelState, process::PacketProcesses};
use crate::{
    error::{Error, host_error},
    event::Event,
    journal::{Change, Journal},
    options::{Options, VmLink},
    packets::{
        messages::{Command, EndpointId, HOST, Message},
        pcap,
    },
    plan::Plan,
};

/// The longest request in bytes, as in usnetd.
const MAX_REQUEST: usize = 4000;
/// The control socket's send buffer. Replies that clients leave unread count against it.
const REPLY_BUFFER: usize = 64 << 20;

/// How often to look at an AF_XDP uplink's number of queues, whose changes are not announced.
const QUEUE_CHECK_INTERVAL: Duration = Duration::from_secs(2);

type Observer<'a> = &'a mut dyn FnMut(Event<'_>);

/// Identifies a client across all uplinks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ClientKey {
    /// The index of the client's uplink, and of that uplink's packet process.
    uplink: usize,
    id: EndpointId,
}

struct Client {
    name: String,
    uid: u32,
    pid: Option<i32>,
    kind: ClientKind,
}

enum ClientKind {
    /// The host's kernel.
    Host,
    /// A VM, with the socket that its monitor connects to unless it has a TAP.
    Vm(Option<UnixListener>),
    /// A client of `pinnace-attach`, with its control connection. If it uses the shared addresses,
    /// this also holds the network that it was told of.
    Ring(Line, Option<Network>),
    /// A usnetd client, with its socket's address, and a pidfd if its process is visible from here.
    Usnetd(SocketAddrUnix, Option<OwnedFd>),
}

impl ClientKind {
    /// The descriptor that becomes readable when the client needs attention.
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        match self {
            Self::Host => None,
            Self::Vm(listener) => listener.as_ref().map(AsFd::as_fd),
            Self::Ring(connection, _) => Some(connection.as_fd()),
            Self::Usnetd(_, process) => process.as_ref().map(AsFd::as_fd),
        }
    }
}

pub struct Control {
    socket: UnixDatagram,
    clients: BTreeMap<ClientKey, Client>,
    socket_path: PathBuf,
    /// These three have an entry for each uplink.
    processes: Vec<PacketProcesses>,
    hosts: Vec<Option<HostSide>>,
    kernel: Vec<KernelState>,
    monitor: NetworkMonitor,
    next_id: EndpointId,
    /// How long the switch may run until a client confirms it.
    confirm_within: Option<Duration>,
}

impl Control {
    /// Binds the sockets, starts a packet process for each plan, and drops most privileges.
    pub fn start(
        options: &Options,
        plans: Vec<Plan>,
        journal: &mut Journal,
        observer: Observer<'_>,
    ) -> Result<Self, Error> {
        let pcap = options
            .pcap
            .as_ref()
            .map(|path| {
                pcap::create(path).map_err(|error| Error::File("write", path.clone(), error))
            })
            .transpose()?;
        let socket = bind(&options.socket, options, journal, UnixDatagram::bind)?;
        sockopt::set_socket_passcred(&socket, true)
            .map_err(host_error("ask for clients' credentials"))?;
        let _ = sockopt::set_socket_send_buffer_size_force(&socket, REPLY_BUFFER);
        let mut control = Self {
            socket,
            clients: BTreeMap::new(),
            socket_path: options.socket.clone(),
            processes: Vec::new(),
            hosts: Vec::new(),
            kernel: Vec::new(),
            monitor: NetworkMonitor::new().map_err(host_error("follow the host's network"))?,
            confirm_within: options.confirm_within,
            next_id: HOST + 1 + options.vms.len() as EndpointId,
        };
        for (number, plan) in plans.iter().enumerate() {
            let mut add = |id, name, kind| {
                control.clients.insert(
                    ClientKey { uplink: number, id },
                    Client { name, uid: 0, pid: None, kind },
                )
            };
            for (id, (vm, _)) in (HOST + 1..).zip(&plan.vms) {
                match &vm.link {
                    VmLink::Tap(name) => add(id, name.clone(), ClientKind::Vm(None)),
                    VmLink::Socket(path) => {
                        let listener = bind(path, options, journal, UnixListener::bind)?;
                        // Each accepted stream inherits this option.
                        let _ = pinnace_linux::refuse_descriptors(listener.as_fd());
                        listener.set_nonblocking(true).map_err(host_error("listen for a VM"))?;
                        add(id, path.display().to_string(), ClientKind::Vm(Some(listener)))
                    }
                };
            }
            let mut process = PacketProcesses::start(options, plan, pcap.as_ref(), journal)?;
            let host = HostSide::start(options, plan, &process, journal, observer)?;
            observer(Event::Serving(
                &process.uplink.name(),
                &process.network,
                process.host_tap.as_deref(),
            ));
            process.host_tap.clone().and_then(|name| add(HOST, name, ClientKind::Host));
            handover::load_flows(&options.socket, &mut process, observer)?;
            let kernel = KernelState::new(plan, host.as_ref().map(|it| &it.tap.interface));
            if kernel.modes.contains(&"mode_xdp_generic") {
                let text = "its driver does not run the XDP program, so the kernel does, which is slower; macvtap: may be faster";
                observer(Event::Notice(&process.uplink.name(), text));
            }
            control.kernel.push(kernel);
            control.hosts.push(host);
            control.processes.push(process);
        }
        // These are needed to reply to a client's socket, to kill the packet processes, and to
        // change the host's network.
        let kept = CapabilitySet::DAC_OVERRIDE | CapabilitySet::KILL | CapabilitySet::NET_ADMIN;
        privileges::keep_only(kept).map_err(host_error("give up privileges"))?;
        Ok(control)
    }

    /// Runs until a signal comes, an uplink fails, or the time to confirm the switch is over.
    pub fn run(&mut self, signals: &Signals, observer: Observer<'_>) -> Result<(), Error> {
        let (started, mut checked) = (Instant::now(), Instant::now());
        let has_queues = self.kernel.iter().any(|it| it.xdp_queues.is_some());
        let next_check = has_queues.then_some(QUEUE_CHECK_INTERVAL);
        loop {
            let timer = InterruptTimer::start();
            let has_changed = self.monitor.has_changed();
            if has_changed || checked.elapsed() >= QUEUE_CHECK_INTERVAL {
                self.kernel.iter().try_for_each(KernelState::check)?;
                checked = Instant::now();
            }
            if has_changed {
                self.follow_host(observer)?;
            }
            let time_left = self
                .confirm_within
                .map(|limit| limit.checked_sub(started.elapsed()).ok_or(Error::Unconfirmed(limit)))
                .transpose()?;
            for number in 0..self.processes.len() {
                while let Some((worker, message)) = self.processes[number].next_notification()? {
                    self.handle_notification(number, worker, message, observer)?;
                }
            }
            self.follow_guest_ports(observer)?;
            let (keys, mut sources): (Vec<ClientKey>, Vec<_>) = self
                .clients
                .iter()
                .filter_map(|(&key, it)| Some((key, it.kind.descriptor()?)))
                .unzip();
            sources.extend(
                [signals.as_fd(), self.socket.as_fd(), self.monitor.as_fd()]
                    .into_iter()
                    .chain(self.processes.iter().flat_map(|it| &it.lines).map(AsFd::as_fd)),
            );
            let mut poll_fds: Vec<_> =
                sources.into_iter().map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)).collect();
            drop(timer);
            let has_notifications = self.processes.iter().any(PacketProcesses::has_notifications);
            let time_left = if has_notifications { Some(Duration::ZERO) } else { time_left };
            let timeout = pinnace_output::flush()
                .into_iter()
                .chain(time_left)
                .chain(next_check)
                .min()
                .and_then(|left| Timespec::try_from(left).ok());
            retry_on_intr(|| poll(&mut poll_fds, timeout.as_ref()))
                .map_err(host_error("wait for clients"))?;
            let _timer = InterruptTimer::start();
            let has_request = !poll_fds[keys.len() + 1].revents().is_empty();
            let ready_clients: Vec<_> = keys
                .into_iter()
                .zip(&poll_fds)
                .filter(|(_, it)| !it.revents().is_empty())
                .map(|(key, _)| key)
                .collect();
            if std::iter::from_fn(|| signals.next())
                .any(|signal| matches!(signal, libc::SIGTERM | libc::SIGINT))
            {
                return Ok(());
            }
            // Clients that have exited are handled first, so that their ports are free for a new
            // request.
            ready_clients.into_iter().try_for_each(|key| self.handle_client(key))?;
            if has_request && let Ok(request) = receive_from(&self.socket, MAX_REQUEST) {
                let was_unconfirmed = self.confirm_within.is_some();
                self.handle_request(request)?;
                if was_unconfirmed && self.confirm_within.is_none() {
                    observer(Event::Confirmed);
                }
            }
        }
    }

    fn handle_notification(
        &mut self,
        uplink: usize,
        worker: usize,
        message: Message,
        observer: Observer<'_>,
    ) -> Result<(), Error> {
        let name = self.processes[uplink].uplink.name();
        match message {
            Message::Notice(text) => observer(Event::Notice(&name, &text)),
            Message::Changed(id, change) => {
                self.processes[uplink].broadcast_change(worker, id, change)?
            }
            Message::LinkFailed(id, reason) => match self.clients.get(&ClientKey { uplink, id }) {
                Some(Client { kind: ClientKind::Host, .. }) => {
                    return Err(Error::Uplink(name, "the host's TAP was deleted".into()));
                }
                Some(Client { kind: ClientKind::Vm(_), name: vm, .. }) => {
                    observer(Event::Notice(&name, &format!("the VM at {vm} has disconnected")))
                }
                Some(_) => self.evict(ClientKey { uplink, id }, reason, observer)?,
                None => {}
            },
            _ => {}
        }
        Ok(())
    }

    /// Serves a client whose descriptor has become readable.
    fn handle_client(&mut self, key: ClientKey) -> Result<(), Error> {
        match self.clients.get(&key).map(|it| &it.kind) {
            Some(ClientKind::Ring(..)) => self.handle_order(key),
            Some(ClientKind::Usnetd(..)) => self.detach(key),
            Some(ClientKind::Vm(Some(listener))) => match listener
                .accept()
                .and_then(|(stream, _)| stream.set_nonblocking(true).map(|()| stream))
            {
                Ok(stream) => self.processes[key.uplink]
                    .execute(&Command::ConnectVm(key.id), &[stream.as_fd()])
                    .map(drop),
                Err(_) => Ok(()),
            },
            _ => Ok(()),
        }
    }

    /// Serves a datagram on the socket. A native client sends its connection along, and a usnetd
    /// client sends from a named socket.
    fn handle_request(&mut self, mut request: Received) -> Result<(), Error> {
        let Some(sender) = request.sender else { return Ok(()) };
        let (uid, pid) = (sender.uid.as_raw(), Some(sender.pid.as_raw_pid()));
        let mut descriptors = std::mem::take(&mut request.descriptors).into_iter();
        match (descriptors.next().and_then(Line::adopt), request.from) {
            (Some(connection), _) => self.handle_native_request(
                &request.bytes,
                connection,
                descriptors.collect(),
                uid,
                pid,
            ),
            (None, Some(from)) => self.handle_usnetd_request(&request.bytes, from, uid, pid),
            // There is nowhere to send an error.
            (None, None) => Ok(()),
        }
    }

    /// Detaches a client. If it is a ring's, it and the operator are told why.
    fn evict(
        &mut self,
        key: ClientKey,
        reason: String,
        observer: Observer<'_>,
    ) -> Result<(), Error> {
        if let Some(Client { kind: ClientKind::Ring(connection, _), name, .. }) =
            self.clients.get(&key)
        {
            let uplink = self.processes[key.uplink].uplink.name();
            observer(Event::Notice(&uplink, &format!("evicted {name:?}: {reason}")));
            let _ = connection.send(&Reply::Evicted(reason), &[]);
        }
        self.detach(key)
    }

    fn detach(&mut self, key: ClientKey) -> Result<(), Error> {
        // The connection closes last, so a client that sees it close knows that its ports are free.
        let _client = self.clients.remove(&key);
        self.processes[key.uplink].execute(&Command::Detach(key.id), &[]).map(drop)
    }

    /// Allocates a key for a new endpoint on the named uplink, or else on the first.
    fn new_key(&mut self, uplink: Option<&str>) -> Option<ClientKey> {
        self.next_id += 1;
        let matches = |process: &PacketProcesses| uplink.is_none_or(|name| process.has_name(name));
        Some(ClientKey { uplink: self.processes.iter().position(matches)?, id: self.next_id })
    }
}

/// Binds a socket that only root and the clients' group can use.
fn bind<'a, S>(
    path: &'a Path,
    options: &Options,
    journal: &mut Journal,
    bind: fn(&'a Path) -> io::Result<S>,
) -> Result<S, Error> {
    let file_error = |error| Error::File("listen at", path.into(), error);
    // A socket that a dead program has left behind refuses every connection.
    let stale = UnixDatagram::unbound()
        .and_then(|it| it.connect(path))
        .is_err_and(|it| it.kind() == io::ErrorKind::ConnectionRefused);
    match path.symlink_metadata() {
        Ok(found) if stale && found.file_type().is_socket() => {
            fs::remove_file(path).map_err(file_error)?
        }
        Ok(_) => {
            return Err(file_error(io::Error::other(
                "the path already exists; stop the program that uses it, or choose another path",
            )));
        }
        Err(_) => {}
    }
    journal.record(Change::Socket(std::path::absolute(path).map_err(file_error)?))?;
    let previous = umask(Mode::from_raw_mode(0o177));
    let socket = bind(path);
    umask(previous);
    let socket = socket.map_err(file_error)?;
    if options.group.is_some() {
        chown(path, None, options.group)
            .and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o660)))
            .map_err(file_error)?;
    }
    Ok(socket)
}
