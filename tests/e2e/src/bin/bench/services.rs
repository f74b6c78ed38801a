//! The axum example in an image, beside the same router on the kernel's sockets.

use pinnace_e2e::{TAP_FLAGS, Testbed, target_path};

use crate::compare::{Server, compare};

pub fn run() {
    let bed = Testbed::new();
    let [image, program] =
        ["bench/secrets.img", "release/examples/secrets-on-kernel"].map(target_path);
    let kernel = bed.start(&format!("{} 127.0.0.1:8000", program.display()));
    let pinnace = bed.serve(&format!("{} {TAP_FLAGS} --env API_TOKEN=token", image.display()));
    let servers = [
        Server::new("kernel", &bed, &[&kernel], "127.0.0.1:8000"),
        Server::new("image", &bed, &[&pinnace], "10.0.0.2:80"),
    ];
    compare("axum's JSON, HTTP/1.1", "requests", &servers, |it| {
        it.wrk(&["-c64", "http://ADDRESS/api/status"])
    });
    compare("axum's JSON, HTTP/2", "requests", &servers, |it| {
        it.h2load("-c 16 -m 16 http://ADDRESS/api/status")
    });
}
