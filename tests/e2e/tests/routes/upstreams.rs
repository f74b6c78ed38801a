//! Upstreams with names and TLS, and real clients' addresses.

use pinnace_e2e::{GUEST, P256, TAP_FLAGS, Testbed, eventually, random_bytes};
use rustix::process::Signal;

use crate::serve;

#[test]
fn an_https_upstream_is_verified_and_carries_large_bodies_both_ways_on_each_network() {
    let bed = Testbed::new();
    bed.issue_certificate("tls", "app.test", P256, 30);
    let _dns = bed.start("dnsmasq -d -C /dev/null -R -h -u root --address=/test/10.0.0.1");
    let _nginx = bed.start(&bed.nginx(
        "server { listen 3443 ssl; ssl_certificate tls/fullchain.pem; ssl_certificate_key tls/privkey.pem; ssl_protocols TLSv1.2 TLSv1.3;
            root .; client_max_body_size 0; dav_methods PUT; location /name { return 200 \"$ssl_server_name $connection_requests\"; } }",
    ));
    bed.write("large", random_bytes(5 << 20));
    bed.write(
        "site/pinnace.toml",
        "route = [
        { proxy = 'https://app.test:3443', upstream_ca = '../root.pem', max_body = 'unlimited' },
        { path = '/untrusted', proxy = 'https://app.test:3443' },
        { path = '/misnamed', proxy = 'https://other.test:3443', upstream_ca = '../root.pem' },
    ]",
    );
    for (flags, address) in [(TAP_FLAGS, GUEST), ("", "127.0.0.1:8080")] {
        let server = bed.serve(&format!("site {flags} --dns 10.0.0.1"));
        eventually("nginx", || {
            (bed.curl(&format!("{address}/name")).status_and_text() == (200, "app.test 2"))
                .then_some(())
        });
        assert!(bed.curl(&format!("-T large {address}/copy")).status < 300);
        assert!(bed.curl(&format!("--limit-rate 20M {address}/copy")).body == bed.read("large"));
        for (path, words) in
            [("untrusted", "name its root with `upstream_ca`"), ("misnamed", "not valid for name")]
        {
            assert_eq!(bed.curl(&format!("{address}/{path}")).status, 502);
            server.wait_for(words);
        }
        server.stop().assert(0, &[]);
    }
}

#[test]
fn a_busy_route_follows_its_upstreams_name_to_a_new_address() {
    let bed = Testbed::new();
    bed.run_ok("ip address add 10.0.0.9/24 dev tap0");
    bed.write("hosts", "10.0.0.1 app.test");
    let dns = bed.start(&format!(
        "dnsmasq -d -C /dev/null -R -h -u root --local=/test/ --local-ttl=1 -H {}",
        bed.path("hosts").display()
    ));
    let _nginx = bed.start(&bed.nginx("server { listen 3000; return 200 $server_addr; }"));
    let _server = serve(&bed, "[[route]]\nproxy = 'HTTP://App.test:3000'", "--dns 10.0.0.1");
    for address in ["10.0.0.1", "10.0.0.9"] {
        eventually(address, || (bed.curl(GUEST).status_and_text() == (200, address)).then_some(()));
        bed.write("hosts", "10.0.0.9 app.test");
        dns.signal(Signal::HUP);
    }
}

#[test]
fn published_ports_give_rules_and_logs_the_real_client() {
    let bed = Testbed::new();
    bed.write(
        "site/pinnace.toml",
        "http = { access_log = 'combined', trusted_proxies = '127.0.0.9', proxy_protocol = true }
        route = [{ allow = ['127.0.0.5', '::1'] }]",
    );
    let server = bed.serve("site --publish 127.0.0.1:8080:80 --publish [::1]:8080:80");
    for (arguments, client, status) in [
        ("--interface 127.0.0.5 127.0.0.1:8080", "127.0.0.5", 200),
        ("--interface 127.0.0.6 -H X-Forwarded-For:127.0.0.5 127.0.0.1:8080", "127.0.0.6", 403),
        ("[::1]:8080", "::1", 200),
        ("--interface 127.0.0.9 --haproxy-protocol 127.0.0.1:8080", "127.0.0.9", 403),
        ("--interface 127.0.0.7 --haproxy-protocol 127.0.0.1:8080", "127.0.0.7", 400),
    ] {
        assert_eq!(bed.curl(arguments).status, status, "{arguments}");
        server.wait_for(&format!("{client} - - ["));
    }
}
