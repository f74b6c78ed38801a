//! The control process: it knows who each endpoint is, and passes their wishes on.

mod lane;
mod native;
#[doc(hidden)]
pub mod usnetd;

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
    path::Path,
};

use pinnace_attach::{Line, Received, Reply, receive_from};
use pinnace_sandbox::{
    InterruptTimer, Signals,
    privileges::{self, CapabilitySet},
};
use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::Mode,
    io::retry_on_intr,
    net::{SocketAddrUnix, sockopt},
    process::umask,
};

use self::lane::Lane;
use crate::{
    Error, Event, Options,
    error::failed,
    journal::{Change, Journal},
    options::Plug,
    packets::{
        messages::{HOST, Id, News, Order},
        pcap,
    },
    plan::Plan,
};

/// usnetd's limit.
const MAX_REQUEST: usize = 4000;
/// Replies that a client leaves unread count against the socket that they came from.
const REPLY_BUFFER: usize = 64 << 20;

type Observer<'a> = &'a mut dyn FnMut(Event<'_>);
/// An uplink's number, and an endpoint's on it.
type Key = (usize, Id);

struct Client {
    name: String,
    uid: u32,
    pid: Option<i32>,
    kind: Kind,
}

enum Kind {
    Host,
    /// With the socket that its monitor connects to, unless it has a TAP.
    Vm(Option<UnixListener>),
    Ring(Line),
    /// With its address, and its process if that is visible from here.
    Usnetd(SocketAddrUnix, Option<OwnedFd>),
}

impl Kind {
    /// What becomes readable when there is news of it.
    fn source(&self) -> Option<BorrowedFd<'_>> {
        match self {
            Self::Host => None,
            Self::Vm(listener) => listener.as_ref().map(AsFd::as_fd),
            Self::Ring(line) => Some(line.as_fd()),
            Self::Usnetd(_, process) => process.as_ref().map(AsFd::as_fd),
        }
    }
}

pub struct Control {
    socket: UnixDatagram,
    clients: BTreeMap<Key, Client>,
    lanes: Vec<Lane>,
    next_id: Id,
}

