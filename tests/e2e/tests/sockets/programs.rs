//! Whole programs, which take their link from the environment.

use std::{
    env,
    io::{Read, Write},
    net as kernel,
};

use pinnace_e2e::{
    GUEST, Process, Testbed, eventually, random_bytes,
    switch::{HostPair, SHARED},
    target_path,
};

use crate::Topology;

const GREETING: (u16, &str) = (200, "hello\n");

fn start(bed: &Testbed, example: &str, variable: &str, link: &str) -> Process {
    let program = target_path("debug/examples").join(example);
    Process::start(bed.command(&format!("{} 0.0.0.0:80", program.display())).env(variable, link))
}

fn serve(bed: &Testbed, example: &str, variable: &str, link: &str) -> Process {
    let server = start(bed, example, variable, link);
    server.wait_for("Listening on");
    server
}

#[test]
fn the_threaded_server_differs_from_the_kernel_version_in_one_import_and_serves_through_the_switch()
{
    let code = |source: &'static str| source.lines().filter(|line| !line.starts_with("//!"));
    let ours = code(include_str!("../../../../netstack/sockets/examples/threads/pinnace.rs"));
    let theirs = code(include_str!("../../../../netstack/sockets/examples/threads/kernel.rs"));
    assert!(ours.map(|line| line.replace("use pinnace_sockets::", "use std::net::")).eq(theirs));

    let topology = Topology::new(true);
    let _server = serve(&topology.pair.host, "threads", "PINNACE_NET", &topology.link());
    topology
        .pair
        .remote
        .run(&format!("ab -n 2000 -c 32 http://{SHARED}/"))
        .assert(0, &["Failed requests:        0"]);
    assert_eq!(topology.pair.host.curl("127.0.0.1").status_and_text(), GREETING);
    start(&topology.pair.host, "threads", "PINNACE_NET", &topology.link())
        .wait()
        .assert(1, &["AddrInUse"]);
}

#[test]
fn axum_serves_through_the_switch() {
    let topology = Topology::new(true);
    let (_server, remote) = (
        serve(&topology.pair.host, "axum", "PINNACE_NET", &topology.link()),
        &topology.pair.remote,
    );
    remote.write("body", random_bytes(1 << 20));
    assert!(
        remote.curl(&format!("--data-binary @body {SHARED}/echo")).body == random_bytes(1 << 20)
    );
    remote
        .run(&format!("ab -k -n 5000 -c 32 http://{SHARED}/"))
        .assert(0, &["Failed requests:        0"]);
    assert_eq!(topology.pair.host.curl("127.0.0.1").status_and_text(), GREETING);
}

#[test]
fn without_a_link_the_library_says_how_to_get_one_and_never_uses_the_kernel() {
    let bed = Testbed::new();
    for (variable, link, words) in [
        ("PINNACE_NET", "switch:absent", "start one with `sudo pinnace switch"),
        ("PINNACE_NET", "tap:tap9", "ip tuntap add tap9"),
        ("PINNACE_NET", "macvtap:eth9", "no Ethernet interface"),
        ("PINNACE_NET", "eth0", "PINNACE_NET: "),
        ("USNET_SOCKETS", "{", "USNET_SOCKETS: "),
    ] {
        start(&bed, "threads", variable, link).wait().assert(1, &[words]);
    }
}

