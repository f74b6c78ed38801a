//! certbot gets and renews a certificate for an image behind the switch. The CA is Pebble.

use pinnace_e2e::{
    P256, Process, eventually,
    switch::{HostPair, SWITCH_FLAGS},
};

const SETTINGS: &str = r#"
[https]

[[route]]
path = "/.well-known/acme-challenge"
proxy = "http://127.0.0.1:8402"
"#;

const PEBBLE: &str = r#"{ "pebble": {
    "listenAddress": "192.0.2.1:14000", "managementListenAddress": "127.0.0.1:15000",
    "certificate": "tls/fullchain.pem", "privateKey": "tls/privkey.pem", "httpPort": 80, "tlsPort": 443
} }"#;

#[test]
fn certbot_gets_and_renews_a_certificate_through_the_proxy() {
    let pair = HostPair::new();
    let (host, remote) = (&pair.host, &pair.remote);
    remote.issue_certificate("tls", "localhost,IP:192.0.2.1", P256, 30);
    remote.write("pebble.json", PEBBLE);
    remote.write("dnsmasq.conf", "");
    let _dns = remote.start(
        "dnsmasq --no-daemon --conf-file=dnsmasq.conf --no-resolv --no-hosts --listen-address=127.0.0.1 --bind-interfaces \
         --local=/test/ --host-record=example.test,192.0.2.2",
    );
    let mut pebble = remote.command("pebble -config pebble.json -dnsserver 127.0.0.1:53");
    let _pebble =
        Process::start(pebble.envs([("PEBBLE_VA_NOSLEEP", "1"), ("PEBBLE_WFE_NONCEREJECT", "0")]));
    let root = "curl -qs --cacert root.pem -o pebble.pem https://localhost:15000/roots/0";
    eventually("Pebble", || (remote.run(root).status == Some(0)).then_some(()));

    let _switch = pair.start_switch("--uplink xdp:eth0");
    host.write("site/pinnace.toml", SETTINGS);
    host.run_ok("mkdir letsencrypt");
    let server = host.serve(&format!(
        "site {SWITCH_FLAGS} --grant tcp:8402 --cert letsencrypt/live/example.test --await-certs"
    ));
    assert!(server.text().contains("left out until the next reload"));

    let mut serials = Vec::new();
    for (round, words) in [
        "certonly --standalone --http-01-address 127.0.0.1 --http-01-port 8402 -d example.test \
         --server https://192.0.2.1:14000/dir --agree-tos --register-unsafely-without-email",
        "renew --force-renewal --no-random-sleep-on-renew",
    ]
    .into_iter()
    .enumerate()
    {
        let mut certbot = host.command(&format!(
            "certbot {words} -n --config-dir letsencrypt --work-dir work --logs-dir logs"
        ));
        certbot
            .env("REQUESTS_CA_BUNDLE", remote.path("root.pem"))
            .args(["--deploy-hook", &format!("kill -HUP {}", server.id())]);
        Process::start(&mut certbot).wait().assert(0, &[]);
        server.wait_for_count("Reloaded the certificates", round + 1);
        let response =
            remote.curl("-L --cacert pebble.pem --connect-to ::192.0.2.2: http://example.test/");
        assert_eq!(response.status_and_text(), (200, "home\n"));
        let shown =
            remote.run_ok("openssl s_client -connect 192.0.2.2:443 -servername example.test");
        serials.push(shown.split("-----").nth(2).unwrap().to_owned());
    }
    assert_ne!(serials[0], serials[1]);
}
