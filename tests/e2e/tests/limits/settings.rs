//! The size of `pinnace.toml`, and the ranges of its keys.

use pinnace_e2e::{GUEST, TAP_FLAGS, Testbed};

use crate::{CAP, padded, serve, serving, within};

/// Asserts that the settings `at` build, and that `past` fail with `words` in the message.
#[track_caller]
fn assert_limit(bed: &Testbed, at: &str, past: &str, words: &str) {
    assert_limit_within(CAP, bed, at, past, words);
}

#[track_caller]
fn assert_limit_within(mib: u64, bed: &Testbed, at: &str, past: &str, words: &str) {
    let capped = |arguments| within(mib, arguments);
    bed.write("site/pinnace.toml", at);
    bed.run_ok(&capped("build site -o site.img"));
    bed.run_ok(&capped("inspect site.img"));
    bed.write("site/pinnace.toml", past);
    bed.assert_fails(&capped("build site -o site.img"), 1, &["pinnace.toml", words]);
}

#[test]
fn each_number_is_accepted_at_both_ends_of_its_range_and_refused_past_them() {
    let (bed, max) = (Testbed::new(), i64::from(u32::MAX));
    for (text, min, max) in [
        ("memory = ~", 8, 1 << 20),
        ("http.port = ~", 1, 65_535),
        ("https.port = ~", 1, 65_535),
        ("metrics.port = ~", 1, 65_535),
        ("http.max_connections = ~", 1, max),
        ("http.header_timeout = ~", 1, max),
        ("http.body_timeout = ~", 1, max),
        ("http.send_timeout = ~", 1, max),
        ("http.keep_alive_timeout = ~", 1, max),
        ("route = [{ status = ~ }]", 200, 599),
        ("route = [{ proxy = 'http://10.0.0.1:~' }]", 1, 65_535),
        ("route = [{ proxy = 'http://10.0.0.1', timeout = ~ }]", 1, max),
    ] {
        let with = |number: i64| text.replace('~', &number.to_string());
        let range = format!("from {min} to {max}");
        assert_limit(&bed, &with(min), &with(min - 1), &range);
        assert_limit(&bed, &with(max), &with(max + 1), &range);
    }
    assert_limit(&bed, "http.max_body = 0", "http.max_body = -1", "from 0");
}

#[test]
fn a_file_of_2_mib_may_be_full_of_routes() {
    let bed = Testbed::new();
    let route = |it| {
        let headers = format!("headers = {{ A = '{}' }}", "a".repeat(400));
        format!(
            "[[route]]\nhosts = ['{it}.example.com']\npath = '/{it}'\nproxy = 'http://10.0.0.1:3000/'\n{headers}\n"
        )
    };
    let routes = String::from_iter((0..4096).map(route));
    let file = |len| padded(&format!("{routes}#~"), len);
    assert!(routes.len() > 2_000_000);
    assert_limit_within(64, &bed, &file(2 << 20), &file((2 << 20) + 1), "at most 2 MiB");
    bed.write("site/pinnace.toml", file(2 << 20));
    let _server = serving(&bed, &within(64, format!("run site {TAP_FLAGS} --mem 32")));
    assert_eq!(bed.curl(&format!("-H Host:4095.example.com {GUEST}/4095/")).status, 502);
}

#[test]
fn there_may_be_4096_routes() {
    let bed = Testbed::new();
    let file = |count: usize| format!("route=[{}{{status=410}}]", "{},".repeat(count - 1));
    assert_limit(&bed, &file(4096), &file(4097), "at most 4096 routes");
    let _server = serve(&bed, &file(4096), "");
    assert_eq!(bed.curl(GUEST).status, 410);
}
