//! PEM files as they are really saved, and those that cannot be used.

use pinnace_e2e::{P256, TAP_FLAGS};

use crate::{bed, get, serve};

#[test]
fn files_work_however_they_were_saved() {
    let bed = bed();
    bed.issue_certificate("rsa", "example.test", "rsa:2048", 30);
    let text = |name: &str| String::from_utf8(bed.read(name)).unwrap();
    let (own, issuer, key) = (text("tls/cert.pem"), text("issuer.pem"), text("tls/privkey.pem"));
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let described = bed.run_ok("openssl x509 -in tls/cert.pem -text");
    let sec_1 = bed.run_ok("openssl ecparam -name prime256v1")
        + &bed.run_ok("openssl pkey -in tls/privkey.pem -traditional");
    for (chain, key) in [
        (windows(&own) + &windows(&issuer), windows(&key)),
        (
            format!("{described}\nIssuer:\n{issuer}\n-- \nSent from my phone"),
            format!("Bag Attributes\n{key}"),
        ),
        (format!("{}{issuer}", own.trim_end()).replace('\n', "  \n\t"), sec_1),
        (text("rsa/fullchain.pem"), bed.run_ok("openssl pkey -in rsa/privkey.pem -traditional")),
    ] {
        bed.write("chain", &chain);
        bed.write("key", &key);
        bed.write("both", key + &chain);
        for flags in ["--cert chain --key key", "--cert both"] {
            let server = serve(&bed, flags);
            assert_eq!(get(&bed, "https://example.test/").status_and_text(), (200, "home\n"));
            assert!(!server.stop().text.contains("warning"));
        }
    }
}

#[test]
fn a_file_that_cannot_be_used_is_named_before_the_start() {
    let bed = bed();
    bed.issue_certificate("other", "example.test", P256, 30);
    bed.issue_certificate("old", "example.test", P256, -1);
    bed.issue_certificate("weak", "example.test", "rsa:1024", 30);
    bed.issue_certificate("edwards", "example.test", "ed25519", 30);
    let chain = String::from_utf8(bed.read("tls/fullchain.pem")).unwrap();
    bed.write("reversed", [bed.read("issuer.pem"), bed.read("tls/cert.pem")].concat());
    bed.write("cut", &chain[..chain.len() - 100]);
    bed.write("typo", chain.replacen('\n', "\n\n*", 1));
    bed.write("utf16", Vec::from_iter(chain.encode_utf16().flat_map(u16::to_le_bytes)));
    bed.write("long", chain.repeat(20));
    bed.run_ok("openssl x509 -in tls/cert.pem -outform DER -out der");
    bed.run_ok("openssl pkey -in tls/privkey.pem -aes128 -passout pass:secret -out locked");
    bed.run_ok("truncate -s 2M huge");
    bed.run_ok("mkfifo pipe");
    let second = format!(
        "line {}",
        String::from_utf8(bed.read("tls/cert.pem")).unwrap().lines().count() + 1
    );
    bed.run_ok("pinnace build site -o site.img");
    for (flags, words) in [
        ("old", &["old/fullchain.pem\", line 1", "expired at 20"][..]),
        (
            "tls --key other/privkey.pem",
            &["tls/fullchain.pem", "does not match the key in \"other/privkey.pem\""],
        ),
        ("weak", &["weak/privkey.pem\", line 1", "1024 bits"]),
        ("edwards", &["edwards/privkey.pem", "not an ECDSA key"]),
        ("reversed --key tls/privkey.pem", &["must come first"]),
        ("cut --key tls/privkey.pem", &[&second, "no `-----END` line"]),
        ("typo --key tls/privkey.pem", &["line 3", "not base64"]),
        ("utf16", &["ASCII or UTF-8"]),
        ("der", &["not DER"]),
        ("long --key tls/privkey.pem", &["over 12 KiB"]),
        ("tls --key locked", &["locked\", line 1", "encrypted"]),
        ("tls/fullchain.pem", &["no `PRIVATE KEY`", "--key"]),
        ("tls/privkey.pem --key tls/fullchain.pem", &["no `CERTIFICATE`"]),
        ("huge", &["at most 1 MiB"]),
        ("pipe", &["not a regular file"]),
        ("missing", &["missing", "No such file"]),
        (&["tls"; 101].join(" --cert "), &["over 100 certificates"]),
    ] {
        bed.assert_fails(&format!("pinnace run site.img {TAP_FLAGS} --cert {flags}"), 1, words);
    }
    bed.assert_fails(
        "pinnace run site.img --cert tls --cert old --key tls/privkey.pem",
        2,
        &["once for each"],
    );
    bed.assert_fails("pinnace run --cert tls", 2, &["add [https]"]);
    let _server = serve(&bed, &"--cert tls ".repeat(100));
    assert_eq!(get(&bed, "https://example.test/").status, 200);
}

#[test]
fn an_image_with_tls_is_under_two_and_a_half_mebibytes() {
    let bed = bed();
    bed.run_ok("pinnace build site -o site.img");
    let len = bed.read("site.img").len();
    assert!(len < 5 << 19, "it has {len} bytes");
}

#[test]
fn keys_stay_out_of_the_image_and_an_image_cannot_choose_them() {
    let bed = bed();
    bed.run_ok("cp -r tls site/tls");
    bed.run_ok("mv site/tls/privkey.pem site/secret");
    bed.run_ok("cp root.key site/forgotten.key");
    bed.write(
        "site/pinnace.toml",
        "[[https.certificate]]\nchain = \"tls/fullchain.pem\"\nkey = \"secret\"\n",
    );
    let notes = bed.run_ok("pinnace build site -o site.img");
    assert!(
        notes.contains("\"secret\" (a private key)")
            && notes.contains("\"forgotten.key\" (a private key)"),
        "{notes}"
    );
    bed.run_ok("openssl pkey -in site/secret -outform DER -out key.der");
    for key in [bed.read("key.der"), bed.read("site/secret")] {
        assert!(!bed.read("site.img").windows(30).any(|bytes| bytes == &key[38..68]));
    }
    bed.assert_fails("pinnace run site.img", 1, &["--cert \"tls/fullchain.pem\" --key \"secret\""]);
    // The user's own settings are followed.
    let _server = serve(&bed, "");
    assert_eq!(get(&bed, "https://example.test/secret").status, 404);
}

#[test]
fn https_is_served_in_the_least_memory() {
    let bed = bed();
    let _server = serve(&bed, "--cert tls --mem 6");
    assert_eq!(get(&bed, "https://example.test/").status, 200);
}

#[test]
fn check_warns_of_each_certificate_that_run_would_refuse() {
    let bed = bed();
    let entry = |chain| format!("[[https.certificate]]\nchain = '{chain}'\n");
    bed.write("site/pinnace.toml", entry("../tls"));
    assert!(!bed.run_ok("pinnace check site").contains("warning"));
    bed.write("site/pinnace.toml", ["none.pem", "../tls/cert.pem"].map(entry).concat());
    bed.run("pinnace check site")
        .assert(0, &["would refuse", "none.pem", "no `PRIVATE KEY` block"]);
}
