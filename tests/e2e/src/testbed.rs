//! One simulated machine: a temporary folder and a network namespace.

use std::{
    ffi::OsStr,
    fs,
    os::{
        fd::{AsFd, AsRawFd},
        unix::fs::PermissionsExt,
    },
    path::{Path, PathBuf},
    process::Command,
};

use rustix::thread::{LinkNameSpaceType, UnshareFlags};
use tempfile::TempDir;

use crate::{Output, Process, Response, eventually, target_path};

/// The host's address on the TAP.
pub const HOST: &str = "10.0.0.1";
/// The guest's address on the TAP.
pub const GUEST: &str = "10.0.0.2";
/// The Ethernet address that [`TAP_FLAGS`] gives the guest.
pub const GUEST_MAC: &str = "02:00:00:00:00:02";
/// The flags that put a guest on the TAP, which also has fd00::/64.
pub const TAP_FLAGS: &str =
    "--net tap:tap0 --ip 10.0.0.2/24 --ip fd00::2/64 --mac 02:00:00:00:00:02";

/// A temporary folder, and a network namespace that has a loopback and the TAP `tap0`.
pub struct Testbed {
    folder: TempDir,
    namespace: fs::File,
}

impl Testbed {
    /// Creates a testbed with a one-page site in `site/`, and moves this thread into it.
    pub fn new() -> Self {
        // SAFETY: only the network is unshared, not the table of descriptors.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }
            .expect("this suite cannot run: it needs root or user namespaces");
        let bed = Self {
            folder: tempfile::tempdir().unwrap(),
            namespace: fs::File::open("/proc/thread-self/ns/net").unwrap(),
        };
        fs::set_permissions(bed.path(""), fs::Permissions::from_mode(0o755)).unwrap();
        bed.write("site/index.html", "home\n");
        for command in [
            "ip link set lo up",
            "ip tuntap add tap0 mode tap",
            "ip address add 10.0.0.1/24 dev tap0",
            "ip address add fd00::1/64 dev tap0 nodad",
            "ip link set tap0 up",
        ] {
            bed.run_ok(command);
        }
        bed
    }

    /// Moves this thread into the testbed's namespace. Running a command does so too.
    pub fn enter(&self) -> &Self {
        rustix::thread::move_into_link_name_space(
            self.namespace.as_fd(),
            Some(LinkNameSpaceType::Network),
        )
        .unwrap();
        self
    }

    /// Connects two testbeds by a veth pair with two queues. Each end gets a name and addresses.
    pub fn connect_veth(&self, ours: (&str, &[&str]), other: &Self, theirs: (&str, &[&str])) {
        let (queues, other_namespace) = (
            "numtxqueues 4 numrxqueues 4",
            format!("/proc/{}/fd/{}", std::process::id(), other.namespace.as_raw_fd()),
        );
        self.run_ok(&format!(
            "ip link add {} {queues} type veth peer name {} {queues} netns {other_namespace}",
            ours.0, theirs.0
        ));
        for (bed, (name, addresses)) in [(self, ours), (other, theirs)] {
            bed.run_ok(&format!("sysctl -w net.ipv6.conf.{name}.accept_dad=0"));
            addresses.iter().for_each(|address| {
                drop(bed.run_ok(&format!("ip address add {address} dev {name}")))
            });
            bed.run_ok(&format!("ip link set {name} up"));
        }
    }

