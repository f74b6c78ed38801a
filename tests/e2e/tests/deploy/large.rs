//! Sites of many files and of large ones. How long they take is the benchmark's business.

use pinnace_e2e::Testbed;

#[test]
fn many_files_are_packed_with_progress_and_alike_on_any_number_of_cores() {
    let bed = Testbed::new();
    for number in 0..5000 {
        let kind = if number % 10 == 0 { "txt" } else { "bin" };
        bed.write(
            format!("site/{}/{number}.{kind}", number % 70),
            format!("{number} ").repeat(100),
        );
    }
    let text = bed.run_ok("pinnace build site -o site.img");
    let progress: Vec<_> = text.lines().filter(|line| line.starts_with("Packed ")).collect();
    assert!(
        progress.len() == 10 && progress[9].starts_with("Packed 100%: 5001 of 5001 files"),
        "{text}"
    );
    bed.run_ok(&format!(
        "taskset -c 0 {} build site -o alone.img",
        pinnace_e2e::target_path("release/pinnace").display()
    ));
    bed.run_ok("cmp site.img alone.img");
    let _server = bed.serve("site.img");
    assert_eq!(
        bed.curl("--compressed 127.0.0.1:8080/20/4990.txt").status_and_text(),
        (200, &*"4990 ".repeat(100))
    );
}

#[test]
fn a_file_far_larger_than_the_builders_memory_is_packed() {
    let bed = Testbed::new();
    bed.run_ok("truncate -s 300M site/large.txt");
    let pinnace = pinnace_e2e::target_path("release/pinnace");
    let text = bed
        .run_ok(&format!("prlimit --data=33554432 {} build site -o site.img", pinnace.display()));
    assert!(text.contains("Packed 50%"), "{text}");
    let _server = bed.serve("site.img");
    assert_eq!(
        bed.curl("-r -2 127.0.0.1:8080/large.txt").header("content-range"),
        "bytes 314572798-314572799/314572800"
    );
}

#[test]
fn a_site_past_the_limit_is_refused_before_anything_is_read() {
    let bed = Testbed::new();
    // With the page, this is one byte too many.
    bed.run_ok(&format!("truncate -s {} site/large", (16u64 << 30) - 4));
    bed.assert_fails("pinnace build site -o site.img", 1, &["more than 16 GiB", "split the site"]);
    assert!(!bed.path("site.img").exists());
    bed.run_ok("truncate -s -1 site/large");
    bed.assert_fails("pinnace build site -o missing/site.img", 1, &["cannot write"]);
}
