//! Our TCP against Linux's, over lossy links and among misbehaving clients.

#![cfg(test)]

use std::{
    io::{Read, Write},
    net::TcpListener,
    thread,
    time::Duration,
};

use pinnace_e2e::{
    Client, GUEST, Process, TAP_FLAGS, Testbed, eventually, random_bytes,
    routed::{Impairments, ROUTED_FLAGS, RoutedNetwork},
    traffic::{SPOOFED_NETWORK, SynFlood, idle_clients},
};

const LARGE: usize = 1 << 20;
const HOSTS: [&str; 2] = [GUEST, "[fd00::2]"];
const LOSSY: Impairments = Impairments {
    loss: 0.03,
    reorder: 0.05,
    delay: Duration::from_millis(1),
    bottleneck: None,
    mtu: None,
};

fn serve_site(route: &RoutedNetwork) -> Process {
    route.router.write("site/large", random_bytes(LARGE));
    route.router.serve(&format!("site {ROUTED_FLAGS}"))
}

#[track_caller]
fn download(route: &RoutedNetwork) {
    for host in HOSTS {
        assert!(route.client.curl(&format!("http://{host}/large")).body == random_bytes(LARGE));
    }
}

#[test]
fn downloads_cross_a_lossy_link_with_and_without_each_option() {
    let route = RoutedNetwork::new(LOSSY);
    let server = serve_site(&route);
    route.client.enter();
    let client = Client::connect((GUEST, 80));
    route.client.run("ss -tio").assert(0, &["ts sack", "wscale:7,"]);
    drop(client);
    download(&route);
    assert!(route.client.kernel_counter("TcpExtTCPOFOQueue") > 0);
    for option in ["sack", "timestamps", "window_scaling"] {
        route.client.run_ok(&format!("sysctl -w net.ipv4.tcp_{option}=0"));
        assert!(
            route.client.curl(&format!("-r 0-299999 {GUEST}/large")).body == random_bytes(300_000)
        );
    }
    route.set_impairments(Impairments::default());
    eventually("every resource to return", || {
        let counters = server.counters();
        (counters["tcp_connections"] + counters["tcp_buffer_bytes"] == 0).then_some(())
    });
}

#[test]
fn uploads_and_connections_from_the_guest_cross_a_lossy_link() {
    let route = RoutedNetwork::new(LOSSY);
    route.router.build_guest("echo");
    let _server = route.router.serve(&format!("echo.img {ROUTED_FLAGS}"));
    route.client.write("body", random_bytes(LARGE));
    for host in HOSTS {
        assert!(
            route.client.curl(&format!("--data-binary @body http://{host}/echo")).body
                == random_bytes(LARGE)
        );
    }
    // Linux has repaired losses by our SACK blocks, and found nothing wrong with any.
    assert!(route.client.kernel_counter("TcpExtTCPSackRecovery") > 0);
    assert_eq!(route.client.kernel_counter("TcpExtTCPSACKReneging"), 0);

    let listener = TcpListener::bind("10.9.0.1:13").unwrap();
    thread::spawn(move || {
        listener.incoming().flatten().for_each(|mut it| drop(it.write_all(b"noon")))
    });
    // The example waits two seconds, which lost SYNs can outlast.
    eventually("the time of day", || {
        (route.client.curl(&format!("{GUEST}/daytime?10.9.0.1:13")).status_and_text()
            == (200, "noon"))
            .then_some(())
    });
}

#[test]
fn path_mtu_discovery_follows_a_routers_icmp_errors() {
    let route = RoutedNetwork::new(Impairments::default());
    let server = serve_site(&route);
    route.router.run_ok("ip link set wire mtu 1300");
    // With GRO, the router would segment large frames and send no ICMP error.
    route.router.run_ok("ethtool -K tap0 gro off");
    download(&route);
    let counters = route.router.run_ok("nstat -as IcmpOutDestUnreachs Icmp6OutPktTooBigs");
    assert_eq!(counters.lines().count(), 3, "{counters}");
    // The segments fit 1,300 bytes, and are not the shorter ones of black-hole recovery.
    route.client.enter();
    let mut client = Client::connect((GUEST, 80));
    assert_eq!(client.get("/large").body.len(), LARGE);
    route.client.run("ss -ti").assert(0, &["rcvmss:1248"]);
    assert_eq!(server.counters()["dropped_connection_timed_out"], 0);
}

