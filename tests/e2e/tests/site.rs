//! Static files, as curl and Chromium see them.

#![cfg(test)]

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, os::unix::process::CommandExt};

use pinnace_e2e::{Process, Testbed, random_bytes, target_path};

const URL: &str = "http://127.0.0.1:8080";

#[test]
fn an_ordinary_user_gets_the_welcome_page_in_chromium() {
    let bed = Testbed::new();
    std::fs::copy(target_path("release/pinnace"), bed.path("pinnace")).unwrap();
    let mut command = bed.command("./pinnace run");
    // In a user namespace with one user, root is an ordinary user already.
    if std::fs::read_to_string("/proc/self/uid_map").unwrap().split_whitespace().last() != Some("1")
    {
        command.uid(1000).gid(1000);
    }
    let server = Process::start(&mut command);
    assert_eq!(server.wait_for("Serving on "), URL);
    Process::start(&mut bed.chromium(URL)).wait().assert(0, &["<h1>Pinnace is running</h1>"]);
    server.stop().assert(0, &[]);
}

#[test]
fn folders_have_index_pages_and_redirect_to_their_slash() {
    let bed = Testbed::new();
    bed.write("site/a b/index.htm", "inner");
    bed.write("site/bare/file.txt", "text");
    bed.write("site/example.com/index.html", "");
    let _server = bed.serve("site");
    let get = |path: &str| bed.curl(&format!("{URL}{path}"));
    assert_eq!(get("/?q").status_and_text(), (200, "home\n"));
    assert_eq!(get("/a%20b/").status_and_text(), (200, "inner"));
    assert_eq!(get("/bare/../bare/.//file.txt").status_and_text(), (200, "text"));
    for (path, location) in [("/a%20b?x=%0d", "/a%20b/?x=%0d"), ("//example.com", "/example.com/")]
    {
        let response = get(path);
        assert_eq!((response.status, response.header("location")), (301, location));
    }
    for (path, status) in [
        ("/bare/", 403),
        ("/none/", 404),
        ("/bare/file.txt/", 404),
        ("/../x", 400),
        ("/%2e%2e%2fx", 400),
    ] {
        assert_eq!(get(path).status, status, "{path}");
    }
    let refused = bed.curl(&format!("-d x {URL}/"));
    assert_eq!((refused.status, refused.header("allow")), (405, "GET, HEAD"));
}

#[test]
fn any_legal_file_name_is_served() {
    let bed = Testbed::new();
    let every_byte: Vec<u8> = (1..=255).filter(|&byte| byte != b'/').collect();
    let names = [
        "naïve 日本.txt".as_bytes(),
        b"50%25?#+&",
        b"line\r\nbreak",
        b"back\\slash",
        &[b'n'; 255],
        &every_byte,
    ];
    for name in names {
        bed.write(OsStr::from_bytes(&[b"site/", name, b"/", name].concat()), name);
    }
    let _server = bed.serve("site");
    for name in names {
        let encoded: String = name.iter().map(|byte| format!("%{byte:02x}")).collect();
        assert_eq!(bed.curl(&format!("{URL}/{encoded}/{encoded}")).body, name);
        // The redirect must lead to the same folder, which has no index.
        assert_eq!(bed.curl(&format!("--location {URL}/{encoded}")).status, 403);
    }
}

#[test]
fn types_follow_extensions_and_a_missing_file_gets_the_custom_page() {
    let bed = Testbed::new();
    let types = [
        ("404.html", "text/html"),
        ("a.css", "text/css"),
        ("a.js", "text/javascript; charset=utf-8"),
        ("a.mjs", "text/javascript; charset=utf-8"),
        ("a.txt", "text/plain; charset=utf-8"),
        ("a.json", "application/json"),
        ("a.wasm", "application/wasm"),
        ("a.svg", "image/svg+xml"),
        ("a.woff2", "font/woff2"),
        ("A.JPG", "image/jpeg"),
        ("none", "application/octet-stream"),
    ];
    types.iter().for_each(|(name, _)| bed.write(format!("site/{name}"), name));
    bed.write("site/empty", "");
    let _server = bed.serve("site");
    for (name, expected) in types {
        assert_eq!(bed.curl(&format!("{URL}/{name}")).header("content-type"), expected);
    }
    assert_eq!(bed.curl(&format!("{URL}/empty")).status_and_text(), (200, ""));
    assert_eq!(bed.curl(&format!("{URL}/a/missing")).status_and_text(), (404, "404.html"));
}

