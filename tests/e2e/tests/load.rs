//! Memory, limits and timeouts with many, slow and stalled clients.

#![cfg(test)]

use pinnace_e2e::{
    Client, GUEST, TAP_FLAGS, Testbed, assert_idle, eventually, random_bytes, status_field,
};

#[test]
fn a_steady_state_request_allocates_nothing() {
    let bed = Testbed::new();
    bed.write("site/docs/large.txt", "words ".repeat(50_000));
    let server = bed.serve(&format!("site {TAP_FLAGS}"));
    let mut client = Client::connect((GUEST, 80));
    let mut round = |count| {
        for _ in 0..count {
            for (path, headers, status) in [
                ("/", "", 200),
                ("/docs", "", 301),
                ("/missing", "", 404),
                ("/docs/large.txt", "", 200),
                ("/docs/large.txt", "Accept-Encoding: br\r\n", 200),
                ("/docs/large.txt", "Range: bytes=0-9,20-29\r\n", 206),
            ] {
                client.send(&format!("GET {path} HTTP/1.1\r\nHost: a\r\n{headers}\r\n"));
                assert_eq!(client.read_response().status, status);
            }
        }
        server.counters()["heap_allocations"]
    };
    // A packet buffer is made when a batch is the largest so far, which scheduling decides.
    // An allocation for a request would show in every round.
    let totals: Vec<_> = (0..5).map(|_| round(100)).collect();
    assert!(totals[0] > 0 && totals.windows(2).any(|pair| pair[0] == pair[1]), "{totals:?}");
}

#[test]
fn an_idle_image_stays_small_and_asleep() {
    let bed = Testbed::new();
    bed.write("site/large", random_bytes(30 << 20));
    bed.run_ok("pinnace build site -o site.img");
    let server = bed.serve(&format!("site.img {TAP_FLAGS}"));
    assert_eq!(bed.curl(GUEST).status, 200);
    let sum = |field| -> u64 {
        let number =
            |id| status_field(id, field).unwrap().trim_end_matches(" kB").parse::<u64>().unwrap();
        server.process_tree().into_iter().map(number).sum()
    };
    assert_idle(&server.process_tree(), 0.0);
    // In KVM mode the guest's process also maps the tender's code.
    let limit = if pinnace_e2e::mode() == "kvm" { 12 << 10 } else { 8 << 10 };
    assert!(sum("VmRSS") < limit, "{} KiB", sum("VmRSS"));
}

#[test]
fn idle_and_half_sent_requests_time_out_while_others_are_served() {
    let bed = Testbed::new();
    bed.write("site/pinnace.toml", "[http]\nheader_timeout = 2\nkeep_alive_timeout = 2\n");
    let server = bed.serve(&format!("site {TAP_FLAGS}"));
    let mut clients: Vec<_> = (0..300).map(|_| Client::connect((GUEST, 80))).collect();
    let (half_sent, rest) = clients.split_at_mut(100);
    half_sent.iter_mut().for_each(|client| client.send("GET / HTTP/1.1\r\nHo"));
    assert_eq!(rest[199].get("/").status, 200);
    assert_eq!(bed.curl(GUEST).status, 200);
    half_sent.iter_mut().for_each(|client| assert_eq!(client.read_response().status, 408));
    clients.drain(..).for_each(|mut client| assert_eq!(client.read_to_end().unwrap(), b""));
    eventually("an empty table", || (server.counters()["tcp_connections"] == 0).then_some(()));
}

#[test]
fn stalled_downloads_fit_in_the_least_memory_and_are_reset_in_time() {
    let bed = Testbed::new();
    bed.write("site/large", random_bytes(20 << 20));
    bed.write("site/pinnace.toml", "[http]\nsend_timeout = 2\n");
    let server = bed.serve(&format!("site {TAP_FLAGS} --mem 6"));
    let stall = |_| {
        let mut client = Client::connect((GUEST, 80));
        client.send_get("/large");
        client
    };
    let mut stalled: Vec<_> = (0..300).map(stall).collect();
    assert_eq!(bed.curl(GUEST).status, 200);
    eventually("their timeouts", || {
        (server.counters()["dropped_connection_timed_out"] == 300).then_some(())
    });
    assert!(stalled[0].read_to_end().is_err(), "a cut download must end in a reset");
}

#[test]
fn half_sent_requests_that_fill_the_least_memory_are_evicted_for_whole_ones() {
    let bed = Testbed::new();
    bed.write("site/pinnace.toml", "[http]\nheader_timeout = 600\n");
    let server = bed.serve(&format!("site {TAP_FLAGS} --mem 6"));
    let half_sent = |_| {
        let mut client = Client::connect((GUEST, 80));
        client.send("GET / HTTP/1.1\r\nHo");
        client
    };
    // The memory holds about half of these.
    let _slow: Vec<_> = (0..1000).map(half_sent).collect();
    assert_eq!(bed.curl(GUEST).status, 200);
    assert!(server.counters()["tcp_connections"] < 1000);
}

#[test]
fn a_refusal_reaches_a_client_that_is_still_sending() {
    let bed = Testbed::new();
    let _server = bed.serve(&format!("site {TAP_FLAGS}"));
    for (headers, status) in [
        (format!("X: {}", "a".repeat(20_000)), 431),
        ("Content-Length: 2000000".into(), 413),
        ("Content-Length: 5\r\nTransfer-Encoding: chunked".into(), 400),
    ] {
        let mut client = Client::connect((GUEST, 80));
        client.send(&format!(
            "POST / HTTP/1.1\r\nHost: a\r\n{headers}\r\n\r\n{}",
            "b".repeat(2_000_000)
        ));
        assert_eq!(client.read_response().status, status);
        assert_eq!(client.read_to_end().unwrap(), b"");
    }
}

#[test]
fn too_little_memory_is_refused_with_the_amount_that_works() {
    let bed = Testbed::new();
    bed.assert_fails(
        "pinnace run site --mem 2",
        1,
        &["2 MiB is too little", "at least 6", "--mem"],
    );
    bed.write("site/pinnace.toml", "memory = 16\n[http]\nmax_connections = 100000\n");
    let output = bed.run("pinnace run site");
    output.assert(1, &["100000 connections need", "fewer connections"]);
    let enough = output.text.split("--mem ").nth(1).unwrap().split(',').next().unwrap();
    bed.serve(&format!("site --mem {enough}")).stop().assert(0, &[]);
}
