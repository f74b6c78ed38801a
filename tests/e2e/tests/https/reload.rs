//! SIGHUP, and the process that keeps the right to read keys.

use std::fs;

use pinnace_e2e::{P256, Process, Testbed, status_field};
use rustix::process::Signal;

use crate::{assert_contains, bed, get, handshake, serve};

/// Renews as certbot does: new files for root alone in `archive`, and new links in `live`.
fn renew(bed: &Testbed, number: u32, days: i32) {
    bed.issue_certificate(&format!("archive/{number}"), "example.test", P256, days);
    bed.run_ok("mkdir -p live/example.test renewal");
    for name in ["fullchain", "privkey"] {
        bed.run_ok(&format!("ln -sf ../../archive/{number}/{name}.pem live/example.test/"));
    }
    bed.run_ok("chmod -R go= archive live");
}

#[test]
fn renewed_certificates_are_taken_with_no_failed_request() {
    let bed = bed();
    renew(&bed, 0, 30);
    let server = serve(&bed, "--cert live/example.test");
    let (mut early, _openssl) = bed.tls_client("-connect 10.0.0.2:443");
    assert_eq!(early.get("/").status, 200);
    assert_contains(&handshake(&bed, "-sess_out session"), &["subject=CN = archive-0-cert"]);

    let load = ["Connection: keep-alive", "Connection: close"].map(|header| {
        Process::start(
            bed.command("wrk -t 1 -c 4 -d 60 --timeout 60 https://10.0.0.2/ -H").arg(header),
        )
    });
    bed.wait_for_new_connections(20);
    for number in 1..=5 {
        renew(&bed, number, 30);
        server.signal(Signal::HUP);
        server.wait_for_count("Reloaded the certificates", number as usize);
        assert_contains(
            &handshake(&bed, ""),
            &[&format!("subject=CN = archive-{number}-cert"), "200 OK"],
        );
        bed.wait_for_new_connections(20);
    }
    for client in load {
        client.signal(Signal::INT);
        let report = client.wait().text;
        assert!(report.contains("Requests/sec") && !report.contains(" 0 requests"), "{report}");
        assert!(!report.contains("Socket errors") && !report.contains("Non-2xx"), "{report}");
    }
    assert_eq!(early.get("/").status, 200);
    assert_contains(&handshake(&bed, "-sess_in session"), &["Reused, TLS"]);

    renew(&bed, 6, -1);
    server.signal(Signal::HUP);
    assert!(server.wait_for("warning: a certificate stays as it was").contains("expired"));
    server.wait_for("warning: no certificate was reloaded");
    assert_contains(&handshake(&bed, ""), &["subject=CN = archive-5-cert", "200 OK"]);
    server.stop().assert(0, &[]);
}

#[test]
fn the_key_reader_has_no_network_and_reads_only_its_folders() {
    let bed = bed();
    bed.issue_certificate("elsewhere", "example.test", P256, 30);
    let server = serve(&bed, "--cert tls");
    let reader = server.child("pinnace-keys");
    let filters = |id| status_field(id, "Seccomp_filters").unwrap().parse::<u32>().unwrap();
    assert_eq!(filters(reader), filters(std::process::id()) + 1);
    // CAP_DAC_READ_SEARCH.
    assert_eq!(status_field(reader, "CapPrm").unwrap(), "0000000000000004");
    // Standard error, an epoll descriptor and the socket to the supervisor.
    let links = fs::read_dir(format!("/proc/{reader}/fd")).unwrap();
    let links = links.map(|entry| entry.unwrap().path().read_link().unwrap());
    assert_eq!(links.filter(|link| !link.to_string_lossy().contains("pinnace-closed")).count(), 3);

    bed.run_ok("ln -sf ../elsewhere/fullchain.pem ../elsewhere/privkey.pem tls/");
    server.signal(Signal::HUP);
    assert!(
        server.wait_for("warning: a certificate stays as it was").contains("Permission denied")
    );
    assert_eq!(get(&bed, "https://example.test/").status, 200);
}

#[test]
fn sighup_does_nothing_to_an_image_without_certificates() {
    let bed = Testbed::new();
    let server = bed.serve("site");
    server.signal(Signal::HUP);
    server.counters();
    assert_eq!(bed.curl("127.0.0.1:8080").status, 200);
    server.stop().assert(0, &[]);
}
