//! Which route answers a request: virtual hosts, redirects, response headers and the fallback.

use crate::harness::{Connection, Project, parse_settings, simulate};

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

[[route]]
path = "/search"
redirect = "/find?all"
"#;

/// A project with these routes, in which each file holds its own path.
fn project(settings: &str) -> Project {
    let files = [
        "blog/index.html",
        "blog/post/index.html",
        "blog/404.html",
        "app/index.html",
        "app/assets/a.js",
    ];
    files.into_iter().fold(Project::new(settings), |project, path| project.file(path, path))
}

/// Sends a `GET` for `HOST/PATH` on a new connection.
async fn request(url: &str) -> Connection {
    let (host, path) = url.split_once('/').unwrap();
    Connection::with_request(format!("GET /{path} HTTP/1.1\r\nHost: {host}\r\n\r\n")).await
}

#[test]
fn the_longest_path_and_then_the_most_exact_host_answers_in_any_order() {
    let routes = SETTINGS.rsplit("[[route]]").filter(|route| !route.trim().is_empty());
    let reversed = String::from_iter(routes.map(|route| format!("[[route]]{route}")));
    for settings in [SETTINGS, &reversed] {
        project(settings).simulate(async |_| {
            for (url, status, expected) in [
                ("blog.test/", 200, "blog/index.html"),
                ("A.Blog.Test.:8080/post/", 200, "blog/post/index.html"),
                ("a.b.blog.test/", 421, "421 Misdirected Request\n"),
                ("blog.test/post", 301, "/post/"),
                ("blog.test/app/", 404, "blog/404.html"),
                ("blog.test/../app/", 400, "400 Bad Request\n"),
                ("www.blog.test/post/?a=b", 301, "https://blog.test/post/?a=b"),
                ("app.test/users/7", 200, "app/index.html"),
                ("app.test/assets-of-mine", 200, "app/index.html"),
                ("app.test/Assets/b.js", 200, "app/index.html"),
                ("app.test/assets/a.js", 200, "app/assets/a.js"),
                ("app.test/assets/b.js", 404, "404 Not Found\n"),
                ("blog.test/old%20news/today?x", 307, "/new/today?x"),
                ("blog.test/search/a?b", 301, "/find?all"),
                ("blog.test/search/a/../b", 400, "400 Bad Request\n"),
                ("unknown.test/blog/", 421, "421 Misdirected Request\n"),
            ] {
                let response = request(url).await.read_response().await;
                let actual = match status {
                    300..400 => response.header("location"),
                    _ => response.status_and_text().1,
                };
                assert_eq!((response.status, actual), (status, expected), "{url}");
                assert!(status == 400 || response.header("x-frame-options") == "DENY", "{url}");
            }
        });
    }
}

#[test]
fn the_best_routes_header_replaces_any_other_of_that_name() {
    project(SETTINGS).simulate(async |_| {
        let response = request("app.test/").await.read_response().await;
        assert_eq!(response.header("cache-control"), "no-cache");
        let mut head = request("app.test/assets/a.js").await.read_lines().await;
        head.retain(|line| line.starts_with(['C', 'c']));
        assert_eq!(
            head,
            ["Content-Type: text/x-ours", "cache-control: immutable", "Content-Length: 15"]
        );
    });
}

#[test]
fn a_request_that_no_route_answers_gets_the_site() {
    simulate("route = [{ path = '/gone', status = 410 }, { headers.A = 'b' }]", async |_| {
        let mut client = Connection::http().await;
        assert_eq!(client.get("/gone/a").await.status, 410);
        let response = client.get("/").await;
        assert_eq!((response.status_and_text(), response.header("a")), ((200, "home\n"), "b"));
    });
}

#[test]
fn the_routes_that_one_request_matches_may_add_4_kib_of_headers() {
    // Each is counted as it is sent: the name, a colon and a space, the value, and the line's end.
    fn value(len: usize) -> String {
        "v".repeat(len - 5)
    }
    let route = |path, name, len| {
        format!("[[route]]\npath = '{path}'\nheaders.{name} = '{}'\n", value(len))
    };
    let on = |hosts, name, len| route("/", name, len) + &format!("hosts = [{hosts}]\n");
    let one = |len| route("/", "A", len);
    let paths = |len| route("/", "A", 96) + &route("/a", "B", 4000) + &route("/ab", "C", len);
    let wildcard = |len| {
        on("'*.a.test', 'b.a.test'", "A", 2000)
            + &on("'B.a.test'", "B", 2000)
            + &route("/a", "C", len)
    };
    let hosts = |len| on("'a'", "A", 4000) + &on("'b'", "B", 4000) + &on("'a', 'b'", "C", len);
    let rows: [(&dyn Fn(_) -> _, _); 4] =
        [(&one, 4096), (&paths, 4000), (&wildcard, 96), (&hosts, 96)];
    for (settings, limit) in rows {
        let check = |len| parse_settings(&settings(len)).0.check();
        assert_eq!(check(limit), Ok(()));
        assert!(check(limit + 1).unwrap_err().remedy.contains("over 4 KiB"));
    }
    simulate(&paths(4000), async |_| {
        let response = Connection::http().await.get("/ab").await;
        assert_eq!(
            ["A", "B", "C"].map(|name| response.header(name)),
            [&value(96), "", &value(4000)]
        );
    });
}
