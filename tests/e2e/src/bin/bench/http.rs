//! Requests beside nginx, plain, secure and proxied, and KVM mode beside process mode.

use pinnace_e2e::{P256, Process, TAP_FLAGS, Testbed, crowd::NGINX_TLS};

use crate::{
    PAGE_LEN,
    compare::{Server, compare},
};

const PIPELINE: &str = r#"
    init = function() batch = string.rep(wrk.format(), 16) end
    request = function() return batch end"#;
pub const LARGE: usize = 16 << 20;
/// Where nginx and Pinnace serve HTTPS.
pub const SECURE_ADDRESSES: [&str; 2] = ["127.0.0.1:8443", "10.0.0.2:443"];
pub const H2O_ADDRESS: &str = "127.0.0.1:9000";

/// A testbed with the site of all these comparisons.
pub fn bed() -> Testbed {
    let bed = Testbed::new();
    bed.write("site/index.html", "x".repeat(PAGE_LEN));
    bed.write("site/large.bin", pinnace_e2e::random_bytes(LARGE));
    bed
}

/// The command that starts nginx. For a small file it is faster without sendfile.
pub fn nginx(bed: &Testbed, address: &str) -> String {
    bed.nginx(&format!(
        "server {{ listen {address}; root site; location ~ bin$ {{ sendfile on; }} }}"
    ))
}

/// Starts h2o with one thread, like the other two. Started by root, it needs to be told its user.
pub fn start_h2o(bed: &Testbed, is_secure: bool) -> Process {
    let tls = ", ssl: { certificate-file: tls/fullchain.pem, key-file: tls/privkey.pem, ocsp-update-interval: 0 }";
    let listen =
        format!("listen: {{ host: 127.0.0.1, port: 9000{} }}", if is_secure { tls } else { "" });
    let hosts = "hosts: { default: { paths: { /: { file.dir: site } } } }";
    bed.write("h2o.conf", ["num-threads: 1", "user: root", &listen, hosts].join("\n"));
    bed.start("h2o -c h2o.conf")
}

pub fn keep_alive(server: &Server<'_>) -> f64 {
    server.wrk(&["-c64", "http://ADDRESS/index.html"])
}

fn gigabytes(server: &Server<'_>, scheme: &str) -> f64 {
    server.wrk(&["-c4", &format!("{scheme}://ADDRESS/large.bin")]) * LARGE as f64 / 1e9
}

pub fn plain() {
    let bed = bed();
    let (nginx, pinnace) =
        (bed.start(&nginx(&bed, "127.0.0.1:8000")), bed.serve(&format!("site {TAP_FLAGS}")));
    let h2o = start_h2o(&bed, false);
    let servers = [
        Server::new("nginx", &bed, &[&nginx], "127.0.0.1:8000"),
        Server::new("Pinnace", &bed, &[&pinnace], "10.0.0.2:80"),
        Server::new("h2o", &bed, &[&h2o], H2O_ADDRESS),
    ];
    compare("keep-alive", "requests", &servers, keep_alive);
    compare("a connection for each", "requests", &servers, |it| {
        it.wrk(&["-c64", "-HConnection: close", "http://ADDRESS/index.html"])
    });
    compare("16 MiB downloads", "GB", &servers, |it| gigabytes(it, "http"));
    bed.write("pipeline.lua", PIPELINE);
    compare("pipelined 16 deep", "requests", &servers, |it| {
        it.wrk(&["-c64", "-spipeline.lua", "http://ADDRESS/index.html"])
    });
}

/// Starts nginx, and Pinnace with `flags`, with a new certificate for a `key`, at the [`SECURE_ADDRESSES`].
pub fn start_secure(bed: &Testbed, key: &str, flags: &str) -> [Process; 2] {
    bed.issue_certificate("tls", "localhost", key, 30);
    bed.write("site/pinnace.toml", "[https]\n");
    let server =
        format!("server {{ listen {} ssl http2; root site; {NGINX_TLS} }}", SECURE_ADDRESSES[0]);
    [bed.start(&bed.nginx(&server)), bed.serve(&format!("site {TAP_FLAGS} --cert tls {flags}"))]
}

pub fn secure() {
    let bed = bed();
    let [nginx, pinnace] = start_secure(&bed, P256, "");
    let h2o = start_h2o(&bed, true);
    let servers = [
        Server::new("nginx", &bed, &[&nginx], SECURE_ADDRESSES[0]),
        Server::new("Pinnace", &bed, &[&pinnace], SECURE_ADDRESSES[1]),
        Server::new("h2o", &bed, &[&h2o], H2O_ADDRESS),
    ];
    compare("HTTPS keep-alive", "requests", &servers, |it| {
        it.wrk(&["-c64", "https://ADDRESS/index.html"])
    });
    compare("HTTPS downloads", "GB", &servers, |it| gigabytes(it, "https"));
}

/// The upstream is another nginx, whose time is not counted.
pub fn proxied() {
    proxied_to("10.0.0.1:3000", "proxied");
    proxied_to("127.0.0.1:3000", "proxied to the host,");
}

fn proxied_to(upstream: &str, title: &str) {
    let bed = bed();
    let _upstream = bed.start(&nginx(&bed, upstream));
    let nginx = bed.start(&bed.nginx(
        &"upstream app { server UPSTREAM; keepalive 256; keepalive_requests 1000000000; }
         server { listen 127.0.0.1:8000; location / {
             proxy_pass http://app; proxy_http_version 1.1; proxy_max_temp_file_size 0; proxy_buffers 8 16k;
             proxy_set_header Connection ''; proxy_set_header X-Forwarded-For $remote_addr;
             proxy_set_header X-Forwarded-Host $host; proxy_set_header X-Forwarded-Proto $scheme; } }".replace("UPSTREAM", upstream),
    ));
    let pinnace = bed.serve(&format!("--proxy {upstream} {TAP_FLAGS}"));
    Server::new("the upstream", &bed, &[], upstream);
    let servers = [
        Server::new("nginx", &bed, &[&nginx], "127.0.0.1:8000"),
        Server::new("Pinnace", &bed, &[&pinnace], "10.0.0.2:80"),
    ];
    compare(&format!("{title} keep-alive"), "requests", &servers, keep_alive);
    compare(&format!("{title} downloads"), "GB", &servers, |it| gigabytes(it, "http"));
}

pub fn kvm() {
    let bed = bed();
    for command in
        ["tuntap add tap1 mode tap", "address add 10.0.1.1/24 dev tap1", "link set tap1 up"]
    {
        bed.run_ok(&format!("ip {command}"));
    }
    let process = bed.serve(&format!("site {TAP_FLAGS}"));
    let kvm = bed.serve("site --mode kvm --net tap:tap1 --ip 10.0.1.2/24");
    let servers = [
        Server::new("process mode", &bed, &[&process], "10.0.0.2:80"),
        Server::new("KVM mode", &bed, &[&kvm], "10.0.1.2:80"),
    ];
    compare("keep-alive, 256 connections", "requests", &servers, |it| {
        it.wrk(&["-c256", "http://ADDRESS/index.html"])
    });
}
