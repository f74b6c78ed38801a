//! The `crowd` program and its handle. Its argument is a job, and it answers each line of its
//! standard input with one line, all in JSON. It exits when its input ends.

use std::{
    cell::RefCell,
    env,
    io::{self, BufRead, BufReader, Write},
    net::SocketAddrV4,
    panic,
    process::{self, Child, ChildStdout, Stdio},
    rc::Rc,
    thread,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{runtime, sync::mpsc, task::LocalSet};

use super::{Crowd, client::Clients, upstream::Listener};
use crate::{Testbed, raise_descriptor_limit};

#[derive(Serialize, Deserialize)]
pub(super) enum Job {
    /// The clients whose number is `share` modulo `shares`.
    Clients {
        crowd: Crowd,
        server: SocketAddrV4,
        share: usize,
        shares: usize,
    },
    Upstream(SocketAddrV4),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Command {
    Report,
    Stages,
    Mark,
    Finish,
}

/// A job that is running in this process.
pub(super) trait Service {
    /// Carries out a command, and calls [`reply`] once.
    fn handle(&self, command: Command);
}

/// A process of the `crowd` program, which is killed when this is dropped.
pub(super) struct Worker {
    child: Child,
    replies: RefCell<BufReader<ChildStdout>>,
}

impl Worker {
    pub fn start(bed: &Testbed, job: &Job) -> Self {
        // The benchmark is beside the program, and a test is one folder below it.
        let this = env::current_exe().unwrap();
        let program =
            this.ancestors().skip(1).take(2).map(|it| it.join("crowd")).find(|it| it.is_file());
        bed.enter();
        let mut child =
            process::Command::new(program.expect("build the program `crowd` of pinnace-e2e"))
                .arg(serde_json::to_string(job).unwrap())
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap()).into();
        Self { child, replies }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// An exit is reported by [`receive`](Self::receive), and not here.
    pub fn send(&self, command: Command) {
        let line = serde_json::to_string(&command).unwrap() + "\n";
        let _ = self.child.stdin.as_ref().unwrap().write_all(line.as_bytes());
    }

    pub fn receive<T: DeserializeOwned>(&self) -> T {
        let mut line = String::new();
        let len = self.replies.borrow_mut().read_line(&mut line).unwrap();
        assert_ne!(len, 0, "a process of the crowd has ended; its standard error says why");
        serde_json::from_str(&line).unwrap()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The whole of the `crowd` program.
pub fn worker_main() -> ! {
    // tokio would carry on without a task that panics, and its client would be missing from reports.
    panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        process::exit(1);
    }));
    raise_descriptor_limit();
    let job = env::args().nth(1).and_then(|it| serde_json::from_str(&it).ok());
    let job = job.expect("run this through tests/run or tests/bench");
    let (sender, mut commands) = mpsc::unbounded_channel();
    thread::spawn(move || {
        for line in io::stdin().lines() {
            sender.send(serde_json::from_str(&line.unwrap()).unwrap()).unwrap();
        }
    });
    let runtime = runtime::Builder::new_current_thread().enable_all().build().unwrap();
    LocalSet::new().block_on(&runtime, async {
        let service: Rc<dyn Service> = match job {
            Job::Clients { crowd, server, share, shares } => {
                Clients::start(crowd, server, share, shares)
            }
            Job::Upstream(address) => Listener::start(address),
        };
        while let Some(command) = commands.recv().await {
            service.handle(command);
        }
        process::exit(0)
    })
}

pub(super) fn reply(value: &impl Serialize) {
    println!("{}", serde_json::to_string(value).unwrap());
}
