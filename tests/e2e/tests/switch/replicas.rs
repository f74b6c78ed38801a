//! Guests that share a port.

use std::collections::BTreeSet;

use pinnace_e2e::{
    Client, Process, eventually,
    switch::{HostPair, SHARED, SWITCH_FLAGS},
};
use rustix::process::Signal;

fn endpoints(pair: &HostPair) -> Vec<serde_json::Value> {
    pair.status()["endpoints"].as_array().unwrap()[1..].into()
}

#[test]
fn replicas_each_take_a_share_and_end_together() {
    let pair = HostPair::new();
    pair.build_site("one", 80);
    let _switch = pair.start_switch("--uplink xdp:eth0");
    for signal in [Signal::TERM, Signal::KILL] {
        let replicas = pair.host.serve(&format!("one.img {SWITCH_FLAGS} --replicas 3"));
        eventually("every replica", || (endpoints(&pair).len() == 3).then_some(()));
        assert!(
            pair.remote
                .run_ok(&format!("ab -q -n 300 -c 8 http://{SHARED}/"))
                .contains("Failed requests:        0")
        );
        assert!(endpoints(&pair).iter().all(|it| it["frames_to"].as_u64() > Some(100)));
        pair.host.assert_fails(
            &format!("pinnace run one.img {SWITCH_FLAGS}"),
            1,
            &["tcp:80 is taken", "--group"],
        );
        replicas.signal(signal);
        assert_eq!(replicas.wait().status, (signal == Signal::TERM).then_some(0));
        eventually("their port to be free", || endpoints(&pair).is_empty().then_some(()));
    }
}

#[test]
fn a_replica_that_fails_ends_the_command() {
    let pair = HostPair::new();
    let _switch = pair.start_switch("--uplink xdp:eth0");
    let server = pair.host.serve(&format!("site {SWITCH_FLAGS} --replicas 3"));
    eventually("all replicas", || {
        (pair.status()["endpoints"].as_array().unwrap().len() == 4).then_some(())
    });
    pair.host.run_ok(&format!("kill -KILL {}", server.children()[1]));
    server.wait().assert(1, &["Finishing open connections"]);
}

#[test]
fn an_image_is_replaced_with_no_failed_request() {
    let pair = HostPair::new();
    ["old", "new"].iter().for_each(|name| pair.build_site(name, 80));
    let _switch = pair.start_switch("--uplink xdp:eth0");
    let old = pair.host.serve(&format!("old.img {SWITCH_FLAGS} --group web"));
    pair.remote.enter();
    let mut staying = Vec::from_iter((0..20).map(|_| Client::connect((SHARED, 80))));
    let mut download = Client::connect((SHARED, 80));
    download.send_get("/large.bin");
    // wrk ignores a header that has no space after its colon.
    let loads = ["Connection: keep-alive", "Connection: close"].map(|header| {
        let line = format!("wrk -t 1 -c 4 -d 100 --timeout 100 http://{SHARED}/ -H");
        Process::start(pair.remote.command(&line).arg(header))
    });
    pair.remote.wait_for_new_connections(50);

    let _new = pair.host.serve(&format!("new.img {SWITCH_FLAGS} --group web"));
    let pages = |count| BTreeSet::from_iter((0..count).map(|_| pair.get_page(SHARED)));
    eventually("both to serve", || (pages(4).len() == 2).then_some(()));
    assert!(staying.iter_mut().all(|client| client.get("/").status_and_text() == (200, "old")));
    old.signal(Signal::TERM);
    eventually("the old one to leave", || (endpoints(&pair)[0]["leaving"] == true).then_some(()));
    assert_eq!(pages(10), BTreeSet::from(["new".into()]));
    assert!(download.read_response().body == pinnace_e2e::random_bytes(4 << 20));
    drop((staying, download));
    old.wait().assert(0, &[]);
    for load in loads {
        load.signal(Signal::INT);
        let text = load.wait().text;
        assert!(
            text.contains("Requests/sec")
                && !text.contains("Socket errors")
                && !text.contains("Non-2xx"),
            "{text}"
        );
    }
}
