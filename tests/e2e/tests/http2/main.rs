//! HTTP/2, as h2spec, stock clients, a browser and gRPC see it.

#![cfg(test)]

mod browsers;
mod clients;
mod grpc;

use pinnace_e2e::{P256, Process, TAP_FLAGS, Testbed, target_path};

const SETTINGS: &str = r#"
http = { h2c = true, access_log = "combined", max_body = 100_000_000 }
https = { redirect = false }
"#;

/// Serves the site on the TAP, with these routes.
fn serve(bed: &Testbed, routes: &str) -> Process {
    bed.write("site/pinnace.toml", format!("{SETTINGS}{routes}"));
    bed.issue_certificate("tls", "example.test,IP:10.0.0.2", P256, 30);
    let server = bed.serve(&format!("site {TAP_FLAGS} --cert tls"));
    server.wait_for("Serving on https://");
    server
}

/// The path of a program that `tests/run` has installed with `go install`.
fn go_tool(name: &str) -> String {
    target_path("go").join(name).display().to_string()
}
