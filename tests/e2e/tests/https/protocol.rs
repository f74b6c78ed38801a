//! Versions, suites, names, resumption, and what is refused.

use std::io::Write;

use pinnace_e2e::{Client, GUEST, P256, Process, random_bytes};

use crate::{
    assert_contains, bed,
    clients::{Recorder, X25519_MLKEM768, load_in_chromium},
    get, handshake, serve,
};

#[test]
fn every_suite_carries_a_large_file_with_every_kind_of_key() {
    let bed = bed();
    bed.write("site/large", random_bytes(1 << 20));
    bed.issue_certificate("rsa", "rsa.test", "rsa:2048", 30);
    bed.issue_certificate("p384", "p384.test", "ec -pkeyopt ec_paramgen_curve:P-384", 30);
    let _server = serve(&bed, "--cert tls --cert rsa --cert p384");
    for (name, kind) in [("example", "ECDSA"), ("rsa", "RSA"), ("p384", "ECDSA")] {
        let new = ["AES_128_GCM_SHA256", "AES_256_GCM_SHA384", "CHACHA20_POLY1305_SHA256"];
        let old = ["AES128-GCM-SHA256", "AES256-GCM-SHA384", "CHACHA20-POLY1305"];
        let new = new.map(|suite| format!("--tlsv1.3 --tls13-ciphers TLS_{suite}"));
        let old = old.map(|suite| format!("--tls-max 1.2 --ciphers ECDHE-{kind}-{suite}"));
        for flags in new.iter().chain(&old) {
            assert!(
                get(&bed, &format!("{flags} https://{name}.test/large")).body
                    == bed.read("site/large"),
                "{name} {flags}"
            );
        }
    }
    for (flags, words) in [
        ("-groups P-256", "ECDH, prime256v1"),
        ("-groups P-384 -tls1_2 -servername p384.test", "ECDH, secp384r1"),
        // The client's first key share is unsupported, so it gets a HelloRetryRequest.
        ("-groups X448:X25519", "Temp Key: X25519"),
        ("-tls1_2 -servername rsa.test -sigalgs RSA+SHA256", "Peer signature type: RSA\n"),
        ("-tls1_3 -servername rsa.test", "Peer signature type: RSA-PSS"),
        ("-alpn spdy/3,http/1.1", "ALPN protocol: http/1.1"),
        // The client's hello takes ten records.
        (
            &format!("-max_send_frag 512 -alpn {}http/1.1", format!("{:x<250},", "").repeat(20)),
            "ALPN protocol: http/1.1",
        ),
    ] {
        assert_contains(&handshake(&bed, flags), &[words, "200 OK", "home\n", "\nclosed\n"]);
    }
}

#[test]
fn the_name_chooses_the_certificate_and_the_client_its_kind() {
    let bed = bed();
    bed.issue_certificate("wild", "*.example.test", P256, 30);
    bed.issue_certificate("exact", "other.test,WWW.example.test", P256, 30);
    bed.issue_certificate("rsa", "example.test", "rsa:2048", 30);
    let _server = serve(&bed, "--cert tls --cert wild --cert exact --cert rsa");
    for (flags, chosen) in [
        ("-servername example.test", "tls"),
        ("-servername a.example.test", "wild"),
        ("-servername www.EXAMPLE.test", "exact"),
        ("-servername a.b.example.test", "tls"),
        ("-noservername", "tls"),
        ("-servername example.test -sigalgs rsa_pss_rsae_sha256", "rsa"),
        ("-servername example.test -tls1_2 -cipher ECDHE-RSA-AES128-GCM-SHA256", "rsa"),
    ] {
        assert_contains(
            &handshake(&bed, flags),
            &[&format!("subject=CN = {chosen}-cert"), "200 OK"],
        );
    }
}

#[test]
fn a_client_of_an_address_gets_the_certificate_that_has_it() {
    let bed = bed();
    bed.issue_certificate("local", "local.test,IP:127.0.0.1", P256, 30);
    bed.issue_certificate("v4", "v4.test,IP:192.0.2.9,IP:10.0.0.2", P256, 30);
    bed.issue_certificate("v6", "v6.test,IP:fd00::2", P256, 30);
    let certificates = "--cert tls --cert local --cert v4 --cert v6";
    let assert_served = |url: &str| {
        assert_eq!(
            bed.curl(&format!("--cacert root.pem {url}")).status_and_text(),
            (200, "home\n")
        );
    };
    let server = serve(&bed, certificates);
    assert_served("https://10.0.0.2/");
    assert_served("https://[fd00::2]/");
    // Some clients send the address as the server's name. A real name outranks the address.
    for (name, chosen) in [("10.0.0.2", "v4"), ("v6.test", "v6"), ("unknown.test", "tls")] {
        let text = handshake(&bed, &format!("-servername {name}"));
        assert_contains(&text, &[&format!("subject=CN = {chosen}-cert"), "200 OK"]);
    }
    server.stop().assert(0, &[]);

    // Behind a published port, no certificate has the guest's own address.
    let server = bed.serve(&format!("site {certificates}"));
    server.wait_for("Serving on https://");
    assert_served("https://127.0.0.1:8443/");
}

