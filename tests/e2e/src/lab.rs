//! The lab: models of the 82599, and the emulated machines that they are plugged into.

use std::{
    cell::Cell,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{Bed, Ended, Process};

const STATUS: &str = "--- status ";

/// A script in the `tests` folder.
fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name)
}

impl Bed {
    /// Starts a card whose wire is the TAP. Its cable is out while the file `unplugged` exists.
    pub fn card(&self, kind: &str) -> Process {
        let model = self.start(&format!("model-82599 {kind} card.socket tap0 unplugged"));
        model.wait_for("listening on ");
        model
    }

    /// Boots an image on an emulated PC with nothing but the card.
    pub fn boot_with_card(&self, image: &str, command_line: &str) -> Process {
        let mut qemu = self.command("bash");
        qemu.arg(script("new-qemu")).args(["-kernel", image, "-append", command_line]);
        let flags = r#"-accel tcg -cpu max -M q35,memory-backend=ram -m 256 -nodefaults -no-reboot
            -display none -serial stdio -object memory-backend-memfd,id=ram,size=256M,share=on
            -device pcie-root-port,id=root,chassis=1 -global vfio-user-pci.x-no-posted-writes=on
            -device {"driver":"vfio-user-pci","bus":"root","socket":{"type":"unix","path":"card.socket"}}"#;
        Process::start(qemu.args(flags.split_whitespace()))
    }
}

/// A Debian machine with an IOMMU and the cards of these beds, which runs one of `tests/lab`.
pub fn linux(beds: &[&Bed], lab_script: &str) -> Command {
    let mut command = Command::new(script("nested"));
    for bed in beds {
        command.arg("--card").arg(bed.path("card.socket"));
    }
    command.arg(Path::new("tests/lab").join(lab_script));
    command
}

/// Root's shell on such a machine.
pub struct Shell {
    machine: Process,
    /// How much of its output has been looked at.
    read: Cell<usize>,
}

impl Shell {
    /// Boots it, with these variables for `tests/nested`.
    pub fn boot(beds: &[&Bed], variables: &[(&str, &str)]) -> Self {
        let machine = Process::interactive(linux(beds, "shell").envs(variables.iter().copied()));
        let shell = Self { machine, read: Cell::new(0) };
        shell.finish();
        shell
    }

    /// Runs a line to its end.
    #[track_caller]
    pub fn run(&self, line: &str) -> Ended {
        self.machine.type_line(line);
        self.finish()
    }

    /// Runs a line that must succeed, and print each of `words`.
    #[track_caller]
    pub fn ok(&self, line: &str, words: &[&str]) -> String {
        let ended = self.run(line);
        ended.assert(0, words);
        ended.text
    }

    /// Waits until the file on the machine has `words`.
    #[track_caller]
    pub fn wait_for(&self, file: &str, words: &str) {
        let wait = format!("until grep -qs '{words}' {file}; do sleep 0.2; done");
        self.ok(&format!("timeout 100 bash -c \"{wait}\" || ! cat {file}"), &[]);
    }

    #[track_caller]
    fn finish(&self) -> Ended {
        crate::eventually("the machine's shell", || {
            let all = self.machine.text();
            assert!(self.machine.is_alive(), "the machine has ended");
            let (text, rest) = all[self.read.get()..].split_once(STATUS)?;
            let (status, rest) = rest.split_once('\n')?;
            self.read.set(all.len() - rest.len());
            Some(Ended { status: status.parse().ok(), text: text.into() })
        })
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        // QEMU would outlive the script that started it.
        self.machine.type_line("exit");
        if !std::thread::panicking() {
            self.machine.wait_for("nested status");
        }
    }
}
