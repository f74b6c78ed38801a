//! Ordinary Rust services in an image. Each function replaces the program of the project `my-app`.

use std::{
    fs,
    io::{ErrorKind, Read},
};

use pinnace_e2e::{
    Backend, Client, GUEST, Output, Process, TAP_FLAGS, Testbed, eventually, random_bytes,
    switch::HostPair,
};
use serde_json::Value;

use crate::source;

const ENV_FILE: &str = "\u{feff}# A comment\r\nexport A='from a $file'\r\nB=replaced\r\n";

/// Writes the project's manifest, with a line that makes the slowest step of its build quick.
fn write_unoptimised(bed: &Testbed, manifest: &str, package: &str) {
    bed.write("my-app/Cargo.toml", format!("{manifest}{package}.opt-level = 0\n"));
}

fn build(bed: &Testbed) -> Output {
    Process::start(&mut bed.command("./pinnace build my-app -o app.img")).wait_without_timeout()
}

pub fn tower_features_work(bed: &Testbed, manifest: &str) {
    let crates = "[dependencies]\nfutures-util = { version = \"0.3\", default-features = false }\nhttp-body-util = \"0.1\"";
    write_unoptimised(bed, &manifest.replace("[dependencies]", crates), "my-app");
    bed.write(
        "my-app/src/main.rs",
        fs::read(source("tests/projects/src/tower_features.rs")).unwrap(),
    );
    bed.write(
        "my-app/pinnace.toml",
        "crate = '.'\nsite = 'site'\nhttp = { h2c = true, max_body = 30_000_000 }",
    );
    bed.write("my-app/site/a/b/index.html", "nested");
    build(bed).assert(0, &[]);
    bed.write("app.env", ENV_FILE);
    let flags = format!("{TAP_FLAGS} --mem 16 --env-file app.env --env B=b=c --env HOME");
    let server = bed.serve(&format!("app.img {flags}"));
    let data = random_bytes(20 << 20);
    bed.write("large", &data);
    for (flag, version) in [("--http1.1", "HTTP/1.1"), ("--http2-prior-knowledge", "HTTP/2.0")] {
        let curl = |rest: &str| bed.curl(&format!("{flag} {GUEST}{rest}"));
        let text = |rest: &str| curl(rest).status_and_text().1.to_owned();
        assert_eq!(
            text("/about?a=%20"),
            format!("10.0.0.1 GET /about?a=%20 {version} Some(\"10.0.0.2\")")
        );
        assert_eq!(text("/sleep"), "true");
        assert!(curl("/echo --data-binary @large").body == data);
        assert_eq!(text("/count --data-binary @large"), "Some(20971520)");
        assert_eq!(curl("/files/index.html -r 0-4").status_and_text(), (206, "<!doc"));
        assert_eq!(curl("/files/a/b?c=/d").header("location"), "./b/?c=/d");
        assert_eq!(curl("/index.html -I").header("content-length"), text("/").len().to_string());
        let curl = |rest: &str| bed.run(&format!("curl -qsN {flag} {GUEST}{rest}"));
        assert_ne!(curl("/broken").status, Some(0));
        let hanging = bed.start(&format!("curl -qs {flag} {GUEST}/hang"));
        eventually("the request", || (text("/hanging") == "1").then_some(()));
        drop(hanging);
        eventually("its future to be dropped", || (text("/hanging") == "0").then_some(()));
        bed.start(&format!("curl -qsN {flag} {GUEST}/events")).wait_for_count(":", 3);
    }
    server.wait_for(r#"warning: a response's body failed: "two\nlines""#);
    let home = format!("Ok({:?})", std::env::var("HOME").unwrap());
    for (name, value) in [
        ("A", "Ok(\"from a $file\")"),
        ("B", "Ok(\"b=c\")"),
        ("HOME", &home),
        ("PATH", "Err(NotPresent)"),
    ] {
        assert_eq!(bed.curl(&format!("{GUEST}/env/{name}")).status_and_text(), (200, value));
    }
    let mut client = Client::connect((GUEST, 80));
    client.send("POST /trailers HTTP/1.1\r\nHost: a\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX-Sum: 7\r\n\r\n");
    assert!(client.read_to_end().unwrap().ends_with(b"5\r\nbody\n\r\n0\r\nx-sum: 7\r\n\r\n"));
    uploads_that_a_service_collects_cannot_exhaust_the_memory(bed);
    assert_eq!(bed.curl(&format!("{GUEST}/yield")).status, 200);
    assert_eq!(bed.curl(&format!("{GUEST}/sleep")).status_and_text(), (200, "true"));
    assert_panic_resets_clients(GUEST, 80);
    server.wait().assert(101, &["on request"]);
    a_panic_resets_clients_on_other_networks(bed);
}

/// The guest has 16 MiB, and each of these uploads stops just short of its 1 MiB.
fn uploads_that_a_service_collects_cannot_exhaust_the_memory(bed: &Testbed) {
    let part = "x".repeat((1 << 20) - 1);
    let start = |_| {
        let mut client = Client::connect((GUEST, 80));
        client.send(&format!(
            "POST /collect HTTP/1.1\r\nHost: a\r\nContent-Length: 1048576\r\n\r\n{part}"
        ));
        client
    };
    let finish = |mut client: Client| {
        client.send("x");
        client.read_response().status
    };
    let mut statuses = Vec::from_iter(Vec::from_iter((0..30).map(start)).into_iter().map(finish));
    statuses.sort_unstable();
    statuses.dedup();
    assert_eq!(statuses, [200, 503]);
    assert_eq!(bed.curl(&format!("{GUEST}/collect -d abc")).status_and_text(), (200, "3"));
}

/// Makes the guest panic while one client is idle and many wait for responses.
fn assert_panic_resets_clients(host: &str, port: u16) {
    let mut clients = Vec::from_iter((0..200).map(|_| Client::connect((host, port))));
    clients[2..].iter_mut().for_each(|client| client.send_get("/hang"));
    eventually("the requests", || (clients[0].get("/hanging").body == b"198").then_some(()));
    clients[1].send_get("/panic");
    for mut client in clients {
        assert_eq!(client.0.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    }
}

fn a_panic_resets_clients_on_other_networks(bed: &Testbed) {
    let _server = bed.serve("app.img");
    assert_panic_resets_clients("127.0.0.1", 8080);
    let machine = bed.boot(Backend::Q35, "app", "my-app");
    Backend::Q35.wait_until_serving(&machine);
    assert_panic_resets_clients(GUEST, 80);
    let pair = HostPair::new();
    let _switch = pair.start_switch("--uplink macvtap:eth0");
    let _server =
        pair.host.serve(&format!("{} --net switch:switch.socket", bed.path("app.img").display()));
    pair.remote.enter();
    assert_panic_resets_clients("192.0.2.2", 80);
}

pub fn what_tokio_cannot_do_is_refused(bed: &Testbed, manifest: &str, main: &str) {
    for (feature, words) in
        [("full", "files, processes, signals and threads"), ("fs", "SiteService")]
    {
        bed.write("my-app/Cargo.toml", manifest.replace("\"io-util\"", &format!("{feature:?}")));
        build(bed).assert(1, &[&format!("tokio's feature `{feature}` cannot work here"), words]);
    }
    write_unoptimised(bed, manifest, "my-app");
    let start = main.find("    let router").unwrap();
    let listen =
        "drop(tokio::net::TcpListener::bind(std::net::SocketAddr::from(([0; 4], 80))).await);";
    bed.write("my-app/src/main.rs", format!("{}{listen} Ok(()) }}", &main[..start]));
    build(bed).assert(1, &["uses tokio::net, which cannot work here", "pinnace_service::net"]);
}

pub fn the_example_runs_on_every_back_end(bed: &Testbed) {
    bed.run_ok(&format!("cp -rT {} my-app", source("images/examples/secrets").display()));
    write_unoptimised(bed, &fs::read_to_string(bed.path("my-app/Cargo.toml")).unwrap(), "secrets");
    build(bed).assert(0, &[]);
    bed.run("pinnace run app.img").assert(1, &["API_TOKEN is not set"]);
    let has_kvm = fs::File::options().write(true).open("/dev/kvm").is_ok();
    for mode in ["process", "kvm"].into_iter().take(1 + usize::from(has_kvm)) {
        let server = bed
            .serve(&format!("app.img --mode {mode} {TAP_FLAGS} -e API_TOKEN=t -e MAX_SECRETS=2"));
        use_the_example(bed);
        server.stop().assert(0, &[]);
    }
    let line = "ip=10.0.0.2/24 env.API_TOKEN=t env.MAX_SECRETS=2";
    let machine =
        bed.qemu("-cpu max,-vaes -m 256 -M q35 -kernel app.img", "virtio-net-pci", Some(line));
    Backend::Q35.wait_until_serving(&machine);
    use_the_example(bed);
}

fn use_the_example(bed: &Testbed) {
    bed.write("token", "Authorization: Bearer t");
    let call = |rest: &str| {
        let response = bed.curl(&format!("{GUEST}/api/{rest}"));
        assert_eq!(response.header("cache-control"), "no-store");
        (response.status, serde_json::from_slice::<Value>(&response.body).unwrap())
    };
    assert!(bed.curl(GUEST).status_and_text().1.contains("<h1>One-time secrets"));
    assert_eq!(call(r#"secrets --json {"text":"é"}"#).0, 401);
    assert_eq!(call(r#"secrets -H @token --json {"txet":"é"}"#).0, 422);
    let (status, created) = call(r#"secrets -H @token --json {"text":"é"}"#);
    assert_eq!((status, call("status").1["capacity"].as_u64()), (201, Some(2)));
    let reveal = format!(r#"reveal --json {{"id":{}}}"#, created["id"]);
    assert_eq!(call(&reveal).1["text"], "é");
    assert_eq!(call(&reveal).0, 404);
    assert_eq!(call(r#"secrets -H @token --json {"text":"a","seconds":1}"#).0, 201);
    eventually("the secret to expire", || (call("status").1["secrets"] == 0).then_some(()));
}
