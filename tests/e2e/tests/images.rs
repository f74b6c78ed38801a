//! Building and inspecting images, and what bad input gets.

#![cfg(test)]

use std::{fs, os::unix::fs::symlink};

use pinnace_e2e::{Testbed, random_bytes, target_path};
use serde_json::{Value, json};

fn inspect(bed: &Testbed, image: &str) -> Value {
    serde_json::from_str(&bed.run_ok(&format!("pinnace inspect {image} --json"))).unwrap()
}

fn paths(bed: &Testbed, image: &str) -> Vec<String> {
    let report = inspect(bed, image);
    report["files"]
        .as_array()
        .unwrap()
        .iter()
        .map(|file| file["path"].as_str().unwrap().into())
        .collect()
}

#[test]
fn the_same_files_give_the_same_image_anywhere_with_no_compiler() {
    let bed = Testbed::new();
    let files = ["index.html", "b/c.css", "a.js"];
    files.iter().for_each(|name| bed.write(format!("one/{name}"), name.repeat(100)));
    files.iter().rev().for_each(|name| bed.write(format!("else/where/{name}"), name.repeat(100)));
    bed.run_ok("touch -d 2001-01-01 one/a.js");
    bed.run_ok("chmod 600 one/index.html");
    assert!(
        bed.command("pinnace build one -o one.img").env_clear().output().unwrap().status.success()
    );
    bed.run_ok("pinnace-debug build else/where -o two.img");
    assert!(bed.read("one.img") == bed.read("two.img"));
}

#[test]
fn an_image_is_a_small_elf_file_with_no_path_of_its_builder() {
    let bed = Testbed::new();
    bed.run_ok("pinnace build site -o site.img");
    let listing = bed.run_ok("readelf --wide --segments --notes site.img");
    assert!(
        listing.contains("EXEC") && listing.contains("Pinnace") && !listing.contains("RWE"),
        "{listing}"
    );
    assert!(!listing.contains("Warning") && !listing.contains("Error"), "{listing}");
    assert!(inspect(&bed, "site.img")["sizes"]["unikernel"].as_u64().unwrap() < 1 << 20);
    let text = String::from_utf8_lossy(&bed.read("site.img")).into_owned();
    for leak in ["/registry/src/", target_path("").parent().unwrap().to_str().unwrap()] {
        assert!(!text.contains(leak), "{leak}");
    }
}

#[test]
fn inspect_shows_the_settings_files_and_sizes() {
    let bed = Testbed::new();
    bed.write(
        "pinnace.toml",
        "name = \"docs\"\nsite = \"site\"\nmemory = \"64M\"\n\n[http]\nport = 8000\n",
    );
    bed.write("site/a b/long.css", "p { margin: 0 }\n".repeat(500));
    bed.run_ok("pinnace build . -o site.img");
    let report = inspect(&bed, "site.img");
    for (key, value) in [
        ("format", json!(1)),
        ("abi", json!(2)),
        ("name", json!("docs")),
        ("memory_mib", json!(64)),
    ] {
        assert_eq!(report["manifest"][key], value);
    }
    assert_eq!(report["sizes"]["image"], bed.read("site.img").len());
    let file = &report["files"][0];
    assert_eq!((&file["path"], &file["size"]), (&json!("/a b/long.css"), &json!(8000)));
    assert!(file["gzip"].as_u64().unwrap() < 200 && file["brotli"].as_u64().unwrap() < 200);
    bed.run("pinnace inspect site.img")
        .assert(0, &["docs", "http.port", "8000", "text/css", "/a b/long.css"]);
    let _server = bed.serve("site.img");
    assert_eq!(bed.curl("127.0.0.1:8080").status_and_text(), (200, "home\n"));
}

#[test]
fn hidden_and_special_files_are_left_out_and_named() {
    let bed = Testbed::new();
    for name in [".env", ".git/config", "a/.secret", ".well-known/security.txt", "pinnace.toml"] {
        bed.write(format!("site/{name}"), "");
    }
    bed.run_ok("mkfifo site/pipe");
    symlink("index.html", bed.path("site/alias.html")).unwrap();
    symlink("../.well-known", bed.path("site/a/known")).unwrap();
    bed.run_ok("pinnace build site -o site/site.img");
    bed.run("pinnace build site -o site/site.img")
        .assert(0, &["\".env\"", "\".git\"", "\"a/.secret\"", "\"pipe\"", "\"site.img\""]);
    assert_eq!(
        paths(&bed, "site/site.img"),
        ["/.well-known/security.txt", "/a/known/security.txt", "/alias.html", "/index.html"]
    );
}

#[test]
fn a_bad_link_fails_the_build_and_leaves_the_old_image() {
    let bed = Testbed::new();
    bed.write("secret", "key");
    bed.write("site/.env", "key");
    bed.run_ok("pinnace build site -o site.img");
    let (before, entries) = (bed.read("site.img"), fs::read_dir(bed.path("")).unwrap().count());
    for (target, why) in [
        ("../secret", "outside the site"),
        (".env", "hidden"),
        ("gone", "missing"),
        (".", "holds the link"),
    ] {
        symlink(target, bed.path("site/link")).unwrap();
        bed.assert_fails(
            "pinnace build site -o site.img",
            1,
            &["site/link", why, "remove the link"],
        );
        fs::remove_file(bed.path("site/link")).unwrap();
    }
    assert!(bed.read("site.img") == before);
    assert_eq!(fs::read_dir(bed.path("")).unwrap().count(), entries);
}

