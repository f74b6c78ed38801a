//! What goes wrong with names, authorities, processes and disks.

use std::fs;

use pinnace_e2e::{P256, Testbed, acme::SETTINGS};
use rustix::process::Signal;
use serde_json::json;

use crate::{blobs, on_tap, serve_on_tap};

#[test]
fn each_failing_domain_gets_its_cause_and_holds_up_no_other() {
    let bed = Testbed::new();
    let mut authority = on_tap(&bed);
    authority.start(json!({ "domainBlocklist": ["blocked.test"] }), &[]);
    bed.write("other/index.html", "another site");
    let _other = bed.serve("other --publish 127.0.0.9:80:80");
    let names = ["blocked.test", "elsewhere.test", "missing.test", "www.site.test"];
    let server = serve_on_tap(&bed, &names.map(|it| format!("--domain {it} ")).concat());
    authority.wait_for_https("www.site.test", "10.0.0.2:443");
    for (name, words) in [
        ("blocked.test", &["the CA says", "forbidden by policy", "check `domains`"][..]),
        ("elsewhere.test", &["404", "the name probably resolves to another machine"]),
        ("missing.test", &["could not resolve", "no A or AAAA record"]),
    ] {
        let line = server.wait_for(&format!("error: cannot get a certificate for {name}: "));
        assert!(
            words.iter().all(|it| line.contains(it)) && line.contains("the next try is at 20"),
            "{line}"
        );
    }
    server.wait_for("port 443 is probably closed");
    server.wait_for_count("cannot get a certificate", 6);
    server.stop().assert(0, &[]);

    // A restart waits as the last guest would have, and says why.
    let orders = authority.orders();
    let server = serve_on_tap(&bed, "--domain elsewhere.test");
    server.wait_for("The last try for elsewhere.test has failed: the CA says");
    assert_eq!(authority.orders(), orders);
}

#[test]
fn an_authority_that_cannot_be_verified_is_told_nothing() {
    let bed = Testbed::new();
    let mut authority = on_tap(&bed);
    for (names, days, settings, words) in [
        (
            "ca.test,localhost",
            30,
            SETTINGS.replace("ca = '.root.pem'", ""),
            "name its root with `ca`",
        ),
        ("other.test,localhost", 30, SETTINGS.into(), "not valid for name"),
        (
            "ca.test,localhost",
            30,
            SETTINGS.replace("ca.test", "none.test"),
            "none.test: it has no address",
        ),
        ("ca.test,localhost", -1, SETTINGS.into(), "check this machine's clock"),
    ] {
        bed.issue_certificate("tls", names, P256, days);
        authority.start(json!({}), &[]);
        bed.write("site/pinnace.toml", settings);
        let server = serve_on_tap(&bed, "--domain www.site.test");
        let line = server.wait_for("error: cannot get a certificate");
        assert!(line.contains(words) && authority.requests() == 0, "{line}");
        server.stop().assert(0, &[]);
    }
}

#[test]
fn an_order_survives_a_kill_and_an_authority_that_is_slow() {
    let bed = Testbed::new();
    let mut authority = on_tap(&bed);
    let pebble =
        authority.start(json!({}), &[("PEBBLE_VA_NOSLEEP", "0"), ("PEBBLE_VA_SLEEPTIME", "3")]);
    let server = serve_on_tap(&bed, "--domain www.site.test --restart");
    pebble.wait_for("Pulled a task from the Tasks queue");
    pebble.signal(Signal::STOP);
    server.signal(Signal::KILL);
    server.wait();
    let server = pinnace_e2e::eventually("the TAP to be free", || {
        let server = bed.start(&format!(
            "pinnace run site {} --dns 10.0.0.1 --state state --domain www.site.test",
            pinnace_e2e::TAP_FLAGS
        ));
        pinnace_e2e::eventually("a start or an end", || {
            (!server.is_alive() || server.text().contains("Serving on")).then_some(())
        });
        server.is_alive().then_some(server)
    });
    assert_eq!(bed.curl("-H Host:www.site.test 10.0.0.2").status, 200);
    std::thread::sleep(std::time::Duration::from_secs(2));
    pebble.signal(Signal::CONT);
    authority.wait_for_https("www.site.test", "10.0.0.2:443");
    // Pebble waits for a random time before it validates. If it has begun, the stop may fail that validation, and its order.
    let failed = authority.count("set INVALID by completed challenge");
    assert_eq!(authority.orders(), 1 + failed, "{}", server.text());
    assert!(failed <= 1 && !server.text().contains("(unauthorized)"), "{}", server.text());
}

