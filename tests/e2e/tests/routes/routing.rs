//! Routes as curl sees them, and the messages for mistakes in their settings.

use pinnace_e2e::Testbed;

use crate::serve;

const SETTINGS: &str = r#"
[[route]]
headers = { X-Frame-Options = "DENY" }

[[route]]
status = 421

[[route]]
hosts = ["app.test"]
root = "app/"
fallback = "index.html"

[[route]]
hosts = ["*.app.test"]
redirect = "http://app.test"
"#;

#[test]
fn curl_follows_a_redirect_to_a_virtual_host_with_a_fallback_page() {
    let bed = Testbed::new();
    bed.write("site/app/index.html", "page");
    bed.write("site/app/a.js", "script");
    let _server = serve(&bed, SETTINGS, "");
    for (url, expected) in [
        ("www.app.test/a.js", (200, "script")),
        ("www.app.test/users/7", (200, "page")),
        ("unknown.test/app/", (421, "421 Misdirected Request\n")),
    ] {
        let response = bed.curl(&format!("--location --connect-to ::10.0.0.2:80 {url}"));
        assert_eq!(
            (response.status_and_text(), response.header("x-frame-options")),
            (expected, "DENY"),
            "{url}"
        );
    }
}

#[test]
fn each_mistake_in_a_route_is_named_with_its_line() {
    let bed = Testbed::new();
    let long = format!("headers = {{ A = \"{}\" }}", "a".repeat(4096));
    for (text, line, words) in [
        ("hosts = [\"https://a.test\"]", 4, "no scheme or port"),
        ("hosts = 1", 4, "write hosts = [\"example.com\"]"),
        ("timeout = \"soon\"", 4, "a number of seconds"),
        ("[http]\naccess_log = true", 5, "\"combined\""),
        ("host = [\"a.test\"]", 4, "`hosts`"),
        ("path = \"/api/*\"", 4, "no pattern"),
        ("root = \"nowhere\"", 4, "not a folder in the site"),
        ("fallback = \"app.html\"", 4, "not a file in the site"),
        ("redirect = \"example.com\"", 4, "a path or a URL"),
        ("redirect = \"/\"\nstatus = 200", 5, "301, 302"),
        ("status = 302", 4, "only with `redirect`"),
        ("proxy = \"127.0.0.1:3000\"", 4, "http://127.0.0.1:3000"),
        ("proxy = \"ftp://10.0.0.1\"", 4, "not supported"),
        ("proxy = \"http://10.0.0.1\"\nroot = \".\"", 3, "only one of"),
        ("timeout = 5", 4, "only with `proxy`"),
        ("[route.headers]\nA = \"b\"\nC = \"d\\r\\nE: f\"", 6, "one line"),
        ("headers = { Content-Length = \"1\" }", 4, "that the server sets"),
        (&long, 4, "over 4 KiB"),
        ("status = 404\n[[route]]\npath = \"/\"\nstatus = 410", 5, "the same host and path"),
        ("[https]\nport = 80", 5, "the port of [http]"),
        ("[metrics]\nallow = [\"lan\"]", 5, "10.0.0.0/8"),
        ("[http]\nhealth = \"healthz\"", 5, "/healthz"),
        ("[http]\naccess_log = \"on\"", 5, "`combined` or `json`"),
    ] {
        for (mark, end) in [("", "\n"), ("\u{feff}", "\r\n")] {
            bed.write(
                "site/pinnace.toml",
                format!("{mark}[[route]]\n\n[[route]]\n{text}\n").replace('\n', end),
            );
            bed.assert_fails(
                "pinnace build site -o site.img",
                1,
                &[&format!("line {line} "), words],
            );
        }
    }
}