#[test]
fn a_full_disk_fails_the_build_and_leaves_the_old_image() {
    let bed = Testbed::new();
    let script = "mount -t tmpfs -o size=2m none out && \"$0\" build site -o out/site.img && cp out/site.img old \
                  && mv large site/ && { \"$0\" build site -o out/site.img; ls -A out; cmp old out/site.img; }";
    fs::create_dir(bed.path("out")).unwrap();
    bed.write("large", random_bytes(1 << 20));
    let mut command = bed.command("unshare --mount sh -c");
    let output =
        pinnace_e2e::Process::start(command.arg(script).arg(target_path("release/pinnace"))).wait();
    output.assert(0, &["cannot write \"out/site.img\": No space left"]);
    assert!(output.text.ends_with(")\nsite.img\n"), "{}", output.text);
}

#[test]
fn each_mistake_in_the_settings_is_named_with_its_line() {
    let bed = Testbed::new();
    for (text, words) in [
        (&b"[http]\nprot = 80\n"[..], &["line 2", "prot", "did you mean `port`?"][..]),
        (b"port = 80\n", &["line 1", "port", "`http`"]),
        (b"[http]\nport = 70000\n", &["line 2", "70000"]),
        (b"[http]\nsend_timeout = 0\n", &["line 2", "from 1 to"]),
        (b"memory = \"64 apples\"\n", &["line 1", "memory"]),
        (b"memory = 0\n", &["memory", "MiB"]),
        (b"site = \"..\"\n", &["outside this folder"]),
        (b"site = \"pubilc\"\n", &["pubilc", "not a folder"]),
        (b"[http]\nnot_found = \"oops.html\"\n", &["oops.html", "not a file in the site"]),
        (b"[http]\nindex = [\"a/b\"]\n", &["a/b", "without a folder"]),
        (b"\xff\xfen\0", &["UTF-8"]),
        (&vec![b'#'; (2 << 20) + 1], &["2 MiB"]),
    ] {
        bed.write("site/pinnace.toml", text);
        bed.assert_fails(
            "pinnace build site -o site.img",
            1,
            &[&["site/pinnace.toml"], words].concat(),
        );
    }
    assert!(!bed.path("site.img").exists());
}

#[test]
fn settings_saved_on_windows_give_the_same_image() {
    let bed = Testbed::new();
    let text = "name = \"café\"\n[http]\nport = 81\n";
    bed.write("site/pinnace.toml", text);
    bed.run_ok("pinnace build site -o plain.img");
    bed.write("site/pinnace.toml", format!("\u{feff}{}", text.replace('\n', " \r\n")));
    bed.run_ok("pinnace build site -o windows.img");
    assert!(bed.read("plain.img") == bed.read("windows.img"));
}

#[test]
fn a_truncated_foreign_or_damaged_image_is_refused_with_its_cause() {
    let bed = Testbed::new();
    bed.run_ok("pinnace build site -o site.img");
    let good = bed.read("site.img");
    let find = |text: &[u8]| good.windows(text.len()).rposition(|window| window == text).unwrap();
    let with = |at: usize, byte: u8| [&good[..at], &[byte], &good[at + 1..]].concat();
    for (bytes, words) in [
        (good[..20].to_vec(), ["cut short", "build it again"]),
        (good[..good.len() / 2].to_vec(), ["cut short", "build it again"]),
        (good[..good.len() - 1].to_vec(), ["cut short", "build it again"]),
        (Vec::new(), ["empty", "pinnace build"]),
        (b"<html>".to_vec(), ["not an ELF file", "pinnace build"]),
        (fs::read("/bin/sh").unwrap(), ["not a Pinnace image", "pinnace build"]),
        (with(5000, !good[5000]), ["checksum", "build it again"]),
        (with(68, 7), ["writable and executable", "build it again"]),
        (with(83, 0), ["outside a guest's memory", "build it again"]),
        (with(find(b"{\"format\":1") + 10, b'9'), ["image format version 9", "newer pinnace"]),
        (with(find(b"Pinnace\0\x02\0\0\0") + 8, 9), ["guest ABI version 9", "newer pinnace"]),
    ] {
        bed.write("bad.img", bytes);
        for command in ["run", "inspect"] {
            bed.assert_fails(
                &format!("pinnace {command} bad.img"),
                1,
                &[&["bad.img"], &words[..]].concat(),
            );
        }
    }
    bed.write("bad.img", with(good.len() - 1, 0));
    bed.assert_fails("pinnace inspect bad.img", 1, &["archive does not match its checksum"]);
    bed.assert_fails("pinnace run missing.img", 1, &["missing.img", "No such file"]);
    bed.assert_fails(
        "pinnace build site -o x.img --unikernel site.img",
        1,
        &["not a guest program"],
    );
}