#[test]
fn a_full_disk_holds_orders_back_and_damaged_state_is_made_anew() {
    let bed = Testbed::new();
    let mut authority = on_tap(&bed);
    authority.start(json!({}), &[]);
    // SAFETY: only this thread's view of the mounts changes.
    unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNS) }.unwrap();
    for line in ["mount --make-rprivate /", "mkdir state", "mount -t tmpfs -o size=64k none state"]
    {
        bed.run_ok(line);
    }
    bed.write("state/filler", [0; 64 << 10]);
    let server = serve_on_tap(&bed, "--domain www.site.test");
    assert!(server.wait_for("the state cannot be saved").contains("No space left on device"));
    assert_eq!((bed.curl("10.0.0.2").status, authority.count("accounts in memory")), (200, 0));
    bed.run_ok("rm state/filler");
    authority.wait_for_https("www.site.test", "10.0.0.2:443");
    server.wait_for("Got a certificate");
    server.stop().assert(0, &[]);

    for path in blobs(&bed) {
        let mut bytes = fs::read(&path).unwrap();
        bytes[100] ^= 1;
        fs::write(path, bytes).unwrap();
    }
    let server = serve_on_tap(&bed, "--domain www.site.test");
    authority.wait_for_https("www.site.test", "10.0.0.2:443");
    server.stop().assert(0, &["state of www.site.test is damaged", "account was damaged"]);
    assert_eq!(authority.orders(), 2);

    // This authority has forgotten the account.
    authority.start(json!({}), &[]);
    let server = serve_on_tap(&bed, "--domain new.site.test");
    authority.wait_for_https("new.site.test", "10.0.0.2:443");
    server.stop().assert(0, &["Registered with the CA"]);
    bed.run_ok("umount state");
}

#[test]
fn mistakes_in_the_settings_name_their_remedy() {
    let bed = Testbed::new();
    let many = Vec::from_iter((0..51).map(|it| format!("{it}.example.com")));
    for (settings, words) in [
        ("domains = 'example.com'", "domains = [\"example.com\"]"),
        ("domains = ['*.example.com']", "wildcard"),
        ("domains = ['https://example.com']", "no scheme"),
        ("domains = ['192.0.2.1']", "not an IP address"),
        ("domains = ['bücher.example']", "xn--"),
        (&format!("domains = {many:?}"), "at most 50"),
        ("acme.directory = 'http://ca.test/dir'", "https://"),
        ("acme.email = 'admin'", "one address"),
        ("acme.eab_key = 'abc'", "eab_key_id"),
        ("acme.ca = 'index.html'", "no `-----BEGIN` line"),
    ] {
        bed.write("site/pinnace.toml", format!("[https]\n{settings}"));
        bed.assert_fails("pinnace check site", 1, &[words]);
    }
    bed.write(
        "site/pinnace.toml",
        format!(
            "[https]\ndomains = {:?}\nacme = {{ eab_key_id = 'a', eab_key = 'c2VjcmV0' }}",
            &many[1..]
        ),
    );
    bed.run_ok("pinnace build site -o site.img");
    assert!(!bed.run_ok("pinnace inspect site.img --json").contains("c2VjcmV0"));
    bed.assert_fails("pinnace run site.img --domain localhost", 2, &["for a folder"]);
    let output = bed.run("pinnace run site.img --state site.img/state");
    output.assert(1, &["cannot keep state in", "--state"]);
}
