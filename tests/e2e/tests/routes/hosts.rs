//! Virtual hosts, redirects, response headers and the fallback.

use pinnace_e2e::Testbed;

use crate::serve;

const SETTINGS: &str = r#"
[[route]]
headers = { X-Frame-Options = "DENY", Cache-Control = "no-cache" }

[[route]]
status = 421

[[route]]
hosts = ["blog.test", "*.blog.test"]
root = "blog"

[[route]]
hosts = ["www.blog.test"]
redirect = "https://blog.test"

[[route]]
hosts = ["app.test"]
root = "app/"
fallback = "index.html"

[[route]]
hosts = ["app.test"]
path = "/assets/"
root = "app"
headers = { cache-control = "immutable", Content-Type = "text/x-ours" }

[[route]]
path = "/old news"
redirect = "/new"
status = 307
"#;

#[test]
fn the_longest_path_and_then_the_most_exact_host_answers() {
    let bed = Testbed::new();
    for name in [
        "blog/index.html",
        "blog/post/index.html",
        "blog/404.html",
        "app/index.html",
        "app/assets/a.js",
    ] {
        bed.write(format!("site/{name}"), name);
    }
    let _server = serve(&bed, SETTINGS, "");
    let get = |url: &str| bed.curl(&format!("--connect-to ::10.0.0.2:80 {url}"));
    for (url, status, expected) in [
        ("blog.test/", 200, "blog/index.html"),
        ("A.Blog.Test.:8080/post/", 200, "blog/post/index.html"),
        ("blog.test/post", 301, "/post/"),
        ("blog.test/app/", 404, "blog/404.html"),
        ("blog.test/../app/", 400, "400 Bad Request\n"),
        ("www.blog.test/post/?a=b", 301, "https://blog.test/post/?a=b"),
        ("app.test/users/7", 200, "app/index.html"),
        ("app.test/assets-of-mine", 200, "app/index.html"),
        ("app.test/assets/a.js", 200, "app/assets/a.js"),
        ("app.test/assets/b.js", 404, "404 Not Found\n"),
        ("blog.test/old%20news/today?x", 307, "/new/today?x"),
        ("unknown.test/blog/", 421, "421 Misdirected Request\n"),
    ] {
        let response = get(url);
        let said = if status / 100 == 3 {
            response.header("location")
        } else {
            response.status_and_text().1
        };
        assert_eq!((response.status, said), (status, expected), "{url}");
        assert!(status == 400 || response.header("x-frame-options") == "DENY", "{url}");
    }
    assert_eq!(get("app.test/").header("cache-control"), "no-cache");
    let head = bed.run_ok("curl -qsI --connect-to ::10.0.0.2: app.test/assets/a.js");
    let fields: Vec<_> = head.lines().filter(|it| it.to_lowercase().starts_with(['c'])).collect();
    assert_eq!(
        fields,
        ["Content-Type: text/x-ours", "cache-control: immutable", "Content-Length: 15"]
    );
}

#[test]
fn each_mistake_in_a_route_is_named_with_its_line() {
    let bed = Testbed::new();
    let long = format!("headers = {{ A = \"{}\" }}", "a".repeat(4096));
    for (text, line, words) in [
        ("hosts = [\"https://a.test\"]", 4, "no scheme or port"),
        ("hosts = \"a.test\"", 4, "write hosts = [\"example.com\"]"),
        ("timeout = \"5s\"", 4, "a number of seconds"),
        ("[http]\naccess_log = true", 5, "\"combined\""),
        ("host = [\"a.test\"]", 4, "`hosts`"),
        ("path = \"/api/*\"", 4, "no pattern"),
        ("root = \"nowhere\"", 4, "not a folder in the site"),
        ("fallback = \"app.html\"", 4, "not a file in the site"),
        ("redirect = \"example.com\"", 4, "a path or a URL"),
        ("redirect = \"/\"\nstatus = 200", 5, "301, 302"),
        ("status = 302", 4, "only with `redirect`"),
        ("proxy = \"127.0.0.1:3000\"", 4, "http://127.0.0.1:3000"),
        ("proxy = \"https://10.0.0.1\"", 4, "plain HTTP"),
        ("proxy = \"http://backend:3000\"", 4, "no resolver"),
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