#[test]
fn no_byte_of_the_headers_can_crash_the_loader() {
    let bed = Testbed::new();
    bed.run_ok("pinnace build site -o site.img");
    let mut image = bed.read("site.img");
    for at in 0..64 + 5 * 56 {
        image[at] ^= 0xff;
        bed.write("bad.img", &image);
        let status = bed.command("pinnace inspect bad.img").output().unwrap().status.code();
        assert!(matches!(status, Some(0 | 1)), "byte {at}: {status:?}");
        image[at] ^= 0xff;
    }
}

#[test]
fn wrong_usage_exits_with_2() {
    let bed = Testbed::new();
    for (arguments, words) in [
        ("build site", "--output"),
        ("run --publish 8080", "8080:80"),
        ("run --net eth0", "tap:IFACE"),
        ("run --ip 10.0.0.2/24", "--net"),
        ("run --net tap:tap0 --ip 10.0.0.2", "10.0.0.2/24"),
        ("run --net tap:tap0 --ip 10.0.0.0/24", "one machine's address"),
        ("run --net tap:tap0 --ip 10.0.0.2/24 --gateway 10.0.0.2", "own address"),
        ("run --net tap:tap0 --mac ff:ff:ff:ff:ff:ff", "multicast"),
        ("run --net tap:tap0 --publish 1:80", "cannot be used with"),
    ] {
        bed.run(&format!("pinnace {arguments}")).assert(2, &[words]);
    }
}

#[test]
fn the_image_is_the_same_with_the_cache_without_it_and_after_damage_to_it() {
    let bed = Testbed::new();
    for number in 0..4 {
        bed.write(format!("site/{number}.txt"), format!("page {number} ").repeat(1000));
    }
    let build = |flags: &str| {
        let mut command = bed.command(&format!("pinnace build site -o site.img {flags}"));
        pinnace_e2e::Process::start(command.env("XDG_CACHE_HOME", bed.path("cache")))
            .wait()
            .assert(0, &[]);
        bed.read("site.img")
    };
    let entries = || {
        let paths =
            bed.path("cache/pinnace/compressed-1").read_dir().unwrap().map(|it| it.unwrap().path());
        std::collections::BTreeMap::from_iter(
            paths.map(|path| (path.clone(), fs::read(path).unwrap())),
        )
    };
    let plain = build("--no-cache");
    assert!(build("--quick") != plain && !bed.path("cache").exists());
    assert!(build("") == plain && build("") == plain);
    let whole = entries();
    let (paths, contents): (Vec<_>, Vec<_>) =
        whole.iter().filter(|(_, bytes)| bytes.len() > 50).unzip();
    let flipped =
        Vec::from_iter(contents[2].iter().enumerate().map(|(at, byte)| byte ^ u8::from(at == 49)));
    for (path, damaged) in paths.iter().zip([&[][..], &contents[1][..45], &flipped, contents[0]]) {
        fs::write(path, damaged).unwrap();
    }
    assert!(paths.len() == 4 && build("") == plain && entries() == whole);
    bed.write("site/0.txt", "changed ".repeat(1000));
    assert!(build("") == build("--no-cache") && entries().len() == whole.len() + 1);
    fs::remove_dir_all(bed.path("cache")).unwrap();
    bed.write("cache", "not a folder");
    assert!(build("") == build("--no-cache"));
}

#[test]
fn links_that_leave_the_folder_are_followed_only_on_request_and_never_in_a_loop() {
    let bed = Testbed::new();
    bed.write("shared/.js/lib.js", "shared\n");
    bed.write("shared/secret.pem", "-----BEGIN PRIVATE KEY-----");
    bed.run_ok("ln -s ../shared/.js site/js");
    bed.run_ok("ln -s ../shared/secret.pem site/notes.txt");
    bed.assert_fails("pinnace build site -o site.img", 1, &["add --follow-links"]);
    bed.run("pinnace build site -o site.img --follow-links")
        .assert(0, &["2 files", "\"notes.txt\" (a private key)"]);
    let _server = bed.serve("site --follow-links");
    assert_eq!(bed.curl("127.0.0.1:8080/js/lib.js").status_and_text(), (200, "shared\n"));
    bed.run_ok("ln -s ../../site shared/.js/back");
    bed.assert_fails("pinnace check site --follow-links", 1, &["a folder that holds the link"]);
}

#[test]
fn check_finds_the_mistakes_that_a_build_would_and_makes_nothing() {
    let bed = Testbed::new();
    bed.write("Cargo.toml", "not a manifest");
    for (settings, status, words) in [
        ("site = 'site'\ncrate = '.'", 0, "are valid, and its site has 1 file"),
        ("site = 'site'\n[http]\nprot = 80", 1, "line 3"),
        ("site = 'site'\nroute = [{ root = 'missing' }]", 1, "not a folder in the site"),
        ("route = [{ proxy = 'unix:app.sock' }]", 1, "whole path"),
    ] {
        bed.write("pinnace.toml", settings);
        bed.run("pinnace check").assert(status, &[words]);
    }
    assert_eq!(bed.run_ok("ls -A"), "Cargo.toml\npinnace.toml\nsite\n");
}
