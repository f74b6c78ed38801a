//! The lab: models of the 82599, and the emulated machines that they are plugged into.

use std::{
    cell::Cell,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{Output, Process, Testbed, backend::start_qemu};

const STATUS: &str = "--- status ";

/// A script in the `tests` folder.
fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name)
}

impl Testbed {
    /// Starts a model of the 82599 that is connected to the TAP. Its link is down while the file
    /// `unplugged` exists.
    pub fn start_nic_model(&self, kind: &str) -> Process {
        let model = self.start(&format!("model-82599 {kind} nic.socket tap0 unplugged"));
        model.wait_for("listening on ");
        model
    }

    /// Like [`qemu`](Self::qemu), but with the newer QEMU, which has igb and x2APIC.
    pub fn new_qemu(&self, flags: &str, nic: &str, command_line: Option<&str>) -> Process {
        let mut command = self.command("bash");
        start_qemu(command.arg(script("new-qemu")), flags, &format!("{nic},romfile="), command_line)
    }

    /// Boots an image on an emulated PC whose only device is the NIC model.
    pub fn boot_with_nic(&self, image: &str, command_line: &str) -> Process {
        let mut qemu = self.command("bash");
        qemu.arg(script("new-qemu")).args(["-kernel", image, "-append", command_line]);
        let flags = r#"-accel tcg -cpu max -M q35,memory-backend=ram -m 256 -nodefaults -no-reboot
            -display none -serial stdio -object memory-backend-memfd,id=ram,size=256M,share=on
            -device pcie-root-port,id=root,chassis=1 -global vfio-user-pci.x-no-posted-writes=on
            -device {"driver":"vfio-user-pci","bus":"root","socket":{"type":"unix","path":"nic.socket"}}"#;
        Process::start(qemu.args(flags.split_whitespace()))
    }
}

/// The command that boots a Debian VM with an IOMMU and the NIC models of `beds`, and runs a script
/// from `tests/lab` in it.
pub fn linux(beds: &[&Testbed], lab_script: &str) -> Command {
    let mut command = Command::new(script("nested"));
    for bed in beds {
        command.arg("--nic").arg(bed.path("nic.socket"));
    }
    command.arg(Path::new("tests/lab").join(lab_script));
    command
}

/// A root shell in the VM that [`linux`] boots.
pub struct Shell {
    vm: Process,
    /// How many bytes of the VM's output belong to earlier commands.
    read: Cell<usize>,
}

impl Shell {
    /// Boots the VM, with these environment variables for `tests/nested`.
    pub fn boot(beds: &[&Testbed], variables: &[(&str, &str)]) -> Self {
        Self::start(linux(beds, "shell").envs(variables.iter().copied()))
    }

    /// Boots the VM with an IOMMU and QEMU's own model `nic`, which is connected to the TAP and is
    /// the device 0000:01:00.0.
    pub fn boot_with_emulated_nic(bed: &Testbed, nic: &str) -> Self {
        let flags = format!(
            "-device pcie-root-port,id=first,chassis=1 -netdev tap,id=n,ifname=tap0,script=no,downscript=no \
             -device {nic},bus=first,netdev=n,romfile="
        );
        bed.enter();
        Self::start(
            Command::new(script("nested"))
                .args(["--iommu", "tests/lab/shell"])
                .env("NESTED_FLAGS", flags),
        )
    }

    fn start(command: &mut Command) -> Self {
        let shell = Self { vm: Process::interactive(command), read: Cell::new(0) };
        shell.wait_for_prompt();
        shell
    }

    /// Runs a command line, and waits for it to finish.
    #[track_caller]
    pub fn run(&self, line: &str) -> Output {
        self.vm.write_line(line);
        self.wait_for_prompt()
    }

    /// Runs a command line that must succeed, and print each of `words`.
    #[track_caller]
    pub fn run_ok(&self, line: &str, words: &[&str]) -> String {
        let output = self.run(line);
        output.assert(0, words);
        output.text
    }

    /// Waits until a file in the VM contains `words`.
    #[track_caller]
    pub fn wait_for(&self, file: &str, words: &str) {
        let wait = format!("until grep -qs '{words}' {file}; do sleep 0.2; done");
        self.run_ok(&format!("timeout 100 bash -c \"{wait}\" || ! cat {file}"), &[]);
    }

    #[track_caller]
    fn wait_for_prompt(&self) -> Output {
        crate::eventually("the machine's shell", || {
            let all = self.vm.text();
            assert!(self.vm.is_alive(), "the machine has ended");
            let (text, rest) = all[self.read.get()..].split_once(STATUS)?;
            let (status, rest) = rest.split_once('\n')?;
            self.read.set(all.len() - rest.len());
            Some(Output { status: status.parse().ok(), text: text.into() })
        })
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        // QEMU would outlive the script that started it.
        self.vm.write_line("exit");
        if !std::thread::panicking() {
            self.vm.wait_for("nested status");
        }
    }
}
