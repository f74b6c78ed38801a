//! HTTP/2 over TLS, beside nginx and h2o.

use pinnace_e2e::P256;

use crate::{
    compare::{Server, compare},
    http::{self, LARGE, SECURE_ADDRESSES},
};

/// h2o has one thread, like the other two. Started by root, it needs to be told its user.
const H2O: &str = "
num-threads: 1
user: root
listen:
  host: 127.0.0.1
  port: 9443
  ssl: { certificate-file: tls/fullchain.pem, key-file: tls/privkey.pem, ocsp-update-interval: 0 }
hosts:
  default: { paths: { /: { file.dir: site } } }
";

pub fn run() {
    let bed = http::bed();
    let [nginx, pinnace] = http::start_secure(&bed, P256, "");
    bed.write("h2o.conf", H2O);
    let h2o = bed.start("h2o -c h2o.conf");
    let servers = [
        Server::new("nginx", &bed, &[&nginx], SECURE_ADDRESSES[0]),
        Server::new("Pinnace", &bed, &[&pinnace], SECURE_ADDRESSES[1]),
        Server::new("h2o", &bed, &[&h2o], "127.0.0.1:9443"),
    ];
    compare("HTTP/2, 16 streams on 16 connections", "requests", &servers, |it| {
        it.h2load("-c 16 -m 16 https://ADDRESS/index.html")
    });
    compare("HTTP/2, 1 stream on 64 connections", "requests", &servers, |it| {
        it.h2load("-c 64 -m 1 https://ADDRESS/index.html")
    });
    compare("HTTP/2 downloads", "GB", &servers, |it| {
        it.h2load("-c 4 -m 1 https://ADDRESS/large.bin") * LARGE as f64 / 1e9
    });
}
