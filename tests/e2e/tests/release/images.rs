//! The release's images, settings and compiled program, under this version's `pinnace`.

use std::{
    fs::File,
    io::{self, BufRead},
    net::TcpStream,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
};

use pinnace_e2e::{
    Backend, Client, GUEST, P256, Process, TAP_FLAGS, Testbed, eventually,
    switch::{HostPair, SHARED, SWITCH_FLAGS},
};
use rustix::process::Signal;

use crate::{prepare_settings, unpack};

macro_rules! in_each_mode {
    ($($module:ident: $backend:ident,)+) => {$(
        mod $module {
            use super::*;

            #[test]
            fn the_plain_image_serves() {
                plain_image_serves(Backend::$backend);
            }

            #[test]
            fn the_compiled_program_is_packed_with_settings_and_keys_that_it_can_read() {
                compiled_program_serves(Backend::$backend);
            }
        }
    )+};
}

in_each_mode! {
    process: Process,
    kvm: Kvm,
    pvh: Microvm,
}

/// Checks the settings of the `settings` fixture that a client can see without waiting.
#[track_caller]
fn assert_follows_settings(bed: &Testbed, server: &Process) {
    let get = |flags: &str, path: &str| bed.curl(&format!("{flags} http://{GUEST}:8000{path}"));
    for (flags, path, expected) in [
        ("", "/", (200, "start\n")),
        ("", "/none", (404, "missing\n")),
        ("", "/healthz", (200, "200 OK\n")),
        ("-H Host:app.test", "/any/page", (200, "app\n")),
        ("", "/api/items", (200, "GET /v1/items HTTP/1.1")),
        ("", "/gone", (410, "410 Gone\n")),
    ] {
        assert_eq!(get(flags, path).status_and_text(), expected, "{path}");
    }
    let moved = get("", "/old/page");
    assert_eq!(
        (moved.status, moved.header("location"), moved.header("x-release")),
        (308, "/new/page", "0.1.0")
    );
    for (len, status) in [(1000, 405), (1001, 413)] {
        let mut client = Client::connect((GUEST, 8000));
        client.send(&format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {len}\r\n\r\n"));
        assert_eq!(client.read_response().status, status);
    }
    let secure = bed.curl(&format!("--cacert root.pem https://{GUEST}:4443/"));
    assert_eq!(secure.status_and_text(), (200, "start\n"));
    let metrics = [GUEST, "[fd00::2]"].map(|host| bed.curl(&format!("{host}:9101/metrics")).status);
    assert_eq!(metrics, [200, 403]);
    server.wait_for(r#""target":"/gone""#);
}

fn plain_image_serves(backend: Backend) {
    let bed = Testbed::new();
    unpack(&bed, "plain.img");
    let server = bed.boot(backend, "plain", "");
    backend.wait_until_serving(&server);
    for host in [GUEST, "[fd00::2]"] {
        assert_eq!(bed.curl(&format!("{host}/start.html")).status_and_text(), (200, "start\n"));
    }
    if backend.has_tender() {
        server.stop().assert(0, &[]);
    }
}

fn compiled_program_serves(backend: Backend) {
    let bed = Testbed::new();
    prepare_settings(&bed);
    unpack(&bed, "hello.elf");
    bed.run_ok("pinnace build settings -o hello.img --unikernel hello.elf --bake-keys");
    let server = bed.boot(backend, "hello", "");
    backend.wait_until_serving(&server);
    let greeting = bed.curl(&format!("{GUEST}:8000/hello"));
    assert_eq!(greeting.status_and_text(), (200, "Hello, visitor 1\n"));
    assert_follows_settings(&bed, &server);
}

fn tls_image_serves(mode: &str) {
    let bed = Testbed::new();
    prepare_settings(&bed);
    unpack(&bed, "tls.img");
    let server = bed.serve(&format!("tls.img {TAP_FLAGS} --mode {mode} --cert tls"));
    server.wait_for("Serving on https://");
    assert_follows_settings(&bed, &server);

    bed.issue_certificate("tls", "renewed.test", P256, 30);
    server.signal(Signal::HUP);
    server.wait_for("Reloaded the certificates");
    let renewed = format!("--cacert root.pem --connect-to ::{GUEST}: https://renewed.test:4443/");
    assert_eq!(bed.curl(&renewed).status_and_text(), (200, "start\n"));
    server.stop().assert(0, &[]);
}

mod with_certificates {
    mod process {
        #[test]
        fn the_tls_image_serves_and_takes_a_renewal() {
            crate::images::tls_image_serves("process");
        }
    }

    mod kvm {
        #[test]
        fn the_tls_image_serves_and_takes_a_renewal() {
            crate::images::tls_image_serves("kvm");
        }
    }
}

#[test]
fn the_settings_with_every_key_mean_the_same_to_a_new_image() {
    let bed = Testbed::new();
    prepare_settings(&bed);
    let server = bed.serve(&format!("settings {TAP_FLAGS}"));
    server.wait_for("Serving on https://");
    assert_follows_settings(&bed, &server);
}

#[test]
fn the_plain_image_serves_on_a_published_port_and_behind_the_switch() {
    let pair = HostPair::new();
    unpack(&pair.host, "plain.img");
    let published = pair.host.serve("plain.img");
    assert_eq!(pair.host.curl("127.0.0.1:8080/start.html").status_and_text(), (200, "start\n"));
    published.stop().assert(0, &[]);

    let _switch = pair.start_switch("--uplink xdp:eth0");
    let server = pair.host.serve(&format!("plain.img {SWITCH_FLAGS}"));
    let page = pair.remote.curl(&format!("{SHARED}/start.html"));
    assert_eq!(page.status_and_text(), (200, "start\n"));
    server.stop().assert(0, &[]);
}

#[test]
fn the_lines_that_an_old_image_loses_to_a_full_or_unread_output_are_counted() {
    const REQUESTS: usize = 2000;
    let bed = Testbed::new();
    prepare_settings(&bed);
    unpack(&bed, "tls.img");
    let dropped = || {
        let metrics = bed.curl("127.0.0.1:9300/metrics");
        let mut lines = metrics.status_and_text().1.lines();
        let count = lines.find_map(|it| it.strip_prefix("pinnace_console_lines_dropped_total "));
        count.unwrap().parse::<usize>().unwrap()
    };
    let lose_lines = |output: std::process::Stdio| {
        let line = format!("pinnace run tls.img {TAP_FLAGS} --cert tls --metrics 9300");
        let server = Process::with_output(&mut bed.command(&line), output, None);
        eventually("the server", || TcpStream::connect((GUEST, 8000)).ok());
        let (mut client, mut sent) = (Client::connect((GUEST, 8000)), 0);
        eventually("lost lines", || {
            let path = format!("/?{}", "q".repeat(1900));
            (0..REQUESTS).for_each(|_| assert_eq!(client.get(&path).status, 200));
            sent += REQUESTS;
            (dropped() > 0).then_some(())
        });
        (server, sent)
    };
    let (server, sent) = lose_lines(File::create("/dev/full").unwrap().into());
    eventually("every line to be counted", || (dropped() >= sent).then_some(()));
    server.stop().assert(0, &["No space left"]);

    let (reader, writer) = io::pipe().unwrap();
    let (_server, sent) = lose_lines(writer.into());
    let written = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&written);
    thread::spawn(move || {
        let lines = io::BufReader::new(reader).lines().map_while(Result::ok);
        lines.filter(|line| line.contains("qqq\",")).for_each(|_| _ = count.fetch_add(1, Relaxed));
    });
    eventually("every line to be written or counted", || {
        (written.load(Relaxed) + dropped() == sent).then_some(())
    });
}
