//! The checks of `pinnace doctor`. They examine the host as this user, and change nothing.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    path::Path,
};

use pinnace_abi::DMA_PER_NIC;
use rustix::{
    io::Errno,
    net::{AddressFamily, SocketType, socket},
    process::{Resource, getrlimit},
};

const HUGE_PAGES: &str = "/sys/kernel/mm/hugepages/hugepages-2048kB";

/// The result of checking for one feature of the host.
pub struct Check {
    /// The feature's name.
    pub name: &'static str,
    /// The flags or modes that need the feature. `None` if no image can run without it.
    pub needed_for: Option<&'static str>,
    /// A description of what was found, or why the feature is missing.
    pub outcome: Result<String, Missing>,
}

/// Why a feature is missing, and how to get it.
pub struct Missing {
    /// What the check found in place of the feature.
    pub finding: String,
    /// What the user should do to get the feature.
    pub fix: String,
}

fn missing<T>(finding: impl Into<String>, fix: impl Into<String>) -> Result<T, Missing> {
    Err(Missing { finding: finding.into(), fix: fix.into() })
}

/// Runs every check.
pub fn run_all() -> Vec<Check> {
    let check = |name, needed_for, outcome| Check { name, needed_for, outcome };
    let passthrough = Some("--net vfio: and --uplink vfio:");
    vec![
        check("kernel", None, kernel(&rustix::system::uname().release().to_string_lossy())),
        check("KVM", Some("--mode kvm"), kvm()),
        check("TAP", Some("--net tap: and the switch"), tap()),
        check("AF_XDP", Some("--uplink xdp:"), xdp()),
        check("IOMMU", passthrough, iommu()),
        check("VFIO", passthrough, vfio()),
        check("memlock", passthrough, memlock()),
        check("huge pages", Some("a NIC's full speed"), huge_pages()),
    ]
}

fn kernel(release: &str) -> Result<String, Missing> {
    let version: Vec<u32> =
        release.split(['.', '-', '+']).take(2).map_while(|it| it.parse().ok()).collect();
    match version[..] >= [5, 11][..] {
        true => Ok(format!("Linux {release}")),
        false => missing(format!("Linux {release} is too old"), "install Linux 5.11 or later"),
    }
}

fn open(path: &str) -> io::Result<String> {
    File::options().read(true).write(true).open(path).map(|_| format!("{path} opens"))
}

fn kvm() -> Result<String, Missing> {
    let cpu = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let module = [("vmx", "kvm_intel"), ("svm", "kvm_amd")]
        .into_iter()
        .find(|it| cpu.split_whitespace().any(|flag| flag == it.0));
    open("/dev/kvm").or_else(|error| {
        let fix = match module {
            _ if error.kind() == ErrorKind::PermissionDenied => {
                "run `sudo usermod -aG kvm $USER`, and log in again".into()
            }
            Some((_, module)) => {
                format!("run `sudo modprobe {module}`; in a container, pass the device in")
            }
            None => {
                "turn on VT-x or AMD-V in the firmware, or nested virtualisation on the hypervisor"
                    .into()
            }
        };
        missing(format!("/dev/kvm: {error}"), fix)
    })
}

fn tap() -> Result<String, Missing> {
    open("/dev/net/tun").or_else(|error| {
        let fix = match error.kind() {
            ErrorKind::PermissionDenied => {
                "run `sudo chmod 666 /dev/net/tun`, as distributions have it"
            }
            _ => "run `sudo modprobe tun`; in a container, pass the device in",
        };
        missing(format!("/dev/net/tun: {error}"), fix)
    })
}

fn xdp() -> Result<String, Missing> {
    match socket(AddressFamily::XDP, SocketType::RAW, None) {
        Ok(_) => Ok("a socket can be made".into()),
        Err(Errno::PERM | Errno::ACCESS) => {
            missing("this user may not make a socket", "run the switch, and this check, with sudo")
        }
        Err(error) => missing(
            format!("a socket cannot be made: {}", io::Error::from(error)),
            "use a kernel with CONFIG_XDP_SOCKETS, or --uplink macvtap:",
        ),
    }
}

fn iommu() -> Result<String, Missing> {
    match fs::read_dir("/sys/kernel/iommu_groups").map_or(0, Iterator::count) {
        0 => missing(
            "there are no IOMMU groups",
            "turn on VT-d or AMD-Vi in the firmware, and boot with intel_iommu=on on Intel machines",
        ),
        groups => Ok(format!("there are {groups} groups; `pinnace nic list` shows each NIC's")),
    }
}

fn vfio() -> Result<String, Missing> {
    if !Path::new("/sys/bus/pci/drivers/vfio-pci").exists() {
        return missing("the vfio-pci driver is not loaded", "run `sudo modprobe vfio-pci`");
    }
    open("/dev/vfio/vfio").or_else(|error| {
        missing(
            format!("/dev/vfio/vfio: {error}"),
            "run `sudo modprobe vfio`, and let all users open that device",
        )
    })
}

fn memlock() -> Result<String, Missing> {
    let needed = DMA_PER_NIC as u64 >> 10;
    match getrlimit(Resource::Memlock).maximum.map(|bytes| bytes >> 10) {
        None => Ok("it is unlimited".into()),
        Some(allowed) if allowed >= needed => {
            Ok(format!("{allowed} KiB may be locked, and a NIC takes {needed}"))
        }
        Some(allowed) => missing(
            format!("{allowed} KiB may be locked, and a NIC takes {needed}"),
            format!(
                "set memlock to {needed} for each NIC in /etc/security/limits.conf, or LimitMEMLOCK in a systemd unit"
            ),
        ),
    }
}

fn huge_pages() -> Result<String, Missing> {
    let count = |name| {
        fs::read_to_string(format!("{HUGE_PAGES}/{name}_hugepages"))
            .ok()?
            .trim()
            .parse::<usize>()
            .ok()
    };
    let needed = DMA_PER_NIC >> 21;
    match count("free").zip(count("nr")) {
        None => missing("the kernel has none of 2 MiB", "use a kernel with CONFIG_HUGETLBFS"),
        Some((free, _)) if free >= needed => {
            Ok(format!("{free} are free, and a NIC takes {needed}"))
        }
        Some((free, all)) => missing(
            format!("{free} are free, and a NIC takes {needed}"),
            format!(
                "run `sudo sysctl vm.nr_hugepages={}`, and put that in /etc/sysctl.d",
                all + needed - free
            ),
        ),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn releases_are_compared_by_number() {
        let releases = ["5.4.0-42-generic", "5.10.0", "5.11-rc1", "6.1.0-18-amd64", "10.0"];
        assert_eq!(releases.map(|it| super::kernel(it).is_ok()), [false, false, true, true, true]);
    }
}
