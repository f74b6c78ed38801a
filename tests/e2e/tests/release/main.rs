//! What was made with or written against release 0.1.0 still works. The fixtures are in
//! `tests/release`. The tests in `kvm::` need `/dev/kvm`.

#![cfg(test)]

mod images;
mod programs;
mod protocol;
mod snapshots;

use std::{
    fs,
    io::BufReader,
    net::TcpListener,
    path::{Path, PathBuf},
    thread,
};

use pinnace_e2e::{Client, HOST, P256, Testbed};

/// The full path of a file in `tests/release`.
fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../release").join(name)
}

/// Decompresses the fixture `NAME.xz` into the testbed as `NAME`.
fn unpack(bed: &Testbed, name: &str) {
    let compressed = format!("{name}.xz");
    fs::copy(fixture(&compressed), bed.path(&compressed)).unwrap();
    bed.run_ok(&format!("xz --decompress {compressed}"));
}

/// Copies the `settings` fixture into the testbed, with the certificate and the upstream that it
/// names. The upstream answers each request with its request line.
fn prepare_settings(bed: &Testbed) {
    assert!(bed.command("cp -r").arg(fixture("settings")).arg(".").status().unwrap().success());
    bed.issue_certificate("tls", "localhost,IP:10.0.0.2", P256, 30);
    let upstream = TcpListener::bind((HOST, 3000)).unwrap();
    thread::spawn(move || {
        for stream in upstream.incoming() {
            let mut proxy = Client(BufReader::new(stream.unwrap()));
            let head = proxy.read_head_text();
            let line = head.lines().next().unwrap();
            proxy.send(&format!("HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{line}"));
        }
    });
}
