//! Session tickets among the replicas of one command.

use pinnace_e2e::{
    P256, Process, eventually,
    switch::{HostPair, SHARED, SWITCH_FLAGS},
};

use crate::assert_contains;

#[test]
fn a_ticket_from_one_replica_resumes_on_every_other_but_not_after_a_restart() {
    let pair = HostPair::new();
    let _switch = pair.start_switch("--uplink xdp:eth0");
    pair.host.issue_certificate("tls", "example.test", P256, 30);
    pair.host.write("site/pinnace.toml", "[https]\n");
    let metrics = |port: u16| pair.host.run(&format!("curl -qs 127.0.0.1:{port}/metrics")).text;
    let start = || {
        let server =
            pair.host.serve(&format!("site {SWITCH_FLAGS} --cert tls --replicas 3 --metrics 9300"));
        let is_up = |port| metrics(port).contains("tls_certificate_expiry_timestamp_seconds{");
        eventually("every replica", || (9300..9303).all(is_up).then_some(()));
        server
    };
    let handshake = |flags: &str| {
        let command = format!("openssl s_client -connect {SHARED}:443 -ign_eof {flags}");
        let client = Process::interactive(&mut pair.remote.command(&command));
        client.write_line("GET / HTTP/1.0\r\n\r");
        client.wait().text
    };
    let resumed_counts = || {
        [9300, 9301, 9302].map(|port| {
            let text = metrics(port);
            let (_, rest) = text.split_once("tls_handshakes_total{result=\"resumed\"} ").unwrap();
            rest.lines().next().unwrap().parse::<u32>().unwrap()
        })
    };

    let server = start();
    for version in ["-tls1_2", "-tls1_3"] {
        assert_contains(&handshake(&format!("{version} -sess_out session")), &["New, TLS"]);
        let before = resumed_counts();
        eventually("a client of each replica", || {
            let text = handshake(&format!("{version} -sess_in session"));
            assert_contains(&text, &["Reused, TLS", "200 OK"]);
            resumed_counts().iter().zip(before).all(|(&now, before)| now > before).then_some(())
        });
    }
    server.stop().assert(0, &[]);
    let _server = start();
    assert_contains(&handshake("-sess_in session"), &["New, TLS", "200 OK"]);
}
