//! A guest on a TAP, with Linux and other people's programs as its peers.

#![cfg(test)]

use std::{
    io::Write,
    net::{TcpListener, TcpStream, UdpSocket},
    thread,
};

use pinnace_e2e::{
    Client, GUEST, GUEST_MAC, HOST, TAP_FLAGS, TIMEOUT, Testbed, eventually, random_bytes,
};

#[test]
fn ping_and_large_files_work_on_both_ip_versions() {
    let (bed, large) = (Testbed::new(), random_bytes(20 << 20));
    bed.write("site/large", &large);
    let server = bed.serve(&format!("site {TAP_FLAGS}"));
    server.wait_for("http://[fd00::2]");
    for target in [GUEST, "fd00::2", "fe80::ff:fe00:2%tap0", "-s 4000 10.0.0.2"] {
        bed.run_ok(&format!("ping -c 2 -i 0.2 -w 20 {target}"));
    }
    for host in [GUEST, "[fd00::2]"] {
        assert!(bed.curl(&format!("http://{host}/large")).body == large);
    }
    let refused = TcpStream::connect((GUEST, 81)).unwrap_err();
    assert_eq!(refused.kind(), std::io::ErrorKind::ConnectionRefused);
}

#[test]
fn large_frames_cross_the_tap_and_tshark_finds_their_segments_right() {
    let (bed, large) = (Testbed::new(), random_bytes(1 << 20));
    bed.write("site/large", &large);
    // Beyond a router with no offloads, the kernel has to segment frames and finish checksums.
    let remote = bed.start("unshare --net sleep 120");
    eventually("the namespace", || {
        (pinnace_e2e::status_field(remote.id(), "Name")? == "sleep").then_some(())
    });
    bed.run_ok(&format!("ip link add near type veth peer name remote netns {}", remote.id()));
    let enter = format!("nsenter --net --target {}", remote.id());
    for command in [
        "ip address add 10.1.0.1/24 dev near",
        "ip link set near up",
        "ethtool -K near tx off",
        "sysctl -w net.ipv4.ip_forward=1",
    ] {
        bed.run_ok(command);
    }
    for command in [
        "address add 10.1.0.2/24 dev remote",
        "link set remote up",
        "route add default via 10.1.0.1",
    ] {
        bed.run_ok(&format!("{enter} ip {command}"));
    }
    let _server = bed.serve(&format!("site {TAP_FLAGS} --gateway {HOST}"));
    let fields = "-n -l -o tcp.check_checksum:TRUE -T fields -e frame.len -e tcp.checksum.status -a duration:100 src host 10.0.0.2";
    let captures =
        ["tap0", "near"].map(|interface| bed.start(&format!("tshark -i {interface} {fields}")));
    for capture in &captures {
        eventually("the capture", || {
            bed.run_ok(&format!("{enter} ping -c 1 -w 20 {GUEST}"));
            capture.text().contains("98\t").then_some(())
        });
    }
    bed.run_ok(&format!("{enter} curl -qsS -o fetched http://{GUEST}/large"));
    assert!(bed.read("fetched") == large);
    let [on_tap, beyond] = captures.map(|capture| {
        let frames = || {
            let text = capture.text();
            let pairs = text
                .lines()
                .filter_map(|line| line.split_once('\t'))
                .filter(|(_, status)| !status.is_empty());
            pairs
                .map(|(len, status)| (len.parse::<usize>().unwrap(), status == "1"))
                .collect::<Vec<_>>()
        };
        let frames = eventually("the frames", || {
            Some(frames()).filter(|all| all.iter().map(|it| it.0).sum::<usize>() > 500_000)
        });
        capture.stop();
        frames
    });
    assert!(on_tap.iter().any(|&(len, _)| len > 10_000));
    assert!(beyond.iter().all(|&(len, right)| len <= 1514 && right));
}

#[test]
fn dnsmasq_gives_addresses_by_dhcp_and_slaac() {
    let bed = Testbed::new();
    bed.write("dnsmasq.conf", "");
    let dhcp = bed.start(&format!(
        "dnsmasq --no-daemon --conf-file=dnsmasq.conf --port=0 --no-ping --leasefile-ro --interface=tap0 \
         --dhcp-range=10.0.0.77,10.0.0.77,2m --dhcp-range=fd00::,ra-only --dhcp-host={GUEST_MAC},10.0.0.77"
    ));
    dhcp.wait_for("IP range");
    let server = bed.start(&format!("pinnace run site --net tap:tap0 --mac {GUEST_MAC}"));
    for host in ["10.0.0.77", "[fd00::ff:fe00:2]"] {
        server.wait_for(&format!("Serving on http://{host}"));
        assert_eq!(bed.curl(&format!("http://{host}/")).status_and_text(), (200, "home\n"));
    }
    // Clients on other networks are answered through the routers that DHCP and SLAAC named.
    for (client, host) in [("192.0.2.9", "10.0.0.77"), ("2001:db8::9", "[fd00::ff:fe00:2]")] {
        bed.run_ok(&format!("ip address add {client} dev lo"));
        assert_eq!(bed.curl(&format!("--interface {client} http://{host}/")).status, 200);
    }
}

#[test]
fn wrk_and_ab_run_clean_on_a_tap_and_on_a_published_port() {
    let bed = Testbed::new();
    for (flags, url) in [(TAP_FLAGS, "http://10.0.0.2/"), ("", "http://127.0.0.1:8080/")] {
        let server = bed.serve(&format!("site {flags}"));
        let report = bed.run_ok(&format!("wrk -t 1 -c 256 -d 3 --timeout 30 {url}"));
        assert!(
            !report.contains("Socket errors")
                && !report.contains("Non-2xx")
                && !report.contains(" 0 requests"),
            "{report}"
        );
        for keep_alive in ["", "-k"] {
            let report =
                bed.run_ok(&format!("ab -q {keep_alive} -n 5000 -c 100 {url}")).replace(' ', "");
            assert!(
                report.contains("Completerequests:5000\nFailedrequests:0\n")
                    && !report.contains("Non-2xx"),
                "{report}"
            );
        }
        server.stop().assert(0, &[]);
    }
}

