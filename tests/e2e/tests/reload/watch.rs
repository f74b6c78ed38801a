//! `pinnace run FOLDER --watch`.

use pinnace_e2e::{Process, Testbed, assert_idle, eventually};

#[track_caller]
fn wait_for_page(bed: &Testbed, path: &str, expected: (u16, &str)) {
    eventually(path, || {
        (bed.curl(&format!("127.0.0.1:8080{path}")).status_and_text() == expected).then_some(())
    });
}

#[test]
fn every_way_of_saving_is_served_and_a_mistake_leaves_the_site_up() {
    let bed = Testbed::new();
    let server = bed.serve("site --watch");
    bed.write("site/index.html", "written");
    wait_for_page(&bed, "/", (200, "written"));
    bed.write("site/.index.html.tmp", "renamed");
    bed.run_ok("mv site/.index.html.tmp site/index.html");
    wait_for_page(&bed, "/", (200, "renamed"));
    for text in ["new", "changed"] {
        bed.write("site/a/b/page", text);
        wait_for_page(&bed, "/a/b/page", (200, text));
    }
    bed.write("site/pinnace.toml", "sight = 1");
    assert!(server.wait_for("the old image stays").contains("pinnace.toml"));
    wait_for_page(&bed, "/", (200, "renamed"));

    // A generator removes its output folder, and writes it again.
    bed.write("site/pinnace.toml", "site = '.generator/out'");
    for text in ["first", "second", "third"] {
        bed.run_ok("rm -rf site/.generator/out");
        bed.write("site/.generator/out/index.html", text);
        wait_for_page(&bed, "/", (200, text));
    }
    for (line, text) in [("rm -r site", "remade"), ("mv site old", "replaced")] {
        bed.run_ok(line);
        std::thread::sleep(std::time::Duration::from_millis(300));
        bed.write("site/index.html", text);
        wait_for_page(&bed, "/", (200, text));
    }
    server.stop().assert(0, &[]);
    bed.run_ok("pinnace build site -o site.img");
    bed.assert_fails("pinnace run site.img --watch", 2, &["for a folder"]);
}

#[test]
fn a_log_in_the_folder_causes_no_loop() {
    let bed = Testbed::new();
    let log = std::fs::File::create(bed.path("site/log")).unwrap();
    let mut command = bed.command("pinnace run site --watch");
    let server =
        Process::with_output(&mut command, log.try_clone().unwrap().into(), Some(log.into()));
    eventually("the server", || bed.read("site/log").starts_with(b"Serving").then_some(()));
    bed.write("site/index.html", "changed");
    wait_for_page(&bed, "/", (200, "changed"));
    crate::wait_until_drained(&bed);
    assert_idle(&[server.id()], 0.0);
}
