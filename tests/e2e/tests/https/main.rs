//! HTTPS, as stock clients and certbot see it.

#![cfg(test)]

mod certbot;
mod clients;
mod files;
mod protocol;
mod reload;
mod replicas;

use pinnace_e2e::{P256, Process, Response, TAP_FLAGS, Testbed};

/// The flags that make curl connect to the guest for any host name.
const CURL: &str = "--cacert root.pem --connect-to ::10.0.0.2:";

/// A site with HTTPS, and a certificate for example.test in `tls/`.
fn bed() -> Testbed {
    let bed = Testbed::new();
    bed.write("site/pinnace.toml", "[http]\nhealth = \"/healthz\"\n[https]\n");
    bed.issue_certificate("tls", "example.test", P256, 30);
    bed
}

fn serve(bed: &Testbed, flags: &str) -> Process {
    let server = bed.serve(&format!("site {TAP_FLAGS} {flags}"));
    server.wait_for("Serving on https://");
    server
}

#[track_caller]
fn get(bed: &Testbed, arguments: &str) -> Response {
    bed.curl(&format!("{CURL} {arguments}"))
}

/// OpenSSL's output for a handshake and one request.
fn handshake(bed: &Testbed, flags: &str) -> String {
    let client = Process::interactive(&mut bed.command(&format!(
        "openssl s_client -connect 10.0.0.2:443 -CAfile root.pem -verify_return_error -ign_eof {flags}"
    )));
    client.write_line("GET / HTTP/1.0\r\n\r");
    client.wait().text
}

#[track_caller]
fn assert_contains(text: &str, words: &[&str]) {
    words.iter().for_each(|word| assert!(text.contains(word), "{word:?} is not in:\n{text}"));
}

#[test]
fn a_redirect_to_a_port_that_is_not_published_is_pointed_out() {
    let bed = bed();
    let log =
        |flags| bed.serve(&format!("site --cert tls --publish 0.0.0.0:8080:80 {flags}")).stop();
    log("").assert(0, &["warning: the site redirects", "add --publish 0.0.0.0:8443:443"]);
    assert!(!log("--publish 9443:443").text.contains("warning"));
    bed.write("site/pinnace.toml", "https.redirect = false");
    assert!(!log("").text.contains("warning"));
}
