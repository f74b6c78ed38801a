//! The ranges of the flags of `pinnace run`.

use pinnace_e2e::{Client, GUEST, TAP_FLAGS, Testbed, eventually, resident_mib};

use crate::{capped, raise_descriptor_limit, serving, within};

#[test]
fn each_flag_serves_at_its_limit_and_is_refused_past_it() {
    let bed = Testbed::new();
    bed.write("site/pinnace.toml", "memory = 8\n[http]\nport = 65535\n");
    bed.run_ok("pinnace build site -o site.img");
    bed.run_ok("ip tuntap add fifteen-letters mode tap");
    bed.run_ok("ip link set fifteen-letters up");
    let three = format!("{TAP_FLAGS} --ip 10.0.0.3/24");
    let routers = format!("{TAP_FLAGS} --gateway 10.0.0.1 --gateway fd00::1");
    for (at, past, status, words) in [
        ("--mem 6", "--mem 5", 1, "at least 6"),
        ("--publish 65535:65535", "--publish 65536:65535", 2, "65535"),
        ("--publish 0:65535", "--publish 80:65536", 2, "from 1 to 65535"),
        ("--metrics 65535", "--metrics 65536", 2, "up to 65535"),
        ("--grace 4294967295", "--grace 4294967296", 2, "0..=4294967295"),
        (&three, &format!("{three} --ip 10.0.0.4/24"), 2, "at most 3 addresses"),
        (&routers, &format!("{routers} --gateway 10.0.0.9"), 2, "a second router"),
        (
            "--net tap:fifteen-letters --ip 10.1.0.2/24",
            "--net tap:sixteen--letters --ip 10.1.0.2/24",
            2,
            "15",
        ),
    ] {
        serving(&bed, &capped(format!("run site.img {at}"))).stop().assert(0, &[]);
        bed.run(&capped(format!("run site.img {past}"))).assert(status, &[words]);
    }
    // The `nic` suite runs a guest with two NICs.
    let nics = "--net vfio:0000:ff:00.0 --net vfio:0000:ff:00.1 --net vfio:0000:ff:00.2";
    bed.assert_fails(&capped(format!("run site.img {nics}")), 2, &["two different NICs"]);
}

#[test]
fn a_guest_may_have_a_tebibyte_and_takes_only_what_it_uses() {
    let bed = Testbed::new();
    let line = |mib: u64| within(mib + 32, format!("run site {TAP_FLAGS} --mem {mib}"));
    let server = serving(&bed, &line(1 << 20));
    assert_eq!(bed.curl(GUEST).status, 200);
    assert!(resident_mib(&server.process_tree(), "RssAnon") < 32.0);
    bed.run(&line((1 << 20) + 1)).assert(2, &["1..=1048576"]);
}

#[test]
fn the_relay_holds_16384_clients_and_the_next_waits_for_a_slot() {
    raise_descriptor_limit(17_000);
    let bed = Testbed::new();
    bed.write("site/pinnace.toml", "[http]\nkeep_alive_timeout = 600\n");
    let server = serving(&bed, &within(96, "run site --mem 48"));
    let served = |_| {
        let mut client = Client::connect("127.0.0.1:8080");
        assert_eq!(client.get("/").status, 200);
        client
    };
    let mut held = Vec::from_iter((0..16_384).map(served));
    let mut next = Client::connect("127.0.0.1:8080");
    next.send_get("/");
    let backlog = || bed.run_ok("ss -ltnH").split_whitespace().nth(1).unwrap().to_owned();
    eventually("a client in the backlog", || (backlog() == "1").then_some(()));
    // This request shows that the relay has run since that client connected.
    assert_eq!(held[0].get("/").status, 200);
    assert_eq!((server.counters()["tcp_connections"], &*backlog()), (16_384, "1"));
    held.pop();
    assert_eq!(next.read_response().status, 200);
}