#[test]
fn a_tap_can_be_named_in_either_variable_or_be_made() {
    let bed = Testbed::new();
    let fixed = |net| {
        format!(
            r#""mac":"Random","ipv4":{{"Static":{{"ipv4":"{net}.2","sub":24,"gateway":"{net}.1"}}}}"#
        )
    };
    for (variable, link, host) in [
        ("PINNACE_NET", "tap:tap0,ip=10.0.0.2/24,offloads=off".into(), GUEST),
        (
            "USNET_SOCKETS",
            format!(
                r#"{{"TapConfig":{{"Interface":{{"interface":"tap0",{}}}}}}}"#,
                fixed("10.0.0")
            ),
            GUEST,
        ),
        (
            "USNET_SOCKETS",
            format!(r#"{{"TapConfig":{{"Create":{{"host_ip":"10.5.0.1",{}}}}}}}"#, fixed("10.5.0")),
            "10.5.0.2",
        ),
    ] {
        let _server = serve(&bed, "threads", variable, &link);
        assert_eq!(bed.curl(host).status_and_text(), GREETING);
    }

    let leases = bed.start("dnsmasq -d -C /dev/null -p 0 -i tap0 -u root -5 -l leases --dhcp-range=10.0.0.77,10.0.0.77");
    leases.wait_for("IP range");
    let server = serve(&bed, "threads", "PINNACE_NET", "tap:tap0");
    assert_eq!(bed.curl("10.0.0.77").status_and_text(), GREETING);
    bed.run_ok("ip link delete tap0");
    server.wait().assert(1, &["NetworkDown", "its interface deleted"]);
}

#[test]
fn a_macvtap_takes_the_interface_or_an_address_of_its_own_and_goes_with_its_stack() {
    let HostPair { host, remote } = &HostPair::new();
    for (link, address) in [
        ("macvtap:eth0", SHARED),
        ("macvtap:eth0,mac=02:00:00:00:00:09,ip=192.0.2.9/24", "192.0.2.9"),
    ] {
        host.enter();
        let entered = pinnace_sockets::Stack::open(link).unwrap().enter();
        let listener = pinnace_sockets::TcpListener::bind("0.0.0.0:80").unwrap();
        remote.enter();
        let mut client = kernel::TcpStream::connect((address, 80)).unwrap();
        listener.accept().unwrap().0.write_all(b"!").unwrap();
        assert_eq!(client.read(&mut [0; 2]).unwrap(), 1);
        host.enter();
        drop((listener, entered));
        assert!(!host.run_ok("ip -d link").contains("macvtap"));
    }
    host.run_ok("ip link add link eth0 name mine up type macvtap mode bridge");
    let _server = serve(host, "threads", "PINNACE_NET", "macvtap:mine,ip=192.0.2.8/24");
    assert_eq!(remote.curl("192.0.2.8").status_and_text(), GREETING);
}

/// The second half runs in a copy of this program, which exits with its stream still open.
#[test]
fn what_was_written_before_an_exit_is_delivered() {
    const NAME: &str = "programs::what_was_written_before_an_exit_is_delivered";
    if env::var_os("PINNACE_NET").is_some() {
        let mut stream = pinnace_sockets::TcpStream::connect("192.0.2.1:7").unwrap();
        // The exit closes this stream too. Its reader must not see that as the peer's close.
        let mut other = pinnace_sockets::TcpStream::connect("192.0.2.1:7").unwrap();
        std::thread::spawn(move || println!("the other thread read {:?}", other.read(&mut [0])));
        stream.set_nonblocking(true).unwrap();
        let mut written = 0;
        while let Ok(len) = stream.write(&[7; 1 << 20]) {
            written += len;
        }
        println!("wrote {written} bytes");
        std::process::exit(0);
    }
    let topology = Topology::new(true);
    let listener = topology.on_remote(|| kernel::TcpListener::bind("192.0.2.1:7"));
    rustix::net::sockopt::set_socket_recv_buffer_size(&listener, 4096).unwrap();
    let line = format!("{} --exact --nocapture {NAME}", env::current_exe().unwrap().display());
    let writer =
        Process::start(topology.pair.host.command(&line).env("PINNACE_NET", topology.link()));
    let written: usize = writer.wait_for("wrote ").split(' ').next().unwrap().parse().unwrap();
    let mut received = Vec::new();
    let [mut first, mut second] = [(); 2].map(|()| listener.accept().unwrap().0);
    assert_eq!(second.read(&mut [0]).unwrap(), 0);
    drop(second);
    first.read_to_end(&mut received).unwrap();
    assert!(written > 32 << 10 && received == vec![7; written]);
    let output = writer.wait();
    assert!(output.status == Some(0) && !output.text.contains("other thread"), "{}", output.text);
    eventually("its endpoint to be removed", || {
        (topology.pair.status()["endpoints"].as_array()?.len() == 2).then_some(())
    });
}