#[test]
fn an_mtu_black_hole_leads_to_shorter_segments() {
    let route = RoutedNetwork::new(Impairments { mtu: Some(1400), ..Impairments::default() });
    let _server = serve_site(&route);
    download(&route);
}

#[test]
fn clients_are_served_by_cookie_during_a_syn_flood() {
    let bed = Testbed::new();
    bed.write("site/large", random_bytes(LARGE));
    bed.run_ok(&format!("ip route add blackhole {SPOOFED_NETWORK}"));
    let (server, mut flood) = (bed.serve(&format!("site {ROUTED_FLAGS}")), SynFlood::open());
    for _ in 0..20 {
        flood.send("10.0.0.2:80".parse().unwrap(), 400);
        assert!(Client::connect((GUEST, 80)).get("/large").body == random_bytes(LARGE));
    }
    let counters = server.counters();
    assert!(
        counters["tcp_syn_cookies"] > 0 && counters["tcp_connections"] <= 1024 + 20,
        "{counters:?}"
    );
}

#[test]
fn ten_thousand_idle_connections_fit_in_24_mib_and_hold_no_buffer() {
    let bed = Testbed::new();
    bed.write("site/pinnace.toml", "[http]\nmax_connections = 11000\nkeep_alive_timeout = 600\n");
    bed.run_ok("ip address add 10.0.0.10/24 dev tap0");
    let server = bed.serve(&format!("site {TAP_FLAGS} --mem 24"));
    let mut kept = idle_clients("10.0.0.2:80".parse().unwrap(), 10_000);
    let counters = server.counters();
    assert_eq!([counters["tcp_connections"], counters["tcp_buffer_bytes"]], [10_000, 0]);
    kept.iter_mut().for_each(|client| assert_eq!(client.get("/").status, 200));
}

#[test]
fn a_slow_download_takes_no_buffer_and_outlasts_the_keep_alive_timeout() {
    let bed = Testbed::new();
    bed.write("site/large", random_bytes(30 << 20));
    bed.write("site/pinnace.toml", "[http]\nkeep_alive_timeout = 1\n");
    let server = bed.serve(&format!("site {TAP_FLAGS}"));
    let mut client = Client::connect((GUEST, 80));
    client.send_get("/large");
    client.read_head();
    // Each of these lasts until the guest's keep-alive timeout closes it.
    for _ in 0..3 {
        let mut idle = Client::connect((GUEST, 80));
        assert_eq!(idle.get("/").status, 200);
        assert_eq!(idle.read_to_end().unwrap(), b"");
    }
    assert!((1..32 << 10).contains(&server.counters()["tcp_buffer_bytes"]));
    // The next request is on its way before the last byte has come.
    client.send_get("/");
    let mut body = vec![0; 30 << 20];
    client.0.read_exact(&mut body).unwrap();
    assert!(body == random_bytes(30 << 20) && client.read_response().status == 200);
}

#[test]
fn clients_that_request_much_and_read_nothing_are_not_cut_and_leave_room_for_others() {
    let bed = Testbed::new();
    bed.write("site/large", random_bytes(LARGE));
    bed.write("site/pinnace.toml", "[http]\nsend_timeout = 600\nhealth = '/health'\n");
    // In the least memory they use up their route's share, and only the health path is sure.
    for (memory, path, body) in
        [(6, "health", b"200 OK\n".to_vec()), (12, "large", random_bytes(LARGE))]
    {
        let server = bed.serve(&format!("site {TAP_FLAGS} --mem {memory}"));
        let greedy = |_| {
            let mut client = Client::connect((GUEST, 80));
            client.send(&"GET /large HTTP/1.1\r\nHost: a\r\n\r\n".repeat(300));
            client
        };
        let clients: Vec<_> = (0..150).map(greedy).collect();
        assert!(bed.curl(&format!("{GUEST}/{path}")).body == body, "{memory} MiB");
        let counters = server.counters();
        assert_eq!(
            [counters["dropped_connection_timed_out"], counters["dropped_connection_shed"]],
            [0; 2]
        );
        drop(clients);
        server.stop().assert(0, &[]);
    }
}
