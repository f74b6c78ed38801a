//! A host with a switch, and a machine at the other end of its wire.

use serde_json::Value;

use crate::{Bed, Process};

/// The address that the host shares.
pub const SHARED: &str = "192.0.2.2";
/// The same for IPv6.
pub const SHARED_V6: &str = "[2001:db8::2]";
/// The other machine's. It is the host's router too.
pub const FAR: &str = "192.0.2.1";
/// What puts a guest behind the switch.
pub const BEHIND: &str = "--net switch:switch.socket";

/// The two machines. Each calls its end of the wire `eth0`.
pub struct Pair {
    /// The one with the switch.
    pub host: Bed,
    /// The other.
    pub far: Bed,
}

impl Pair {
    /// Makes them, with no switch yet.
    pub fn new() -> Self {
        let (far, host) = (Bed::new(), Bed::new());
        host.wire(
            ("eth0", &["192.0.2.2/24", "2001:db8::2/64"]),
            &far,
            ("eth0", &["192.0.2.1/24", "2001:db8::1/64"]),
        );
        // A veth would hand over frames that no wire could carry.
        far.ok("ethtool -K eth0 tx off");
        host.ok("ip route add default via 192.0.2.1");
        host.ok("ip route add default via 2001:db8::1");
        Self { host, far }
    }

    /// Starts the switch, and waits until it is ready.
    #[track_caller]
    pub fn switch(&self, flags: &str) -> Process {
        let switch = self.host.start(&format!("pinnace switch --socket switch.socket {flags}"));
        switch.wait_for("Listening at ");
        switch
    }

    /// The state of its first uplink.
    pub fn status(&self) -> Value {
        let text = self.host.ok("pinnace status --socket switch.socket --json");
        serde_json::from_str::<Value>(&text).unwrap()["uplinks"][0].take()
    }

    /// How many frames it has dropped for a reason.
    pub fn dropped(&self, reason: &str) -> u64 {
        self.status()["drops"][reason].as_u64().unwrap()
    }

    /// Packs `NAME.img`, whose page is its name, to serve on `port`.
    pub fn pack(&self, name: &str, port: u16) {
        self.host.write(format!("{name}/index.html"), name);
        self.host.write(format!("{name}/large.bin"), crate::noise(4 << 20));
        self.host.write(
            format!("{name}/pinnace.toml"),
            format!("name = {name:?}\n[http]\nport = {port}\n"),
        );
        self.host.ok(&format!("pinnace build {name} -o {name}.img"));
    }

    /// The page at an address, as the other machine sees it.
    #[track_caller]
    pub fn page(&self, address: &str) -> String {
        self.far.curl(&format!("http://{address}/")).said().1.into()
    }
}

impl Default for Pair {
    fn default() -> Self {
        Self::new()
    }
}
