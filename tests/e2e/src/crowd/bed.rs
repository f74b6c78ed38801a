//! The network, the site and the upstreams that a crowd needs, for Pinnace or for nginx.

use std::{
    cell::Cell,
    collections::BTreeMap,
    fmt::Write,
    net::{Ipv4Addr, SocketAddrV4, TcpStream},
};

use super::{Crowd, RunningCrowd, Upstream, UpstreamReport, pattern, sockets_per_process};
use crate::{GUEST, HOST, Process, Testbed, eventually, routed::ROUTED_FLAGS};

/// The path of a page as long as the one that nginx ships with.
pub const PAGE: &str = "/page.bin";
/// The path of a file of 16 MiB.
pub const LARGE_FILE: &str = "/large.bin";
/// The health path.
pub const HEALTH: &str = "/healthz";
/// nginx's settings for the certificate in `tls/`. Release 1.22 leaves TLS 1.3 off by default.
pub const NGINX_TLS: &str = "ssl_protocols TLSv1.2 TLSv1.3; \
                             ssl_certificate tls/fullchain.pem; ssl_certificate_key tls/privkey.pem;";

const REMOTE: Ipv4Addr = Ipv4Addr::new(10, 8, 0, 2);
/// The clients' addresses, all of which are local to the remote machine.
const SOURCES: (Ipv4Addr, u8) = (Ipv4Addr::new(10, 64, 0, 0), 10);
const FIRST_UPSTREAM_PORT: u16 = 3000;
const METRICS_PORT: u16 = 9100;

/// What a server has besides its files and its health path.
#[derive(Clone, Copy, Default)]
pub struct Site {
    /// The `-newkey` argument for its certificate, if it serves HTTPS.
    pub key: Option<&'static str>,
    /// How many requests the upstreams behind `/app` must be able to hold. If this is not zero,
    /// `/other` is a route to an upstream of its own.
    pub proxied: usize,
}

/// A host that runs the server, and a remote machine with the clients and the upstreams.
///
/// A veth pair joins them, so both servers have an MTU of 1,500, and the host's sockets are nginx's alone.
pub struct CrowdBed {
    /// Each route's path, port and upstream. The last is `/other`.
    routes: Vec<(String, u16, Upstream)>,
    /// The machine that runs nginx, or routes to Pinnace's TAP.
    pub host: Testbed,
    /// The machine that runs the clients and the upstreams.
    pub remote: Testbed,
    site: Site,
    next_source: Cell<u32>,
}

/// Pinnace or nginx, in a [`CrowdBed`].
pub struct Server {
    /// The processes that were started.
    pub processes: Vec<Process>,
    address: Ipv4Addr,
}

impl Server {
    /// The IDs of all the server's processes.
    pub fn ids(&self) -> Vec<u32> {
        self.processes.iter().flat_map(Process::process_tree).collect()
    }

    /// Whether the server is still running.
    pub fn is_alive(&self) -> bool {
        self.processes.iter().all(Process::is_alive)
    }
}

impl CrowdBed {
    /// Creates both machines and the site, and starts the upstreams.
    pub fn new(site: Site) -> Self {
        let (remote, host) = (Testbed::new(), Testbed::new());
        remote.run_ok("ip link delete tap0");
        host.connect_veth(
            ("eth0", &["10.8.0.1/24"]),
            &remote,
            ("eth0", &[&format!("{REMOTE}/24")]),
        );
        let sources = format!("{}/{}", SOURCES.0, SOURCES.1);
        host.run_ok("sysctl -w net.ipv4.ip_forward=1");
        host.run_ok(&format!("ip route add {sources} via {REMOTE}"));
        remote.run_ok(&format!("ip route add local {sources} dev lo"));
        remote.run_ok("ip route add default via 10.8.0.1");
        host.write(format!("site{PAGE}"), pattern(612));
        host.write(format!("site{LARGE_FILE}"), pattern(16 << 20));
        if let Some(key) = site.key {
            host.issue_certificate("tls", "localhost", key, 30);
        }
        let apps = (0..site.proxied.div_ceil(sockets_per_process())).map(|it| format!("/app{it}"));
        let paths = apps.chain((site.proxied > 0).then(|| "/other".into()));
        let start =
            |(path, port)| (path, port, Upstream::start(&remote, SocketAddrV4::new(REMOTE, port)));
        let routes = paths.zip(FIRST_UPSTREAM_PORT..).map(start).collect();
        Self { routes, host, remote, site, next_source: Cell::new(SOURCES.0.to_bits() + 1) }
    }