#[test]
fn aes_128_is_chosen_unless_the_client_puts_chacha20_first() {
    let bed = bed();
    let _server = serve(&bed, "--cert tls");
    let [aes_128, aes_256, chacha] =
        ["TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"];
    for (offered, chosen) in
        [([aes_256, chacha, aes_128], aes_128), ([chacha, aes_128, aes_256], chacha)]
    {
        let text = handshake(&bed, &format!("-ciphersuites {}", offered.join(":")));
        assert_contains(&text, &[&format!("Cipher is {chosen}"), "200 OK"]);
    }
}

#[test]
fn rsa_keys_of_every_size_sign() {
    let bed = bed();
    // graviola leaves the first two to RustCrypto.
    let sizes = [2050, 2560, 3072, 4096];
    for bits in sizes {
        bed.issue_certificate(
            &bits.to_string(),
            &format!("{bits}.test"),
            &format!("rsa:{bits}"),
            30,
        );
    }
    let _server = serve(&bed, &sizes.map(|bits| format!("--cert {bits}")).join(" "));
    for bits in sizes {
        for flags in ["-tls1_3", "-tls1_2 -sigalgs RSA+SHA256"] {
            let text = handshake(&bed, &format!("-servername {bits}.test {flags}"));
            assert_contains(&text, &[&format!("subject=CN = {bits}-cert"), "200 OK"]);
        }
    }
}

#[test]
fn a_session_is_resumed_in_both_versions() {
    let bed = bed();
    let _server = serve(&bed, "--cert tls");
    for version in ["-tls1_3", "-tls1_2"] {
        assert_contains(
            &handshake(&bed, &format!("{version} -sess_out session")),
            &["New, TLS", "200 OK"],
        );
        assert_contains(
            &handshake(&bed, &format!("{version} -sess_in session")),
            &["Reused, TLS", "200 OK"],
        );
    }
}

#[test]
fn a_client_that_cannot_be_served_is_told_why_and_the_next_is_served() {
    let bed = bed();
    let _server = serve(&bed, "--cert tls");
    for (flags, alert) in [
        ("-tls1_1 -cipher DEFAULT@SECLEVEL=0", "alert "),
        ("-tls1_2 -cipher ECDHE-ECDSA-AES128-SHA", "alert handshake failure"),
        ("-alpn h3", "no application protocol"),
    ] {
        let text = handshake(&bed, flags);
        assert!(text.contains(alert) && !text.contains("200 OK"), "{text}");
    }
    assert_eq!(
        bed.curl("http://10.0.0.2:443/").status_and_text(),
        (400, "This port takes HTTPS alone.\n")
    );
    for start in [&[22, 3, 1, 0x40, 0][..], &[22, 3, 1, 0xff, 0xff], &[0]] {
        let mut client = Client::connect((GUEST, 443));
        let _ = client.0.get_mut().write_all(&[start, &random_bytes(40_000)].concat());
        // It is closed or reset, after an alert at most.
        assert!(client.read_to_end().unwrap_or_default().len() <= 7);
    }
    assert_eq!(get(&bed, "https://example.test/").status_and_text(), (200, "home\n"));
}

#[test]
fn keys_are_updated_and_a_renegotiation_is_refused() {
    let bed = bed();
    let _server = serve(&bed, "--cert tls");
    let start = |version| {
        let command = &mut bed
            .command(&format!("openssl s_client -connect 10.0.0.2:443 -crlf -msg {version}"));
        let client = Process::interactive(command);
        client.wait_for("Verify return code");
        client
    };
    let client = start("-tls1_3");
    for (round, command) in [(1, "K"), (2, "k"), (3, "K")] {
        client.write_line(command);
        client.wait_for_count("KEYUPDATE", round);
        client.write_line("GET / HTTP/1.1\nHost: a\n");
        client.wait_for_count("home\n", round);
    }
    assert_eq!(client.text().matches("<<< TLS 1.3, Handshake [length 0005], KeyUpdate").count(), 2);
    let client = start("-tls1_2");
    client.write_line("R");
    client.wait().assert(1, &["RENEGOTIATING"]);
}

#[test]
fn requests_are_pipelined_and_allocate_nothing() {
    let bed = bed();
    let server = serve(&bed, "--cert tls");
    let (mut client, _openssl) = bed.tls_client("-connect 10.0.0.2:443");
    client.send(&"GET / HTTP/1.1\r\nHost: a\r\n\r\n".repeat(1000));
    (0..1000).for_each(|_| assert_eq!(client.read_response().status_and_text(), (200, "home\n")));
    let mut allocations = || {
        (0..100).for_each(|_| assert_eq!(client.get("/").status, 200));
        server.counters()["heap_allocations"]
    };
    let before = allocations();
    assert_eq!(allocations(), before);
}

