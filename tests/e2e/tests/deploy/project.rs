//! A user's own unikernel, made and compiled in a temporary folder.

use std::fs;

use pinnace_e2e::{Backend, GUEST, P256, Process, Testbed, target_path};

use crate::services;

const JSON: &str = r#"[true,{"ln":1.0}]"#;

#[test]
fn a_new_project_builds_serves_and_can_be_debugged_far_from_the_checkout() {
    let bed = Testbed::new();
    fs::copy(target_path("release/pinnace"), bed.path("pinnace")).unwrap();
    bed.run_ok("./pinnace new my-app");
    let main = String::from_utf8(bed.read("my-app/src/main.rs")).unwrap();
    assert!(main.contains("#![forbid(unsafe_code)]"));
    assert_eq!(bed.run_ok("ls my-app"), "Cargo.lock\nCargo.toml\npinnace.toml\nsite\nsrc\n");
    // As in a fresh clone of the project.
    fs::remove_dir_all(bed.path("my-app/.pinnace")).unwrap();

    bed.write("my-app/src/main.rs", main.replace("app.visits", "app.visitors"));
    let compile = |line: &str| Process::start(&mut bed.command(line)).wait_without_timeout();
    compile("./pinnace build my-app -o app.img")
        .assert(1, &["no field `visitors`", "could not compile"]);
    // These crates use std, and are in the lock file that a project starts with.
    let manifest = String::from_utf8(bed.read("my-app/Cargo.toml")).unwrap();
    let crates = "[dependencies]\ngetrandom = \"0.4\"\nserde_json = \"1\"";
    bed.write("my-app/Cargo.toml", manifest.replace("[dependencies]", crates));
    let route = r#".route("/json", get(async || {
            let differ = getrandom::u64().unwrap() != getrandom::u64().unwrap();
            let map = std::collections::HashMap::from([("ln", 1f64.exp().ln().round())]);
            serde_json::json!([differ, map]).to_string()
        }))
        .fallback_service"#;
    let main = main.replace(".fallback_service", route);
    bed.write("my-app/src/main.rs", main.replace("Hello", "Ahoy"));
    bed.write(
        "my-app/pinnace.toml",
        [bed.read("my-app/pinnace.toml"), "[https]\nredirect = false\n".into()].concat(),
    );
    let output = compile("./pinnace build my-app -o app.img");
    assert!(output.status == Some(0) && !output.text.contains("warning"), "{}", output.text);
    let checkout = crate::source("").canonicalize().unwrap();
    assert!(!output.text.contains(checkout.to_str().unwrap()), "{}", output.text);
    assert!(bed.run_ok("./pinnace inspect app.img").ends_with(" /index.html\n"));

    bed.issue_certificate("tls", "localhost", P256, 30);
    for source in ["app.img", "my-app"] {
        let server = bed.start(&format!("./pinnace run {source} --cert tls"));
        server.wait_for("Serving on https://");
        assert_eq!(bed.curl("localhost:8080/hello").status_and_text(), (200, "Ahoy, visitor 1\n"));
        assert_eq!(
            bed.curl("--cacert root.pem https://localhost:8443/hello").status_and_text(),
            (200, "Ahoy, visitor 2\n")
        );
        assert_eq!(bed.curl("localhost:8080/json").status_and_text(), (200, JSON));
        assert!(bed.curl("localhost:8080/").status_and_text().1.contains("<h1>my-app</h1>"));
        assert_eq!(bed.curl("localhost:8080/src/main.rs").status, 404);
        server.wait_for("\"GET /hello HTTP/1.1\" 200 16");

        let line = main.lines().position(|line| line.contains("format!(")).unwrap() + 1;
        let mut gdb =
            bed.command("gdb -nx -batch my-app/target/x86_64-unknown-linux-gnu/release/my-app");
        let attach = format!("attach {}", server.child("pinnace-guest"));
        for command in [
            "set exec-file-mismatch off",
            &attach,
            &format!("break main.rs:{line}"),
            "continue",
            "backtrace 1",
        ] {
            gdb.args(["-ex", command]);
        }
        let gdb = Process::start(&mut gdb);
        gdb.wait_for("Breakpoint 1 at");
        assert_eq!(bed.curl("localhost:8080/hello").status_and_text(), (200, "Ahoy, visitor 3\n"));
        gdb.wait().assert(0, &["#0 ", &format!("src/main.rs:{line}")]);
        server.stop().assert(0, &[]);
    }

    let certificate = "[[https.certificate]]\nchain = '../tls'\n";
    bed.write(
        "my-app/pinnace.toml",
        [bed.read("my-app/pinnace.toml"), certificate.into()].concat(),
    );
    compile("./pinnace build my-app --bake-keys -o app.img").assert(0, &[]);
    let guest = bed.boot(Backend::Q35, "app", "my-app");
    Backend::Q35.wait_until_serving(&guest);
    assert_eq!(bed.curl(&format!("{GUEST}/json")).status_and_text(), (200, JSON));
    drop(guest);

    bed.write(
        "my-app/src/main.rs",
        format!("{main}\n#[test]\nfn fails() {{ assert_eq!(1 + 1, 3) }}\n"),
    );
    let cargo = "env -u CARGO_TARGET_DIR cargo";
    compile(&format!("{cargo} test --manifest-path my-app/Cargo.toml"))
        .assert(101, &["test fails ... FAILED"]);
    compile(&format!("{cargo} run --manifest-path my-app/Cargo.toml"))
        .assert(2, &["`pinnace run .`"]);

    // These go on in the same folder, whose dependencies have been compiled.
    services::tower_features_work(&bed, &manifest);
    services::what_tokio_cannot_do_is_refused(&bed, &manifest, &main);
    services::the_example_runs_on_every_back_end(&bed);
}

#[test]
fn the_handler_template_needs_no_other_crate() {
    let bed = Testbed::new();
    bed.run_ok("pinnace new fast --template handler");
    assert!(
        bed.read("fast/src/main.rs")
            == fs::read(crate::source("images/template/handler/main.rs")).unwrap()
    );
    let tree = bed.run_ok("cargo tree --manifest-path fast/Cargo.toml");
    assert!(tree.contains("pinnace-http") && !tree.contains("tokio"), "{tree}");
}

#[test]
fn a_name_that_cannot_be_used_is_refused_and_nothing_is_overwritten() {
    let bed = Testbed::new();
    for name in ["7up", "a\"b", "naïve", "."] {
        bed.assert_fails(&format!("pinnace new {name}"), 2, &["starts with a letter"]);
    }
    bed.assert_fails("pinnace new core", 2, &["is taken"]);
    bed.assert_fails("pinnace new site", 1, &["is there already"]);
    assert_eq!(bed.run_ok("ls -A . site"), ".:\nsite\n\nsite:\nindex.html\n");
    // A Cargo.toml among a site's files is one more file, and runs nothing.
    bed.write("site/Cargo.toml", "");
    assert!(bed.run_ok("pinnace build site -o site.img").contains("2 files"));
}
