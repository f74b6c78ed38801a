//! The work of `pinnace doctor`. It looks at the host as this user, and changes nothing.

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

/// One thing that the host may have.
pub struct Check {
    /// What it is called.
    pub name: &'static str,
    /// What needs it. `None` if everything does.
    pub needed_for: Option<&'static str>,
    /// What was found.
    pub outcome: Result<String, Lack>,
}

/// Something is missing.
pub struct Lack {
    /// What was found instead.
    pub finding: String,
    /// What to do.
    pub fix: String,
}

fn lack<T>(finding: impl Into<String>, fix: impl Into<String>) -> Result<T, Lack> {
    Err(Lack { finding: finding.into(), fix: fix.into() })
}

/// Makes every check.
pub fn examine() -> Vec<Check> {
    let check = |name, needed_for, outcome| Check { name, needed_for, outcome };
    let cards = Some("--net vfio: and --uplink vfio:");
    vec![
        check("kernel", None, kernel(&rustix::system::uname().release().to_string_lossy())),
        check("KVM", Some("--mode kvm"), kvm()),
        check("TAP", Some("--net tap: and the switch"), tap()),
        check("AF_XDP", Some("--uplink xdp:"), xdp()),
        check("IOMMU", cards, iommu()),
        check("VFIO", cards, vfio()),
        check("memlock", cards, memlock()),
        check("huge pages", Some("a card's full speed"), huge_pages()),
    ]
}

fn kernel(release: &str) -> Result<String, Lack> {
    let version: Vec<u32> =
        release.split(['.', '-', '+']).take(2).map_while(|it| it.parse().ok()).collect();
    match version[..] >= [5, 11][..] {
        true => Ok(format!("Linux {release}")),
        false => lack(format!("Linux {release} is too old"), "install Linux 5.11 or later"),
    }
}

fn open(path: &str) -> io::Result<String> {
    File::options().read(true).write(true).open(path).map(|_| format!("{path} opens"))
}

fn kvm() -> Result<String, Lack> {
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
        lack(format!("/dev/kvm: {error}"), fix)
    })
}

fn tap() -> Result<String, Lack> {
    open("/dev/net/tun").or_else(|error| {
        let fix = match error.kind() {
            ErrorKind::PermissionDenied => {
                "run `sudo chmod 666 /dev/net/tun`, as distributions have it"
            }
            _ => "run `sudo modprobe tun`; in a container, pass the device in",
        };
        lack(format!("/dev/net/tun: {error}"), fix)
    })
}

fn xdp() -> Result<String, Lack> {
    match socket(AddressFamily::XDP, SocketType::RAW, None) {
        Ok(_) => Ok("a socket can be made".into()),
        Err(Errno::PERM | Errno::ACCESS) => {
            lack("this user may not make a socket", "run the switch, and this check, with sudo")
        }
        Err(error) => lack(
            format!("a socket cannot be made: {}", io::Error::from(error)),
            "use a kernel with CONFIG_XDP_SOCKETS, or --uplink macvtap:",
        ),
    }
}

fn iommu() -> Result<String, Lack> {
    match fs::read_dir("/sys/kernel/iommu_groups").map_or(0, Iterator::count) {
        0 => lack(
            "there are no IOMMU groups",
            "turn on VT-d or AMD-Vi in the firmware, and boot with intel_iommu=on on Intel machines",
        ),
        groups => Ok(format!("there are {groups} groups; `pinnace nic list` shows each card's")),
    }
}

fn vfio() -> Result<String, Lack> {
    if !Path::new("/sys/bus/pci/drivers/vfio-pci").exists() {
        return lack("the vfio-pci driver is not loaded", "run `sudo modprobe vfio-pci`");
    }
    open("/dev/vfio/vfio").or_else(|error| {
        lack(
            format!("/dev/vfio/vfio: {error}"),
            "run `sudo modprobe vfio`, and let all users open that device",
        )
    })
}

fn memlock() -> Result<String, Lack> {
    let needed = DMA_PER_NIC as u64 >> 10;
    match getrlimit(Resource::Memlock).maximum.map(|bytes| bytes >> 10) {
        None => Ok("it is unlimited".into()),
        Some(allowed) if allowed >= needed => {
            Ok(format!("{allowed} KiB may be locked, and a card takes {needed}"))
        }
        Some(allowed) => lack(
            format!("{allowed} KiB may be locked, and a card takes {needed}"),
            format!(
                "set memlock to {needed} for each card in /etc/security/limits.conf, or LimitMEMLOCK in a systemd unit"
            ),
        ),
    }
}

fn huge_pages() -> Result<String, Lack> {
    let count = |name| {
        fs::read_to_string(format!("{HUGE_PAGES}/{name}_hugepages"))
            .ok()?
            .trim()
            .parse::<usize>()
            .ok()
    };
    let needed = DMA_PER_NIC >> 21;
    match count("free").zip(count("nr")) {
        None => lack("the kernel has none of 2 MiB", "use a kernel with CONFIG_HUGETLBFS"),
        Some((free, _)) if free >= needed => {
            Ok(format!("{free} are free, and a card takes {needed}"))
        }
        Some((free, all)) => lack(
            format!("{free} are free, and a card takes {needed}"),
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