#[test]
fn plain_http_redirects_to_https_except_for_health_and_challenges() {
    let bed = bed();
    bed.write("site/.well-known/acme-challenge/token", "proof");
    let server = serve(&bed, "--cert tls");
    for (request, status, location) in [
        ("http://example.test/a%20b?c=d", 301, "https://example.test/a%20b?c=d"),
        ("-d x http://example.test:80//a", 308, "https://example.test//a"),
        ("http://example.test/healthz", 200, ""),
        ("http://example.test/.well-known/acme-challenge/token", 200, ""),
        (
            "http://example.test/.well-known/acme-challenge/../../index.html",
            301,
            "https://example.test/.well-known/acme-challenge/../../index.html",
        ),
        ("--http1.0 -H Host: http://example.test/", 400, ""),
    ] {
        let response = get(&bed, request);
        assert_eq!((response.status, response.header("location")), (status, location), "{request}");
    }
    server.stop().assert(0, &[]);

    let server = bed.serve("site --cert tls");
    assert_eq!(server.wait_for("Serving on https://"), "127.0.0.1:8443");
    let response =
        bed.curl("-L --cacert root.pem --connect-to ::127.0.0.1: http://example.test:8080/");
    assert_eq!(response.status_and_text(), (200, "home\n"));
    server.stop().assert(0, &[]);

    bed.write("site/pinnace.toml", "[https]\nredirect = false\n");
    let _server = serve(&bed, "--cert tls");
    assert_eq!(get(&bed, "http://example.test/").status_and_text(), (200, "home\n"));
}

#[test]
fn chromium_follows_the_redirect_to_a_certificate_that_it_trusts() {
    let bed = bed();
    bed.write("site/index.html", "<script src=a.js></script>");
    bed.write("site/a.js", "document.write(location.protocol + window.isSecureContext)");
    bed.trust_root_in(".pki/nssdb");
    // A TAP that comes up is a change of network to Chromium, which then gives up.
    let _server = bed.serve("site --cert tls");
    let mut chromium = bed.chromium("http://example.test:8080/");
    chromium.env("HOME", bed.path("")).arg("--host-resolver-rules=MAP example.test 127.0.0.1");
    Process::start(&mut chromium).wait().assert(0, &["https:true"]);
}

#[test]
fn baked_keys_serve_with_no_tender_on_processors_with_and_without_avx2_and_aes() {
    let bed = bed();
    bed.write("site/pinnace.toml", "[http]\naccess_log = \"combined\"\n[https]\n");
    bed.assert_fails("pinnace build site -o site.img --bake-keys", 2, &["[[https.certificate]]"]);
    bed.assert_fails("pinnace build site -o site.iso --format iso", 1, &["--bake-keys"]);
    bed.write(
        "site/pinnace.toml",
        "[http]\naccess_log = \"combined\"\n[[https.certificate]]\nchain = \"../tls\"\n\
         [[https.certificate]]\nchain = \"../rsa\"\n",
    );
    bed.issue_certificate("rsa", "rsa.test", "rsa:2048", 30);
    bed.run_ok("pinnace build site -o bare.img");
    bed.qemu("-M q35 -cpu max -kernel bare.img", "virtio-net-pci", None)
        .wait_for("error: HTTPS has no certificate");

    bed.run_ok("pinnace build site -o site.img --bake-keys");
    assert_eq!(bed.run_ok("stat -c %a site.img"), "600\n");
    assert!(bed.run_ok("pinnace inspect site.img").contains("baked in"));
    bed.trust_root_in(".pki/nssdb");
    let recorder = Recorder::start("10.0.0.2:443");
    // The first runs graviola. Each of the others lacks something that it needs, and the last AES too.
    for (cpu, cipher) in [
        ("max", "AES_128"),
        ("max,-bmi2,-vaes", "AES_128"),
        ("Westmere", "AES_128"),
        ("qemu64", "CHACHA20"),
    ] {
        let guest = bed.qemu(
            &format!("-M q35 -cpu {cpu} -device virtio-rng-pci -kernel site.img"),
            "virtio-net-pci",
            Some("ip=10.0.0.2/24"),
        );
        guest.wait_for("Listening on TCP port 443");
        assert_eq!(get(&bed, "https://example.test/").status_and_text(), (200, "home\n"));
        assert!(guest.wait_for("10.0.0.1 - - [").contains("] \"GET / HTTP/2.0\" 200 5 "));
        for flags in ["-groups X25519", "-groups P-256 -servername rsa.test", "-groups P-384"] {
            assert_contains(
                &handshake(&bed, flags),
                &[&format!("Cipher is TLS_{cipher}"), "200 OK"],
            );
        }
        load_in_chromium(&bed);
        recorder.assert_handshakes(1, X25519_MLKEM768, cpu);
    }
}
