//! The size of an image, and what it takes while idle.

use std::{thread, time::Duration};

use pinnace_e2e::{GUEST, TAP_FLAGS, Testbed, cpu_seconds, resident_mib};
use serde_json::Value;

const IDLE: Duration = Duration::from_secs(10);

pub fn run(modes: &[&str]) {
    let bed = Testbed::new();
    for (what, settings) in [
        ("with every part", "https.domains = ['localhost']"),
        ("with TLS", "[https]"),
        ("without TLS", ""),
    ] {
        bed.write("site/pinnace.toml", settings);
        bed.run_ok("pinnace build site -o site.img");
        let report: Value =
            serde_json::from_str(&bed.run_ok("pinnace inspect site.img --json")).unwrap();
        println!(
            "image without its site, {what}: {} KiB",
            report["sizes"]["unikernel"].as_u64().unwrap() >> 10
        );
    }
    for mode in modes {
        let server = bed.serve(&format!("site.img {TAP_FLAGS} --mode {mode}"));
        assert_eq!(bed.curl(GUEST).status, 200);
        let pids = server.process_tree();
        let before = cpu_seconds(&pids);
        thread::sleep(IDLE);
        let percent = 100.0 * (cpu_seconds(&pids) - before) / IDLE.as_secs_f64();
        let resident = resident_mib(&pids, "VmRSS");
        println!(
            "idle in {mode} mode, all four processes: {resident:.1} MiB resident, {percent:.3}% of a CPU"
        );
    }
}
