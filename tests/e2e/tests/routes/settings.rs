//! How routes may be written, and what a mistake in one is told.

use std::os::unix::fs::MetadataExt;

use pinnace_e2e::{GUEST, TAP_FLAGS, Testbed};

#[test]
fn a_mistake_says_what_to_write() {
    let bed = Testbed::new();
    bed.write("site/md5", "ann:$apr1$abc$secret");
    bed.write("site/docs/index.html", "");
    for (line, words) in [
        ("proxi = 'a'", "did you mean `proxy`?"),
        ("Max-Body = 1", "did you mean `max_body`?"),
        ("proxy_pass = 'a'", "use `proxy` in a [[route]]"),
        ("reverse_proxy localhost:3000", "use `proxy` in a [[route]]"),
        ("client_max_body_size 100M;", "use `max_body`"),
        ("ssl_certificate = 'a'", "`domains` in [https]"),
        ("max_body = '100 apples'", "such as \"100M\""),
        ("body_timeout = '0s'", "such as \"500ms\""),
        ("rate = 10", "such as \"10/s\""),
        ("burst = 3", "only with `rate`"),
        ("path = '*.js'", "files = [\"*.js\"]"),
        ("files = '*.js'\nallow = []", "only with `headers`"),
        ("proxy = 'fastcgi://127.0.0.1:9000'", "not supported"),
        ("proxy = 'http://a:b@app.test'", "`request_headers`"),
        ("proxy = 'http://app.test'\nupgrades = 'h2c'", "h2c://"),
        ("proxy = 'http://app.test'\nrequest_headers.A = '$request_id'", "the only variables"),
        ("proxy = 'http://app.test'\nrequest_headers.A = '$scheme://$host'", "a whole value"),
        ("proxy = 'http://app.test'\nrequest_headers.A = '$msec'", "the only variables"),
        ("redirect = '/docs/'", "`exact = true`"),
        ("path = '/docs/'\nexact = true\nredirect = '/docs'", "that is a folder"),
        ("alias = 'none'", "not a folder in the site"),
        ("error_pages.502 = 'none'", "not a file in the site"),
        ("error_pages.200 = 'index.html'", "from 400 to 599"),
        ("auth = 'none'", "cannot read it"),
        ("auth = 'md5'", "its line 1 is not a name, a colon and a bcrypt hash"),
    ] {
        bed.write("site/pinnace.toml", format!("[[route]]\n{line}"));
        bed.assert_fails("pinnace check site", 1, &["line ", words]);
    }
}

#[test]
fn what_builds_but_cannot_work_is_pointed_out() {
    let bed = Testbed::new();
    bed.write("site/cut.js.gz", [0x1f, 0x8b, 8]);
    bed.write(
        "site/pinnace.toml",
        "http.body_timeout = 0.5\n[[route]]\nredirect = 'https://$host$request_uri'",
    );
    let words = ["have no variables", "left out \"cut.js\" (its compressed form is damaged"];
    bed.run("pinnace check site").assert(0, &words);
}

#[test]
fn a_password_file_may_be_saved_on_windows_and_is_neither_served_nor_shown() {
    let bed = Testbed::new();
    let line = bed.run_ok("htpasswd -nbB ann secret");
    bed.write("site/users.txt", format!("\u{feff}# admins\r\n\r\n{} \r\n", line.trim()));
    bed.write("site/pinnace.toml", "[[route]]\nauth = './users.txt'");
    bed.run_ok("ln -s users.txt site/link.txt");
    bed.run_ok("cp site/users.txt site/users.txt~");
    bed.run("pinnace build site -o site.img").assert(0, &["left out \"users.txt\" (passwords, "]);
    assert_eq!(bed.path("site.img").metadata().unwrap().mode() & 0o077, 0);
    let shown =
        bed.run_ok("pinnace inspect site.img --json") + &bed.run_ok("pinnace inspect site.img");
    assert!(
        !shown.contains("\"ann") && !shown.contains(&line.trim()[20..]) && !shown.contains("salt"),
        "{shown}"
    );
    let _server = bed.serve(&format!("site.img {TAP_FLAGS}"));
    let statuses = ["", "users.txt", "link.txt", "users.txt~"]
        .map(|it| bed.curl(&format!("-u ann:secret {GUEST}/{it}")).status);
    assert_eq!(statuses, [200, 404, 404, 404]);
}
