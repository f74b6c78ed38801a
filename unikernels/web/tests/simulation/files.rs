//! Which file a route serves, and with which headers and error pages.

use crate::harness::{Connection, Project, parse_settings};

/// A project in which each of these files holds its own path.
fn project(settings: &str, files: &[&str]) -> Project {
    files.iter().fold(Project::new(settings), |project, path| project.file(path, *path))
}

/// Checks each target's status, and its `Location` or else its body.
async fn assert_answers(cases: &[(&str, u16, &str)]) {
    for &(target, status, expected) in cases {
        let response = Connection::fetch(&format!("GET {target}")).await;
        let text =
            if status == 301 { response.header("location") } else { response.status_and_text().1 };
        assert_eq!((response.status, text), (status, expected), "{target}");
    }
}

#[test]
fn exact_alias_and_clean_urls_choose_the_file() {
    let settings = "route = [
        { path = '/', exact = true, redirect = '/my%20docs/' },
        { path = '/my docs', alias = 'build/html', clean_urls = true },
        { path = '/my docs/old/', exact = true, redirect = '/new' },
        { path = '/favicon.ico', alias = 'build/icon' },
    ]";
    let files = [
        "build/html/index.html",
        "build/html/a.html",
        "build/html/a/b.html",
        "build/html/c/index.html",
        "build/icon",
        "d.html",
    ];
    project(settings, &files).simulate(async |_| {
        assert_answers(&[
            ("/?q", 301, "/my%20docs/?q"),
            ("/index.html", 200, "home\n"),
            ("/my%20docs", 301, "/my%20docs/"),
            ("/my%20docs/", 200, "build/html/index.html"),
            ("/my%20docs/a", 200, "build/html/a.html"),
            ("/my%20docs/a/b", 200, "build/html/a/b.html"),
            ("/my%20docs/c?q", 301, "/my%20docs/c/?q"),
            ("/my%20docs/old/", 301, "/new"),
            ("/my%20docs/old", 404, "404 Not Found\n"),
            ("/my%20docs/../icon", 404, "404 Not Found\n"),
            ("/my%20docs../icon", 404, "404 Not Found\n"),
            ("/favicon.ico", 200, "build/icon"),
            ("/favicon.ico/a", 404, "404 Not Found\n"),
            ("/d", 404, "404 Not Found\n"),
        ])
        .await
    });
}

#[test]
fn an_alias_with_no_404_page_has_that_of_the_site() {
    let settings = "route = [{ path = '/a', alias = 'one' }, { path = '/b', alias = 'two' }]";
    project(settings, &["404.html", "one/x", "two/404.html"]).simulate(async |_| {
        assert_answers(&[("/a/no", 404, "404.html"), ("/b/no", 404, "two/404.html")]).await
    });
}

#[test]
fn a_listing_has_each_child_once_with_its_name_as_text() {
    let many = Vec::from_iter((0..500).map(|it| format!("m/many/{it}")));
    let files = ["m/a/x", "m/a.txt", "m/a0", "m/<b>&\"#?.txt", "m/javascript:x", "n"]
        .into_iter()
        .chain(many.iter().map(|it| &**it));
    project("route = [{ path = '/pub', alias = 'm', listing = true }]", &Vec::from_iter(files))
        .simulate(async |_| {
            let links = async |path: &str| {
                let mut client = Connection::http().await;
                client.send_get(path).await;
                assert_eq!(
                    client.read_head().await.header("content-type"),
                    "text/html; charset=utf-8"
                );
                let page = String::from_utf8(client.read_chunked().await).unwrap();
                assert!(
                    page.contains(&format!("<h1>Index of {path}</h1>")) && !page.contains("<b>")
                );
                Vec::from_iter(
                    page.split("href=\"")
                        .skip(1)
                        .map(|it| it.split('"').next().unwrap().to_owned()),
                )
            };
            assert_eq!(
                links("/pub/").await,
                ["../", "a/", "many/", "%3Cb%3E%26%22%23%3F.txt", "a.txt", "a0", "javascript%3Ax"]
            );
            assert_eq!(links("/pub/many/").await.len(), 501);
            assert_eq!(Connection::fetch("GET /m/").await.status, 403);
        });
}