    /// The full path of a file in the testbed's folder.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file in the testbed's folder, and creates its parent folders.
    pub fn write(&self, name: impl AsRef<OsStr>, contents: impl AsRef<[u8]>) {
        let path = self.path(name.as_ref());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    /// Reads a file in the testbed's folder.
    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// Splits `line` at whitespace into a command that runs in the testbed. `pinnace`,
    /// `pinnace-debug` and `model-82599` name the programs that `tests/run` built.
    pub fn command(&self, line: &str) -> Command {
        self.enter();
        let mut words = line.split_whitespace();
        let mut command = match words.next().unwrap() {
            "pinnace" => Command::new(target_path("release/pinnace")),
            "pinnace-debug" => Command::new(target_path("debug/pinnace")),
            "model-82599" => Command::new(target_path("debug/model-82599")),
            program => Command::new(program),
        };
        command.args(words).current_dir(self.path("")).env("no_proxy", "*").env("NO_PROXY", "*");
        // This keeps builds out of the user's own cache.
        command.env("XDG_CACHE_HOME", target_path("test-cache"));
        command.env("XDG_STATE_HOME", self.path("default-state"));
        if line.starts_with("pinnace")
            && line.split(' ').nth(1) == Some("run")
            && !["--mode", ".spt", ".hvt"].iter().any(|it| line.contains(it))
        {
            command.args(["--mode", &crate::mode()]);
        }
        command
    }

    /// Starts a command.
    pub fn start(&self, line: &str) -> Process {
        Process::start(&mut self.command(line))
    }

    /// Runs a command to its end.
    pub fn run(&self, line: &str) -> Output {
        self.start(line).wait()
    }

    /// Runs a command that must succeed, and returns all that it printed.
    #[track_caller]
    pub fn run_ok(&self, line: &str) -> String {
        let output = self.run(line);
        assert_eq!(output.status, Some(0), "`{line}` failed:\n{}", output.text);
        output.text
    }

    /// Runs a command that must exit with `status` and print one line, which has all of `words`.
    #[track_caller]
    pub fn assert_fails(&self, line: &str, status: i32, words: &[&str]) {
        let output = self.run(line);
        output.assert(status, words);
        assert_eq!(output.text.lines().count(), 1, "{}", output.text);
    }

    /// Starts `pinnace run`, and waits until it serves.
    #[track_caller]
    pub fn serve(&self, arguments: &str) -> Process {
        let process = self.start(&format!("pinnace run {arguments}"));
        process.wait_for("Serving on ");
        process
    }

    /// Builds `NAME.img` from one of the test guests that `tests/run` compiled.
    pub fn build_guest(&self, name: &str) {
        self.build_guest_as(name, name);
    }

    /// Builds `NAME.img` from the guest that attempts the forbidden action `name`.
    pub fn build_misbehaving_guest(&self, name: &str) {
        self.write("site/violation", name);
        self.build_guest_as("violations", name);
    }

    fn build_guest_as(&self, guest: &str, name: &str) {
        fs::copy(target_path("guests/x86_64-unknown-linux-gnu/guest").join(guest), self.path(name))
            .unwrap();
        self.run_ok(&format!("pinnace build site -o {name}.img --unikernel {name}"));
    }

    /// The command that has Chromium print a page.
    pub fn chromium(&self, url: &str) -> Command {
        self.command(&format!(
            "chromium --headless --no-sandbox --disable-gpu --disable-quic --no-first-run --no-proxy-server \
             --disable-background-networking --disable-component-update --disable-sync \
             --user-data-dir=profile --dump-dom {url}"
        ))
    }

    /// The command line of an nginx with these lines in its `http` block. It runs as one process.
    pub fn nginx(&self, lines: &str) -> String {
        self.nginx_for(1024, lines)
    }

    /// The command line of an [`nginx`](Self::nginx) with this many `worker_connections`.
    pub fn nginx_for(&self, connections: usize, lines: &str) -> String {
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|it| format!("{it}_temp_path .;"));
        let name = format!("nginx-{}", fs::read_dir(self.path("")).unwrap().count());
        self.write(&name, format!(
            "daemon off; master_process off; user root; pid {name}.pid; events {{ worker_connections {connections}; }}
             http {{ access_log off; open_file_cache max=16; keepalive_requests 1000000000; {} {lines} }}",
            folders.concat()
        ));
        format!("nginx -e stderr -p {} -c {name}", self.path("").display())
    }

    /// One of the kernel's network counters in this namespace, by the name that `nstat` gives it.
    #[track_caller]
    pub fn kernel_counter(&self, name: &str) -> u64 {
        let table = self.run_ok(&format!("nstat -asz {name}"));
        table.lines().nth(1).unwrap().split_whitespace().nth(1).unwrap().parse().unwrap()
    }

    /// Waits until clients in this namespace have opened `count` more TCP connections.
    #[track_caller]
    pub fn wait_for_new_connections(&self, count: u64) {
        let opened = || self.kernel_counter("TcpActiveOpens");
        let before = opened();
        eventually("new connections", || (opened() >= before + count).then_some(()));
    }

    /// Makes one request with curl.
    #[track_caller]
    pub fn curl(&self, arguments: &str) -> Response {
        self.write("curl.body", "");
        let head = self.run_ok(&format!(
            "curl -qsS --globoff --path-as-is --max-time 50 -D - -o curl.body {arguments}"
        ));
        Response::new(&head, self.read("curl.body"))
    }
}

impl Default for Testbed {
    fn default() -> Self {
        Self::new()
    }
}

/// Pseudo-random bytes that do not compress. Every call returns the same sequence.
pub fn random_bytes(len: usize) -> Vec<u8> {
    let mut state = 1u64;
    let words = std::iter::repeat_with(|| {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        state.to_le_bytes()
    });
    words.flatten().take(len).collect()
}
