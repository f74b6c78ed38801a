//! The time and memory of `pinnace build`, as a site grows.

use std::time::Instant;

use pinnace_e2e::{Testbed, random_bytes, target_path};

pub fn run() {
    println!("building a site, once each");
    let words = Vec::from_iter(
        random_bytes(4000)
            .chunks(4)
            .map(|it| String::from_iter(it.iter().map(|byte| char::from(b'a' + byte % 26)))),
    );
    for count in [10_000, 100_000] {
        let (bed, choices) = (Testbed::new(), random_bytes(count + 400));
        for number in 1..count {
            let text = choices[number..][..400]
                .iter()
                .zip(number..)
                .map(|(&choice, index)| &words[usize::from(choice) * 3 + index % 3][..]);
            bed.write(
                format!("site/{}/{number}.html", number / 100),
                Vec::from_iter(text).join(" "),
            );
        }
        build(&bed, &format!("{count} pages of 2 KB"));
        bed.write("site/0/1.html", "changed ".repeat(250));
        build(&bed, "again, with one changed");
    }
    for mib in [256, 2048] {
        let bed = Testbed::new();
        bed.run_ok(&format!("dd if=/dev/urandom of=site/large.bin bs=1M count={mib} conv=fsync"));
        build(&bed, &format!("a file of {mib} MiB"));
    }
}

fn build(bed: &Testbed, what: &str) {
    let start = Instant::now();
    let mut time = bed.command("time -o peak -f %M");
    let status = time
        .arg(target_path("release/pinnace"))
        .env("XDG_CACHE_HOME", bed.path("cache"))
        .args(["build", "site", "-o", "site.img"])
        .output()
        .unwrap()
        .status;
    assert!(status.success());
    let kib: f64 = String::from_utf8(bed.read("peak")).unwrap().trim().parse().unwrap();
    println!("  {what:24} {:.1} s, {:.0} MiB at most", start.elapsed().as_secs_f64(), kib / 1024.0);
}
