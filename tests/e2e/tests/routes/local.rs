//! Upstreams that the guest reaches by way of the host.

use std::{
    fs::{self, Permissions},
    io::{BufReader, ErrorKind, Read, Write},
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    thread,
};

use pinnace_e2e::{
    Client, GUEST, Process, TAP_FLAGS, Testbed, assert_idle, eventually, random_bytes,
    status_field, switch::HostPair, target_path,
};

/// Starts an nginx that says where each request came from, on port 3000 of `address` and on `app.sock`.
fn application(bed: &Testbed, address: &str) -> Process {
    let socket = bed.path("app.sock");
    let nginx = bed.start(&bed.nginx(&format!(
        "server {{ listen {address}:3000; listen unix:{}; root .; client_max_body_size 0; dav_methods PUT;
                   location = /who {{ return 200 '$remote_addr $http_x_forwarded_proto'; }} }}",
        socket.display()
    )));
    eventually("nginx", || std::os::unix::net::UnixStream::connect(&socket).ok());
    nginx
}

fn assert_sees(bed: &Testbed, server: &str, address: &str) {
    assert_eq!(
        bed.curl(&format!("{server}/who")).status_and_text(),
        (200, &*format!("{address} http"))
    );
}

#[test]
fn a_local_application_needs_no_file_and_no_root_on_published_ports_and_on_a_tap() {
    let bed = Testbed::new();
    let _application = application(&bed, "127.0.0.1");
    fs::copy(target_path("release/pinnace"), bed.path("pinnace")).unwrap();
    let server =
        bed.start("setpriv --reuid 1000 --regid 1000 --clear-groups ./pinnace run --proxy 3000");
    server.wait_for("Serving on");
    assert_sees(&bed, "127.0.0.1:8080", "127.0.0.1");
    server.stop().assert(0, &[]);
    let socket = format!("unix:{}", bed.path("app.sock").display());
    for (upstream, seen) in [
        ("localhost:3000", "127.0.0.1"),
        ("http://127.0.0.1:3000", "127.0.0.1"),
        (&socket, "unix:"),
    ] {
        let server = bed.serve(&format!("--proxy {upstream} {TAP_FLAGS}"));
        assert_sees(&bed, GUEST, seen);
        let connector = server.child("pinnace-connect");
        assert!(status_field(connector, "Uid").unwrap().starts_with("65534"));
        assert_eq!(status_field(connector, "Seccomp").as_deref(), Some("2"));
        server.stop().assert(0, &[]);
    }
}

#[test]
fn behind_a_switch_the_application_sees_the_loopback_too() {
    let pair = HostPair::new();
    let (_switch, _application) =
        (pair.start_switch("--uplink macvtap:eth0"), application(&pair.host, "127.0.0.1"));
    let _server = pair.host.serve("--proxy 3000 --net switch:switch.socket");
    assert_sees(&pair.remote, "192.0.2.2", "127.0.0.1");
}

#[test]
fn localhost_is_also_the_ipv6_loopback_and_published_ports_reach_any_upstream_of_a_folder() {
    for (address, upstream, seen) in
        [("[::1]", "3000", "::1"), ("10.0.0.1", "10.0.0.1:3000", "10.0.0.1")]
    {
        let bed = Testbed::new();
        let (_application, _server) =
            (application(&bed, address), bed.serve(&format!("site --proxy {upstream}")));
        assert_sees(&bed, "127.0.0.1:8080", seen);
    }
}

#[test]
fn an_image_file_reaches_only_what_its_flags_grant() {
    let bed = Testbed::new();
    let _application = application(&bed, "0.0.0.0");
    let socket = format!("unix:{}", bed.path("app.sock").display());
    let upstreams = [
        ("a", "http://localhost:3000", "tcp:3000"),
        ("b", &socket, &socket),
        ("c", "http://10.0.0.1:3000", "tcp:10.0.0.1:3000"),
    ];
    let routes =
        upstreams.map(|(host, url, _)| format!("[[route]]\nhosts = ['{host}']\nproxy = '{url}'\n"));
    bed.write("site/pinnace.toml", routes.concat());
    bed.run_ok("pinnace build site -o site.img");
    for (_, _, granted) in upstreams {
        let server = bed.serve(&format!("site.img --grant {granted}"));
        for (host, _, grant) in upstreams {
            let status = bed.curl(&format!("-H Host:{host} 127.0.0.1:8080/who")).status;
            assert_eq!(status, if grant == granted { 200 } else { 502 }, "{grant}");
            if grant != granted {
                server.wait_for(&format!("will fail; add --grant {grant}"));
                assert!(
                    server
                        .wait_for(&format!("route {host}/"))
                        .ends_with(&format!("--grant {grant}"))
                );
            }
        }
    }
    bed.assert_fails("pinnace run site.img --proxy 3000", 2, &["an image file is packed already"]);
    bed.assert_fails("pinnace run site.img --grant udp:53", 2, &["--net switch"]);
    bed.run("pinnace run site.img --grant unix:app.sock").assert(2, &["whole path"]);
}

