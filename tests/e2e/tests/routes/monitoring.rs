//! Metrics as promtool sees them.

use std::fs::File;

use pinnace_e2e::{
    Process, Testbed, eventually,
    switch::{HostPair, SWITCH_FLAGS},
};

use crate::serve;

/// The value of a series, by its name after `pinnace_` and its labels.
#[track_caller]
pub fn sample(metrics: &str, series: &str) -> u64 {
    let value = metrics.lines().find_map(|line| line.strip_prefix(&format!("pinnace_{series} ")));
    value.unwrap_or_else(|| panic!("{series} is not in:\n{metrics}")).parse().unwrap()
}

/// Fetches the metrics at `address`, and has promtool check them.
#[track_caller]
fn scrape(bed: &Testbed, address: &str) -> String {
    let response = bed.curl(&format!("{address}/metrics"));
    assert!(
        response.status == 200
            && response.header("content-type").starts_with("text/plain; version=0.0.4")
    );
    let input = File::open(bed.path("curl.body")).unwrap();
    Process::with_input(&mut bed.command("promtool check metrics"), input.into())
        .wait()
        .assert(0, &[]);
    response.status_and_text().1.into()
}

#[test]
fn metrics_are_served_only_on_their_own_ports_and_to_allowed_networks() {
    let bed = Testbed::new();
    let server =
        serve(&bed, "[http]\nhealth = \"/up\"\n[metrics]\nallow = [\"10.0.0.1\"]\n", "--metrics 0");
    let on_host = server.wait_for("Metrics at http://127.0.0.1:").replace("/metrics", "");
    assert_eq!(bed.curl("10.0.0.2/up").status_and_text(), (200, "200 OK\n"));
    assert_eq!(bed.curl("10.0.0.2/metrics").status, 404);
    assert_eq!(bed.curl("[fd00::2]:9100/metrics").status, 403);
    assert_eq!(bed.curl("10.0.0.2:9100/").status, 404);
    assert_eq!(bed.curl(&format!("127.0.0.1:{on_host}/")).status, 404);
    for address in ["10.0.0.2:9100".into(), format!("127.0.0.1:{on_host}")] {
        let metrics = scrape(&bed, &address);
        let series = [
            "http_responses_total{class=\"2xx\"}",
            "http_responses_total{class=\"4xx\"}",
            "http_request_duration_seconds_count",
        ];
        assert_eq!(series.map(|it| sample(&metrics, it)), [1, 1, 2]);
    }
    let exporter = server.child("pinnace-metrics");
    assert_eq!(pinnace_e2e::status_field(exporter, "CapPrm").unwrap(), "0000000000000000");
    bed.assert_fails(
        &format!("pinnace run site --metrics {on_host}"),
        1,
        &["cannot serve metrics", "in use"],
    );
    server.stop().assert(0, &[]);

    let _server = bed.serve("site");
    assert_eq!(bed.run("curl -qs 127.0.0.1:9100/metrics").status, Some(7));
}

#[test]
fn the_switch_and_each_replica_have_metrics_on_the_host_and_none_on_the_wire() {
    let pair = HostPair::new();
    let switch = pair.start_switch("--uplink xdp:eth0 --metrics 9200 --reject-closed");
    pair.host.write(
        "site/pinnace.toml",
        "name = \"a \\\"site\\\"\"\n[metrics]\nallow = [\"0.0.0.0/0\"]\n",
    );
    let server = pair.host.serve(&format!("site {SWITCH_FLAGS} --replicas 2 --metrics 9300"));
    eventually("both replicas", || {
        (pair.status()["endpoints"].as_array().unwrap().len() == 3).then_some(())
    });
    assert!(pair.remote.run_ok("ab -n 50 http://192.0.2.2/").contains("Failed requests:        0"));
    for port in [9100, 9200, 9300] {
        assert_eq!(pair.remote.run(&format!("curl -qs 192.0.2.2:{port}/metrics")).status, Some(7));
    }
    let served = |port| {
        sample(
            &scrape(&pair.host, &format!("127.0.0.1:{port}")),
            "http_responses_total{class=\"2xx\"}",
        )
    };
    assert_eq!(served(9300) + served(9301), 50);
    let metrics = scrape(&pair.host, "127.0.0.1:9200");
    assert!(sample(&metrics, "switch_dropped_total{uplink=\"eth0\",reason=\"unsolicited\"}") >= 3);
    assert_eq!(metrics.matches("flows{uplink=\"eth0\",endpoint=\"a \\\"site\\\"\"").count(), 2);
    server.stop().assert(0, &[]);
    switch.stop().assert(0, &[]);
}
