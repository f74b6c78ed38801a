//! Certificates and their keys. The `https` suite tests the limit on their number.

use pinnace_e2e::{GUEST, P256, Testbed};

use crate::{capped, padded, serve};

/// Writes the chain of `tls` to `name`, with a further certificate that makes it `len` bytes of DER.
fn write_chain_of_len(bed: &Testbed, name: &str, len: usize) {
    let der_len = |file: &str| {
        bed.run_ok(&format!("openssl x509 -in {file} -outform DER -out der"));
        bed.read("der").len()
    };
    // The signatures of Ed25519 are all of one length.
    let filler = |padding: usize| {
        bed.run_ok(&format!(
            "openssl req -x509 -newkey ed25519 -nodes -keyout filler.key -out filler.pem \
             -subj /CN=filler -set_serial 1 -addext nsComment={}",
            "a".repeat(padding)
        ));
        der_len("tls/cert.pem") + der_len("issuer.pem") + der_len("filler.pem")
    };
    assert_eq!(filler(1000 + len - filler(1000)), len);
    let parts = ["tls/fullchain.pem", "filler.pem", "tls/privkey.pem"];
    bed.write(name, parts.map(|it| bed.read(it)).concat());
}

#[track_caller]
fn assert_limit(bed: &Testbed, at: &str, past: &str, words: &str) {
    let server = serve(bed, "[https]", &format!("--cert {at}"));
    for version in ["--tlsv1.3", "--tls-max 1.2"] {
        let flags = format!("{version} --cacert root.pem --resolve example.test:443:{GUEST}");
        assert_eq!(bed.curl(&format!("{flags} https://example.test/")).status, 200);
    }
    server.stop().assert(0, &[]);
    bed.assert_fails(&capped(format!("run site --mem 8 --cert {past}")), 1, &[words]);
}

#[test]
fn an_rsa_key_has_2048_to_4096_bits() {
    let bed = Testbed::new();
    for (at, past) in [(2048, 2047), (4096, 4097)] {
        bed.issue_certificate("tls", "example.test", &format!("rsa:{at}"), 30);
        // With its usual exponent, OpenSSL makes no long key with an odd number of bits.
        let key = format!("rsa:{past} -pkeyopt rsa_keygen_pubexp:65521");
        bed.issue_certificate("past", "example.test", &key, 30);
        // The longest key and the longest chain together give the largest handshake.
        write_chain_of_len(&bed, "longest", 12 << 10);
        assert_limit(&bed, "longest", "past", &format!("{past} bits, and not of 2048 to 4096"));
    }
}

#[test]
fn a_chain_has_12_kib_and_a_file_and_all_certificates_together_1_mib() {
    let bed = Testbed::new();
    bed.issue_certificate("tls", "example.test", P256, 30);
    write_chain_of_len(&bed, "longest", 12 << 10);
    write_chain_of_len(&bed, "too-long", (12 << 10) + 1);
    let text = String::from_utf8(bed.read("longest")).unwrap() + "~";
    bed.write("largest", padded(&text, 1 << 20));
    bed.write("too-large", padded(&text, (1 << 20) + 1));
    let many = |count| vec!["longest"; count].join(" --cert ");
    for (at, past, words) in [
        ("longest", "too-long", "over 12 KiB"),
        ("largest", "too-large", "at most 1 MiB"),
        (&many(84), &many(85), "or 1 MiB; give fewer"),
    ] {
        assert_limit(&bed, at, past, words);
    }
}
