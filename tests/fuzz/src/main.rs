//! libFuzzer's entry, for `tests/fuzz/run`.

#![no_main]
#![expect(clippy::unwrap_used, reason = "a fuzzer that cannot start should stop")]

use std::{env, fs, path::Path, process, sync::LazyLock};

use pinnace_fuzz::{TARGETS, Target};

static SELECTED_TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("PINNACE_FUZZ").unwrap();
    TARGETS.iter().find(|target| target.name == name).unwrap()
});

/// Writes each target's seeds into a folder of its name, and prints the names.
fn write_seeds(folder: &Path) {
    for Target { name, seeds, .. } in TARGETS {
        fs::create_dir_all(folder.join(name)).unwrap();
        for (number, seed) in seeds().iter().enumerate() {
            fs::write(folder.join(format!("{name}/seed-{number}")), seed).unwrap();
        }
        println!("{name}");
    }
    process::exit(0);
}

libfuzzer_sys::fuzz_target!(
    init: env::var_os("PINNACE_FUZZ_SEEDS").iter().for_each(|folder| write_seeds(folder.as_ref())),
    |bytes: &[u8]| (SELECTED_TARGET.run)(&mut pinnace_fuzz::Input::new(bytes))
);
