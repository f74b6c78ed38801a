//! Everything at once, behind the switch: every kind of client, malformed packets, link flaps and kills.

use std::{
    io::{Read, Write},
    net::{SocketAddrV4, TcpStream},
    sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use pinnace_e2e::{
    P256, Process, Testbed, eventually, random_bytes, resident_mib,
    switch::{HostPair, SHARED, SWITCH_FLAGS},
    traffic,
};
use rustix::process::Signal;

use crate::{MAX_GROWTH_MIB, StopOnDrop};

const SETTINGS: &str = r#"
memory = 32

[http]
header_timeout = 2
send_timeout = 2

[https]
redirect = false

[[route]]
path = "/proxied"
proxy = "http://127.0.0.1:3000/"
"#;

const URLS: [&str; 4] = [
    "http://site.test/file",
    "https://site.test/file",
    "http://site.test/proxied/file",
    "https://site.test/proxied/file",
];
const PAUSE: Duration = Duration::from_millis(20);

/// Downloads one of [`URLS`], and returns whether curl succeeded. If so, the bytes must be right.
fn download(remote: &Testbed, number: usize, file: &[u8]) -> bool {
    let flags = format!("-qsf -m 5 --cacert root.pem --connect-to ::{SHARED}: -o copy-{number}");
    let is_whole = remote.run(&format!("curl {flags} {}", URLS[number])).status == Some(0);
    assert!(
        !is_whole || remote.read(&format!("copy-{number}")) == file,
        "{} came damaged",
        URLS[number]
    );
    is_whole
}

/// A client that stalls in a request head, a TLS handshake or a download, or disconnects there.
fn slow_client(kind: usize) -> Option<TcpStream> {
    let (port, start) = [
        (80, &b"GET / HT"[..]),
        (443, &[22, 3, 1, 2, 0, 1]),
        (80, b"GET /proxied/file HTTP/1.0\r\n\r\n"),
        (80, b"GET /file HTTP/1.0\r\n\r\n"),
    ][kind % 4];
    let mut stream =
        TcpStream::connect_timeout(&format!("{SHARED}:{port}").parse().unwrap(), 10 * PAUSE)
            .ok()?;
    stream.set_read_timeout(Some(PAUSE)).and_then(|()| stream.write_all(start)).ok()?;
    (kind % 8 < 4 || stream.read(&mut [0; 999]).is_err()).then_some(stream)
}

#[test]
fn downloads_stay_intact_memory_stays_flat_and_service_returns() {
    let phase = crate::phase();
    let (pair, file) = (HostPair::new(), random_bytes(1 << 20));
    let (host, remote) = (&pair.host, &pair.remote);
    remote.issue_certificate("tls", "site.test", P256, 30);
    host.write("site/file", &file);
    host.write("site/pinnace.toml", SETTINGS);
    let _upstream = host.start(&host.nginx("server { listen 127.0.0.1:3000; root site; }"));
    let start_switch = || pair.start_switch("--uplink xdp:eth0");
    let start_image = || {
        host.serve(&format!(
            "site {SWITCH_FLAGS} --grant tcp:3000 --cert {}",
            remote.path("tls").display()
        ))
    };
    let (mut switch, mut image) = (start_switch(), start_image());

    let (is_over, whole) = (AtomicBool::new(false), URLS.map(|_| AtomicU32::new(0)));
    thread::scope(|scope| {
        let (_stop, is_over, whole, file) = (StopOnDrop(&is_over), &is_over, &whole, &file);
        let rounds = move || {
            (0usize..).take_while(move |_| !is_over.load(Relaxed)).inspect(|_| thread::sleep(PAUSE))
        };
        for (number, count) in whole.iter().enumerate() {
            scope.spawn(move || {
                rounds().for_each(|_| {
                    _ = count.fetch_add(download(remote, number, file).into(), Relaxed)
                })
            });
        }
        scope.spawn(move || {
            remote.enter();
            let mut slow = Vec::from_iter((0..200).map(|_| None));
            rounds().for_each(|round| slow[round % 200] = slow_client(round));
        });
        scope.spawn(move || {
            remote.enter();
            let (mut bytes, ip) =
                (random_bytes(1 << 20).into_iter().cycle(), SHARED.parse().unwrap());
            rounds().for_each(|round| {
                traffic::send_malformed_packets(
                    SocketAddrV4::new(ip, [80, 443, 22][round % 3]),
                    &mut bytes,
                    40,
                )
            });
        });
        // A download of each kind may have been under way already, and so two are waited for.
        let wait_for_service = || {
            let before = whole.each_ref().map(|it| it.load(Relaxed));
            eventually("service", || {
                whole
                    .iter()
                    .zip(before)
                    .all(|(now, before)| now.load(Relaxed) >= before + 2)
                    .then_some(())
            });
        };

        let memory = |processes: [&Process; 2]| {
            let start = Instant::now();
            while start.elapsed() < phase {
                remote.run_ok("ip link set eth0 down");
                thread::sleep(10 * PAUSE);
                remote.run_ok("ip link set eth0 up");
                processes[1].signal(Signal::HUP);
                wait_for_service();
                thread::sleep(phase / 10);
            }
            resident_mib(&processes.map(Process::process_tree).concat(), "RssAnon")
        };
        let sizes = [(); 3].map(|()| memory([&switch, &image]));
        println!("anonymous memory after each phase, in MiB: {sizes:.1?}");
        assert!(sizes[2] < sizes[1] + MAX_GROWTH_MIB, "{sizes:?}");

        // As systemd would, this starts again only what has ended.
        let (start, mut kills) = (Instant::now(), 0);
        while start.elapsed() < phase || kills < 4 {
            let is_switch = kills % 2 == 0;
            let (service, child) = if is_switch {
                (&mut switch, "pinnace-packets")
            } else {
                (&mut image, "pinnace-guest")
            };
            host.run_ok(&format!(
                "kill -KILL {}",
                if kills % 4 < 2 { service.child(child) } else { service.id() }
            ));
            eventually("its end", || (!service.is_alive()).then_some(()));
            *service = if is_switch { start_switch() } else { start_image() };
            wait_for_service();
            kills += 1;
        }
        println!("{kills} kills; whole downloads of each kind: {whole:?}");
    });
    image.stop().assert(0, &[]);
    switch.stop().assert(0, &[]);
}