#[test]
fn headers_follow_the_served_file_and_only_those_that_let_caches_keep_it_are_left_off_errors() {
    let settings = "route = [
        { files = ['*.html'], headers = { X-Page = '1' } },
        { files = ['*.JS', 'app-*'], headers = { X-Script = '1' } },
        { path = '/spa', root = '.', fallback = 'index.html', headers = { Cache-Control = 'no-cache' } },
        { path = '/spa/assets', headers = { Cache-Control = 'max-age=31536000' } },
        { path = '/assets', headers = { Cache-Control = 'public, max-age=31536000', Expires = 'Thu, 31 Dec 2037 23:55:55 GMT', CDN-Cache-Control = 's-maxage=9', X-Other = '1' } },
        { path = '/private', headers = { Cache-Control = 'private, max-age=60' } },
        { path = '/zero', headers = { Cache-Control = 'public, max-age=0', Expires = '0' } },
    ]";
    project(settings, &["assets/a.js", "spa/assets/a.js"]).simulate(async |_| {
        for (request, expected) in [
            ("GET /", "X-Page: 1"),
            ("GET /app-1.css", "X-Script: 1"),
            ("GET /assets/a.js", "CDN-Cache-Control: s-maxage=9|Cache-Control: public, max-age=31536000|Expires: Thu, 31 Dec 2037 23:55:55 GMT|X-Other: 1|X-Script: 1"),
            ("GET /assets/b", "X-Other: 1"),
            ("POST /assets/b", "X-Other: 1"),
            ("GET /spa/assets/a.js", "Cache-Control: max-age=31536000|X-Script: 1"),
            ("GET /spa/assets/b.js", "X-Page: 1|Cache-Control: no-cache"),
            ("GET /private/b", "Cache-Control: private, max-age=60"),
            ("GET /zero/b", "Cache-Control: public, max-age=0|Expires: 0"),
        ] {
            let head = Connection::fetch(request).await.head;
            let added = head.into_iter().filter(|it| ["X-", "Cache", "CDN", "Expires"].iter().any(|start| it.starts_with(start)));
            assert_eq!(Vec::from_iter(added).join("|"), expected, "{request}");
        }
    });
}

#[test]
fn each_error_status_gets_the_most_specific_page() {
    let settings = "http.error_pages = { 404 = 'missing', 4xx = 'client', 5XX = '/server' }
    route = [
        { path = '/api', proxy = 'http://10.0.0.1:3000', error_pages = { 502 = 'down' }, max_body = 1 },
        { path = '/closed', status = 503 },
        { path = '/admin', allow = '192.0.2.1' },
    ]";
    project(settings, &["missing", "client", "server", "down", "404.html"]).simulate(async |_| {
        assert_answers(&[
            ("/none", 404, "missing"),
            ("/api", 502, "down"),
            ("/closed", 503, "server"),
            ("/admin", 403, "client"),
            ("/..", 400, "client"),
        ])
        .await;
        assert_eq!(
            Connection::fetch("POST /api\nContent-Length: 2").await.status_and_text(),
            (413, "client")
        );
    });
}

#[test]
fn a_redirect_that_never_ends_is_refused() {
    for (routes, is_loop) in [
        ("{ path = '/', redirect = '/docs/' }", true),
        ("{ path = '/a', redirect = '/a/b' }", true),
        ("{ path = '/a', redirect = '/b?c' }, { path = '/b', redirect = '/a' }", true),
        ("{ hosts = ['a.test'], redirect = 'https://a.test' }", true),
        ("{ path = '/', exact = true, redirect = '/docs/' }", false),
        ("{ path = '/', redirect = '/docs/' }, { path = '/docs', root = '.' }", false),
        ("{ path = '/a', exact = true, redirect = '/a/' }", false),
        (
            "{ path = '/a', redirect = '/ab' }, { hosts = ['www.a.test'], redirect = 'https://a.test' }",
            false,
        ),
    ] {
        let outcome = parse_settings(&format!("https = {{}}\nroute = [{routes}]")).0.check();
        assert_eq!(
            outcome.is_err_and(|it| it.remedy.contains("redirect loop")),
            is_loop,
            "{routes}"
        );
    }
}

#[test]
fn a_target_that_is_not_utf_8_is_served_in_both_versions() {
    Project::new("http.h2c = true").simulate(async |_| {
        for target in [&b"/?q=caf\xe9"[..], &[&b"/?"[..], &[0xe9; 2000]].concat()] {
            let request = [b"GET ", target, b" HTTP/1.1\r\nHost: a\r\n\r\n"].concat();
            let mut client = Connection::with_request(request.repeat(2)).await;
            for _ in 0..2 {
                assert_eq!(client.read_response().await.status_and_text(), (200, "home\n"));
            }
        }
        let mut client = crate::harness::http2::Peer::open(false).await;
        client.send_block(1, b"\x82\x86\x01\x01a\x04\x04/?\xe9a", 100, true).await;
        assert_eq!(client.read_response(1).await, (200, "home\n".into()));
    });
}
