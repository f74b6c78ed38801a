//! The socket library. `conformance` is compiled twice, against std and against the library.

#![cfg(test)]

mod asynchronous;
mod library;
mod programs;

use std::{
    io,
    net::SocketAddr,
    sync::mpsc,
    thread::{Scope, ScopedJoinHandle},
};

use pinnace_e2e::{Process, switch::HostPair, wait_until_blocked};
use pinnace_sockets::{Entered, Stack};

#[path = "."]
mod on_std {
    use std::net;

    const IS_LIBRARY: bool = false;

    mod conformance;
}

#[path = "."]
mod on_library {
    use pinnace_sockets as net;

    const IS_LIBRARY: bool = true;

    #[expect(clippy::duplicate_mod, reason = "both must pass the same tests")]
    mod conformance;
}

/// The host's address and the remote machine's, for each IP version.
const ADDRESSES: [[&str; 2]; 2] = [["192.0.2.2", "192.0.2.1"], ["[2001:db8::2]", "[2001:db8::1]"]];

/// A host, on which this thread runs, and a remote machine that always uses the kernel's sockets.
struct Topology {
    /// The library's stack and the switch, unless the host uses the kernel's sockets too.
    library: Option<(Entered, Process)>,
    pair: HostPair,
}

impl Topology {
    fn new(is_library: bool) -> Self {
        let mut topology = Self { library: None, pair: HostPair::new() };
        if is_library {
            let switch = topology.pair.start_switch("--uplink xdp:eth0");
            topology.library = Some((topology.join().enter(), switch));
        }
        topology
    }

    fn link(&self) -> String {
        format!("switch:{}", self.pair.host.path("switch.socket").display())
    }

    /// Opens another stack behind the switch.
    fn join(&self) -> Stack {
        Stack::open(&self.link()).unwrap()
    }

    /// Runs `work` in the remote machine's namespace.
    fn on_remote<T>(&self, work: impl FnOnce() -> io::Result<T>) -> T {
        self.pair.remote.enter();
        let outcome = work();
        self.pair.host.enter();
        outcome.unwrap()
    }
}

fn at(host: &str, port: u16) -> SocketAddr {
    format!("{host}:{port}").parse().unwrap()
}

fn thread_id() -> u32 {
    rustix::thread::gettid().as_raw_nonzero().get().unsigned_abs()
}

/// Starts a thread, and returns once `call` has blocked in it.
#[track_caller]
fn spawn_until_blocked<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    call: impl FnOnce() -> T + Send + 'scope,
) -> ScopedJoinHandle<'scope, T> {
    let (sender, id) = mpsc::channel();
    let thread = scope.spawn(move || {
        sender.send(thread_id()).unwrap();
        call()
    });
    wait_until_blocked(id.recv().unwrap());
    thread
}

#[track_caller]
fn error_kind<T>(outcome: io::Result<T>) -> io::ErrorKind {
    outcome.map(drop).unwrap_err().kind()
}
