//! Certificates from OpenSSL, and OpenSSL as a client.

use std::{
    io::BufReader,
    net::{TcpListener, TcpStream},
    os::fd::OwnedFd,
    process::Stdio,
};

use crate::{Bed, Client, PATIENCE, Process};

/// OpenSSL's words for a new key of certbot's usual kind.
pub const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";

impl Bed {
    /// Makes `fullchain.pem` and `privkey.pem` in `folder`, as certbot would, for names with commas
    /// between them. They lead to `root.pem` by way of an intermediate, and are valid for `days`.
    pub fn certify(&self, folder: &str, names: &str, key: &str, days: i32) {
        let issue = |name: &str, key: &str, issuer: &str, days: i32, extension: &str| {
            let subject = name.replace('/', "-");
            self.ok(&format!(
                "openssl req -new -newkey {key} -nodes -keyout {name}.key -out request -subj /CN={subject} -addext {extension}"
            ));
            self.ok(&format!(
                "openssl x509 -req -in request -copy_extensions copy -CA {issuer}.pem -CAkey {issuer}.key -days {days} -out {name}.pem"
            ));
        };
        if !self.path("root.pem").exists() {
            self.ok(&format!("openssl req -x509 -newkey {P256} -nodes -keyout root.key -out root.pem -subj /CN=root"));
            issue("issuer", P256, "root", 30, "basicConstraints=critical,CA:TRUE");
        }
        let own = format!("{folder}/cert");
        self.write(format!("{own}.pem"), "");
        issue(
            &own,
            key,
            "issuer",
            days,
            &format!(
                "subjectAltName=DNS:{}",
                names.replace(',', ",DNS:").replace("DNS:IP:", "IP:")
            ),
        );
        self.write(
            format!("{folder}/fullchain.pem"),
            [self.read(&format!("{own}.pem")), self.read("issuer.pem")].concat(),
        );
        self.ok(&format!("mv {own}.key {folder}/privkey.pem"));
    }

    /// A connection that `openssl s_client` carries over TLS, for as long as its process is kept.
    pub fn secure_client(&self, flags: &str) -> (Client, Process) {
        let mut command = self.command(&format!(
            "openssl s_client -quiet -verify_return_error -CAfile root.pem {flags}"
        ));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let ours = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let theirs = OwnedFd::from(listener.accept().unwrap().0);
        ours.set_read_timeout(Some(PATIENCE)).unwrap();
        let process = Process::with_streams(
            &mut command,
            theirs.try_clone().unwrap().into(),
            Some(Stdio::from(theirs)),
        );
        (Client(BufReader::new(ours)), process)
    }
}
