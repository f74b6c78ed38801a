//! Reloads and certificate renewals together, while clients of both HTTP versions download.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use pinnace_e2e::{
    acme::{Authority, SETTINGS},
    random_bytes, resident_mib,
    switch::{HostPair, REMOTE, SHARED, SWITCH_FLAGS},
};
use serde_json::json;

use crate::{MAX_GROWTH_MIB, StopOnDrop};

const ROUTE: &str = "[[route]]\npath = '/proxied'\nproxy = 'http://127.0.0.1:3000/'\n";
const CERTIFICATE_SECONDS: u64 = 30;
const RELOAD_INTERVAL: Duration = Duration::from_secs(3);
/// How many downloads each run of curl makes, on one connection while that lasts.
const DOWNLOADS: usize = 10;

#[test]
fn no_download_fails_while_versions_and_certificates_change() {
    let (pair, file) = (HostPair::new(), random_bytes(256 << 10));
    let (host, remote) = (&pair.host, &pair.remote);
    let mut authority = Authority::new(remote, REMOTE, SHARED, host);
    let profiles = json!({ "default": { "validityPeriod": CERTIFICATE_SECONDS } });
    authority.start(json!({ "profiles": profiles }), &[]);
    host.write("site/file", &file);
    host.write("site/pinnace.toml", format!("{SETTINGS}{ROUTE}"));
    let _upstream = host.start(&host.nginx("server { listen 127.0.0.1:3000; root site; }"));
    let switch = pair.start_switch("--uplink xdp:eth0");
    let server = host.serve(&format!(
        "site {SWITCH_FLAGS} --replicas 2 --dns {REMOTE} --domain www.site.test --grant tcp:3000"
    ));
    (0..8).for_each(|_| authority.wait_for_https("www.site.test", &format!("{SHARED}:443")));

    let is_over = AtomicBool::new(false);
    let download_until_over = |version: &str, path: &str| {
        let copy = format!("copy-{version}-{}", path.len());
        let mut count = 0;
        while !is_over.load(Relaxed) {
            let versions = remote.run_ok(&format!(
                "curl -qsSf --fail-early -m 20 --http{version} --cacert pebble.pem -o {copy} \
                 -w %{{http_version}} https://www.site.test/{path}?[1-{DOWNLOADS}] --connect-to ::{SHARED}:"
            ));
            assert_eq!(versions, version.repeat(DOWNLOADS));
            assert!(remote.read(&copy) == file, "/{path} came damaged");
            count += DOWNLOADS;
        }
        count
    };
    thread::scope(|scope| {
        let stop = StopOnDrop(&is_over);
        let clients =
            [("2", "file"), ("2", "proxied/file"), ("1.1", "file"), ("1.1", "proxied/file")]
                .map(|(version, path)| scope.spawn(move || download_until_over(version, path)));
        let mut reloads = 0;
        let sizes = [crate::phase(); 4].map(|phase| {
            let start = Instant::now();
            while start.elapsed() < phase {
                reloads += 1;
                host.write("site/version", reloads.to_string());
                host.run("pinnace reload").assert(0, &["Now serving"]);
                thread::sleep(RELOAD_INTERVAL);
            }
            // Each reload replaces the other processes of the site.
            resident_mib(&[switch.process_tree(), vec![server.id()]].concat(), "RssAnon")
        });
        drop(stop);
        let downloads = clients.map(|client| client.join().unwrap());
        let renewals = server.text().matches("Got a certificate").count() - 1;
        println!(
            "{reloads} reloads and {renewals} renewals; downloads of each kind: {downloads:?}"
        );
        println!("anonymous memory after each phase of renewals, in MiB: {sizes:.1?}");
        assert!(renewals as u64 >= 4 * crate::phase().as_secs() / CERTIFICATE_SECONDS);
        assert!(sizes[3] < sizes[1] + MAX_GROWTH_MIB, "{sizes:?}");
    });
    server.stop().assert(0, &[]);
    switch.stop().assert(0, &[]);
}
