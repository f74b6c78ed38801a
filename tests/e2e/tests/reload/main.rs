//! The `reload` suite: replacing a guest, starting one again, and what an operator sees of both.

#![cfg(test)]

mod failures;
mod load;
mod restart;
mod status;
mod systemd;
mod watch;

use std::fs;

use pinnace_e2e::{
    Client, GUEST, Process, TAP_FLAGS, Testbed, eventually, random_bytes,
    switch::{HostPair, SHARED, SWITCH_FLAGS},
};
use serde_json::Value;

/// More than the buffers between a guest and a client hold.
const LARGE: usize = 24 << 20;

/// A server's machine, the machine of its clients, and the network between them.
struct Setup {
    pair: HostPair,
    switch: Option<Process>,
    flags: String,
    address: String,
}

impl Setup {
    /// `network` is `published`, `tap`, `switch` or `replicas`. The images `one.img` and `two.img` differ in
    /// their names and index pages, and `site.img` is the first.
    fn new(network: &str) -> Self {
        let pair = HostPair::new();
        let (flags, address) = match network {
            "published" => (String::new(), "127.0.0.1:8080".into()),
            "tap" => (TAP_FLAGS.into(), format!("{GUEST}:80")),
            "switch" => (SWITCH_FLAGS.into(), format!("{SHARED}:80")),
            _ => (format!("{SWITCH_FLAGS} --replicas 2"), format!("{SHARED}:80")),
        };
        let switch = flags.contains("switch").then(|| pair.start_switch("--uplink xdp:eth0"));
        pair.host.write("site/large", random_bytes(LARGE));
        ["one", "two"].into_iter().for_each(|name| build(&pair.host, name, ""));
        publish(&pair.host, "one");
        Self { pair, switch, flags, address }
    }

    fn serve(&self, flags: &str) -> Process {
        self.pair.host.serve(&format!("site.img {} {flags}", self.flags))
    }

    fn clients(&self) -> &Testbed {
        if self.switch.is_some() { self.pair.remote.enter() } else { self.pair.host.enter() }
    }

    fn connect(&self) -> Client {
        self.clients();
        Client::connect(&self.address)
    }

    fn page(&self) -> String {
        self.connect().get("/").status_and_text().1.into()
    }

    /// A download of which only the head has been read.
    fn download(&self) -> Client {
        let mut client = self.connect();
        client.send_get("/large");
        assert_eq!(client.read_head().status, 200);
        client
    }
}

/// Builds `NAME.img`, which has this name and index page.
fn build(bed: &Testbed, name: &str, settings: &str) {
    bed.write("site/index.html", name);
    bed.write("site/pinnace.toml", format!("name = {name:?}\n{settings}"));
    bed.run_ok(&format!("pinnace build site --quick -o {name}.img"));
}

/// Makes `site.img` the image `NAME.img`, by renaming.
fn publish(bed: &Testbed, name: &str) {
    fs::hard_link(bed.path(format!("{name}.img")), bed.path("next.img")).unwrap();
    fs::rename(bed.path("next.img"), bed.path("site.img")).unwrap();
}

/// What `pinnace status` says of the only image.
fn image_status(bed: &Testbed) -> Value {
    serde_json::from_str::<Value>(&bed.run_ok("pinnace status --json")).unwrap()["images"][0].take()
}

fn wait_until_drained(bed: &Testbed) {
    eventually("the old guests to end", || (image_status(bed)["draining"] == 0).then_some(()));
}
