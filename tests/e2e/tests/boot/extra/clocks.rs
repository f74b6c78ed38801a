//! The clocks that only a real KVM has, which runs inside the emulated Linux VM.

use std::time::SystemTime;

use pinnace_e2e::{lab::Shell, target_path};

use crate::harness::bed;

#[test]
fn a_kvm_guest_with_no_timer_and_no_cmos_clock_has_the_rate_and_the_date() {
    let bed = bed();
    let shared = tempfile::tempdir_in(target_path("")).unwrap();
    let image = shared.path().join("site.img");
    std::fs::copy(bed.path("site.img"), &image).unwrap();
    let shell = Shell::boot(&[], &[]);
    shell.run_ok("cd /tmp && ip link set lo up", &[]);
    shell.run_ok("hertz=$(grep -m 1 MHz /proc/cpuinfo | tr -dc 0-9)000", &[]);
    for (machine, cpu, source) in [
        ("rtc=off", "host", "by kvmclock, x2APIC"),
        ("rtc=off", "host,hv-time,-x2apic", "by kvmclock, xAPIC"),
        ("rtc=on", "host,kvmclock=off,tsc-frequency=$hertz", "by the hypervisor"),
    ] {
        shell.run_ok(
            &format!(
                "rm -f log; qemu-system-x86_64 -accel kvm -M microvm,pit=off,{machine} -cpu {cpu} -kernel {image:?} \
                 -nodefaults -display none -serial file:log -device virtio-rng-device -device virtio-net-device,netdev=n \
                 -netdev user,id=n,restrict=on,hostfwd=tcp:127.0.0.1:8080-:80 & qemu=$!"
            ),
            &[],
        );
        shell.wait_for("log", "Address 10.0.2.15");
        let date = "date +%s -d \"$(curl -qsI --noproxy '*' 127.0.0.1:8080 | sed -n 's/^date: //Ip' | tr -d '\\r')\"";
        let seconds: u64 = shell.run_ok(date, &[]).trim().parse().unwrap();
        assert!(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs().abs_diff(seconds) < 100);
        let printed = shell.run_ok("kill $qemu; wait $qemu; cat log", &[source]);
        assert!(!printed.contains("warning: there is no"), "{printed}");
    }
}
