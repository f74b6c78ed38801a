//! Every way to boot an image, each on the testbed's TAP.

use std::process::Command;

use sha2::{Digest, Sha256};

use crate::{GUEST_MAC, Process, TAP_FLAGS, Testbed};

const QEMU_FLAGS: &str = "-accel tcg -nodefaults -no-reboot -display none -serial stdio";
/// The flags that give an emulated machine UEFI firmware.
pub const OVMF: &str =
    "-drive if=pflash,format=raw,readonly=on,file=/usr/share/OVMF/OVMF_CODE_4M.fd";
/// The same addresses as [`TAP_FLAGS`] gives.
const ADDRESSES: [&str; 2] = ["10.0.0.2/24", "fd00::2/64"];

/// A way to boot an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// `pinnace run`.
    Process,
    /// `pinnace run --mode kvm`.
    Kvm,
    /// PVH on QEMU's q35, with a PCI NIC.
    Q35,
    /// PVH on QEMU's microvm, with an MMIO NIC.
    Microvm,
    /// The ISO as a CD, on SeaBIOS.
    BiosCd,
    /// The ISO as a disk, on SeaBIOS.
    BiosDisk,
    /// The ISO as a CD, on OVMF.
    UefiCd,
    /// The ISO as a disk, on OVMF.
    UefiDisk,
}

impl Backend {
    /// Whether the image runs under `pinnace run`, and not on an emulated machine.
    pub fn has_tender(self) -> bool {
        matches!(self, Self::Process | Self::Kvm)
    }

    /// Waits until a guest that was booted this way says that it accepts connections.
    #[track_caller]
    pub fn wait_until_serving(self, guest: &Process) {
        guest.wait_for(if self.has_tender() { "Serving on " } else { "Listening on TCP port " });
    }
}

/// Starts an emulated machine with these flags, and the device `nic` attached to the TAP.
pub fn start_qemu(
    qemu: &mut Command,
    flags: &str,
    nic: &str,
    command_line: Option<&str>,
) -> Process {
    let network = format!(
        "-netdev tap,id=n,ifname=tap0,script=no,downscript=no -device {nic},netdev=n,mac={GUEST_MAC}"
    );
    qemu.args([QEMU_FLAGS, flags, &network].into_iter().flat_map(str::split_whitespace));
    Process::start(qemu.args(command_line.into_iter().flat_map(|line| ["-append", line])))
}

impl Testbed {
    /// Starts QEMU with these flags, and the device `nic` attached to the TAP.
    pub fn qemu(&self, flags: &str, nic: &str, command_line: Option<&str>) -> Process {
        start_qemu(&mut self.command("qemu-system-x86_64"), flags, nic, command_line)
    }

    /// Boots `NAME.img`. For an ISO, it runs `pinnace build BUILT_FROM` again, and checks that the
    /// image inside has the same hash. The other back ends ignore `built_from`.
    pub fn boot(&self, backend: Backend, name: &str, built_from: &str) -> Process {
        let hash = |file: &str| Sha256::digest(self.read(file));
        let image = format!("{name}.img");
        let (machine, nic, pvh) = match backend {
            Backend::Process => {
                return self.start(&format!("pinnace run {image} --mode process {TAP_FLAGS}"));
            }
            Backend::Kvm => {
                return self.start(&format!("pinnace run {image} --mode kvm {TAP_FLAGS}"));
            }
            Backend::Q35 => (format!("-M q35 -kernel {image}"), "virtio-net-pci", true),
            Backend::Microvm => (format!("-M microvm -kernel {image}"), "virtio-net-device", true),
            Backend::BiosCd => ("-M pc -cdrom boot.iso".into(), "virtio-net-pci", false),
            Backend::BiosDisk => {
                ("-M q35 -drive format=raw,file=boot.iso".into(), "virtio-net-pci", false)
            }
            Backend::UefiCd => (format!("-M q35 {OVMF} -cdrom boot.iso"), "virtio-net-pci", false),
            Backend::UefiDisk => {
                (format!("-M q35 {OVMF} -drive format=raw,file=boot.iso"), "virtio-net-pci", false)
            }
        };
        let [v4, v6] = ADDRESSES;
        if !pvh {
            self.run_ok(&format!(
                "pinnace build {built_from} --format iso -o boot.iso --ip {v4} --ip {v6}"
            ));
            self.run_ok(&format!(
                "xorriso -osirrox on -indev boot.iso -extract /boot/pinnace.img {name}.inside"
            ));
            assert_eq!(hash(&format!("{name}.inside")), hash(&image));
        }
        // QEMU 7.2 emulates VAES wrongly, which breaks AES-GCM.
        self.qemu(
            &format!("-cpu max,-vaes -m 256 {machine}"),
            nic,
            pvh.then_some(&format!("ip={v4} ip={v6}")),
        )
    }
}
