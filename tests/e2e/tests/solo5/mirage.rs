//! `pinnace build` on a MirageOS project. A script stands in for opam, so this shows what is
//! run and what is said, and not that the project builds.

use std::fs;

use pinnace_e2e::{Output, Process, Testbed, solo5};

const OPAM: &str = r#"#!/bin/sh
echo "$*" >>../calls
case "$*" in
*"$FAILING") echo "it broke" && exit 1 ;;
*"make build") /bin/mkdir -p dist && /bin/cp ../built.hvt dist/hello.hvt ;;
esac
"#;

fn build(bed: &Testbed, failing: &str) -> Output {
    let mut command = bed.command("pinnace build project -o app.hvt");
    Process::start(command.env("PATH", bed.path("tools")).env("FAILING", failing)).wait()
}

#[test]
fn a_project_is_built_by_the_users_tools_and_a_missing_one_is_named() {
    let bed = Testbed::new();
    bed.write("project/config.ml", include_str!("../../../../unikernels/mirage/config.ml"));
    solo5::write(&bed, "built.hvt", &[]);
    bed.assert_fails("pinnace run project", 1, &["pinnace build FOLDER -o app.spt"]);
    bed.assert_fails("pinnace build project -o app.img", 2, &["NAME.spt or -o NAME.hvt"]);
    build(&bed, "").assert(1, &["needs opam", "opam init"]);

    // A file that this process has open for writing could not be run.
    bed.write("script", OPAM);
    bed.run_ok("install -D script tools/opam");
    build(&bed, "mirage --version").assert(1, &["needs mirage", "opam install mirage"]);
    build(&bed, "make depends").assert(1, &["it broke", "`make depends` failed"]);
    assert!(!bed.path("app.hvt").exists());

    fs::remove_file(bed.path("calls")).unwrap();
    build(&bed, "nothing").assert(0, &["Built app.hvt for hvt"]);
    let steps = b"exec -- mirage configure -t hvt\nexec -- make depends\nexec -- make build\n";
    assert!(bed.read("calls").ends_with(steps));
    assert!(bed.read("app.hvt") == bed.read("built.hvt"));
}
