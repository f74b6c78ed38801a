//! Each set-up of `docs/nginx.md`, in nginx and in Pinnace.

use std::collections::BTreeSet;

use pinnace_e2e::{Response, Testbed, eventually};

/// For each set-up, curl's arguments for each request, and the status that both servers must give.
const REQUESTS: [&[(&str, u16)]; 10] = [
    &[
        ("/", 200),
        ("/about", 200),
        ("/about.html", 200),
        ("/docs", 301),
        ("/docs/", 200),
        ("/docs/guide?a", 200),
        ("/none", 404),
        ("/?q=caf\u{e9}", 200),
    ],
    &[
        ("/", 200),
        ("/users/7", 200),
        ("/assets/app.js", 200),
        ("/assets/old.js", 404),
        ("/assets/app.js -r 1-2", 206),
    ],
    &[
        ("/", 302),
        ("/about.html", 200),
        ("/manual", 301),
        ("/manual/", 200),
        ("/manual/guide.html", 200),
        ("/old/guide.html?a", 301),
        ("/manual/../about.html", 200),
    ],
    &[
        ("/pub/", 200),
        ("/pub", 301),
        ("/pub/disk.iso", 200),
        ("/assets/", 403),
        ("/assets/only.js", 200),
        ("/assets/only.js --compressed", 200),
    ],
    &[
        ("/ -H Host:example.com", 200),
        ("/none -H Host:EXAMPLE.com.", 404),
        ("/a?b -H Host:www.example.com", 301),
        ("/ -H Host:other.test", 421),
    ],
    &[
        ("/app?a", 301),
        ("/app/a%20b?c -b a=b", 200),
        ("/app/moved", 302),
        ("/app/login", 200),
        ("/about.html", 200),
    ],
    &[("/port -d a", 200), ("/port", 200), ("/port", 200), ("/reports", 502)],
    &[
        ("/json --compressed", 200),
        ("/json", 200),
        ("/slow", 504),
        ("/a --data-binary @large", 413),
        ("/upload --data-binary @large", 200),
    ],
    &[
        ("/docs/", 401),
        ("/docs/ -u ann:secret", 200),
        ("/docs/ -u ann:wrong", 401),
        ("/docs/ -u bob:secret", 401),
        ("/a/../%64ocs/", 401),
        ("/pub/disk.iso", 403),
        ("/", 200),
    ],
    &[
        ("/ -H X-Forwarded-For:192.0.2.1", 200),
        ("/ -H X-Forwarded-For:192.0.2.1", 200),
        ("/ -H X-Forwarded-For:192.0.2.1", 200),
        ("/ -H X-Forwarded-For:192.0.2.9,192.0.2.1", 429),
        ("/ -H X-Forwarded-For:192.0.2.2", 200),
    ],
];

const APPLICATION: &str = r#"client_max_body_size 0; server { listen 3000; listen 3001;
    location / { return 200 "$request_method $request_uri cookie=$http_cookie client=$http_x_real_ip length=$content_length"; }
    location /moved { return 302 http://127.0.0.1:3000/docs/; }
    location /login { add_header Set-Cookie "a=b; Path=/; HttpOnly"; return 200; }
    location /port { return 200 $server_port; }
    location /json { default_type application/json; alias data.json; }
    location /slow { proxy_pass http://127.0.0.1:3008; } }"#;

/// What must be the same in both servers' responses. Their own pages for errors and listings differ in looks.
fn essence(response: &Response, target: &str) -> (u16, Vec<String>, BTreeSet<String>) {
    let names = [
        "location",
        "cache-control",
        "set-cookie",
        "content-disposition",
        "content-range",
        "x-frame-options",
        "content-encoding",
    ];
    let headers = names.map(|it| response.header(it).replace("http://127.0.0.1:8000", ""));
    let text = String::from_utf8_lossy(&response.body);
    let body = match text.contains("Index of") {
        true => {
            text.split("href=\"").skip(1).map(|it| it.split('"').next().unwrap().into()).collect()
        }
        // Which upstream is first does not matter, and is checked over all requests.
        false if target.starts_with("/port") => BTreeSet::new(),
        false if response.status < 300 || text.starts_with("page") => [text.into()].into(),
        false => BTreeSet::new(),
    };
    (response.status, headers.into(), body)
}

#[test]
fn each_set_up_of_the_manual_answers_as_nginx_does() {
    let bed = Testbed::new();
    for page in [
        "about.html",
        "down.html",
        "docs/index.html",
        "docs/guide.html",
        "assets/app.js",
        "assets/only.js",
        "pub/disk.iso",
        "pub/a b/c",
        "404.html",
    ] {
        bed.write(format!("site/{page}"), format!("page {page}"));
    }
    bed.run_ok("gzip site/assets/only.js");
    bed.run_ok("htpasswd -cbB site/admins.htpasswd ann secret");
    bed.write("large", vec![b'a'; 2 << 20]);
    bed.write("data.json", format!("{:?}", [0; 1000]));
    let (_silent, _application) = (
        std::net::TcpListener::bind("127.0.0.1:3008").unwrap(),
        bed.start(&bed.nginx(APPLICATION)),
    );

    let manual = include_str!("../../../../docs/nginx.md");
    let blocks = |language| manual.split("```").filter_map(move |it| it.strip_prefix(language));
    assert_eq!([blocks("nginx").count(), blocks("toml").count()], [REQUESTS.len(); 2]);
    for (number, ((theirs, ours), requests)) in
        blocks("nginx").zip(blocks("toml")).zip(REQUESTS).enumerate()
    {
        // Pinnace uses this page with no setting.
        if number == 1 {
            bed.run_ok("rm site/404.html");
        }
        let is_outside =
            |line: &&str| line.starts_with("upstream") || line.starts_with("limit_req_zone");
        let (outside, inside): (Vec<_>, Vec<_>) = theirs.lines().partition(is_outside);
        let _nginx = bed.start(&bed.nginx(&format!(
            "{} server {{ listen 8000; root site; {} }}",
            outside.concat(),
            inside.concat()
        )));
        bed.write("site/pinnace.toml", ours);
        let server = bed.serve("site");
        for port in [3000, 8000] {
            eventually("nginx", || std::net::TcpStream::connect(("127.0.0.1", port)).ok());
        }
        let mut upstreams = [BTreeSet::new(), BTreeSet::new()];
        for &(request, status) in requests {
            let responses =
                [8000, 8080].map(|port| bed.curl(&format!("127.0.0.1:{port}{request}")));
            let [theirs, ours] = responses.each_ref().map(|it| essence(it, request));
            assert_eq!((&ours, ours.0), (&theirs, status), "set-up {number}: {request}");
            for (seen, response) in
                upstreams.iter_mut().zip(responses).filter(|_| request.starts_with("/port"))
            {
                seen.insert(response.body);
            }
        }
        assert_eq!(upstreams[0], upstreams[1]);
        server.stop().assert(0, &[]);
    }
}
