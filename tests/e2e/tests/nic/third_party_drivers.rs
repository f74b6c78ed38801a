//! The 82599 model, against drivers that we did not write.

use std::{fs, io::Write, net::Shutdown, thread};

use pinnace_e2e::{Client, GUEST, Process, Testbed, lab, random_bytes};

use crate::assert_only_violations;

/// What Linux and DPDK do in ordinary use that the NIC does not allow.
pub const THIRD_PARTY_VIOLATIONS: [&str; 1] = [
    // They work out a water mark for packet buffers of no size, and the subtraction wraps.
    "ReservedBits: FCRTH 0x7ff80000",
];

/// Linux's register test writes patterns, whatever they mean.
const SELF_TEST_VIOLATIONS: [&str; 8] = [
    "ReservedBits: STATUS",
    "ReservedBits: RDLEN",
    "ReservedBits: TDBAL",
    "ReservedBits: RAH",
    "is enabled with no ring",
    "its tail is outside its ring",
    "its tail was moved before it was ready",
    "reception enabled without draining the security block",
];

/// The model, and a machine that runs `script` with it.
fn lab(bed: &Testbed, kind: &str, script: &str) -> [Process; 2] {
    [bed.start_nic_model(kind), Process::start(&mut lab::linux(&[bed], script))]
}

fn linux_drives(kind: &str) {
    let (bed, data) = (Testbed::new(), random_bytes(2 << 20));
    let [model, machine] = lab(&bed, kind, "linux");
    machine.wait_for("\nstep: echoing");
    for address in [(GUEST, 4), ("fd00::2", 6)] {
        let mut client = Client::connect(address);
        let mut sender = client.0.get_ref().try_clone().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                sender.write_all(&data).and_then(|()| sender.shutdown(Shutdown::Write)).unwrap()
            });
            assert!(client.read_to_end().unwrap() == data);
        });
    }
    machine.wait_for("\nstep: unplug");
    bed.write("unplugged", "");
    machine.wait_for("\nstep: plug in");
    fs::remove_file(bed.path("unplugged")).unwrap();
    machine.wait_for("\nstep: self-test");
    assert_only_violations(&model.text(), &THIRD_PARTY_VIOLATIONS);
    // A connection to this port tells the script to begin the self-test.
    Client::connect((GUEST, 7));

    machine.wait().assert(0, &["driver: ixgbe", "The test result is PASS"]);
    let output = model.wait();
    output.assert(0, &["frames sent"]);
    assert_only_violations(
        &output.text,
        &[&THIRD_PARTY_VIOLATIONS[..], &SELF_TEST_VIOLATIONS].concat(),
    );
}

#[test]
fn linux_drives_the_backplane_nic() {
    linux_drives("backplane");
}

#[test]
fn linux_drives_the_nic_with_an_sfp_cable() {
    linux_drives("sfp");
}

#[test]
fn dpdk_answers_pings_through_vfio_and_notices_link_loss() {
    let bed = Testbed::new();
    let [model, machine] = lab(&bed, "backplane", "dpdk");
    machine.wait_for("\nstep: echoing");
    // More than its rings hold, so that they wrap.
    bed.run_ok(&format!("ping -q -c 600 -i 0.005 -w 100 -s 1400 {GUEST}"));
    bed.write("unplugged", "");
    machine.wait().assert(0, &["net_ixgbe", "Bye"]);
    assert_only_violations(&model.wait().text, &THIRD_PARTY_VIOLATIONS);
}
