//! Services behind a front image.

use pinnace_e2e::{
    P256, Process, eventually,
    solo5::{self, NET},
    switch::{HostPair, SHARED, SWITCH_FLAGS},
    target_path,
};
use rustix::process::Signal;

use crate::assert_syns_dropped;

const MANUAL: &str = include_str!("../../../../docs/several-services.md");

/// Runs the manual's example. `PINNACE_MIRAGE` may name a build of `unikernels/mirage`, which then
/// takes the place of our own Solo5 guest.
#[test]
fn a_front_image_proxies_by_host_name_to_a_rust_service_and_a_solo5_guest() {
    let pair = HostPair::new();
    let (host, remote) = (&pair.host, &pair.remote);
    host.write(
        "front/pinnace.toml",
        MANUAL.split("```").nth(1).unwrap().trim_start_matches("toml"),
    );
    host.issue_certificate("tls", "api.example.com,ocaml.example.com", P256, 30);
    remote.write("root.pem", host.read("root.pem"));
    solo5::write(host, "hello.spt", &[("service", NET)]);
    let (image, arguments, page) = match std::env::var("PINNACE_MIRAGE") {
        Ok(path) => (path, "", "Hello from MirageOS"),
        Err(_) => ("hello.spt".into(), "web dhcp", "solo5"),
    };

    let ocaml = host.start(&format!(
        "pinnace run {image} {SWITCH_FLAGS} --ip 10.9.0.3/24 --port tcp:8081 {arguments}"
    ));
    let _switch = pair.start_switch("--uplink auto --private 10.9.0.0/24");
    let _front = host.serve(&format!("front {SWITCH_FLAGS} --cert tls"));
    let mut service = host.command(&target_path("debug/examples/axum").display().to_string());
    let service = Process::start(service.env("PINNACE_NET", "switch:switch.socket,ip=10.9.0.2/24"));
    service.wait_for("Listening on");
    let get = |name: &str| {
        remote.curl(&format!(
            "--cacert root.pem --connect-to ::{SHARED}: https://{name}.example.com/"
        ))
    };
    eventually("the unikernel", || get("ocaml").status_and_text().1.contains(page).then_some(()));
    assert_eq!(get("api").status_and_text(), (200, "hello\n"));
    assert_eq!(host.kernel_counter("TcpInSegs"), 0);

    assert_eq!(host.curl("http://10.9.0.2:8080/").status_and_text(), (200, "hello\n"));
    remote.run_ok(&format!("ip route add 10.9.0.0/24 via {SHARED}"));
    assert_syns_dropped(&pair, "10.9.0.2:8080", || pair.drop_count("private"));
    host.assert_fails(
        &format!("pinnace run site {SWITCH_FLAGS}"),
        1,
        &["--private", "Several services"],
    );

    // The timeout would give 504.
    for (name, stopped) in [("api", service), ("ocaml", ocaml)] {
        stopped.signal(Signal::KILL);
        assert_eq!(get(name).status_and_text().0, 502);
    }
}

#[test]
fn a_front_image_reaches_a_backend_in_a_pool_outside_the_subnet() {
    let pair = HostPair::new();
    pair.build_site("backend", 8080);
    pair.host.write("site/pinnace.toml", "[[route]]\nproxy = \"http://10.9.0.2:8080\"\n");
    pair.remote.run_ok("sysctl -w net.ipv4.conf.all.rp_filter=1");
    let _switch = pair.start_switch("--uplink xdp:eth0 --pool 10.9.0.0/24");
    let _backend = pair.host.serve(&format!("backend.img {SWITCH_FLAGS} --ip 10.9.0.2/24"));
    let _front = pair.host.serve(&format!("site {SWITCH_FLAGS}"));
    assert_eq!(pair.get_page(SHARED), "backend");
    pair.host.assert_fails(
        "pinnace switch --socket other.socket --uplink tap:tap0 --ip 10.0.0.2/24 --private 192.0.0.0/8",
        2,
        &["overlaps"],
    );
}

#[test]
fn a_solo5_guest_that_joins_a_group_gets_no_client_until_it_listens() {
    let pair = HostPair::new();
    pair.build_site("old", 8081);
    solo5::write(&pair.host, "hello.spt", &[("service", NET)]);
    let _switch = pair.start_switch("--uplink auto");
    let _old = pair.host.serve(&format!("old.img {SWITCH_FLAGS} --group web"));
    let _new = pair.host.start(&format!(
        "pinnace run hello.spt {SWITCH_FLAGS} --group web --port tcp:8081 web dhcp"
    ));
    // Any request that fails ends the test.
    eventually("the new guest", || (pair.get_page("192.0.2.2:8081") == "solo5").then_some(()));
    assert_eq!(pair.remote.kernel_counter("TcpExtTCPSynRetrans"), 0);
}