#[test]
fn a_tap_that_goes_down_is_reported_counted_and_used_again() {
    let bed = Testbed::new();
    let server = bed.serve(&format!("site {TAP_FLAGS}"));
    let mut client = Client::connect((GUEST, 80));
    assert_eq!(client.get("/").status, 200);
    bed.run_ok("ip link set tap0 down");
    server.wait_for("tap0 is down");
    bed.run_ok("ip link set tap0 up");
    server.wait_for("tap0 is up");
    assert_eq!(client.get("/").status, 200);
    assert_eq!(server.counters()["link_losses"], 1);
    assert_eq!(server.text().matches("is down").count(), 1);
    bed.run_ok("ip link delete tap0");
    server.wait().assert(1, &["the TAP was deleted"]);
}

#[test]
fn a_tap_that_starts_down_counts_its_drops_and_is_left_as_it_was() {
    let bed = Testbed::new();
    bed.run_ok("ip link set tap0 down");
    let features = || bed.run_ok("ethtool -k tap0").replace(" [requested on]", "");
    let before = features();
    let server = bed.serve(&format!("site {TAP_FLAGS}"));
    server.wait_for("ip link set tap0 up");
    eventually("a drop", || (server.counters()["tap_dropped_down"] > 0).then_some(()));
    bed.run_ok("ip link set tap0 up");
    assert_eq!(bed.curl(GUEST).status, 200);
    assert_ne!(features(), before);
    server.stop().assert(0, &[]);
    assert_eq!(features(), before);
}

#[test]
fn an_unavailable_network_is_reported_with_its_cause_and_remedy() {
    let bed = Testbed::new();
    bed.run_ok("ip tuntap add tun0 mode tun");
    bed.assert_fails(
        "pinnace run --net tap:tap9",
        1,
        &["no network interface \"tap9\"", "ip tuntap add tap9"],
    );
    for other in ["lo", "tun0"] {
        bed.assert_fails(
            &format!("pinnace run --net tap:{other}"),
            1,
            &["not a single-queue TAP", "ip tuntap add"],
        );
    }
    let _first = bed.serve(TAP_FLAGS);
    bed.assert_fails("pinnace run --net tap:tap0", 1, &["tap0", "in use", "another TAP"]);
    let _taken = TcpListener::bind("127.0.0.1:8080").unwrap();
    bed.assert_fails("pinnace run", 1, &["127.0.0.1:8080", "in use", "--publish"]);
    bed.assert_fails("pinnace run --publish 9000:81", 1, &["port 81", "--publish 9000:80"]);
}

#[test]
fn several_ports_can_be_published() {
    let bed = Testbed::new();
    let server = bed.serve("site --publish 0:80 --publish [::]:9000:80 --publish 0.0.0.0:9000:80");
    for url in [server.wait_for("Serving on "), "http://[::1]:9000".into()] {
        assert_eq!(bed.curl(&url).status_and_text(), (200, "home\n"));
    }
}

#[test]
fn a_users_own_service_streams_bodies_echoes_udp_and_connects_out() {
    let (bed, upload) = (Testbed::new(), random_bytes(1_000_000));
    bed.build_guest("echo");
    bed.write("upload", &upload);
    let server = bed.serve(&format!("echo.img {TAP_FLAGS}"));
    for flags in
        ["", "-H Transfer-Encoding:chunked", "-H Expect:100-continue --expect100-timeout 100"]
    {
        assert!(
            bed.curl(&format!("{flags} --data-binary @upload {GUEST}/echo")).body == upload,
            "{flags}"
        );
    }
    assert_eq!(bed.curl(&format!("{GUEST}/ticks")).status_and_text(), (200, "tick\ntick\ntick\n"));
    for (ours, theirs) in [("10.0.0.1:0", "10.0.0.2:7"), ("[fd00::1]:0", "[fd00::2]:7")] {
        let (socket, mut answer) = (UdpSocket::bind(ours).unwrap(), [0; 100]);
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket.send_to(b"hello", theirs).unwrap();
        let len = socket.recv(&mut answer).unwrap();
        assert_eq!(&answer[..len], b"hello");

        let listener = TcpListener::bind(ours).unwrap();
        let url = format!("{GUEST}/daytime?{}", listener.local_addr().unwrap());
        let daytime =
            thread::spawn(move || listener.accept().unwrap().0.write_all(b"noon").unwrap());
        assert_eq!(bed.curl(&url).status_and_text(), (200, "noon"));
        daytime.join().unwrap();
        assert_eq!(bed.curl(&url).status, 502);
    }
    assert_eq!(bed.curl(&format!("{GUEST}/daytime?10.0.0.99:13")).status, 504);
    server.stop().assert(0, &[]);
}

#[test]
fn a_guest_behind_published_ports_cannot_reach_the_host() {
    let bed = Testbed::new();
    bed.build_guest("echo");
    let _server = bed.serve("echo.img");
    let listener = TcpListener::bind("0.0.0.0:1300").unwrap();
    for address in ["10.0.2.2", "127.0.0.1", HOST] {
        assert_eq!(bed.curl(&format!("127.0.0.1:8080/daytime?{address}:1300")).status, 502);
    }
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}