#[test]
fn compressed_forms_are_negotiated_and_decode_to_the_file() {
    let (bed, text) = (Testbed::new(), "All work and no play. ".repeat(3000));
    bed.write("site/long.txt", &text);
    bed.run_ok("pinnace build site -o site.img");
    let _server = bed.serve("site.img");
    let mut tags = std::collections::BTreeSet::new();
    for (accepted, chosen) in [
        ("identity", ""),
        ("gzip", "gzip"),
        ("gzip,deflate,br,zstd", "br"),
        ("br;q=0.5,GZIP;q=0.8", "gzip"),
        ("*,br;q=0", "gzip"),
        ("gzip;q=0.1,identity", ""),
    ] {
        let response =
            bed.curl(&format!("--compressed -H Accept-Encoding:{accepted} {URL}/long.txt"));
        assert_eq!(
            (response.header("content-encoding"), response.header("vary")),
            (chosen, "Accept-Encoding"),
            "{accepted}"
        );
        assert!(response.body == text.as_bytes());
        tags.insert(response.header("etag").to_owned());
    }
    assert_eq!(tags.len(), 3);
    assert_eq!(bed.curl(&format!("--head {URL}/long.txt")).header("content-length"), "66000");
}

#[test]
fn conditions_and_ranges_follow_the_entity_tag() {
    let bed = Testbed::new();
    bed.write("site/digits", "0123456789");
    let _server = bed.serve("site");
    let get = |flags: &str| bed.curl(&format!("{flags} {URL}/digits"));
    let tag = get("").header("etag").to_owned();
    for (flags, expected) in [
        (format!("-H If-None-Match:\"x\",W/{tag}"), (304, "")),
        ("-H If-None-Match:\"x\"".into(), (200, "0123456789")),
        (format!("-H If-Match:{tag}"), (200, "0123456789")),
        (format!("-H If-Match:W/{tag}"), (412, "412 Precondition Failed\n")),
        ("-r 2-4".into(), (206, "234")),
        ("-r -3".into(), (206, "789")),
        (format!("-r 8- -H If-Range:{tag}"), (206, "89")),
        ("-r 8- -H If-Range:\"x\"".into(), (200, "0123456789")),
        ("-r 10-".into(), (416, "416 Range Not Satisfiable\n")),
    ] {
        assert_eq!(get(&flags).status_and_text(), expected, "{flags}");
    }
    assert_eq!(get("-r 2-99").header("content-range"), "bytes 2-9/10");
    assert_eq!(get("-r 10-").header("content-range"), "bytes */10");
    let parts = get("-r 0-1,8-");
    let boundary =
        parts.header("content-type").strip_prefix("multipart/byteranges; boundary=").unwrap();
    let part = |range, bytes| {
        format!(
            "\r\n--{boundary}\r\nContent-Type: application/octet-stream\r\nContent-Range: bytes {range}/10\r\n\r\n{bytes}"
        )
    };
    assert_eq!(
        parts.status_and_text(),
        (206, &*format!("{}{}\r\n--{boundary}--\r\n", part("0-1", "01"), part("8-9", "89")))
    );
}

#[test]
fn a_site_larger_than_the_memory_is_served_whole() {
    let (bed, large) = (Testbed::new(), random_bytes(40 << 20));
    bed.write("site/large.txt", &large);
    let _server = bed.serve("site --mem 8");
    assert!(bed.curl(&format!("--compressed {URL}/large.txt")).body == large);
}

/// Runs each block of the page in turn. A `pinnace run` serves until the next one starts.
#[test]
fn the_first_site_of_the_manual_works_as_it_says() {
    let (bed, manual) = (Testbed::new(), include_str!("../../../docs/getting-started.md"));
    let (mut server, mut pages) = (None::<Process>, Vec::new());
    for (language, text) in
        manual.split("```").skip(1).step_by(2).flat_map(|it| it.split_once('\n'))
    {
        if language == "toml" {
            bed.write("public/pinnace.toml", text);
            continue;
        }
        for line in text.lines() {
            if let Some(arguments) = line.strip_prefix("pinnace run ") {
                server.take().into_iter().for_each(|it| it.stop().assert(0, &[]));
                server = Some(bed.serve(arguments));
                pages.push(bed.curl(URL).status_and_text().1.to_owned());
            } else if line.starts_with("curl") {
                pages.push(bed.run_ok(&format!("{line} -s")));
            } else if line.starts_with("echo") {
                Process::start(bed.command("sh -c").arg(line)).wait().assert(0, &[]);
            } else {
                bed.run_ok(line);
            }
        }
    }
    assert_eq!(
        pages,
        ["Hello", "Hello", "Hello again", "Hello"].map(|it| format!("<h1>{it}</h1>\n"))
    );
    assert_eq!(bed.curl(&format!("{URL}/old")).header("location"), "/");
    server.unwrap().stop().assert(0, &["\"GET /old HTTP/1.1\" 301"]);
}
