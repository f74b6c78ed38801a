//! A child process and what it prints.

use std::{
    collections::BTreeMap,
    fs,
    io::Write,
    mem,
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};
use tempfile::NamedTempFile;

use crate::eventually;

/// A running command, which is killed when this is dropped.
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

/// The result of a command that has exited.
#[derive(Debug)]
pub struct Output {
    /// The exit status, unless a signal ended the command.
    pub status: Option<i32>,
    /// Standard output and standard error, interleaved.
    pub text: String,
}

impl Output {
    /// Checks the status, and that each of `words` was printed.
    #[track_caller]
    pub fn assert(&self, status: i32, words: &[&str]) {
        assert_eq!(self.status, Some(status), "{}", self.text);
        for word in words {
            assert!(self.text.contains(word), "{word:?} is not in:\n{}", self.text);
        }
    }
}

impl Process {
    /// Starts a command with no standard input.
    pub fn start(command: &mut Command) -> Self {
        Self::with_input(command, Stdio::null())
    }

    /// Starts a command that takes input from [`write_line`](Self::write_line).
    pub fn interactive(command: &mut Command) -> Self {
        Self::with_input(command, Stdio::piped())
    }

    /// Writes a line to standard input. An exit is reported by the next wait, and not here.
    pub fn write_line(&self, line: &str) {
        let _ = writeln!(self.child.stdin.as_ref().unwrap(), "{line}");
    }

    /// Starts a command with this standard input.
    pub fn with_input(command: &mut Command, input: Stdio) -> Self {
        Self::with_streams(command, input, None)
    }

    /// Starts a command with this standard input, and with `output` in place of the log if given.
    pub fn with_streams(command: &mut Command, input: Stdio, output: Option<Stdio>) -> Self {
        Self::spawn(command, input, output, None)
    }

    /// Starts a command with this standard output, and with `errors` in place of the log if given.
    pub fn with_output(command: &mut Command, output: Stdio, errors: Option<Stdio>) -> Self {
        Self::spawn(command, Stdio::null(), Some(output), errors)
    }

    fn spawn(
        command: &mut Command,
        input: Stdio,
        output: Option<Stdio>,
        errors: Option<Stdio>,
    ) -> Self {
        let log = tempfile::Builder::new().append(true).tempfile().unwrap();
        let stream = || log.as_file().try_clone().unwrap();
        let child = command
            .stdin(input)
            .stdout(output.unwrap_or_else(|| stream().into()))
            .stderr(errors.unwrap_or_else(|| stream().into()))
            .spawn();
        let child =
            child.unwrap_or_else(|error| panic!("this suite cannot run {command:?}: {error}"));
        Self { child, log }
    }

    /// The process ID.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The IDs of the direct children.
    pub fn children(&self) -> Vec<u32> {
        children_of(self.id())
    }

    /// The IDs of the process and all its descendants.
    pub fn process_tree(&self) -> Vec<u32> {
        let (mut ids, mut next) = (vec![self.id()], 0);
        while let Some(&id) = ids.get(next) {
            ids.extend(children_of(id));
            next += 1;
        }
        ids
    }

    /// Waits for a descendant called `name`, and returns its ID.
    pub fn child(&self, name: &str) -> u32 {
        eventually(name, || self.descendants(name).first().copied())
    }

    /// The IDs of the descendants that are called `name`.
    pub fn descendants(&self, name: &str) -> Vec<u32> {
        let ids = self.process_tree().into_iter().skip(1);
        ids.filter(|&id| status_field(id, "Name").as_deref() == Some(name)).collect()
    }

    /// Sends a signal to the process.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Whether the process is still running.
    pub fn is_alive(&self) -> bool {
        status_field(self.id(), "State").is_some_and(|state| !state.starts_with('Z'))
    }

