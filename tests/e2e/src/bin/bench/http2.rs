//! HTTP/2 over TLS, beside nginx and h2o.

use pinnace_e2e::P256;

use crate::{
    compare::{Server, compare},
    http::{self, H2O_ADDRESS, LARGE, SECURE_ADDRESSES},
};

pub fn run() {
    let bed = http::bed();
    let [nginx, pinnace] = http::start_secure(&bed, P256, "");
    let h2o = http::start_h2o(&bed, true);
    let servers = [
        Server::new("nginx", &bed, &[&nginx], SECURE_ADDRESSES[0]),
        Server::new("Pinnace", &bed, &[&pinnace], SECURE_ADDRESSES[1]),
        Server::new("h2o", &bed, &[&h2o], H2O_ADDRESS),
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