impl Control {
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
            .map_err(failed("ask for clients' credentials"))?;
        let _ = sockopt::set_socket_send_buffer_size_force(&socket, REPLY_BUFFER);
        let mut control = Self {
            socket,
            clients: BTreeMap::new(),
            lanes: Vec::new(),
            next_id: HOST + 1 + options.vms.len() as Id,
        };
        for (number, plan) in plans.iter().enumerate() {
            let mut add = |id, name, kind| {
                control.clients.insert((number, id), Client { name, uid: 0, pid: None, kind })
            };
            for (id, (vm, _)) in (HOST + 1..).zip(&plan.vms) {
                match &vm.plug {
                    Plug::Tap(name) => add(id, name.clone(), Kind::Vm(None)),
                    Plug::Socket(path) => {
                        let listener = bind(path, options, journal, UnixListener::bind)?;
                        // Each stream that it accepts inherits this.
                        let _ = pinnace_linux::refuse_descriptors(listener.as_fd());
                        listener.set_nonblocking(true).map_err(failed("listen for a VM"))?;
                        add(id, path.display().to_string(), Kind::Vm(Some(listener)))
                    }
                };
            }
            let lane = Lane::start(options, plan, pcap.as_ref(), journal)?;
            observer(Event::Serving(&lane.uplink.name(), &lane.network, lane.host_tap.as_deref()));
            lane.host_tap.clone().and_then(|name| add(HOST, name, Kind::Host));
            if plan.interface.is_some()
                && Path::new("/run/systemd/resolve").exists()
                && let Some(tap) = &lane.host_tap
            {
                let advice = format!(
                    "systemd-resolved cannot use its DNS servers now; give them to the host's TAP with `resolvectl dns {tap} SERVER`"
                );
                observer(Event::Notice(&lane.uplink.name(), &advice));
            }
            control.lanes.push(lane);
        }
        // To answer a client's socket, to end the packet processes, and to undo.
        let kept = CapabilitySet::DAC_OVERRIDE | CapabilitySet::KILL | CapabilitySet::NET_ADMIN;
        privileges::keep_only(kept).map_err(failed("give up privileges"))?;
        Ok(control)
    }

    /// Runs until a signal comes, or an uplink fails.
    pub fn run(&mut self, signals: &Signals, observer: Observer<'_>) -> Result<(), Error> {
        loop {
            let impatience = InterruptTimer::start();
            for number in 0..self.lanes.len() {
                while let Some(news) = self.lanes[number].next_news()? {
                    self.hear(number, news, observer)?;
                }
            }
            let (keys, mut sources): (Vec<Key>, Vec<_>) =
                self.clients.iter().filter_map(|(&key, it)| Some((key, it.kind.source()?))).unzip();
            sources.extend(
                [signals.as_fd(), self.socket.as_fd()]
                    .into_iter()
                    .chain(self.lanes.iter().map(AsFd::as_fd)),
            );
            let mut waits: Vec<_> =
                sources.into_iter().map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)).collect();
            drop(impatience);
            retry_on_intr(|| poll(&mut waits, None)).map_err(failed("wait for clients"))?;
            let _impatience = InterruptTimer::start();
            let has_request = !waits[keys.len() + 1].revents().is_empty();
            let stirred: Vec<_> = keys
                .into_iter()
                .zip(&waits)
                .filter(|(_, it)| !it.revents().is_empty())
                .map(|(key, _)| key)
                .collect();
            if std::iter::from_fn(|| signals.next())
                .any(|signal| matches!(signal, libc::SIGTERM | libc::SIGINT))
            {
                return Ok(());
            }
            // Those that have ended come first, so that their ports are free for a request.
            stirred.into_iter().try_for_each(|key| self.attend(key))?;
            if has_request && let Ok(request) = receive_from(&self.socket, MAX_REQUEST) {
                self.request(request)?;
            }
        }
    }

    fn hear(&mut self, lane: usize, news: News, observer: Observer<'_>) -> Result<(), Error> {
        let name = self.lanes[lane].uplink.name();
        match news {
            News::Notice(text) => observer(Event::Notice(&name, &text)),
            News::Unplugged(id, why) => match self.clients.get(&(lane, id)) {
                Some(Client { kind: Kind::Host, .. }) => {
                    return Err(Error::Uplink(name, "the host's TAP was deleted".into()));
                }
                Some(Client { kind: Kind::Vm(_), name: vm, .. }) => {
                    observer(Event::Notice(&name, &format!("the VM at {vm} has gone")))
                }
                Some(Client { kind, name: client, .. }) => {
                    if let Kind::Ring(line) = kind {
                        observer(Event::Notice(&name, &format!("put out {client:?}: {why}")));
                        let _ = line.send(&Reply::Evicted(why), &[]);
                    }
                    self.detach((lane, id))?;
                }
                None => {}
            },
            _ => {}
        }
        Ok(())
    }

    fn attend(&mut self, key: Key) -> Result<(), Error> {
        match self.clients.get(&key).map(|it| &it.kind) {
            Some(Kind::Ring(_)) => self.order(key),
            Some(Kind::Usnetd(..)) => self.detach(key),
            Some(Kind::Vm(Some(listener))) => match listener
                .accept()
                .and_then(|(stream, _)| stream.set_nonblocking(true).map(|()| stream))
            {
                Ok(stream) => {
                    self.lanes[key.0].ask(&Order::Plug(key.1), &[stream.as_fd()]).map(drop)
                }
                Err(_) => Ok(()),
            },
            _ => Ok(()),
        }
    }

    fn request(&mut self, mut request: Received) -> Result<(), Error> {
        let Some(sender) = request.sender else { return Ok(()) };
        let (uid, pid) = (sender.uid.as_raw(), Some(sender.pid.as_raw_pid()));
        let mut descriptors = std::mem::take(&mut request.descriptors).into_iter();
        match (descriptors.next().and_then(Line::adopt), request.from) {
            (Some(line), _) => {
                self.native_request(&request.bytes, line, descriptors.collect(), uid, pid)
            }
            (None, Some(from)) => self.usnetd_request(&request.bytes, from, uid, pid),
            // There is nowhere to send an error.
            (None, None) => Ok(()),
        }
    }

    fn detach(&mut self, key: Key) -> Result<(), Error> {
        // The client learns that its ports are free only once they are.
        let _client = self.clients.remove(&key);
        self.lanes[key.0].ask(&Order::Detach(key.1), &[]).map(drop)
    }

    /// A key for a new endpoint on the uplink of this name, or on the first.
    fn new_key(&mut self, uplink: Option<&str>) -> Option<Key> {
        self.next_id += 1;
        Some((
            self.lanes.iter().position(|lane| uplink.is_none_or(|name| lane.is_called(name)))?,
            self.next_id,
        ))
    }
}

/// Binds a socket that only root and the clients' group can use.
fn bind<'a, S>(
    path: &'a Path,
    options: &Options,
    journal: &mut Journal,
    bind: fn(&'a Path) -> io::Result<S>,
) -> Result<S, Error> {
    let unusable = |error| Error::File("listen at", path.into(), error);
    // One that another program has left behind refuses every connection.
    let stale = UnixDatagram::unbound()
        .and_then(|it| it.connect(path))
        .is_err_and(|it| it.kind() == io::ErrorKind::ConnectionRefused);
    match path.symlink_metadata() {
        Ok(found) if stale && found.file_type().is_socket() => {
            fs::remove_file(path).map_err(unusable)?
        }
        Ok(_) => {
            return Err(unusable(io::Error::other(
                "something is there already; stop its program, or choose another path",
            )));
        }
        Err(_) => {}
    }
    journal.note(Change::Socket(std::path::absolute(path).map_err(unusable)?))?;
    let earlier = umask(Mode::from_raw_mode(0o177));
    let socket = bind(path);
    umask(earlier);
    let socket = socket.map_err(unusable)?;
    if options.group.is_some() {
        chown(path, None, options.group)
            .and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o660)))
            .map_err(unusable)?;
    }
    Ok(socket)
}
