//! e1000e and igb through Linux's vfio-pci, on QEMU's models of them.

use pinnace_e2e::{GUEST, lab::Shell, target_path};

use crate::harness::bed;

const NIC: &str = "0000:01:00.0";

#[test]
fn an_e1000e_is_checked_serves_and_is_the_switchs_uplink() {
    use_in_every_way("e1000e");
}

#[test]
fn an_igb_is_checked_serves_and_is_the_switchs_uplink() {
    use_in_every_way("igb");
}

fn use_in_every_way(driver: &str) {
    let bed = bed();
    // The VM has a /tmp of its own.
    let shared = tempfile::tempdir_in(target_path("")).unwrap();
    std::fs::copy(bed.path("site.img"), shared.path().join("site.img")).unwrap();
    let (shell, pinnace) =
        (Shell::boot_with_emulated_nic(&bed, driver), target_path("release/pinnace"));
    shell.run_ok(
        &format!("cp {:?}/* {pinnace:?} /tmp && cd /tmp && PATH=/tmp:$PATH", shared.path()),
        &[],
    );
    shell.run_ok(
        "ip link set eth0 up && ip link set eth0 down && pinnace nic list",
        &[driver, "can be bound"],
    );

    // Where the group's device file cannot appear, the NIC goes back to its driver.
    let hidden =
        format!("unshare --mount sh -c 'mount -t tmpfs none /dev/vfio && pinnace nic bind {NIC}'");
    shell.run(&hidden).assert(1, &["did not appear"]);
    shell.run_ok("pinnace nic list", &[driver, "can be bound"]);

    shell.run_ok(
        &format!("pinnace nic bind {NIC} && pinnace nic check {NIC}"),
        &["link: up at 1000", "The driver works"],
    );
    let download =
        |host: &str| assert!(bed.curl(&format!("{host}/large")).body == bed.read("site/large"));
    for mode in ["process", "kvm"] {
        let flags = format!("--mode {mode} --net vfio:{NIC} --ip 10.0.0.2/24 --ip fd00::2/64");
        shell
            .run_ok(&format!("rm -f log; pinnace run site.img {flags} >log 2>&1 & tender=$!"), &[]);
        shell.wait_for("log", "Serving on");
        [GUEST, "[fd00::2]"].into_iter().for_each(download);
        shell.run_ok("kill $tender; wait $tender && cat log", &[&format!("Intel {driver}")]);
    }
    shell.run_ok(
        &format!(
            "pinnace switch --uplink vfio:{NIC} --ip 10.0.0.2/24 >switch.log 2>&1 & switch=$!"
        ),
        &[],
    );
    shell.wait_for("switch.log", "the link is up");
    shell.run_ok("rm log; pinnace run site.img --net switch >log 2>&1 & tender=$!", &[]);
    shell.wait_for("log", "Serving on");
    download(GUEST);
    shell.run_ok(
        "ping -c 1 -w 60 10.0.0.1 && kill $tender && wait $tender && kill $switch && wait $switch",
        &[],
    );
    shell.run_ok(&format!("pinnace nic unbind {NIC}"), &[&format!("back to {driver}")]);
    shell.run_ok(
        "ip address add 10.0.0.9/24 dev eth0 && ip link set eth0 up && ping -c 1 -w 60 10.0.0.1",
        &[],
    );
}

#[test]
fn an_e1000_cannot_be_passed_through_and_the_message_says_why() {
    let bed = bed();
    let shell = Shell::boot_with_emulated_nic(&bed, "e1000");
    shell
        .run(&format!("{:?} nic bind {NIC}", target_path("release/pinnace")))
        .assert(1, &["no MSI-X"]);
}
