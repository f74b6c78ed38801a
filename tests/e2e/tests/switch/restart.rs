//! What becomes of connections when the switch restarts, and when an endpoint ends.

use std::io::ErrorKind;

use pinnace_e2e::{
    Client, Process, eventually,
    switch::{HostPair, SHARED, SHARED_V6, SWITCH_FLAGS},
};
use rustix::process::Signal;

use crate::kill;

fn wait_for_guests(pair: &HostPair, count: usize) {
    eventually("the guests", || {
        (pair.status()["endpoints"].as_array().unwrap().len() == count + 1).then_some(())
    });
}

/// Opens connections from the remote machine, and makes one request on each.
fn connect(pair: &HostPair, count: usize) -> Vec<Client> {
    pair.remote.enter();
    let addresses = [SHARED, SHARED_V6].into_iter().cycle().take(count);
    let mut clients = Vec::from_iter(addresses.map(|it| Client::connect(format!("{it}:80"))));
    assert_served(&mut clients);
    clients
}

#[track_caller]
fn assert_served(clients: &mut [Client]) {
    clients.iter_mut().for_each(|it| it.send_get("/"));
    clients.iter_mut().for_each(|it| assert_eq!(it.read_response().status_and_text().0, 200));
}

#[test]
fn idle_and_busy_connections_to_replicas_survive_a_planned_restart() {
    for uplink in ["--uplink xdp:eth0", "--uplink macvtap:eth0"] {
        let pair = HostPair::new();
        let mut switch = pair.start_switch(uplink);
        let _first = pair.host.serve(&format!("site {SWITCH_FLAGS} --group web"));
        // The hash alone would now send most of these to another member.
        let mut idle = connect(&pair, 20);
        let _others = pair.host.serve(&format!("site {SWITCH_FLAGS} --group web --replicas 3"));
        wait_for_guests(&pair, 4);
        idle.extend(connect(&pair, 80));
        let load =
            pair.remote.start(&format!("wrk -t 1 -c 8 -d 100 --timeout 100 http://{SHARED}/"));
        for _ in 0..2 {
            let sent = pair.remote.kernel_counter("TcpOutSegs");
            eventually("the load", || {
                (pair.remote.kernel_counter("TcpOutSegs") > sent + 1000).then_some(())
            });
            switch.stop().assert(0, &[]);
            idle.iter_mut().step_by(2).for_each(|it| it.send_get("/"));
            std::thread::sleep(std::time::Duration::from_millis(500));
            switch = pair.start_switch(uplink);
            idle.iter_mut()
                .step_by(2)
                .for_each(|it| assert_eq!(it.read_response().status_and_text().0, 200));
            assert_served(&mut idle);
        }
        load.signal(Signal::INT);
        let text = load.wait().text;
        assert!(text.contains("Requests/sec") && !text.contains("Socket errors"), "{text}");
    }
}

#[test]
fn idle_connections_to_replicas_survive_a_kill() {
    let pair = HostPair::new();
    // With several workers, only saved flows say which replica has a connection.
    let switch = pair.start_switch("--uplink auto --workers 1");
    let _replicas = pair.host.serve(&format!("site {SWITCH_FLAGS} --replicas 4"));
    wait_for_guests(&pair, 4);
    let mut idle = connect(&pair, 100);
    // A delayed ACK that reached the host's kernel would be answered with a reset.
    std::thread::sleep(std::time::Duration::from_millis(500));
    kill(switch);
    let _switch = pair.start_switch("--uplink auto --workers 1");
    assert_served(&mut idle);
}

#[test]
fn the_clients_of_a_guest_that_is_killed_are_reset() {
    let pair = HostPair::new();
    let _switch = pair.start_switch("--uplink xdp:eth0");
    let guest = pair.host.serve(&format!("site {SWITCH_FLAGS}"));
    let clients = connect(&pair, 400);
    guest.signal(Signal::KILL);
    for mut client in clients {
        assert_eq!(client.read_to_end().unwrap_err().kind(), ErrorKind::ConnectionReset);
    }
}

#[test]
fn run_waits_for_a_switch_that_is_started_with_it() {
    let pair = HostPair::new();
    let guest = pair.host.start(&format!("pinnace run site {SWITCH_FLAGS}"));
    std::thread::sleep(std::time::Duration::from_millis(500));
    let _switch = pair.start_switch("--uplink auto");
    guest.wait_for("Serving on");
}

#[test]
fn an_upstream_that_closes_each_connection_never_sees_a_port_in_time_wait_from_another_stack() {
    let pair = HostPair::new();
    let upstream = "keepalive_timeout 0; server { listen 127.0.0.1:3000; return 200 upstream; }";
    let _upstream = Process::start(&mut pair.host.command(&pair.host.nginx(upstream)));
    pair.host.write("site/pinnace.toml", "[[route]]\nproxy = \"http://127.0.0.1:3000\"\n");
    let _switch = pair.start_switch("--uplink auto");
    let _front = pair.host.serve(&format!("site {SWITCH_FLAGS} --grant tcp:3000 --replicas 2"));
    wait_for_guests(&pair, 2);
    eventually("the upstream", || (pair.get_page(SHARED) == "upstream").then_some(()));
    let load = pair.remote.run(&format!("ab -k -n 12000 -c 4 http://{SHARED}/"));
    load.assert(0, &["Failed requests:        0"]);
    assert!(!load.text.contains("Non-2xx"));
    // A socket in TIME-WAIT refuses another stack's SYN for its timestamp. Kernels count that
    // under different names.
    let refusals = pair.host.run_ok("nstat -as TcpExtPAWS*");
    assert!(!refusals.contains("PAWS"), "{refusals}");
}