    /// Starts Pinnace with this much memory and otherwise its defaults, and waits until it serves.
    pub fn start_pinnace(&self, memory_mib: usize) -> Server {
        let mut settings = format!("[http]\nhealth = {HEALTH:?}\n");
        let mut flags = format!("{ROUTED_FLAGS} --mem {memory_mib} --metrics {METRICS_PORT}");
        if self.site.key.is_some() {
            settings += "[https]\nredirect = false\n";
            flags += " --cert tls";
        }
        for (path, port, _) in &self.routes {
            writeln!(settings, "[[route]]\npath = {path:?}\nproxy = \"http://{REMOTE}:{port}/\"")
                .unwrap();
        }
        self.host.write("site/pinnace.toml", settings);
        let processes = vec![self.host.serve(&format!("site {flags}"))];
        Server { processes, address: GUEST.parse().unwrap() }
    }

    /// Starts nginx with room for this many clients, in as few processes as the limit on descriptors allows.
    pub fn start_nginx(&self, clients: usize) -> Server {
        const LISTEN: &str = "reuseport backlog=4096";
        let sockets = clients + self.site.proxied;
        let workers = sockets.div_ceil(sockets_per_process());
        // Clients are not shared out evenly, and nginx closes idle ones when a sixteenth of its room is left.
        let connections = sockets / workers * 9 / 8 + 512;
        let (mut upstreams, mut server) = (String::new(), format!("listen {HOST}:80 {LISTEN};"));
        if self.site.key.is_some() {
            write!(server, "listen {HOST}:443 ssl http2 {LISTEN}; {NGINX_TLS}").unwrap();
        }
        for (path, port, _) in &self.routes {
            write!(
                upstreams,
                "upstream u{port} {{ server {REMOTE}:{port}; keepalive {connections}; }}"
            )
            .unwrap();
            write!(server, "location {path}/ {{ proxy_pass http://u{port}/; }}").unwrap();
        }
        let lines = format!(
            "proxy_http_version 1.1; proxy_set_header Connection ''; proxy_max_temp_file_size 0; {upstreams}
             server {{ root site; location = {HEALTH} {{ return 200 ok; }} {server} }}"
        );
        let start = |_| self.host.start(&self.host.nginx_for(connections, &lines));
        let processes = Vec::from_iter((0..workers).map(start));
        eventually("nginx to listen", || {
            processes.iter().for_each(|it| assert!(it.is_alive(), "nginx has ended"));
            let listeners = self.host.run_ok("ss -Htln sport = 80").lines().count();
            (listeners == workers && TcpStream::connect((HOST, 80)).is_ok()).then_some(())
        });
        Server { processes, address: HOST.parse().unwrap() }
    }

    /// Starts a crowd on the remote machine, with an address for each client. A path below `/app/`
    /// is spread over that route's upstreams.
    pub fn start(&self, server: &Server, mut crowd: Crowd) -> RunningCrowd {
        if let Some(rest) = crowd.paths[0].strip_prefix("/app/") {
            crowd.paths = self.app_routes().map(|(path, ..)| format!("{path}/{rest}")).collect();
        }
        let first = self.next_source.get();
        self.next_source.set(first + u32::try_from(crowd.clients).unwrap());
        crowd.first_source = Some(Ipv4Addr::from_bits(first));
        let port = if crowd.tls.is_some() { 443 } else { 80 };
        crowd.start(&self.remote, SocketAddrV4::new(server.address, port))
    }

    /// Limits what the host sends to the remote machine, with a queue of 400 ms. A short
    /// queue would drop nginx's segments on their own machine, until Linux gave up their connections.
    pub fn limit_link(&self, mbit_per_second: u32) {
        self.host.run_ok(&format!(
            "tc qdisc add dev eth0 root tbf rate {mbit_per_second}mbit burst 256k latency 400ms"
        ));
    }

    /// What the upstreams behind `/app` have done, in all.
    pub fn upstream_report(&self) -> UpstreamReport {
        let reports = self.app_routes().map(|(.., upstream)| upstream.report());
        reports.fold(UpstreamReport::default(), |sum, it| UpstreamReport {
            connections: sum.connections + it.connections,
            open_requests: sum.open_requests + it.open_requests,
            sent_bytes: sum.sent_bytes + it.sent_bytes,
        })
    }

    /// Waits until the upstreams behind `/app` hold no request.
    #[track_caller]
    pub fn wait_for_idle_upstreams(&self) {
        eventually("the upstreams' requests to end", || {
            (self.upstream_report().open_requests == 0).then_some(())
        });
    }

    /// Pinnace's metrics by series, or `None` if they do not come within `seconds`.
    pub fn metrics(&self, seconds: u64) -> Option<BTreeMap<String, f64>> {
        let output =
            self.host.run(&format!("curl -qsf -m {seconds} 127.0.0.1:{METRICS_PORT}/metrics"));
        let samples = output.text.lines().filter(|line| !line.starts_with('#'));
        let samples = samples.filter_map(|line| line.rsplit_once(' '));
        (output.status == Some(0))
            .then(|| samples.map(|(name, value)| (name.into(), value.parse().unwrap())).collect())
    }

    fn app_routes(&self) -> impl Iterator<Item = &(String, u16, Upstream)> {
        self.routes.iter().filter(|(path, ..)| path.starts_with("/app"))
    }
}
