//! Getting, keeping and renewing certificates on each network.

use std::{fs, os::unix::fs::MetadataExt};

use pinnace_e2e::{
    GUEST, P256, Process, Testbed,
    acme::{Authority, SETTINGS},
    eventually, status_field,
    switch::{HostPair, REMOTE, SHARED, SWITCH_FLAGS},
};
use rustix::process::Signal;
use serde_json::json;

use crate::{blobs, on_tap, serve_on_tap};

#[test]
fn a_domain_gets_a_certificate_which_a_reload_and_a_restart_keep_with_no_request() {
    let bed = Testbed::new();
    let mut authority = on_tap(&bed);
    bed.issue_certificate("own", "own.test", P256, 30);
    let flags = "--domain WWW.site.test --cert own --metrics 9100";
    let server = serve_on_tap(&bed, flags);
    server.wait_for("Waiting for a certificate for www.site.test");
    assert!(
        server
            .wait_for("error: cannot get a certificate")
            .contains("ca.test:14000: the connection was refused")
    );
    let plain = |host: &str| bed.curl(&format!("-H Host:{host} {GUEST}")).status;
    assert_eq!([plain("www.site.test"), plain("own.test")], [200, 301]);

    authority.start(json!({}), &[("PEBBLE_WFE_NONCEREJECT", "50")]);
    authority.wait_for_https("www.site.test", "10.0.0.2:443");
    assert_eq!(plain("www.site.test"), 301);
    assert_eq!(bed.curl("--cacert root.pem --connect-to ::10.0.0.2: https://own.test").status, 200);
    let metrics = bed.curl("127.0.0.1:9100/metrics");
    for series in [
        "acme_certificates_total{domain=\"www.site.test\"} 1",
        "expiry_timestamp_seconds{name=\"www.site.test\"",
    ] {
        assert!(metrics.status_and_text().1.contains(series), "{series}");
    }
    let helper = server.child("pinnace-state");
    assert_eq!(
        ["Seccomp", "CapPrm"].map(|it| status_field(helper, it).unwrap()),
        ["2", "0000000000000000"]
    );
    eventually("the time to renew", || {
        let is_checked = |it| {
            fs::read_to_string(it).unwrap().split("\"check_at\":").nth(1).is_some_and(|it| {
                let at: u64 = it.split(',').next().unwrap().parse().unwrap();
                at > std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() + 3600
            })
        };
        blobs(&bed).into_iter().any(is_checked).then_some(())
    });
    let modes = blobs(&bed)
        .into_iter()
        .chain([bed.path("state/v1")])
        .map(|it| it.metadata().unwrap().mode() & 0o777);
    assert_eq!(Vec::from_iter(modes), [0o600, 0o600, 0o700]);

    let requests = authority.requests();
    bed.write("site/other", "");
    bed.run("pinnace reload").assert(0, &["Now serving"]);
    assert_eq!(
        bed.curl("--cacert pebble.pem --connect-to ::10.0.0.2: https://www.site.test/other").status,
        200
    );
    server.stop().assert(0, &[]);
    let server = serve_on_tap(&bed, flags);
    authority.wait_for_https("www.site.test", "10.0.0.2:443");
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert!(!server.stop().text.contains("Waiting"));
    assert_eq!((authority.requests(), authority.orders()), (requests, 1));
}

#[test]
fn published_ports_reach_the_authority_by_a_grant_of_its_name_and_each_path_has_its_own_state() {
    let bed = Testbed::new();
    let mut authority = Authority::new(&bed, "127.0.0.1", "127.0.0.1", &bed);
    let key = "zWNDZM6eQGHWpSRTPal5eIUYFTu7EajVIoguysqZ9wG44nMEtx3MUAsUDkMTQ12W";
    authority.start(
        json!({ "httpPort": 8080, "externalAccountBindingRequired": true, "externalAccountMACKeys": { "id": key } }),
        &[],
    );
    let settings =
        format!("[https]\ndomains = ['a.site.test']\n{SETTINGS}email = 'admin@site.test'\n");
    bed.write("site/pinnace.toml", &settings);
    let server = bed.serve("site --dns 127.0.0.1");
    server.wait_for("--publish 0.0.0.0:80:80 --publish 0.0.0.0:443:443");
    server.wait_for("set eab_key_id and eab_key");
    server.stop().assert(0, &[]);

    bed.write("site/pinnace.toml", format!("{settings}eab_key_id = 'id'\n"));
    bed.run_ok("pinnace build site -o one.img");
    bed.run_ok("cp one.img two.img");
    let server = bed.serve("one.img --dns 127.0.0.1");
    server.wait_for_count("--grant tcp:ca.test:14000", 2);
    server.stop().assert(0, &[]);
    for (image, orders) in [("one.img", 1), ("two.img", 2), ("./site/../one.img", 2)] {
        let server = bed.serve(&format!(
            "{image} --dns 127.0.0.1 --grant tcp:CA.test:14000 -e PINNACE_EAB_KEY={key}"
        ));
        authority.wait_for_https("a.site.test", "127.0.0.1:8443");
        assert_eq!(authority.orders(), orders);
        assert!(status_field(server.child("pinnace-resolve"), "Uid").unwrap().starts_with("65534"));
        server.stop().assert(0, &[]);
    }
}

