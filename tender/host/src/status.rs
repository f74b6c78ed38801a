//! The socket on which a manager shows what it runs, and its client.
//!
//! The manager reads nothing from it. It sends each client a [`Status`] as JSON. A client of its own
//! user, or of root, also gets descriptors for the image files, and then the outcome of the next reload.
//! To ask for that reload, the client sends SIGHUP.

use std::{
    fs::{self, File},
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::Duration,
};

use pinnace_linux::MessageSocket;
use rustix::{
    net::{
        self, AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType, UCred, sockopt,
    },
    process::{self, Signal},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// How each socket's abstract name begins. The rest is random, so that nobody can take it first.
const PREFIX: &str = "pinnace-run/";
/// The most clients that wait for a reload, and that are accepted at once.
const MAX_CLIENTS: usize = 64;
const MAX_MESSAGE: usize = 32 << 10;
const STATUS_TIMEOUT: Duration = Duration::from_secs(5);

/// What a manager runs. Keys are only ever added.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    /// The image's name.
    pub name: String,
    /// The image's hash, in hexadecimal.
    pub hash: String,
    /// When the image began to run, in seconds since the Unix epoch.
    pub start_time: u64,
    /// The image file or the folder that a reload reads.
    pub path: Option<String>,
    /// The hash of the image that this one has replaced.
    pub previous_hash: Option<String>,
    /// How many guests serve.
    pub guests: usize,
    /// How many guests have been replaced, and are finishing their connections.
    pub draining: usize,
    /// How many reloads have succeeded.
    pub reloads: u64,
    /// How many reloads have failed.
    pub failed_reloads: u64,
    /// How many times a guest that had died has been started again.
    pub restarts: u64,
}

/// What a reload has done, or why it has failed, in words for the operator.
pub type Outcome = Result<String, String>;

fn socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?)
}

fn is_trusted(peer: UCred) -> bool {
    peer.uid.is_root() || peer.uid == process::geteuid()
}

fn send(client: impl AsFd, message: &impl Serialize, descriptors: &[BorrowedFd<'_>]) {
    let json = serde_json::to_vec(message).unwrap_or_default();
    // A client that has gone misses nothing.
    let _ = pinnace_linux::send_to(client, None, &json, descriptors, SendFlags::DONTWAIT);
}

/// The manager's end.
pub struct StatusSocket {
    listener: OwnedFd,
    /// The clients that wait for the next reload to begin.
    waiting: Vec<MessageSocket>,
    /// The clients that wait for the outcome of the reload that is under way.
    served: Vec<MessageSocket>,
}

impl StatusSocket {
    pub fn listen() -> io::Result<Self> {
        let name = format!("{PREFIX}{:x}", u64::from_ne_bytes(pinnace_sandbox::random()?));
        let listener = socket()?;
        net::bind(&listener, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        net::listen(&listener, 128)?;
        Ok(Self { listener, waiting: Vec::new(), served: Vec::new() })
    }

    /// Answers new clients. `files` are the current image and the previous one. Returns whether more
    /// clients may be waiting.
    pub fn answer(&mut self, status: &Status, files: &[BorrowedFd<'_>]) -> bool {
        for _ in 0..MAX_CLIENTS {
            let Ok(client) = net::accept_with(&self.listener, SocketFlags::CLOEXEC) else {
                return false;
            };
            let is_trusted = sockopt::socket_peercred(&client).is_ok_and(is_trusted);
            send(&client, status, if is_trusted { files } else { &[] });
            self.waiting.retain(|it| !it.is_closed());
            if is_trusted && self.waiting.len() < MAX_CLIENTS {
                self.waiting.push(client.into());
            }
        }
        true
    }

    pub fn begin_reload(&mut self) {
        self.served = std::mem::take(&mut self.waiting);
    }

    pub fn end_reload(&mut self, outcome: &Outcome) {
        self.served.drain(..).for_each(|client| send(client, outcome, &[]));
    }
}

impl AsFd for StatusSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

/// A connection to a running `pinnace run`.
pub struct Running {
    /// What it runs. Any user can make such a socket, so this is untrusted text.
    pub status: Status,
    /// Its current image file and its previous one, if it has those and lets this user have them.
    pub files: Vec<File>,
    peer: UCred,
    socket: MessageSocket,
}

impl Running {
    /// Connects to every manager in this network namespace.
    pub fn all() -> io::Result<Vec<Self>> {
        let sockets = String::from_utf8_lossy(&fs::read("/proc/net/unix")?).into_owned();
        let names = sockets.lines().filter_map(|line| line.rsplit_once(" @")).map(|it| it.1);
        let names =
            std::collections::BTreeSet::from_iter(names.filter(|it| it.starts_with(PREFIX)));
        // One that fails has just ended.
        let mut all = Vec::from_iter(names.into_iter().filter_map(|it| Self::connect(it).ok()));
        all.sort_by_key(Self::pid);
        Ok(all)
    }

    fn connect(name: &str) -> io::Result<Self> {
        let socket = MessageSocket::from(socket()?);
        net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        let peer = sockopt::socket_peercred(&socket)?;
        let (status, files) = receive(&socket, STATUS_TIMEOUT)?;
        Ok(Self { status, files, peer, socket })
    }

    /// The manager's process ID.
    pub fn pid(&self) -> i32 {
        self.peer.pid.as_raw_pid()
    }

    /// The manager's user ID.
    pub fn uid(&self) -> u32 {
        self.peer.uid.as_raw()
    }

    /// Whether the manager runs as this user or as root, so that its status can be acted on.
    pub fn is_trusted(&self) -> bool {
        is_trusted(self.peer)
    }

    /// Asks for a reload, and waits for its outcome.
    pub fn reload(self) -> io::Result<Outcome> {
        process::kill_process(self.peer.pid, Signal::HUP)?;
        Ok(receive(&self.socket, Duration::MAX)?.0)
    }
}

fn receive<T: DeserializeOwned>(
    socket: &MessageSocket,
    timeout: Duration,
) -> io::Result<(T, Vec<File>)> {
    socket.wait_readable(timeout)?;
    let received = pinnace_linux::receive_from(socket, MAX_MESSAGE)?;
    let message = serde_json::from_slice(&received.bytes)
        .map_err(|_| io::Error::other("it has ended, or gave no answer"))?;
    Ok((message, received.descriptors.into_iter().map(File::from).collect()))
}