    /// All that the process has printed so far.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into()
    }

    /// Waits until the process prints `words`, and returns the rest of that line.
    #[track_caller]
    pub fn wait_for(&self, words: &str) -> String {
        eventually(words, || {
            let alive = self.is_alive();
            let text = self.text();
            let rest = text.split_once(words).and_then(|(_, rest)| rest.split_once('\n'));
            assert!(alive || rest.is_some(), "it ended without printing {words:?}:\n{text}");
            rest.map(|(line, _)| line.to_owned())
        })
    }

    /// Waits until the process has printed `words` at least `count` times.
    #[track_caller]
    pub fn wait_for_count(&self, words: &str, count: usize) {
        eventually(words, || (self.text().matches(words).count() >= count).then_some(()));
    }

    /// Asks a running `pinnace` for its counters.
    pub fn counters(&self) -> BTreeMap<String, u64> {
        self.log.as_file().write_all(b"--- counters\n").unwrap();
        self.signal(Signal::USR1);
        eventually("the counters", || {
            let text = self.text();
            // The last line may still be half written.
            let lines = text.rsplit_once("--- counters\n")?.1.rsplit_once('\n')?.0.lines();
            let pairs = lines.filter_map(|line| line.strip_prefix("counter ")?.split_once(' '));
            let counters: BTreeMap<_, _> =
                pairs.map(|(name, value)| (name.to_owned(), value.parse().unwrap())).collect();
            // These are the last counters that the guest and its network process print.
            let has = |name| counters.contains_key(name);
            (has("dropped_transmit_full")
                && (has("tap_dropped_bad_offload") || has("relay_dropped_transmit_full")))
            .then_some(counters)
        })
    }

    /// Waits for the process to exit.
    #[track_caller]
    pub fn wait(mut self) -> Output {
        let status = eventually("the command to end", || self.child.try_wait().unwrap());
        Output { status: status.code(), text: self.text() }
    }

    /// Waits for the process to exit, however long that takes, as for a compiler.
    pub fn wait_without_timeout(mut self) -> Output {
        Output { status: self.child.wait().unwrap().code(), text: self.text() }
    }

    /// Sends SIGTERM, and waits for the process to exit.
    #[track_caller]
    pub fn stop(self) -> Output {
        self.signal(Signal::TERM);
        self.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("process {} printed:\n{}", self.id(), self.text());
        }
        let tree = self.process_tree();
        let _ = self.child.kill();
        let _ = self.child.wait();
        // Helpers die with their parent, but a moment later, and hold its ports until then.
        let is_running =
            |id: &u32| status_field(*id, "State").is_some_and(|it| !it.starts_with('Z'));
        for _ in (0..200).take_while(|_| tree.iter().any(is_running)) {
            thread::sleep(Duration::from_millis(2));
        }
    }
}

fn children_of(id: u32) -> Vec<u32> {
    let list = fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap_or_default();
    list.split_whitespace().map(|id| id.parse().unwrap()).collect()
}

/// Lets this process and its children open as many descriptors as the hard limit allows, and returns that.
pub fn raise_descriptor_limit() -> usize {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    limit.maximum.map_or(usize::MAX, |it| it.try_into().unwrap())
}

/// A field of `/proc/ID/status`, or `None` if the process is gone.
pub fn status_field(id: u32, name: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
    status
        .lines()
        .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned()))
}

/// The time that these processes have spent on a CPU, in user and kernel code, and in threads that have ended.
pub fn cpu_seconds(ids: &[u32]) -> f64 {
    let seconds = |id: &u32| {
        let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
        // SAFETY: each call writes only to the local variable that it is given.
        let failed = unsafe {
            libc::clock_getcpuclockid(id.cast_signed(), &raw mut clock)
                | libc::clock_gettime(clock, &raw mut time)
        };
        assert_eq!(failed, 0);
        time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
    };
    ids.iter().map(seconds).sum()
}

/// Checks that processes with no work go to sleep and stay asleep.
///
/// They must have three quiet seconds in a row, in each of which they use at most `quiet` seconds
/// of CPU. Timers and neighbour discovery may wake them before that, but for little work in all.
/// The bounds are on CPU time, so a loaded machine makes no difference.
#[track_caller]
pub fn assert_idle(ids: &[u32], quiet: f64) {
    const QUIET_SECONDS: usize = 3;
    const MAX_SECONDS: usize = 30;
    let budget = 0.05 + quiet * MAX_SECONDS as f64;
    let (mut used, mut before) = (Vec::new(), cpu_seconds(ids));
    while used.last_chunk::<QUIET_SECONDS>().is_none_or(|last| last.iter().any(|&it| it > quiet)) {
        thread::sleep(Duration::from_secs(1));
        let now = cpu_seconds(ids);
        used.push(now - mem::replace(&mut before, now));
        assert!(
            used.len() <= MAX_SECONDS && used.iter().sum::<f64>() <= budget,
            "not idle; the CPU time in each second was {used:?}"
        );
    }
}

/// Waits until the thread with this ID is blocked in the kernel, and stays so between two polls.
#[track_caller]
pub fn wait_until_blocked(thread_id: u32) {
    let mut last_switches = None;
    eventually("a thread to block", || {
        let field = |name| status_field(thread_id, name).expect("the thread has not exited");
        let switches = field("State").starts_with('S').then(|| field("voluntary_ctxt_switches"));
        let previous = mem::replace(&mut last_switches, switches);
        (previous.is_some() && previous == last_switches).then_some(())
    });
}

/// The sum of a memory field, such as `VmRSS`, over these processes, in MiB.
pub fn resident_mib(pids: &[u32], field: &str) -> f64 {
    let resident =
        |&id| status_field(id, field).unwrap().trim_end_matches(" kB").parse::<f64>().unwrap();
    pids.iter().map(resident).sum::<f64>() / 1024.0
}