#[test]
fn replicas_make_one_order_for_each_domain_and_any_of_them_answers_either_challenge() {
    for (settings, failed_orders) in [(json!({}), 0), (json!({ "httpPort": 81 }), 1)] {
        let pair = HostPair::new();
        let mut authority = Authority::new(&pair.remote, REMOTE, SHARED, &pair.host);
        authority.start(settings, &[]);
        let _switch = pair.start_switch("--uplink xdp:eth0 --reject-closed");
        let names = ["a.site.test", "b.site.test", "c.site.test"];
        pair.host.write("site/pinnace.toml", format!("[https]\ndomains = {names:?}\n{SETTINGS}"));
        let server = pair.host.serve(&format!("site {SWITCH_FLAGS} --replicas 4 --dns {REMOTE}"));
        server.wait_for_count("Got a certificate", names.len());
        for name in names.repeat(8) {
            authority.wait_for_https(name, "192.0.2.2:443");
        }
        assert_eq!(authority.orders(), names.len() * (1 + failed_orders));
        let text = server.stop().text;
        assert_eq!(text.matches("Registered with the CA").count(), 1, "{text}");
        assert_eq!(
            text.matches("port 80 is probably closed").count(),
            names.len() * failed_orders,
            "{text}"
        );
    }
}

#[test]
fn renewals_under_load_fail_no_request() {
    let bed = Testbed::new();
    let mut authority = on_tap(&bed);
    authority.start(json!({ "profiles": { "default": { "validityPeriod": 30 } } }), &[]);
    let server = serve_on_tap(&bed, "--domain www.site.test");
    // A certificate is served at once, but logged only when it is on the disk.
    server.wait_for("Got a certificate");
    authority.wait_for_https("www.site.test", "10.0.0.2:443");
    let load = ["Connection: keep-alive", "Connection: close"].map(|header| {
        Process::start(
            bed.command("wrk -t 1 -c 2 -d 600 --timeout 600 https://10.0.0.2/ -H").arg(header),
        )
    });
    let before = server.text().matches("Got a certificate").count();
    eventually("two renewals", || {
        assert_eq!(
            bed.curl("--cacert pebble.pem --connect-to ::10.0.0.2: https://www.site.test").status,
            200
        );
        (server.text().matches("Got a certificate").count() >= before + 2).then_some(())
    });
    for client in load {
        client.signal(Signal::INT);
        let report = client.wait().text;
        assert!(
            report.contains("Requests/sec")
                && !report.contains("Socket errors")
                && !report.contains("Non-2xx"),
            "{report}"
        );
    }
    assert!(authority.count("is a replacement") >= 2);
    let text = server.stop().text;
    assert!(!text.contains("error: cannot"), "{text}");
}

#[test]
fn localhost_gets_a_local_certificate_that_stays_and_is_never_packed() {
    let bed = Testbed::new();
    let mut certificates = Vec::new();
    for _ in 0..2 {
        let server = bed.serve("site --domain localhost --state site/state");
        let get = |url: &str| {
            bed.run(&format!("curl -qsL --cacert site/state/v1/localhost.pem {url}")).text
        };
        eventually("the page", || (get("https://localhost:8443") == "home\n").then_some(()));
        assert_eq!([get("http://localhost:8080"), get("https://127.0.0.1:8443")], ["home\n"; 2]);
        certificates.push(bed.read("site/state/v1/localhost.pem"));
        assert!(!server.stop().text.contains("warning"));
    }
    assert!(certificates[0] == certificates[1]);
    bed.run("pinnace build site -o site.img")
        .assert(0, &["left out \"state/v1/localhost-", "a private key"]);
}