#[test]
fn the_error_log_on_standard_error_says_why_the_host_could_not_connect() {
    let bed = Testbed::new();
    let _private = std::os::unix::net::UnixListener::bind(bed.path("private.sock")).unwrap();
    fs::set_permissions(bed.path("private.sock"), Permissions::from_mode(0o600)).unwrap();
    let unix = |name| format!("unix:{}", bed.path(name).display());
    for (upstream, words) in [
        ("3000".into(), "refused"),
        (unix("none.sock"), "does not exist"),
        (unix("private.sock"), "access to its socket"),
    ] {
        let command = format!(
            "exec {} run --proxy {upstream} 2>errors",
            target_path("release/pinnace").display()
        );
        let server = Process::start(bed.command("sh -c").arg(command));
        server.wait_for("Serving on");
        assert_eq!(bed.curl("127.0.0.1:8080").status, 502);
        server.stop().assert(0, &[]);
        let errors = String::from_utf8(bed.read("errors")).unwrap();
        assert!(
            errors.contains("error: 502 for \"GET 127.0.0.1:8080/\"") && errors.contains(words),
            "{errors}"
        );
    }
}

#[test]
fn many_requests_and_bodies_far_larger_than_the_memory_pass() {
    let (bed, data) = (Testbed::new(), random_bytes(40 << 20));
    bed.write("large", &data);
    bed.write("site/pinnace.toml", "http.max_body = 100_000_000");
    let _application = application(&bed, "127.0.0.1");
    let server = bed.serve(&format!("site --proxy 3000 --mem 12 {TAP_FLAGS}"));
    assert_eq!(bed.curl(&format!("-T large {GUEST}/copy")).status, 201);
    assert!(bed.curl(&format!("{GUEST}/copy")).body == data);
    bed.write("page", &data[..100_000]);
    let report = bed.run_ok(&format!("ab -k -n 5000 -c 100 http://{GUEST}/page"));
    assert!(
        report.contains("Failed requests:        0") && !report.contains("Non-2xx"),
        "{report}"
    );
    eventually("the idle connections to close", || {
        (server.counters().get("host_connections") == Some(&0)).then_some(())
    });
    assert_idle(&server.process_tree(), 0.5);
}

#[test]
fn a_client_that_does_not_read_slows_its_own_upstream_and_no_other_and_resets_it_by_leaving() {
    let bed = Testbed::new();
    let listener = TcpListener::bind("127.0.0.1:3000").unwrap();
    let _server = bed.serve(&format!("--proxy 3000 --mem 12 {TAP_FLAGS}"));
    let call = || {
        let mut client = Client::connect((GUEST, 80));
        client.send_get("/");
        let mut upstream = Client(BufReader::new(listener.accept().unwrap().0));
        upstream.read_head_text();
        (client, upstream)
    };
    let (mut stalled, mut endless) = call();
    endless.send("HTTP/1.1 200 OK\r\n\r\n");
    let sender = thread::spawn(move || {
        std::iter::repeat_with(|| endless.0.get_mut().write_all(&[7; 65_536])).find_map(Result::err)
    });
    stalled.0.read_exact(&mut vec![0; 1 << 20]).unwrap();
    for _ in 0..50 {
        let (mut client, mut upstream) = call();
        upstream.send("HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok");
        assert_eq!(client.read_response().status_and_text(), (200, "ok"));
    }
    drop(stalled);
    assert!(matches!(
        sender.join().unwrap().unwrap().kind(),
        ErrorKind::ConnectionReset | ErrorKind::BrokenPipe
    ));
}
