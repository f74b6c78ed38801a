//! A host with a switch, and a remote machine, joined by a veth pair.

use serde_json::Value;

use crate::{Process, Testbed};

/// The IPv4 address that the host shares with its guests.
pub const SHARED: &str = "192.0.2.2";
/// The IPv6 address that the host shares with its guests, as in a URL.
pub const SHARED_V6: &str = "[2001:db8::2]";
/// The IPv4 address of the remote machine, which is also the host's router.
pub const REMOTE: &str = "192.0.2.1";
/// The flags of `pinnace run` that put a guest behind the switch.
pub const SWITCH_FLAGS: &str = "--net switch:switch.socket";

/// How many workers a switch has unless its test says otherwise: `PINNACE_WORKERS`, or one.
pub fn workers() -> usize {
    std::env::var("PINNACE_WORKERS").map_or(1, |it| it.parse().unwrap())
}

/// The host and the remote machine. Each calls its end of the veth pair `eth0`.
pub struct HostPair {
    /// The machine that runs the switch.
    pub host: Testbed,
    /// The machine that clients connect from.
    pub remote: Testbed,
}

impl HostPair {
    /// Creates both machines, with no switch yet.
    pub fn new() -> Self {
        let (remote, host) = (Testbed::new(), Testbed::new());
        host.connect_veth(
            ("eth0", &["192.0.2.2/24", "2001:db8::2/64"]),
            &remote,
            ("eth0", &["192.0.2.1/24", "2001:db8::1/64"]),
        );
        // With offloads, a veth delivers oversized frames with unfinished checksums.
        remote.run_ok("ethtool -K eth0 tx off");
        host.run_ok("ip route add default via 192.0.2.1");
        host.run_ok("ip route add default via 2001:db8::1");
        Self { host, remote }
    }

    /// Starts the switch, and waits until it is ready.
    #[track_caller]
    pub fn start_switch(&self, flags: &str) -> Process {
        // A testbed's TAP has one queue, and so has a bridge.
        let is_fixed =
            ["--workers", "--uplink tap:", "xdp:br0"].iter().any(|it| flags.contains(it));
        let workers = if is_fixed { String::new() } else { format!("--workers {}", workers()) };
        let switch =
            self.host.start(&format!("pinnace switch --socket switch.socket {flags} {workers}"));
        switch.wait_for("Listening at ");
        switch
    }

    /// The status of the switch's first uplink.
    pub fn status(&self) -> Value {
        let text = self.host.run_ok("pinnace status --socket switch.socket --json");
        serde_json::from_str::<Value>(&text).unwrap()["uplinks"][0].take()
    }

    /// How many frames the switch has dropped for a reason.
    pub fn drop_count(&self, reason: &str) -> u64 {
        self.status()["drops"][reason].as_u64().unwrap()
    }

    /// Builds `NAME.img`, whose index page holds `name`, to serve on `port`.
    pub fn build_site(&self, name: &str, port: u16) {
        self.host.write(format!("{name}/index.html"), name);
        self.host.write(format!("{name}/large.bin"), crate::random_bytes(4 << 20));
        self.host.write(
            format!("{name}/pinnace.toml"),
            format!("name = {name:?}\n[http]\nport = {port}\n"),
        );
        self.host.run_ok(&format!("pinnace build {name} -o {name}.img"));
    }

    /// Fetches the index page at an address, from the remote machine.
    #[track_caller]
    pub fn get_page(&self, address: &str) -> String {
        self.remote.curl(&format!("http://{address}/")).status_and_text().1.into()
    }
}

impl Default for HostPair {
    fn default() -> Self {
        Self::new()
    }
}
