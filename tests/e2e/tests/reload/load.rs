//! Reloads while clients are busy.

use std::io::Read;

use pinnace_e2e::{
    Client, GUEST_MAC, P256, Process, TAP_FLAGS, Testbed, eventually, random_bytes,
    switch::{HostPair, SWITCH_FLAGS},
};
use rustix::process::Signal;

use crate::{LARGE, Setup, build, publish, wait_until_drained};

/// Starts clients that keep their connections, and clients that make one for each request.
fn start_load(bed: &Testbed, url: &str) -> [Process; 2] {
    let load = ["Connection: keep-alive", "Connection: close"].map(|header| {
        let line = format!("wrk -t 1 -c 4 -d 600 --timeout 600 {url} -H");
        Process::start(bed.command(&line).arg(header))
    });
    bed.wait_for_new_connections(20);
    load
}

#[track_caller]
fn assert_none_failed(load: [Process; 2]) {
    for client in load {
        client.signal(Signal::INT);
        let report = client.wait().text;
        assert!(report.contains("Requests/sec") && !report.contains(" 0 requests"), "{report}");
        assert!(!report.contains("Socket errors") && !report.contains("Non-2xx"), "{report}");
    }
}

fn a_hundred_reloads_fail_no_request(network: &str) {
    let setup = Setup::new(network);
    let (bed, server) = (&setup.pair.host, setup.serve("--grace 600"));
    let (mut download, processes) = (setup.download(), server.process_tree().len());
    let load = start_load(setup.clients(), &format!("http://{}/", setup.address));
    let mut body = Vec::new();
    for name in ["two", "one"].repeat(50) {
        publish(bed, name);
        bed.run("pinnace reload").assert(0, &[&format!("Now serving {name}")]);
        eventually("the new page", || (setup.page() == name).then_some(()));
        (&mut download.0).take(100_000).read_to_end(&mut body).unwrap();
    }
    assert_none_failed(load);
    body.extend(download.read_to_end().unwrap());
    assert!(body == random_bytes(LARGE));
    drop(download);
    wait_until_drained(bed);
    assert_eq!(server.process_tree().len(), processes);
    let output = server.stop();
    assert!(output.status == Some(0) && !output.text.contains("warning"), "{}", output.text);
}

#[test]
fn a_hundred_reloads_fail_no_request_on_published_ports() {
    a_hundred_reloads_fail_no_request("published");
}

#[test]
fn a_hundred_reloads_fail_no_request_on_a_tap() {
    a_hundred_reloads_fail_no_request("tap");
}

#[test]
fn a_hundred_reloads_fail_no_request_behind_a_switch() {
    a_hundred_reloads_fail_no_request("switch");
}

#[test]
fn a_hundred_reloads_fail_no_request_with_replicas() {
    a_hundred_reloads_fail_no_request("replicas");
}

#[test]
fn overlapping_guests_on_a_tap_share_their_ports_to_an_upstream_and_keep_no_client_waiting() {
    let bed = Testbed::new();
    let _upstream =
        bed.start(&bed.nginx("server { listen 10.0.0.1:3000 backlog=4096; return 200 ok; }"));
    ["one", "two"]
        .into_iter()
        .for_each(|name| build(&bed, name, "[[route]]\nproxy = 'http://10.0.0.1:3000'"));
    publish(&bed, "one");
    let server = bed.serve(&format!("site.img {TAP_FLAGS}"));
    eventually("the upstream", || (bed.curl("10.0.0.2").status == 200).then_some(()));
    let load = [(); 2].map(|()| bed.start("wrk -t 1 -c 100 -d 600 --timeout 600 http://10.0.0.2/"));
    for name in ["two", "one"].repeat(30) {
        publish(&bed, name);
        bed.run_ok("pinnace reload");
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    assert_none_failed(load);
    assert_eq!(bed.kernel_counter("TcpExtTCPSynRetrans"), 0, "{}", server.text());
}

#[test]
fn https_and_http2_clients_lose_no_request_over_ipv6() {
    let bed = Testbed::new();
    bed.issue_certificate("tls", "example.test", P256, 30);
    ["one", "two"].into_iter().for_each(|name| build(&bed, name, "[https]"));
    publish(&bed, "one");
    let server = bed.serve(&format!("site.img {TAP_FLAGS} --cert tls"));
    server.wait_for("Serving on https://[fd00::2]");
    let load = start_load(&bed, "https://[fd00::2]/");
    let curl = bed.start(
        "curl --silent --insecure --http2 --rate 100/s --write-out %{exitcode}, https://[fd00::2]/?[1-600]",
    );
    for name in ["two", "one"].repeat(2) {
        publish(&bed, name);
        bed.run_ok("pinnace reload");
        wait_until_drained(&bed);
    }
    assert_none_failed(load);
    let text = curl.wait().text;
    assert_eq!(text.matches("one0,").count() + text.matches("two0,").count(), 600, "{text}");
}

#[test]
fn a_new_guest_gets_the_leased_and_the_slaac_address_of_the_old_one() {
    let pair = HostPair::new();
    let (bed, _switch) = (&pair.host, pair.start_switch("--uplink xdp:eth0"));
    ["one", "two"].into_iter().for_each(|name| build(bed, name, ""));
    let tap = format!("--net tap:tap0 --mac {GUEST_MAC}");
    let switch = format!("{SWITCH_FLAGS} --ip dhcp");
    for (clients, dnsmasq, flags, hosts) in [
        (
            bed,
            "-i tap0 -F 10.0.0.77,10.0.0.77 -F fd00::,ra-only",
            tap,
            &["10.0.0.77", "[fd00::ff:fe00:2]"][..],
        ),
        (&pair.remote, "-i eth0 -F 192.0.2.77,192.0.2.77", switch, &["192.0.2.77"]),
    ] {
        let dhcp = clients.start(&format!("dnsmasq -d -C /dev/null -p 0 -u root -5 -9 {dnsmasq}"));
        dhcp.wait_for("IP range");
        publish(bed, "one");
        let server = bed.serve(&format!("site.img {flags}"));
        let urls = hosts.iter().map(|host| format!("http://{host}"));
        let loads = Vec::from_iter(urls.map(|url| {
            server.wait_for(&format!("Serving on {url}"));
            start_load(clients, &url)
        }));
        publish(bed, "two");
        bed.run_ok("pinnace reload");
        wait_until_drained(bed);
        clients.enter();
        for host in hosts {
            assert_eq!(
                Client::connect(format!("{host}:80")).get("/").status_and_text(),
                (200, "two")
            );
        }
        loads.into_iter().for_each(assert_none_failed);
        server.stop().assert(0, &[]);
    }
}
