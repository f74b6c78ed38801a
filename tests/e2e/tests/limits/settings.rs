//! The size of `pinnace.toml`, and the ranges of its keys.

use pinnace_e2e::{GUEST, Testbed};

use crate::{capped, padded, serve};

#[track_caller]
fn assert_limit(bed: &Testbed, at: &str, past: &str, words: &str) {
    bed.write("site/pinnace.toml", at);
    bed.run_ok(&capped("build site -o site.img"));
    bed.run_ok(&capped("inspect site.img"));
    bed.write("site/pinnace.toml", past);
    bed.assert_fails(&capped("build site -o site.img"), 1, &["pinnace.toml", words]);
}

#[test]
fn each_number_is_taken_at_both_ends_of_its_range_and_refused_past_them() {
    let (bed, most) = (Testbed::new(), i64::from(u32::MAX));
    for (text, least, most) in [
        ("memory = ~", 8, 1 << 20),
        ("http.port = ~", 1, 65_535),
        ("https.port = ~", 1, 65_535),
        ("metrics.port = ~", 1, 65_535),
        ("http.max_connections = ~", 1, most),
        ("http.header_timeout = ~", 1, most),
        ("http.body_timeout = ~", 1, most),
        ("http.send_timeout = ~", 1, most),
        ("http.keep_alive_timeout = ~", 1, most),
        ("route = [{ status = ~ }]", 200, 599),
        ("route = [{ proxy = 'http://10.0.0.1:~' }]", 1, 65_535),
        ("route = [{ proxy = 'http://10.0.0.1', timeout = ~ }]", 1, most),
    ] {
        let with = |number: i64| text.replace('~', &number.to_string());
        let range = format!("from {least} to {most}");
        assert_limit(&bed, &with(least), &with(least - 1), &range);
        assert_limit(&bed, &with(most), &with(most + 1), &range);
    }
    assert_limit(&bed, "http.max_body = 0", "http.max_body = -1", "from 0");
}

#[test]
fn an_image_serves_with_the_longest_timeouts_and_the_largest_body() {
    let bed = Testbed::new();
    let settings = "route = [{ path = '/api', proxy = 'http://10.0.0.1', timeout = ~ }]
        http = { header_timeout = ~, body_timeout = ~, send_timeout = ~, keep_alive_timeout = ~, \
        max_body = 18446744073709551615 }";
    let _server = serve(&bed, &settings.replace('~', "4294967295"), "");
    let status = |path| bed.curl(&format!("-X GET -d body {GUEST}{path}")).status;
    assert_eq!(["/", "/api"].map(status), [200, 502]);
}

#[test]
fn a_file_of_64_kib_may_be_full_of_routes() {
    let bed = Testbed::new();
    let routes = String::from_iter((0..2560).map(|it| format!("{{path='/{it}',status=410}},")));
    let file = |len| padded(&format!("route=[{routes}]#~"), len);
    assert!(routes.len() > 65_000);
    assert_limit(&bed, &file(64 << 10), &file((64 << 10) + 1), "at most 64 KiB");
    let _server = serve(&bed, &file(64 << 10), "");
    assert_eq!(bed.curl(&format!("{GUEST}/2559")).status, 410);
}

#[test]
fn there_are_4096_routes() {
    let bed = Testbed::new();
    let file = |count: usize| format!("route=[{}{{status=410}}]", "{},".repeat(count - 1));
    assert_limit(&bed, &file(4096), &file(4097), "at most 4096 routes");
    let _server = serve(&bed, &file(4096), "");
    assert_eq!(bed.curl(GUEST).status, 410);
}

#[test]
fn the_routes_that_one_request_matches_have_4_kib_of_fields() {
    let bed = Testbed::new();
    // Each is counted as it is sent: the name, a colon and a space, the value, and the line's end.
    let value = |len: usize| "v".repeat(len - 5);
    let route = |path, name, len| {
        format!("[[route]]\npath = '{path}'\nheaders.{name} = '{}'\n", value(len))
    };
    assert_limit(&bed, &route("/", "A", 4096), &route("/", "A", 4097), "over 4 KiB");
    let three = |len| route("/", "A", 96) + &route("/a", "B", 4000) + &route("/ab", "C", len);
    assert_limit(&bed, &three(4000), &three(4001), "over 4 KiB");
    let on = |hosts, name, len| route("/", name, len) + &format!("hosts = [{hosts}]\n");
    let wild = |len| {
        on("'*.a.test', 'b.a.test'", "A", 2000)
            + &on("'B.a.test'", "B", 2000)
            + &route("/a", "C", len)
    };
    assert_limit(&bed, &wild(96), &wild(97), "over 4 KiB");
    let apart = |len| on("'a'", "A", 4000) + &on("'b'", "B", 4000) + &on("'a', 'b'", "C", len);
    assert_limit(&bed, &apart(96), &apart(97), "over 4 KiB");
    let _server = serve(&bed, &three(4000), "");
    let response = bed.curl(&format!("{GUEST}/ab"));
    assert_eq!(["A", "B", "C"].map(|it| response.header(it)), [&value(96), "", &value(4000)]);
}
