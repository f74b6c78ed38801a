//! The socket library. `conformance` is compiled twice, against std and against it.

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

    const IS_OURS: bool = false;

    mod conformance;
}

#[path = "."]
mod on_ours {
    use pinnace_sockets as net;

    const IS_OURS: bool = true;

    #[expect(clippy::duplicate_mod, reason = "both must pass the same tests")]
    mod conformance;
}

/// The host's address and the other machine's, for each IP version.
const ENDS: [[&str; 2]; 2] = [["192.0.2.2", "192.0.2.1"], ["[2001:db8::2]", "[2001:db8::1]"]];

/// This thread is on the host. The other machine always has the kernel's sockets.
struct World {
    ours: Option<(Entered, Process)>,
    pair: HostPair,
}

impl World {
    fn new(is_ours: bool) -> Self {
        let mut world = Self { ours: None, pair: HostPair::new() };
        if is_ours {
            let switch = world.pair.start_switch("--uplink xdp:eth0");
            world.ours = Some((world.join().enter(), switch));
        }
        world
    }

    fn link(&self) -> String {
        format!("switch:{}", self.pair.host.path("switch.socket").display())
    }

    /// Another stack behind the switch.
    fn join(&self) -> Stack {
        Stack::open(&self.link()).unwrap()
    }

    fn remote<T>(&self, work: impl FnOnce() -> io::Result<T>) -> T {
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
fn kind<T>(outcome: io::Result<T>) -> io::ErrorKind {
    outcome.map(drop).unwrap_err().kind()
}
