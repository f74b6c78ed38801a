//! Certificates from OpenSSL, and OpenSSL as a client.

use std::{
    io::BufReader,
    net::{TcpListener, TcpStream},
    os::fd::OwnedFd,
    process::Stdio,
};

use crate::{Client, Process, TIMEOUT, Testbed};

/// The `-newkey` argument for a P-256 key, which is certbot's default.
pub const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";

impl Testbed {
    /// Makes an NSS database in `folder` that trusts the test's root, for a browser.
    pub fn trust_root_in(&self, folder: &str) {
        self.run_ok(&format!("mkdir -p {folder}"));
        self.run_ok(&format!("certutil -d sql:{folder} -N --empty-password"));
        self.run_ok(&format!("certutil -d sql:{folder} -A -t C,, -n root -i root.pem"));
    }

    /// Makes `fullchain.pem` and `privkey.pem` in `folder`, as certbot would, for comma-separated
    /// `names`. The certificate chains to `root.pem` through an intermediate, and lasts `days`.
    pub fn issue_certificate(&self, folder: &str, names: &str, key: &str, days: i32) {
        let issue = |name: &str, key: &str, issuer: &str, days: i32, extension: &str| {
            let subject = name.replace('/', "-");
            self.run_ok(&format!(
                "openssl req -new -newkey {key} -nodes -keyout {name}.key -out request -subj /CN={subject} -addext {extension}"
            ));
            self.run_ok(&format!(
                "openssl x509 -req -in request -copy_extensions copy -CA {issuer}.pem -CAkey {issuer}.key -days {days} -out {name}.pem"
            ));
        };
        if !self.path("root.pem").exists() {
            self.run_ok(&format!("openssl req -x509 -newkey {P256} -nodes -keyout root.key -out root.pem -subj /CN=root"));
            issue("issuer", P256, "root", 30, "basicConstraints=critical,CA:TRUE");
        }
        let leaf = format!("{folder}/cert");
        self.write(format!("{leaf}.pem"), "");
        issue(
            &leaf,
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
            [self.read(&format!("{leaf}.pem")), self.read("issuer.pem")].concat(),
        );
        self.run_ok(&format!("mv {leaf}.key {folder}/privkey.pem"));
    }

    /// Opens a TLS connection through `openssl s_client`. It closes when the process is dropped.
    pub fn tls_client(&self, flags: &str) -> (Client, Process) {
        let mut command = self.command(&format!(
            "openssl s_client -quiet -verify_return_error -CAfile root.pem {flags}"
        ));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let ours = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let theirs = OwnedFd::from(listener.accept().unwrap().0);
        ours.set_read_timeout(Some(TIMEOUT)).unwrap();
        let process = Process::with_streams(
            &mut command,
            theirs.try_clone().unwrap().into(),
            Some(Stdio::from(theirs)),
        );
        (Client(BufReader::new(ours)), process)
    }
}
