//! A scratch folder and a network namespace.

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

use crate::{Ended, Process, Reply, built};

/// The host's address on the TAP.
pub const HOST: &str = "10.0.0.1";
/// The guest's.
pub const GUEST: &str = "10.0.0.2";
/// The Ethernet address that [`TAP`] gives the guest.
pub const GUEST_MAC: &str = "02:00:00:00:00:02";
/// The flags that put a guest on the TAP, which also has fd00::/64.
pub const TAP: &str = "--net tap:tap0 --ip 10.0.0.2/24 --ip fd00::2/64 --mac 02:00:00:00:00:02";

/// A scratch folder, in a thread that has a network namespace with a TAP to itself.
pub struct Bed(TempDir, fs::File);

impl Bed {
    /// Makes one, with a site of one page in `site/`.
    pub fn new() -> Self {
        // SAFETY: only the network is unshared, not the table of descriptors.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }
            .expect("this suite cannot run: it needs root or user namespaces");
        let bed =
            Self(tempfile::tempdir().unwrap(), fs::File::open("/proc/thread-self/ns/net").unwrap());
        fs::set_permissions(bed.path(""), fs::Permissions::from_mode(0o755)).unwrap();
        bed.write("site/index.html", "home\n");
        for command in [
            "ip link set lo up",
            "ip tuntap add tap0 mode tap",
            "ip address add 10.0.0.1/24 dev tap0",
            "ip address add fd00::1/64 dev tap0 nodad",
            "ip link set tap0 up",
        ] {
            bed.ok(command);
        }
        bed
    }

    /// Moves this thread into its namespace, as running a command also does.
    pub fn enter(&self) -> &Self {
        rustix::thread::move_into_link_name_space(self.1.as_fd(), Some(LinkNameSpaceType::Network))
            .unwrap();
        self
    }

    /// Joins it to another by a veth pair with two queues. Each end gets a name and addresses.
    pub fn wire(&self, ours: (&str, &[&str]), other: &Self, theirs: (&str, &[&str])) {
        let (queues, there) = (
            "numtxqueues 2 numrxqueues 2",
            format!("/proc/{}/fd/{}", std::process::id(), other.1.as_raw_fd()),
        );
        self.ok(&format!(
            "ip link add {} {queues} type veth peer name {} {queues} netns {there}",
            ours.0, theirs.0
        ));
        for (bed, (name, addresses)) in [(self, ours), (other, theirs)] {
            bed.ok(&format!("sysctl -w net.ipv6.conf.{name}.accept_dad=0"));
            addresses
                .iter()
                .for_each(|address| drop(bed.ok(&format!("ip address add {address} dev {name}"))));
            bed.ok(&format!("ip link set {name} up"));
        }
    }

    /// A path in the folder.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes a file, and the folders above it.
    pub fn write(&self, name: impl AsRef<OsStr>, contents: impl AsRef<[u8]>) {
        let path = self.path(name.as_ref());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    /// Reads a file.
    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// A command of words with spaces between them, to run in the folder.
    pub fn command(&self, line: &str) -> Command {
        self.enter();
        let mut words = line.split_whitespace();
        let mut command = match words.next().unwrap() {
            "pinnace" => Command::new(built("release/pinnace")),
            "pinnace-debug" => Command::new(built("debug/pinnace")),
            "model-82599" => Command::new(built("debug/model-82599")),
            program => Command::new(program),
        };
        command.args(words).current_dir(self.path("")).env("no_proxy", "*").env("NO_PROXY", "*");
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
    pub fn run(&self, line: &str) -> Ended {
        self.start(line).wait()
    }

    /// Runs a command that must succeed, and returns all that it printed.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        let ended = self.run(line);
        assert_eq!(ended.status, Some(0), "`{line}` failed:\n{}", ended.text);
        ended.text
    }

    /// Runs a command that must exit with `status` and print one line, which has all of `words`.
    #[track_caller]
    pub fn fails(&self, line: &str, status: i32, words: &[&str]) {
        let ended = self.run(line);
        ended.assert(status, words);
        assert_eq!(ended.text.lines().count(), 1, "{}", ended.text);
    }

    /// Starts `pinnace run`, and waits until it serves.
    #[track_caller]
    pub fn serve(&self, arguments: &str) -> Process {
        let process = self.start(&format!("pinnace run {arguments}"));
        process.wait_for("Serving on ");
        process
    }

    /// Packs one of the guests that `tests/run` compiled as `NAME.img`.
    pub fn pack_guest(&self, name: &str) {
        self.pack_as(name, name);
    }

    /// Packs the guest that does this forbidden thing as `NAME.img`.
    pub fn pack_misdeed(&self, name: &str) {
        self.write("site/misdeed", name);
        self.pack_as("misdeeds", name);
    }

    fn pack_as(&self, guest: &str, name: &str) {
        fs::copy(built("guests/x86_64-unknown-linux-gnu/guest").join(guest), self.path(name))
            .unwrap();
        self.ok(&format!("pinnace build site -o {name}.img --unikernel {name}"));
    }

    /// The command that has Chromium print a page.
    pub fn chromium(&self, url: &str) -> Command {
        self.command(&format!(
            "chromium --headless --no-sandbox --disable-gpu --disable-quic --no-first-run --no-proxy-server \
             --disable-background-networking --disable-component-update --disable-sync \
             --user-data-dir=profile --dump-dom {url}"
        ))
    }

    /// The command line of an nginx with these lines in its `http` block. Its one process is its one worker.
    pub fn nginx(&self, lines: &str) -> String {
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|it| format!("{it}_temp_path .;"));
        let name = format!("nginx-{}", fs::read_dir(self.path("")).unwrap().count());
        self.write(&name, format!(
            "daemon off; master_process off; pid {name}.pid; events {{ worker_connections 1024; }}
             http {{ access_log off; open_file_cache max=16; keepalive_requests 1000000000; {} {lines} }}",
            folders.concat()
        ));
        format!("nginx -e stderr -p {} -c {name}", self.path("").display())
    }

    /// Makes one request with curl.
    #[track_caller]
    pub fn curl(&self, arguments: &str) -> Reply {
        self.write("curl.body", "");
        let head = self.ok(&format!(
            "curl -qsS --globoff --path-as-is --max-time 50 -D - -o curl.body {arguments}"
        ));
        Reply::new(&head, self.read("curl.body"))
    }
}

impl Default for Bed {
    fn default() -> Self {
        Self::new()
    }
}

/// Bytes that neither repeat nor compress.
pub fn noise(len: usize) -> Vec<u8> {
    let mut state = 1u64;
    let words = std::iter::repeat_with(|| {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        state.to_le_bytes()
    });
    words.flatten().take(len).collect()
}
