//! What a reload takes, what it leaves alone, and what happens when it fails.

use std::{fs, net::TcpStream};

use pinnace_e2e::{P256, Testbed, eventually};
use rustix::process::Signal;

use crate::{Setup, build, image_status, publish, wait_until_drained};

#[test]
fn a_bad_image_leaves_the_old_one_serving_and_says_why() {
    for network in ["published", "tap", "replicas"] {
        let setup = Setup::new(network);
        let (bed, server) = (&setup.pair.host, setup.serve(""));
        let count = if network == "replicas" { 2 } else { 1 };
        let guests = || Some(server.descendants("pinnace-guest")).filter(|it| it.len() == count);
        let (before, mut image) = (eventually("every replica", guests), bed.read("two.img"));
        bed.write("short.img", &image[..image.len() / 2]);
        *image.last_mut().unwrap() ^= 1;
        bed.write("flipped.img", image);
        bed.write("text.img", "text");
        fs::remove_file(bed.path("site/large")).unwrap();
        build(bed, "secure", "[https]");
        bed.write("site/pinnace.toml", "");
        bed.build_misbehaving_guest("panic");
        for (name, answer, logged) in [
            ("short", "cut short", "cut short"),
            ("flipped", "does not match its checksum", "does not match its checksum"),
            ("text", "not a", "not a"),
            ("secure", "holds no keys", "holds no keys"),
            ("panic", "did not start", "the answer was 41"),
        ] {
            publish(bed, name);
            bed.assert_fails("pinnace reload", 1, &["the old image stays", answer]);
            server.wait_for(logged);
            assert_eq!(setup.page(), "one");
        }
        fs::remove_file(bed.path("site.img")).unwrap();
        bed.assert_fails("pinnace reload", 1, &["cannot open", "site.img"]);
        wait_until_drained(bed);
        assert_eq!(guests(), Some(before));
        assert_eq!(image_status(bed)["failed_reloads"], 6);
        publish(bed, "two");
        server.signal(Signal::HUP);
        server.wait_for("Now serving two");
        server.stop().assert(0, &[]);
    }
}

#[test]
fn a_guest_is_replaced_only_if_its_image_or_its_variables_have_changed() {
    let bed = Testbed::new();
    bed.issue_certificate("tls", "example.test", P256, 30);
    bed.write("env", "A=1");
    build(&bed, "site", "[https]");
    let server = bed.serve("site.img --cert tls --env-file env");
    let guest = server.child("pinnace-guest");
    build(&bed, "site", "[https]");
    bed.run("pinnace reload").assert(0, &["Reloaded the certificates"]);
    bed.issue_certificate("tls", "example.test", P256, -1);
    bed.assert_fails("pinnace reload", 1, &["the certificates were not reloaded"]);

    // A renewal does not wait for a broken image.
    bed.issue_certificate("tls", "example.test", P256, 30);
    bed.run_ok("mv site.img away.img");
    server.signal(Signal::HUP);
    server.wait_for_count("Reloaded the certificates", 2);
    assert_eq!(server.descendants("pinnace-guest"), [guest]);

    bed.run_ok("mv away.img site.img");
    bed.write("env", "A=2");
    bed.run("pinnace reload").assert(0, &["Now serving site"]);
}

#[test]
fn a_guest_that_has_its_certificate_is_not_replaced_by_one_that_awaits_it() {
    let bed = Testbed::new();
    build(&bed, "site", "[https]");
    bed.run_ok("mkdir tls");
    let server = bed.serve("site.img --cert tls --await-certs");
    build(&bed, "site", "[https]\nredirect = false");
    bed.run("pinnace reload").assert(0, &["Now serving"]);
    bed.issue_certificate("tls", "example.test", P256, 30);
    bed.run("pinnace reload").assert(0, &["Reloaded the certificates"]);
    bed.run_ok("rm tls/fullchain.pem");
    build(&bed, "site", "[https]");
    bed.assert_fails("pinnace reload", 1, &["did not start"]);
    server.wait_for("it cannot be read");
    assert_eq!(bed.curl("--insecure https://127.0.0.1:8443").status, 200);
}

#[test]
fn a_small_image_that_is_written_over_or_was_damaged_from_the_start_is_mended_by_a_reload() {
    let bed = Testbed::new();
    ["one", "two"].into_iter().for_each(|name| build(&bed, name, ""));
    let mut damaged = bed.read("one.img");
    *damaged.last_mut().unwrap() ^= 1;
    bed.write("site.img", damaged);
    let server = bed.serve("site.img --restart");
    bed.run_ok("cp one.img site.img");
    bed.run("pinnace reload").assert(0, &["Now serving one"]);
    wait_until_drained(&bed);
    bed.run_ok("cp two.img site.img");
    bed.run_ok(&format!("kill -KILL {}", server.child("pinnace-guest")));
    server.wait_for("Starting the guest again");
    assert_eq!(bed.curl("127.0.0.1:8080").status_and_text(), (200, "one"));
}

#[test]
fn a_reload_gives_a_folder_its_new_upstreams_and_an_image_file_none() {
    let bed = Testbed::new();
    let _application = bed.serve("--publish 3000:80");
    for (source, status) in [("site", 200), ("site.img", 502)] {
        build(&bed, "site", "");
        let server = bed.serve(source);
        bed.run(&format!("pinnace reload ./{source}")).assert(0, &["Nothing has changed"]);
        build(&bed, "site", "[[route]]\nproxy = 'http://localhost:3000'");
        bed.run(&format!("pinnace reload {}", server.id())).assert(0, &["Now serving"]);
        server.wait_for("Now serving");
        eventually("the proxy", || {
            Some(bed.curl("127.0.0.1:8080")).filter(|it| it.body != b"site" && it.status == status)
        });
        assert_eq!(server.text().contains("add --grant tcp:3000"), status == 502);
        server.stop().assert(0, &[]);
    }
}

#[test]
fn the_default_https_port_opens_and_closes_with_the_settings() {
    let bed = Testbed::new();
    bed.issue_certificate("site/.tls", "example.test", P256, 30);
    let server = bed.serve("site");
    bed.write("site/pinnace.toml", "[[https.certificate]]\nchain = '.tls'");
    bed.run_ok("pinnace reload");
    server.wait_for("Serving on https://127.0.0.1:8443");
    assert_eq!(bed.curl("--insecure https://127.0.0.1:8443").status_and_text(), (200, "home\n"));
    bed.write("site/pinnace.toml", "[http]\nport = 8000");
    bed.run_ok("pinnace reload");
    wait_until_drained(&bed);
    assert!(TcpStream::connect("127.0.0.1:8443").is_err());
    assert_eq!(bed.curl("127.0.0.1:8080").status, 200);
}
