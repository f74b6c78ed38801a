//! A certificate authority: Pebble, with names from dnsmasq.

use serde_json::{Value, json};

use crate::{P256, Process, Testbed, eventually, target_path};

/// The settings of a site that takes its certificates from an [`Authority`].
pub const SETTINGS: &str =
    "[https.acme]\ndirectory = 'https://ca.test:14000/dir'\nca = '.root.pem'\n";

/// Pebble and its name server, on one machine.
pub struct Authority<'a> {
    bed: &'a Testbed,
    pebble: Option<Process>,
    _dns: Process,
}

impl<'a> Authority<'a> {
    /// Starts the name server. `ca.test` is an alias of `own`, `*.site.test` is `server`, and the site of
    /// `project` trusts the CA's HTTPS.
    pub fn new(bed: &'a Testbed, own: &str, server: &str, project: &Testbed) -> Self {
        bed.issue_certificate("tls", "ca.test,localhost", P256, 30);
        project.write("site/.root.pem", bed.read("root.pem"));
        let dns = bed.start(&format!(
            "dnsmasq -d -C /dev/null -R -h -u root --local=/test/ --host-record=pebble.test,{own} \
             --cname=ca.test,pebble.test --address=/site.test/{server} --address=/elsewhere.test/127.0.0.9"
        ));
        dns.wait_for("started");
        Self { bed, pebble: None, _dns: dns }
    }

    /// Starts Pebble with these keys added to its settings, and with these variables. Its root is `pebble.pem`.
    pub fn start(&mut self, settings: Value, variables: &[(&str, &str)]) -> &Process {
        let mut all = json!({
            "listenAddress": "0.0.0.0:14000", "managementListenAddress": "127.0.0.1:15000",
            "certificate": "tls/fullchain.pem", "privateKey": "tls/privkey.pem", "httpPort": 80, "tlsPort": 443,
        });
        all.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        self.bed.write("pebble.json", json!({ "pebble": all }).to_string());
        self.pebble = None;
        let line = format!(
            "{} -config pebble.json -strict -dnsserver 127.0.0.1:53",
            target_path("go/pebble").display()
        );
        let mut command = self.bed.command(&line);
        let pebble =
            Process::start(command.env("PEBBLE_VA_NOSLEEP", "1").envs(variables.iter().copied()));
        let root = "curl -qs --insecure -o pebble.pem https://localhost:15000/roots/0";
        eventually("Pebble", || (self.bed.run(root).status == Some(0)).then_some(()));
        self.pebble.insert(pebble)
    }

    /// How many times Pebble has printed `words`.
    pub fn count(&self, words: &str) -> usize {
        self.pebble.as_ref().unwrap().text().matches(words).count()
    }

    /// How many requests Pebble has answered.
    pub fn requests(&self) -> usize {
        self.count("-> calling handler")
    }

    /// How many orders Pebble has taken.
    pub fn orders(&self) -> usize {
        self.count("Added order")
    }

    /// Waits until the server at `address` serves the page with a certificate that Pebble has issued for `name`.
    #[track_caller]
    pub fn wait_for_https(&self, name: &str, address: &str) {
        let line =
            format!("curl -qs -m 20 --cacert pebble.pem --connect-to ::{address} https://{name}/");
        eventually(name, || (self.bed.run(&line).text == "home\n").then_some(()));
    }
}
