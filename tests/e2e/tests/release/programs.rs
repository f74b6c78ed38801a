//! Source code that was written against the release, compiled with this version's crates.

use pinnace_e2e::{Backend, GUEST, Process, Testbed, random_bytes, switch::HostPair, target_path};

use crate::unpack;

#[test]
fn the_project_compiles_unchanged_over_its_stale_sources_and_serves() {
    let bed = Testbed::new();
    unpack(&bed, "project.tar");
    bed.run_ok("tar -xf project.tar");
    assert!(bed.path("hello/.pinnace/tender/abi/Cargo.toml").exists());
    let users_files = || {
        ["Cargo.toml", "pinnace.toml", "src/main.rs"].map(|name| bed.read(&format!("hello/{name}")))
    };
    let before = users_files();
    bed.start("pinnace build hello -o hello.img").wait_without_timeout().assert(0, &[]);
    assert!(users_files() == before);

    for backend in [Backend::Process, Backend::Microvm] {
        let server = bed.boot(backend, "hello", "");
        backend.wait_until_serving(&server);
        let greeting = bed.curl(&format!("{GUEST}/hello"));
        assert_eq!(greeting.status_and_text(), (200, "Hello, visitor 1\n"));
        assert!(bed.curl(GUEST).status_and_text().1.contains("<h1>hello</h1>"));
        server.wait_for("\"GET /hello HTTP/1.1\" 200 17");
        if backend.has_tender() {
            server.stop().assert(0, &[]);
        }
    }

    bed.write("hello/pinnace.toml", "crate = '.'\nhttp.h2c = true");
    let _server = bed.serve("hello");
    let greeting = bed.curl("--http2-prior-knowledge 127.0.0.1:8080/hello");
    assert_eq!(greeting.status_and_text(), (200, "Hello, visitor 1\n"));
}

#[test]
fn a_transport_of_the_users_own_serves_http_on_the_socket_library() {
    let (bed, body) = (Testbed::new(), random_bytes(100_000));
    let mut command = bed.command("env PINNACE_NET=tap:tap0,ip=10.0.0.2/24");
    let server = Process::start(command.arg(target_path("debug/release-transport")));
    server.wait_for("Listening on");
    bed.write("body", &body);
    let response = bed.curl(&format!("--data-binary @body {GUEST}/echo"));
    assert_eq!((response.status, response.header("x-path")), (200, "/echo"));
    assert!(response.body == body);
}

#[test]
fn a_client_of_the_switch_joins_and_changes_its_ports() {
    let pair = HostPair::new();
    let _switch = pair.start_switch("--uplink xdp:eth0");
    let mut command = pair.host.command("env");
    Process::start(command.arg(target_path("debug/release-attach")).arg("switch.socket"))
        .wait()
        .assert(0, &["joined [192.0.2.2/24]", r#"ring endpoint with ["tcp:80"]"#]);
}
